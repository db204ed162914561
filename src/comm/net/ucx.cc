#include "comm/net/ucx.h"

#include <dlfcn.h>
#include <pthread.h>
#include <ucs/debug/log_def.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>

#include "base/fail.h"
#include "base/library.h"
#include "comm/net/sockets.h"

namespace shoal::comm {
namespace {

std::mutex complaint_mutex;
char complaint[400];

/// UCX would print these among the program's own output.
ucs_log_func_rc_t keep_complaint(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                                 ucs_log_level_t level,
                                 const ucs_log_component_config_t* /*config*/, const char* format,
                                 va_list arguments) {
  if (level == UCS_LOG_LEVEL_FATAL) return UCS_LOG_FUNC_RC_CONTINUE;
  const std::lock_guard lock(complaint_mutex);
  std::vsnprintf(complaint, sizeof(complaint), format, arguments);
  return UCS_LOG_FUNC_RC_STOP;
}

Ucx load() {
  const bool shared = dlopen("libucs.so.0", RTLD_NOW | RTLD_NOLOAD) != nullptr;
  // Loading UCX installs handlers, which are the program's business.
  std::map<int, struct sigaction> handlers;
  for (const int number : {SIGHUP, SIGILL, SIGBUS, SIGFPE, SIGSEGV}) {
    sigaction(number, nullptr, &handlers[number]);
  }
  const Library library("libucp.so.0");
  for (const auto& [number, handler] : handlers) sigaction(number, &handler, nullptr);
  if (!library)
    bad_input("a job on several hosts needs UCX (Debian's libucx0): {}", library.error());
  if (!shared && std::getenv("UCX_LOG_LEVEL") == nullptr) {
    reinterpret_cast<decltype(&ucs_log_push_handler)>(library.find("ucs_log_push_handler"))(
        keep_complaint);
  }
  pthread_atfork(nullptr, nullptr, close_marked_sockets);
  Ucx functions{};
#define SHOAL_FIND(function) \
  functions.function = reinterpret_cast<decltype(functions.function)>(library.find(#function));
  SHOAL_UCX_FUNCTIONS(SHOAL_FIND)
#undef SHOAL_FIND
  return functions;
}

struct Setting {
  const char* variable;
  const char* key;  ///< As ucp_config_modify takes it.
  const char* value;
};

constexpr Setting kSettings[] = {
    // Ranks that can share memory use Shoal's own transport.
    {"UCX_TLS", "TLS", "^sm,self"},
    // TCP's segments are 8 KiB by default, and each costs a system call.
    {"UCX_TCP_TX_SEG_SIZE", "TX_SEG_SIZE", "260k"},
    {"UCX_TCP_RX_SEG_SIZE", "RX_SEG_SIZE", "260k"},
    {"UCX_TCP_CONN_NB", "CONN_NB", "y"},
    {"UCX_TCP_KEEPCNT", "KEEPCNT", kMarkedProbeCount},
};

}  // namespace

const Ucx& ucx() {
  static const Ucx functions = load();
  return functions;
}

std::string describe_ucx(ucs_status_t status) {
  const std::string text = ucx().ucs_status_string(status);
  const std::lock_guard lock(complaint_mutex);
  return complaint[0] == 0 ? text : text + "; " + complaint;
}

void check_ucx(ucs_status_t status, const char* what) {
  if (status != UCS_OK) bad_input("cannot {}: UCX says: {}", what, describe_ucx(status));
}

ucp_context_h open_ucx_context(int ranks) {
  ucp_config_t* config = nullptr;
  check_ucx(ucx().ucp_config_read(nullptr, nullptr, &config), "read UCX's settings");
  for (const auto& [variable, key, value] : kSettings) {
    if (std::getenv(variable) == nullptr) ucx().ucp_config_modify(config, key, value);
  }
  const ucp_params_t params{
      .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
      .features = UCP_FEATURE_AM,
      .estimated_num_eps = static_cast<size_t>(ranks)};
  ucp_context_h context = nullptr;
  const ucs_status_t status =
      ucx().ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, config, &context);
  ucx().ucp_config_release(config);
  check_ucx(status, "start the network");
  return context;
}

}  // namespace shoal::comm
