#include <mutex>
#include <tuple>

#include "comm/cuda/rank.h"
#include "comm/engine/check.h"

namespace shoal {

using comm::gpu::Device;
using comm::gpu::Rank;

int DeviceGroup::rank() const { return team_->position; }
int DeviceGroup::size() const { return static_cast<int>(team_->ranks.size()); }
std::span<const int> DeviceGroup::ranks() const { return team_->ranks; }

void DeviceGroup::enqueue(const Call& call, Stream stream, const EnqueueOptions& options) const {
  team_->rank->enqueue(*team_, call, static_cast<CUstream>(stream), options);
}

Route DeviceGroup::route(BackendChoice choice) const {
  return team_->rank->transport(choice).route();
}

void DeviceGroup::connect(int source, int target) const {
  comm::check_member("connect", "source", source, size());
  comm::check_member("connect", "target", target, size());
  team_->rank->connect(team_->ranks[source], team_->ranks[target]);
}

void DeviceCommunicator::prepare_environment(bool loads_eagerly) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (cuda::has_started()) return;  // The variables would then only mislead.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  if (loads_eagerly) setenv("CUDA_MODULE_LOADING", "EAGER", 0);
}

DeviceCommunicator::DeviceCommunicator(Communicator& host, const DeviceOptions& options)
    : DeviceGroup(nullptr), rank_(std::make_unique<Rank>(host, options)) {
  team_ = &rank_->team(host.ranks());
}

DeviceCommunicator::DeviceCommunicator(DeviceCommunicator&&) noexcept = default;

DeviceCommunicator::~DeviceCommunicator() {
  if (rank_ == nullptr) return;
  const Device::Scope scope(rank_->device().context);
  if (!finish()) {
    std::ignore = rank_.release();
    return;
  }
  const Group world = rank_->world();
  const bool shares_gpu = threads_per_gpu() > 1;
  rank_.reset();
  try {
    // Freeing waits for kernels, so no peer may go on to one that waits for this rank.
    if (shares_gpu) world.barrier();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the job has the cause on record.
  }
}

bool DeviceCommunicator::finish() const noexcept {
  rank_->finish();
  return !rank_->is_stuck();
}

int DeviceCommunicator::device() const { return rank_->device().ordinal; }
int DeviceCommunicator::threads_per_gpu() const { return rank_->site().threads_per_gpu; }

DeviceGroup DeviceCommunicator::group(std::span<const int> world_ranks) const {
  return DeviceGroup(&rank_->team(world_ranks));
}

void* DeviceCommunicator::allocate(size_t bytes) const { return rank_->allocate(bytes); }
void DeviceCommunicator::free(void* memory) const { rank_->free(memory); }

void DeviceCommunicator::synchronize(Stream stream) const {
  rank_->synchronize(static_cast<CUstream>(stream));
}

void DeviceCommunicator::check() const { rank_->watchdog().check(); }

const void* DeviceCommunicator::failure_flag() const { return &rank_->device().control()->failed; }

std::string_view name_of(Backend backend) {
  constexpr std::string_view kNames[] = {"peer-kernels", "peer-streams", "nccl", "nvshmem"};
  return kNames[static_cast<size_t>(backend)];
}

}  // namespace shoal
