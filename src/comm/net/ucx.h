// UCX, loaded on first use: a job on one host neither needs it nor pays for it.
#pragma once

#include <ucp/api/ucp.h>

#include <string>

// clang-format off
#define SHOAL_UCX_FUNCTIONS(X) \
  X(ucp_am_recv_data_nbx) X(ucp_am_send_nbx) X(ucp_cleanup) X(ucp_config_modify) \
  X(ucp_config_read) X(ucp_config_release) X(ucp_ep_close_nbx) X(ucp_ep_create) \
  X(ucp_init_version) X(ucp_request_check_status) X(ucp_request_free) X(ucp_worker_create) \
  X(ucp_worker_destroy) X(ucp_worker_flush_nbx) X(ucp_worker_get_address) X(ucp_worker_progress) \
  X(ucp_worker_release_address) X(ucp_worker_set_am_recv_handler) X(ucs_status_string)
// clang-format on

namespace shoal::comm {

struct Ucx {
#define SHOAL_DECLARE(function) decltype(&::function) function;
  SHOAL_UCX_FUNCTIONS(SHOAL_DECLARE)
#undef SHOAL_DECLARE
};

const Ucx& ucx();

/// The status in words, and what UCX last complained of.
std::string describe_ucx(ucs_status_t status);
/// Throws "cannot WHAT: " and UCX's reason.
void check_ucx(ucs_status_t status, const char* what);

/// Shoal's defaults give way to any UCX_ variable that the user has set.
ucp_context_h open_ucx_context(int ranks);

}  // namespace shoal::comm
