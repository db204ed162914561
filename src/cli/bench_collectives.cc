#include "cli/bench_collectives.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

#include "base/fail.h"
#include "cli/collective_timing.h"
#include "cli/timed_gpu.h"
#include "comm/api/failing_together.h"

namespace shoal::cli {
namespace {

void sweep(TimedLibrary& library, const CollectiveFlags& flags) {
  const bool prints = library.rank() == 0;
  if (prints && !flags.json)
    fmt::print("{:<18}{:>12}{:>14}{:>10}\n", "op", "bytes", "median us", "GB/s");
  std::vector<Timing> timings;
  for (const std::string& op : flags.ops) {
    for (const size_t bytes : flags.bytes) {
      const Timing& timing = timings.emplace_back(time_collective(
          std::array{&library}, op, bytes, *element_type_named(flags.type), flags.seconds)[0]);
      if (!prints || flags.json) continue;
      fmt::print("{:<18}{:>12}{:>14.3f}{:>10.2f}\n", op, bytes, timing.median_us,
                 static_cast<double>(bytes) / timing.median_us / 1e3);
      std::fflush(stdout);
    }
  }
  if (prints && flags.json) fmt::print("{}\n", to_json(timings));
}

}  // namespace

void bench_collectives(const CollectiveFlags& flags) {
  if (!element_type_named(flags.type)) bad_input("--type: {} is not an element type", flags.type);
  const bool on_gpu = flags.device == "cuda";
  if (!on_gpu && flags.backend != "default") bad_input("--backend needs --device cuda");
  if (on_gpu) DeviceCommunicator::prepare_environment(/*loads_eagerly=*/false);
  const auto body = [&](Communicator& world) {
    const size_t largest = std::ranges::max(flags.bytes);
    if (largest > available_memory_bytes() / 2 / world.size()) {
      bad_input("--bytes: {} ranks have no room for two buffers of {} bytes each", world.size(),
                largest);
    }
    world.barrier();
    const BackendChoice backend = flags.backend == "nccl"        ? BackendChoice::kNccl
                                  : flags.backend == "one-sided" ? BackendChoice::kOneSided
                                                                 : BackendChoice::kDefault;
    if (on_gpu) return sweep(*time_on_gpu(world, flags.buffers == "shoal", backend), flags);
    TimedShoal library(world, flags.buffers == "shoal");
    sweep(library, flags);
  };
  if (!Communicator::launched(flags.job))
    return run_ranks(flags.ranks.value_or(2), body, flags.job);
  Options job = flags.job;
  job.size = flags.ranks;
  Communicator world = Communicator::join(job);
  comm::failing_together(world, [&] { body(world); });
}

}  // namespace shoal::cli
