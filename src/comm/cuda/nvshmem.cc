// The one-sided back end: each slot crosses as one of NVSHMEM's puts with a signal.
//
// The stream itself waits for the signal. NVSHMEM's own wait has no deadline and, like its
// reductions, is refused to processes that share a GPU.
#include "comm/cuda/stepped.h"

#if __has_include(<nvshmem_host.h>)
#include <nvshmem_host.h>

#include "base/fail.h"

namespace shoal::comm::gpu {
namespace {

const Library& library() {
  static const Library loaded("libnvshmem_host.so.3");
  return loaded;
}

#define SHOAL_NVSHMEM(function) SHOAL_FUNCTION(library(), function)

void check(int status, const char* what) {
  if (status != 0)
    bad_input("NVSHMEM cannot {} (status {}); NVSHMEM_DEBUG=INFO says why", what, status);
}

class Nvshmem final : public Stepped {
 public:
  explicit Nvshmem(const Grounds& grounds) : Stepped(grounds, /*uses_flags=*/true) {
    setenv("NVSHMEM_DISABLE_NCCL", "1", 0);  // Only its collectives would use that.
    if (grounds.site.one_host || grounds.site.one_gpu) {
      setenv("NVSHMEM_REMOTE_TRANSPORT", "none", 0);
      setenv("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo", 0);
    }
    nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
    together(grounds.world, [&] {
      if (grounds.site.me == 0) check(SHOAL_NVSHMEM(nvshmemx_get_uniqueid)(&id), "name a job");
    });
    grounds.world.broadcast(&id, sizeof id, ElementType::kU8, 0);

    const auto heap = std::make_shared<void*>();
    grounds.watchdog.run_blocking("the start of NVSHMEM", [id, heap, me = grounds.site.me,
                                                           ranks = grounds.site.size(),
                                                           bytes = 2 * boxes_.bytes()] {
      nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
      check(SHOAL_NVSHMEM(nvshmemx_set_attr_uniqueid_args)(me, ranks, &id, &attributes), "start");
      check(SHOAL_NVSHMEM(nvshmemx_hostlib_init_attr)(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes),
            "start");
      // It may report success after a failure, and then exit in the next call.
      if (SHOAL_NVSHMEM(nvshmemx_init_status)() < NVSHMEM_STATUS_IS_INITIALIZED) check(-1, "start");
      *heap = SHOAL_NVSHMEM(nvshmem_malloc)(bytes);
      if (*heap == nullptr) bad_input("NVSHMEM cannot allocate {} bytes", bytes);
    });
    attach_with_outboxes(address_of(*heap));
  }

  Route route() const override { return {Backend::kNvshmem, false}; }

  /// After a failure it stays as it is: these calls would wait for the peers.
  void close() override {
    grounds_.watchdog.run_blocking("the end of NVSHMEM", [heap = reinterpret_cast<void*>(own_)] {
      SHOAL_NVSHMEM(nvshmem_free)(heap);
      SHOAL_NVSHMEM(nvshmemx_hostlib_finalize)();
    });
  }

 private:
  void cross(const Dispatch& dispatch, std::span<const Hop> hops, MemoryOps& /*ops*/) override {
    const Traffic theirs = opposite(dispatch.traffic);
    const int me = grounds_.site.me;
    auto* flag = reinterpret_cast<uint64_t*>(own_ + boxes_.flag(theirs, me));
    const std::lock_guard lock(one_at_a_time_);
    for (const Hop& hop : hops) {
      const uint64_t slot =
          own_ + boxes_.inbox(theirs, me) + boxes_.lane(theirs).slot(kReceiving, 0, hop.turn);
      SHOAL_NVSHMEM(nvshmemx_putmem_signal_on_stream)
      (reinterpret_cast<void*>(slot), reinterpret_cast<const void*>(hop.slots[kSending]),
       hop.bytes[kSending], flag, hop.turn, NVSHMEM_SIGNAL_SET, hop.peer, dispatch.stream);
    }
  }

  std::mutex one_at_a_time_;  // NVSHMEM's default level of thread safety.
};

}  // namespace

std::unique_ptr<Transport> start_nvshmem(const Grounds& grounds) {
  if (grounds.site.has_threads || grounds.site.size() == 1) return nullptr;
  const bool is_free =
      library() && SHOAL_NVSHMEM(nvshmemx_init_status)() == NVSHMEM_STATUS_NOT_INITIALIZED;
  return all_agree(grounds.world, is_free) ? std::make_unique<Nvshmem>(grounds) : nullptr;
}

}  // namespace shoal::comm::gpu

#else

std::unique_ptr<shoal::comm::gpu::Transport> shoal::comm::gpu::start_nvshmem(const Grounds&) {
  return nullptr;
}

#endif
