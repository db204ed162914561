#include "comm/cuda/site.h"

#include <unistd.h>

#include <cstring>
#include <random>

#include "base/fail.h"
#include "comm/engine/signature.h"

namespace shoal::comm::gpu {
namespace {

/// Containers may repeat a process's id, and forks their parent's token.
uint64_t this_process() {
  static const uint64_t token = mix(std::random_device()(), std::random_device()());
  return mix(token, getpid());
}

int choose_gpu(const DeviceOptions& options, int rank_on_host) {
  int count = 0;
  SHOAL_CUDA(cuDeviceGetCount, &count);
  if (count == 0) bad_input("CUDA is not available: no GPU is visible");
  const int ordinal = options.device.value_or(rank_on_host % count);
  if (ordinal < 0 || ordinal >= count) bad_input("there is no GPU {}: {} visible", ordinal, count);
  return ordinal;
}

/// Streams beyond this many share hardware queues, where a kernel that waits holds up its peer.
int hardware_queues() {
  const char* setting = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  return setting != nullptr ? std::clamp(std::atoi(setting), 1, 32) : 8;
}

}  // namespace

void together(const Group& group, const std::function<void()>& body) {
  std::array<char, 512> problem{};
  try {
    body();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadInput) throw;
    std::string_view(error.what()).copy(problem.data(), problem.size() - 1);
  }
  const auto problems = gather(group, problem);
  if (problem[0] != 0) bad_input("{}", problem.data());
  for (int member = 0; member < group.size(); ++member) {
    if (problems[member][0] != 0)
      bad_input("on rank {}: {}", group.ranks()[member], problems[member].data());
  }
}

Site::Site(const Group& world, int host, const DeviceOptions& options,
           std::optional<Device>& device)
    : me(world.rank()) {
  if (world.size() > kMaxGpuRanks)
    bad_input("a job on GPUs has at most {} ranks, not {}", kMaxGpuRanks, world.size());
  const uint64_t choices = mix(options.staging_bytes, options.nccl * 2 + options.nvshmem);
  if (std::ranges::count(gather(world, choices), choices) != world.size())
    bad_input("the ranks' DeviceOptions differ in more than the device");

  Seat own{host, this_process()};
  seats = gather(world, own);
  DeviceCommunicator::prepare_environment(
      /*loads_eagerly=*/std::ranges::count(seats, own.process, &Seat::process) > 1);
  const auto earlier = std::ranges::count(std::span(seats).first(me), own.host, &Seat::host);
  together(world, [&] { device.emplace(choose_gpu(options, static_cast<int>(earlier))); });
  own = {own.host,        own.process,     device->uuid,
         device->context, device->ordinal, device->multiprocessors};
  seats = gather(world, own);

  multiprocessors = std::ranges::min(seats, {}, &Seat::multiprocessors).multiprocessors;
  for (const Seat& seat : seats) {
    int threads = 0;
    for (const Seat& other : seats) {
      const bool same_gpu = std::memcmp(&seat.gpu, &other.gpu, sizeof seat.gpu) == 0;
      const bool same_process = seat.process == other.process;
      one_host &= seat.host == other.host;
      one_process &= same_process;
      one_gpu &= same_gpu;
      has_threads |= same_process && &seat != &other;
      processes_share_a_gpu |= same_gpu && !same_process;
      threads += same_gpu && same_process;
    }
    threads_per_gpu = std::max(threads_per_gpu, threads);
  }
  together(world, [&] {
    if (threads_per_gpu <= std::min(hardware_queues(), multiprocessors)) return;
    bad_input(
        "{} ranks are too many for one GPU: as threads, each needs a hardware queue ({}, from "
        "CUDA_DEVICE_MAX_CONNECTIONS) and a multiprocessor ({}). Run them as processes",
        threads_per_gpu, hardware_queues(), multiprocessors);
  });
}

}  // namespace shoal::comm::gpu
