#include <map>

#include "cli/program_job.h"
#include "compiler/load.h"
#include "runtime/observers.h"

namespace shoal::cli {
namespace {

constexpr double kMeasuredNs = 0.5e9;
constexpr int64_t kLeastRuns = 5;
constexpr int64_t kMostRuns = 10'000;

/// The time of each run on the slowest rank, in order of length.
std::vector<int64_t> time_runs(const ProgramJob& job, Communicator& world,
                               runtime::Instance& instance, int64_t runs) {
  const runtime::Program& program = job.program();
  std::vector<size_t> donated;
  for (size_t i = 0; i < program.parameters.size(); ++i) {
    if (std::ranges::count(program.results, program.parameters[i].slot, &runtime::Argument::slot) >
        0)
      donated.push_back(i);
  }
  std::vector<int64_t> times(runs);
  for (int64_t& time : times) {
    for (const size_t i : donated) job.fill_parameter(instance, world.rank(), i);
    world.barrier();
    const int64_t start = runtime::steady_ns();
    instance.run();
    time = runtime::steady_ns() - start;
  }
  world.all_reduce(times.data(), times.data(), times.size(), ElementType::kS64, Reduction::kMax);
  std::ranges::sort(times);
  return times;
}

void print_ops(const runtime::Timeline& timeline, int64_t runs) {
  constexpr size_t kShown = 30;
  std::vector<runtime::Timeline::Total> totals(timeline.totals().begin(), timeline.totals().end());
  std::ranges::stable_sort(totals, std::greater(), &runtime::Timeline::Total::time_ns);
  double all = 0;
  for (const auto& total : totals) all += static_cast<double>(total.time_ns);
  const auto per_run_us = [&](int64_t ns) {
    return static_cast<double>(ns) / 1e3 / static_cast<double>(runs);
  };
  fmt::print("\nrank 0, per run, with each op timed:\n{:>10} {:>6} {:>10} {:>6}  op\n", "us",
             "share", "waiting", "calls");
  for (const auto& [thunk, calls, time_ns, waited_ns] :
       std::span(totals).first(std::min(totals.size(), kShown))) {
    fmt::print("{:10.1f} {:5.1f}% {:10.1f} {:6}  {}  {}  {}\n", per_run_us(time_ns),
               100 * static_cast<double>(time_ns) / all, per_run_us(waited_ns), calls / runs,
               thunk->name, thunk->detail,
               thunk->user_code.empty() ? thunk->source : thunk->user_code);
  }
  if (totals.size() > kShown) fmt::print("and {} faster ops\n", totals.size() - kShown);
}

}  // namespace

int bench_program(const ProgramFlags& flags) {
  ProgramJob job(flags);
  const std::vector<NpzArray> expected = job.read_expected();
  return job.start([&](Communicator& world) {
    auto instance = compiler::load(job.program(), world);
    job.fill_parameters(*instance, world.rank());
    const int64_t once = std::max<int64_t>(time_runs(job, world, *instance, 2)[0], 1);
    const int64_t runs =
        std::clamp(static_cast<int64_t>(kMeasuredNs) / once, kLeastRuns, kMostRuns);
    const double median_ms =
        static_cast<double>(time_runs(job, world, *instance, runs)[runs / 2]) / 1e6;
    const int status = save_and_compare(flags, world, world, job.program(), *instance, expected);
    if (flags.json) {
      if (world.rank() == 0) {
        fmt::print(R"({{"compile_ms": {:.3f}, "median_ms": {:.6f}, "bytes_per_rank": {}}})"
                   "\n",
                   job.compile_ms(), median_ms, job.program().arena_bytes);
      }
      return status;
    }

    runtime::Timeline timeline(world, 0);
    instance.reset();
    instance = compiler::load(job.program(), world, timeline.observer());
    job.fill_parameters(*instance, world.rank());
    time_runs(job, world, *instance, runs / 2);
    if (world.rank() > 0) return 0;
    fmt::print("compiled in {:.1f} ms\n{:.4f} ms per run: the median of {} on the slowest rank\n",
               job.compile_ms(), median_ms, runs);
    print_ops(timeline, runs / 2);
    return status;
  });
}

}  // namespace shoal::cli
