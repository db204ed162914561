// The NCCL back end. What NCCL has, with the same meaning, runs as its own collective; for the
// rest, NCCL carries the slots, and Shoal's kernels fill and reduce them.
//
// NCCL hangs or overruns when calls differ, so the members first compare them on the host.
#include "base/fail.h"
#include "comm/cuda/stepped.h"

#if __has_include(<nccl.h>)
#include <nccl.h>

#include <map>
#include <shared_mutex>

#include "comm/engine/signature.h"

namespace shoal::comm::gpu {
namespace {

const Library& library() {
  static const Library loaded("libnccl.so.2");
  return loaded;
}

void check(ncclResult_t result, const char* call) {
  if (result == ncclSuccess) return;
  const bool is_remote = result == ncclRemoteError || result == ncclSystemError;
  throw Error(is_remote ? ErrorKind::kPeerFailed : ErrorKind::kBadInput,
              fmt::format("{}: {}: {}", call, SHOAL_FUNCTION(library(), ncclGetErrorString)(result),
                          SHOAL_FUNCTION(library(), ncclGetLastError)(nullptr)));
}

#define SHOAL_NCCL(function, ...) check(SHOAL_FUNCTION(library(), function)(__VA_ARGS__), #function)

/// Nothing where NCCL lacks it, or treats NaN or integers in its own way.
std::optional<std::pair<ncclDataType_t, ncclRedOp_t>> native_form(ElementType type, Reduction how) {
  using enum ElementType;
  static const std::map<ElementType, ncclDataType_t> types = {
      {kS8, ncclInt8},     {kU8, ncclUint8},   {kS32, ncclInt32},   {kU32, ncclUint32},
      {kS64, ncclInt64},   {kU64, ncclUint64}, {kF16, ncclFloat16}, {kBF16, ncclBfloat16},
      {kF32, ncclFloat32}, {kF64, ncclFloat64}};
  constexpr ncclRedOp_t kReductions[] = {ncclSum, ncclProd, ncclMin, ncclMax};
  if (!types.contains(type) || how > (is_float(type) ? Reduction::kProduct : Reduction::kMax))
    return std::nullopt;
  return std::pair(types.at(type), kReductions[static_cast<int>(how)]);
}

/// NCCL knows only one way to work in place, and none for addresses that the device works out.
bool suits_nccl(const Dispatch& dispatch) {
  const Call& call = dispatch.call;
  const OperationInfo& operation = info(call.operation);
  const bool has_form =
      operation.reduces
          ? operation.sizes == Sizes::kEqual && native_form(call.type, call.reduction)
          : call.operation == Operation::kAllGather || call.operation == Operation::kBroadcast;
  const bool shifts = call.input == call.output && (operation.split || operation.concat) &&
                      dispatch.team.position != 0;
  const bool is_aligned =
      has_form && (address_of(call.input) | address_of(call.output)) % bytes_of(call.type) == 0;
  return is_aligned && !shifts && call.tensors.empty() && dispatch.team.ranks.size() > 1 &&
         dispatch.options.inputs.empty() && dispatch.options.outputs.empty();
}

class Nccl final : public Stepped {
 public:
  explicit Nccl(const Grounds& grounds)
      : Stepped(grounds, /*uses_flags=*/false), memory_(cuda::allocate(2 * boxes_.bytes())) {
    attach_with_outboxes(address_of(memory_.get()));
  }

  ~Nccl() override { abort_all(); }

  Route route() const override { return {Backend::kNccl, false}; }

  void admit(const Team& team) override {
    const Group group = grounds_.host.group(team.ranks, "nccl");
    ncclComm_t comm = team.ranks.size() > 1 ? join(group) : nullptr;
    const std::lock_guard lock(mutex_);
    teams_.emplace(&team, std::pair(group, comm));
  }

  /// A communicator runs its calls in one order, so each pair and direction has its own.
  void connect(int source, int target) override {
    if (source == target || pair_of(source, target) != nullptr) return;
    const int ends[] = {source, target};
    ncclComm_t comm = join(grounds_.host.group(ends, "nccl pair"));
    // NCCL would connect at the first message, and block until both ends are there.
    const bool sends = source == grounds_.site.me;
    void* spare = reinterpret_cast<void*>(own_ + boxes_.bytes());  // Outboxes have no flags.
    const std::shared_ptr stream = cuda::make_stream();
    grounds_.watchdog.run_blocking("connecting NCCL", [=] {
      sends ? SHOAL_NCCL(ncclSend, spare, 1, ncclUint8, 1, comm, stream.get())
            : SHOAL_NCCL(ncclRecv, spare, 1, ncclUint8, 0, comm, stream.get());
      SHOAL_CUDA(cuStreamSynchronize, stream.get());
    });
    const std::lock_guard lock(mutex_);
    pairs_[{source, target}] = comm;
  }

  void run(const Dispatch& dispatch, Plan& plan) override {
    if (dispatch.traffic != kCollectives) {
      const int me = grounds_.site.me, peer = plan.legs[0].transfer.ranks[0];
      dispatch.traffic == kSends ? connect(me, peer) : connect(peer, me);
    } else if (agree(dispatch, plan.legs[0].transfer.label)) {
      return watched(dispatch, [&](MemoryOps& ops) {
        ops.flush(dispatch.stream);
        run_native(dispatch);
      });
    }
    Stepped::run(dispatch, plan);
  }

  void release(int rank) noexcept override {
    Stepped::release(rank);
    if (rank == kAnyRank) abort_all();
  }

  void close() override {
    for (ncclComm_t comm : take_all())
      grounds_.watchdog.run_blocking("the end of NCCL", [=] { SHOAL_NCCL(ncclCommDestroy, comm); });
  }

 private:
  /// Held by whoever is inside NCCL, so that an abort frees nothing under them.
  using Gate = std::shared_timed_mutex;

  ncclComm_t join(const Group& group) {
    ncclUniqueId id{};
    if (group.rank() == 0) SHOAL_NCCL(ncclGetUniqueId, &id);
    group.broadcast(&id, sizeof id, ElementType::kU8, 0);
    group.barrier();
    const auto comm = std::make_shared<ncclComm_t>();
    grounds_.watchdog.run_blocking("the start of NCCL",
                                   [id, comm, size = group.size(), rank = group.rank()] {
                                     SHOAL_NCCL(ncclCommInitRank, comm.get(), size, id, rank);
                                   });
    const std::lock_guard lock(mutex_);
    return comms_.emplace_back(*comm);
  }

  ncclComm_t pair_of(int source, int target) {
    const std::lock_guard lock(mutex_);
    return pairs_[{source, target}];
  }

  const std::pair<Group, ncclComm_t>& team_of(const Dispatch& dispatch) {
    const std::lock_guard lock(mutex_);
    return teams_.at(&dispatch.team);
  }

  /// Waits for the members and compares their calls. True if all can use NCCL's own collective.
  bool agree(const Dispatch& dispatch, const CallLabel& label) {
    struct Vote {
      CallLabel label;
      uint64_t is_native;
    };
    const Team& team = dispatch.team;
    const Vote own{label, suits_nccl(dispatch)};
    std::vector<Vote> votes(team.ranks.size());
    Request request = team_of(dispatch).first.start({.operation = Operation::kAllGather,
                                                     .input = &own,
                                                     .output = votes.data(),
                                                     .count = sizeof own,
                                                     .type = ElementType::kU8});
    const std::string name = fmt::format("{} #{}", name_of(dispatch.call.operation), label.number);
    grounds_.watchdog.wait([&] {
      const auto gone = std::ranges::find_if(
          team.ranks, [&](int rank) { return grounds_.watchdog.has_left(rank); });
      if (request.test()) return true;
      if (gone == team.ranks.end()) return false;
      grounds_.host.abort(fmt::format("{} on rank {} waits for rank {}, which has finished", name,
                                      grounds_.site.me, *gone),
                          ErrorKind::kPeerFailed);
      return false;
    });
    for (size_t i = 0; i < votes.size(); ++i) {
      if (votes[i].label.matches(label)) continue;
      peer_failed(
          "{}: {}", name,
          describe_mismatch(grounds_.site.me, std::bit_cast<Signature>(label.signature),
                            team.ranks[i], std::bit_cast<Signature>(votes[i].label.signature)));
    }
    return std::ranges::all_of(votes, &Vote::is_native);
  }

  std::shared_lock<Gate> enter() {
    std::shared_lock lock(*gate_);
    grounds_.watchdog.check();  // Communicators are aborted only after a failure.
    return lock;
  }

  void run_native(const Dispatch& dispatch) {
    const Call& call = dispatch.call;
    ncclComm_t comm = team_of(dispatch).second;
    const size_t bytes = call.count * bytes_of(call.type);
    const auto inside = enter();
    if (call.operation == Operation::kAllGather)
      return SHOAL_NCCL(ncclAllGather, call.input, call.output, bytes, ncclUint8, comm,
                        dispatch.stream);
    if (call.operation == Operation::kBroadcast) {
      const void* input = dispatch.team.position == call.root ? call.input : call.output;
      return SHOAL_NCCL(ncclBroadcast, input, call.output, bytes, ncclUint8, call.root, comm,
                        dispatch.stream);
    }
    const auto [type, how] = *native_form(call.type, call.reduction);
    if (call.operation == Operation::kReduce) {
      return SHOAL_NCCL(ncclReduce, call.input, call.output, call.count, type, how, call.root, comm,
                        dispatch.stream);
    }
    call.operation == Operation::kAllReduce
        ? SHOAL_NCCL(ncclAllReduce, call.input, call.output, call.count, type, how, comm,
                     dispatch.stream)
        : SHOAL_NCCL(ncclReduceScatter, call.input, call.output, call.count, type, how, comm,
                     dispatch.stream);
  }

  void cross(const Dispatch& dispatch, std::span<const Hop> hops, MemoryOps& ops) override {
    const Traffic traffic = dispatch.traffic;
    const int me = grounds_.site.me;
    ncclComm_t comm = traffic == kCollectives ? team_of(dispatch).second
                      : traffic == kSends     ? pair_of(me, hops[0].peer)
                                              : pair_of(hops[0].peer, me);
    ops.flush(dispatch.stream);
    const auto inside = enter();
    SHOAL_NCCL(ncclGroupStart);
    for (const Hop& hop : hops) {
      const int peer = traffic == kCollectives ? hop.member : traffic == kSends ? 1 : 0;
      if (traffic != kReceives) {
        SHOAL_NCCL(ncclSend, reinterpret_cast<void*>(hop.slots[kSending]), hop.bytes[kSending],
                   ncclUint8, peer, comm, dispatch.stream);
      }
      if (traffic != kSends) {
        SHOAL_NCCL(ncclRecv, reinterpret_cast<void*>(hop.slots[kReceiving]), hop.bytes[kReceiving],
                   ncclUint8, peer, comm, dispatch.stream);
      }
    }
    SHOAL_NCCL(ncclGroupEnd);
  }

  std::vector<ncclComm_t> take_all() {
    const std::lock_guard lock(mutex_);
    return std::exchange(comms_, {});
  }

  /// An abort may wait for another communicator's kernel, so each gets a thread.
  void abort_all() {
    for (ncclComm_t comm : take_all()) {
      std::thread([comm, gate = gate_, context = grounds_.device.context] {
        cuda::driver().cuCtxSetCurrent(context);
        // A caller that is still inside after this long is stuck, and the abort gets it out.
        if (gate->try_lock_for(std::chrono::milliseconds(500))) gate->unlock();
        SHOAL_FUNCTION(library(), ncclCommAbort)(comm);
      }).detach();
    }
  }

  std::shared_ptr<void> memory_;
  const std::shared_ptr<Gate> gate_ = std::make_shared<Gate>();
  std::mutex mutex_;
  std::vector<ncclComm_t> comms_;
  std::map<const Team*, std::pair<Group, ncclComm_t>> teams_;
  std::map<std::pair<int, int>, ncclComm_t> pairs_;
};

}  // namespace

std::unique_ptr<Transport> start_nccl(const Grounds& grounds) {
  const Site& site = grounds.site;
  if (site.threads_per_gpu > 1)
    bad_input("NCCL cannot run threads that share a GPU; run the ranks as processes");
  if (site.processes_share_a_gpu) {  // NCCL takes those only if it sees each on a host of its own.
    setenv("NCCL_HOSTID", fmt::format("shoal-{:x}", site.seats[site.me].process).c_str(), 0);
    if (site.one_host || site.one_gpu) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  }
  // Connecting at a first collective would allocate, and so wait for a receive that is under way.
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  std::unique_ptr<Transport> transport;
  together(grounds.world, [&] {
    library().find("ncclGetLastError");
    transport = std::make_unique<Nccl>(grounds);
  });
  return transport;
}

}  // namespace shoal::comm::gpu

#else

std::unique_ptr<shoal::comm::gpu::Transport> shoal::comm::gpu::start_nccl(const Grounds&) {
  bad_input("this job needs NCCL, but Shoal was built without nccl.h");
}

#endif
