#include <fmt/os.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "cli/program_job.h"
#include "cli/results.h"
#include "compiler/load.h"
#include "runtime/observers.h"

namespace shoal::cli {
namespace {

constexpr int kMissedExpectation = 4;
constexpr size_t kMostTraceEvents = 1 << 20;

/// So that a long run does not end on a path that was mistyped.
void expect_writable(const std::string& path, bool is_replaced) {
  if (path.empty()) return;
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  if (std::filesystem::is_directory(path)) bad_input("cannot write {}: it is a directory", path);
  if ((is_replaced || access(path.c_str(), W_OK) != 0) && access(folder.c_str(), W_OK) != 0)
    bad_input("cannot write {}: {}", path, std::strerror(errno));
}

/// Each rank's text, in order, on rank 0.
std::vector<std::string> gather_text(const Group& world, const std::string& own) {
  if (world.rank() > 0) world.send(own.data(), own.size(), ElementType::kU8, 0);
  std::vector<std::string> all{own};
  for (int rank = 1; world.rank() == 0 && rank < world.size(); ++rank) {
    const std::vector<std::byte> bytes = world.recv(rank);
    all.emplace_back(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  return all;
}

void write_trace(const Group& world, const runtime::Timeline& timeline, int64_t origin_ns,
                 const std::string& path) {
  if (timeline.is_full())
    note(fmt::format("the trace holds only the first {} ops of rank {}", kMostTraceEvents,
                     world.rank()));
  const std::vector<std::string> tracks = gather_text(world, timeline.trace_events(origin_ns));
  if (world.rank() > 0) return;
  try {
    auto file = fmt::output_file(path);
    file.print("{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}\n]}}\n",
               fmt::join(tracks, ",\n"));
    file.close();
  } catch (const std::system_error& error) {
    bad_input("cannot write {}: {}", path, error.code().message());
  }
}

/// A result as an array of `dims`, with zeros beyond its true `sizes`. It may use `room`.
const void* read_as(runtime::Instance& instance, const runtime::Argument& result, const Dims& sizes,
                    const Dims& dims, std::vector<std::byte>& room) {
  const ArrayType& type = result.type;
  if (type.bounded == 0) return instance.read(result);
  room.assign(bytes_of(ArrayType{type.type, dims}), {});
  copy_corner(type.type, sizes, instance.read(result), type.dims, room.data(), dims);
  return room.data();
}

void print_summary(const Group& world, int rank, const runtime::Program& program,
                   runtime::Instance& instance) {
  std::string own;
  std::vector<std::byte> room;
  for (const runtime::Argument& result : program.results) {
    const Dims sizes = instance.sizes(result);
    own += fmt::format(
        "rank {}: {}: {}\n", rank, result.name,
        summarize({result.type.type, sizes}, read_as(instance, result, sizes, sizes, room)));
  }
  const std::vector<std::string> all = gather_text(world, own);
  if (world.rank() == 0) fmt::print("{}", fmt::join(all, ""));
}

/// The ranks' results, on rank 0.
class Stacks {
 public:
  Stacks(const Communicator& world, const Group& all, const runtime::Program& program,
         runtime::Instance& instance)
      : world_(world), all_(all) {
    std::vector<NpzOutput> lists;
    std::vector<std::byte> room;
    for (const runtime::Argument& result : program.results) {
      const Dims sizes = instance.sizes(result);
      Dims least = sizes;
      Dims most = sizes;
      if (result.type.bounded != 0) {
        all.all_reduce(sizes.data(), least.data(), sizes.size(), ElementType::kS64,
                       Reduction::kMin);
        all.all_reduce(sizes.data(), most.data(), sizes.size(), ElementType::kS64, Reduction::kMax);
      }
      outputs.push_back(gather(result.name, {result.type.type, most},
                               read_as(instance, result, sizes, most, room)));
      if (least != most)
        lists.push_back(
            gather(result.name + std::string(kSizesSuffix), result.sizes().type, sizes.data()));
    }
    outputs = joined(std::move(outputs), lists);
  }

  std::vector<NpzOutput> outputs;

 private:
  NpzOutput gather(const std::string& name, const ArrayType& type, const void* own) {
    const int64_t bytes = bytes_of(type);
    NpzOutput output{name, type};
    std::byte* stack = nullptr;
    if (all_.rank() == 0) {
      stack = static_cast<std::byte*>(world_.allocate(std::max<int64_t>(bytes * all_.size(), 1)));
      memory_.emplace_back(stack, [&world = world_](std::byte* memory) { world.free(memory); });
      for (int rank = 0; rank < all_.size(); ++rank) output.by_rank.push_back(stack + rank * bytes);
    }
    all_.gather(own, stack, bytes, ElementType::kU8, 0);
    return output;
  }

  const Communicator& world_;
  const Group& all_;
  std::vector<std::shared_ptr<std::byte>> memory_;
};

}  // namespace

int save_and_compare(const ProgramFlags& flags, const Communicator& world, const Group& all,
                     const runtime::Program& program, runtime::Instance& instance,
                     const std::vector<NpzArray>& expected) {
  if (flags.output.empty() && flags.expect.empty()) return 0;
  const Stacks stacks(world, all, program, instance);
  const std::vector<NpzOutput>& outputs = stacks.outputs;
  if (world.rank() > 0) return 0;
  const auto difference =
      flags.expect.empty() ? std::nullopt : find_difference(outputs, expected, flags.tolerance);
  if (!flags.output.empty()) write_npz(flags.output, outputs);
  if (!flags.expect.empty()) note(difference.value_or("the results match " + flags.expect));
  return difference ? kMissedExpectation : 0;
}

int run_program(const ProgramFlags& flags) {
  ProgramJob job(flags);
  if (job.has_first_rank()) {
    expect_writable(flags.output, /*is_replaced=*/true);
    expect_writable(flags.trace, /*is_replaced=*/false);
  }
  const runtime::Program& program = job.program();
  const std::vector<NpzArray> expected = job.read_expected();

  return job.start([&](Communicator& world) {
    runtime::Timeline timeline(world, kMostTraceEvents);
    const int shown_rank = flags.compile.solo_rank.value_or(world.rank());
    runtime::Observer observer;
    if (!flags.trace.empty()) observer = timeline.observer();
    if (flags.check_nan) observer = runtime::nan_check(shown_rank);
    const auto loaded = compiler::load(program, world, observer);
    runtime::Instance& instance = *loaded;
    job.fill_parameters(instance, world.rank());
    world.barrier();
    job.drop_inputs(world.rank());
    int64_t start_ns = runtime::steady_ns();
    world.all_reduce(&start_ns, &start_ns, 1, ElementType::kS64, Reduction::kMax);
    instance.run();
    const int64_t end_ns = runtime::steady_ns();
    // A rank that still waits for this one must fail at once, and not mistake the calls below.
    world.retire();
    const Group all = world.group(world.ranks(), "results");
    all.barrier();

    if (!flags.trace.empty()) write_trace(all, timeline, start_ns, flags.trace);
    if (flags.output.empty()) print_summary(all, shown_rank, program, instance);
    if (flags.output.empty() && world.rank() == 0) {
      fmt::print("compiled in {:.1f} ms; ran in {:.3f} ms on {} {}\n", job.compile_ms(),
                 static_cast<double>(end_ns - start_ns) / 1e6, world.size(),
                 world.size() == 1 ? "rank" : "ranks");
    }
    return save_and_compare(flags, world, all, program, instance, expected);
  });
}

}  // namespace shoal::cli
