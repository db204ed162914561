// Collectives on NVIDIA GPUs, ordered by CUDA streams. docs/gpu.md is the manual.
//
// Failures throw shoal::Error. A bad argument leaves the job usable. What goes wrong on the device
// fails the job, and surfaces in synchronize(): until that returns, no output is known to be good.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "shoal/comm.h"

#pragma GCC visibility push(default)

namespace shoal {

namespace comm::gpu {
class Rank;
struct Team;
}  // namespace comm::gpu

/// A CUstream or cudaStream_t of the rank's GPU. Ranks must not share one, not even the default.
using Stream = void*;

/// A device address that is worked out when the call runs: `*base + offset`, where `base` points to
/// device memory. With a null `base` it is just `offset`.
struct DeviceAddress {
  const void* base = nullptr;
  uint64_t offset = 0;

  static DeviceAddress of(const void* pointer) {
    return {nullptr, reinterpret_cast<uintptr_t>(pointer)};
  }
};

/// The lists of a ragged all-to-all, in device memory: `length` int64_t each, as in HLO. They stand
/// for the call's send.offsets, send.counts, recv.offsets and recv.counts. The call's send.limit
/// and recv.limit are required, and must be the same on all members.
struct DeviceLists {
  DeviceAddress input_offsets;
  DeviceAddress send_sizes;
  DeviceAddress output_offsets;
  DeviceAddress recv_sizes;
  size_t length = 0;
};

/// The values of both enums are part of the C ABI.
enum class BackendChoice : uint8_t {
  kDefault,   ///< Peer memory where all GPUs can map each other's, else NCCL.
  kNccl,      ///< Needs DeviceOptions::nccl.
  kOneSided,  ///< NVSHMEM where DeviceOptions::nvshmem took effect, else as kDefault.
};

enum class Backend : uint8_t {
  kPeerKernels,  ///< One kernel per call, which waits for the peers' flags itself.
  kPeerStreams,  ///< For processes that share a GPU: streams wait, and kernels never do.
  kNccl,
  kNvshmem,
};

/// Members must choose the same back end.
struct EnqueueOptions {
  BackendChoice backend = BackendChoice::kDefault;
  /// Empty, or an entry per tensor (one for a call without `tensors`). An entry with a `base`
  /// replaces that tensor's pointer; the rules for overlap hold, but are not checked.
  std::span<const DeviceAddress> inputs;
  std::span<const DeviceAddress> outputs;
  std::optional<DeviceLists> lists;  ///< For kRaggedAllToAll.
  /// Where the call comes from, such as a line of a program. It starts the message of a fault that
  /// the device finds. Each different one is kept.
  std::string_view origin;
};

/// How a call will run; the same on all members.
struct Route {
  Backend backend = Backend::kPeerKernels;
  /// It enqueues nothing but kernels, and is right on every replay of a CUDA graph, even in the
  /// body of a conditional node. Other calls refuse a stream that is capturing.
  bool capturable = true;
};

/// An ordered set of ranks. It must not outlive its DeviceCommunicator.
class DeviceGroup {
 public:
  int rank() const;
  int size() const;
  std::span<const int> ranks() const;

  /// Puts `call`, whose buffers are device memory, on `stream`. Nothing in host memory needs to
  /// outlive this function, and any thread may call it. On a route that is not capturable, it waits
  /// when it is far ahead of the device; with NCCL, also until all members have made the call.
  ///
  /// A rank's collectives run one at a time, in the order of these calls, whatever their groups and
  /// streams; any two ranks must issue those that they share in one order. Sends to one peer also
  /// run in order, as do receives from one; they match in that order, and the tags must agree.
  /// Otherwise messages are independent of each other and of collectives. A send may wait for its
  /// receive. Calls in a graph keep to that order only as far as the graph and its launches do.
  ///
  /// Custom reductions, hooks, kAnyRank and Call::received are refused.
  void enqueue(const Call& call, Stream stream, const EnqueueOptions& options = {}) const;

  Route route(BackendChoice choice = BackendChoice::kDefault) const;

  /// Prepares messages from position `source` to position `target`, which NCCL needs; without NCCL
  /// it does nothing. Both ends call it and wait for each other, so take all pairs in one order.
  /// Other members return at once, as does a second call. A pair's first message does it too.
  void connect(int source, int target) const;

 private:
  friend class DeviceCommunicator;
  explicit DeviceGroup(comm::gpu::Team* team) : team_(team) {}

  [[maybe_unused]] comm::gpu::Team* team_;  // A build without CUDA has no use for it.
};

/// All but `device` must be the same on every rank.
struct DeviceOptions {
  std::optional<int> device;  ///< By default, ranks go round the visible GPUs in turn.
  bool nccl = false;          ///< Starts NCCL even where peer memory works; an error if it cannot.
  bool nvshmem = false;       ///< Starts NVSHMEM if ranks are processes and all have the library.
  /// Per rank and back end, for collectives; messages take half as much again.
  size_t staging_bytes = size_t{64} << 20;
};

/// One rank's GPU, and the group of all ranks.
///
/// While a rank's kernel waits, CUDA can block any thread of the process that allocates, frees or
/// loads a module. So do those things first, and pass a barrier on the host before the first call.
class DeviceCommunicator : public DeviceGroup {
 public:
  /// Sets the variables that threads sharing a GPU need, unless they are set: as many hardware
  /// queues as there are, and, unless the caller will run each of its kernels once beforehand, that
  /// CUDA loads them all at the start. Call it before the process first touches CUDA or starts
  /// threads. The constructor does so too, which may be too late.
  static void prepare_environment(bool loads_eagerly = true);

  /// Collective. Makes the GPU's primary context current on this thread. Throws bad input where
  /// there is no GPU, or too many ranks share one. `host` must outlive this object.
  explicit DeviceCommunicator(Communicator& host, const DeviceOptions& options = {});
  DeviceCommunicator(DeviceCommunicator&&) noexcept;
  DeviceCommunicator& operator=(DeviceCommunicator&&) = delete;
  /// Collective, as it calls finish().
  ~DeviceCommunicator();

  /// Tells the others that this rank will make no more calls, and waits until they have done the
  /// same; then nothing on the GPU waits any more, and memory can be freed. Wait for graphs first.
  /// While an exception unwinds the stack, it fails the job instead. False if a stream stays stuck
  /// after a failure, so that freeing anything would block.
  bool finish() const noexcept;

  int device() const;  ///< CUDA's ordinal.
  /// The most ranks that one process has on one GPU. They share its 32 hardware queues.
  int threads_per_gpu() const;

  /// Called by the members alone, with the same list. With NCCL they wait for each other, so all
  /// ranks must make their groups in one order.
  DeviceGroup group(std::span<const int> world_ranks) const;

  /// Device memory that peers read and write in place, aligned to 256 bytes. Both functions are
  /// collective and slow, and need this rank's calls to have ended; sizes may differ between ranks.
  void* allocate(size_t bytes) const;
  void free(void* memory) const;

  /// Waits for `stream`. Throws the job's first failure: a mismatch, a time-out or a dead rank.
  /// Calls that are still enqueued then end at once.
  void synchronize(Stream stream) const;
  /// Throws that failure, without waiting.
  void check() const;

  /// A uint32_t in device memory that is no longer 0 once a call has failed. A loop inside a graph
  /// must test it, as its condition may depend on results that never came.
  const void* failure_flag() const;

 private:
  std::unique_ptr<comm::gpu::Rank> rank_;
};

/// "peer-kernels", "peer-streams", "nccl" or "nvshmem".
std::string_view name_of(Backend backend);

}  // namespace shoal

#pragma GCC visibility pop
