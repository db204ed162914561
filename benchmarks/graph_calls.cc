// Times a graph of one collective beside the library call, and prints the table of docs/graphs.md.
#include <fmt/core.h>

#include "cli/collective_timing.h"
#include "shoal/graph.h"

namespace shoal {
namespace {

Program graph_of(const Call& call, int ranks) {
  const Operation operation = call.operation;
  const bool is_matrix = operation == Operation::kAllToAllMatrix;
  const bool splits = operation >= Operation::kReduceScatter && operation != Operation::kAllGatherV;
  const int64_t count = static_cast<int64_t>(call.count) * (splits ? ranks : 1);
  Graph g(ranks);
  Values operands{g.parameter({call.type, {count}})};
  if (operation >= Operation::kAllGatherV)
    operands.push_back(
        g.constant({ElementType::kS64, Dims(is_matrix ? 2 : 1, ranks)}, call.send.counts.data()));
  const Settings settings{.bound = is_matrix ? std::optional(count) : std::nullopt};
  return Program(g.build(g.communicate(operation, operands, settings)), {.caller_buffers = true});
}

/// Repeats the first call that it sees, directly or as a graph.
class Repeater final : public cli::TimedLibrary {
 public:
  Repeater(Communicator& world, bool as_graph)
      : world_(world), shoal_(world, true), as_graph_(as_graph) {}

  int rank() const override { return world_.rank(); }
  int size() const override { return world_.size(); }
  std::shared_ptr<void> allocate(size_t bytes) override { return shoal_.allocate(bytes); }
  double largest(double value) override { return shoal_.largest(value); }

  void run(const Call& call) override {
    if (call.operation == Operation::kBarrier) return world_.run(call);
    if (!call_) remember(call);
    as_graph_ ? loaded_->run({&call_->input, 1}, {&call_->output, 1}) : world_.run(*call_);
  }

 private:
  void remember(const Call& call) {
    call_ = call;
    if (as_graph_) loaded_.emplace(graph_of(call, size()), world_);
    if (call.operation != Operation::kBroadcast) return;
    spare_ = allocate(call.count * bytes_of(call.type));  // A graph keeps its parameter.
    if (rank() == 0) call_->output = spare_.get();
    if (rank() != 0) call_->input = spare_.get();
  }

  Communicator& world_;
  cli::TimedShoal shoal_;
  bool as_graph_;
  std::optional<Call> call_;
  std::optional<LoadedProgram> loaded_;
  std::shared_ptr<void> spare_;
};

void print_table(Communicator& world) {
  constexpr size_t kBytes[] = {8, 4 << 10, 64 << 10, 1 << 20, 16 << 20};
  std::string table =
      "| Graph / call (us) | 8 B | 4 KiB | 64 KiB | 1 MiB | 16 MiB |\n|---|--:|--:|--:|--:|--:|\n";
  for (const char* op : {"all-reduce", "reduce", "broadcast", "all-gather", "reduce-scatter",
                         "all-to-all", "all-gather-v", "reduce-scatter-v", "all-to-all-matrix"}) {
    table += fmt::format("| {} |", op);
    for (const size_t bytes : kBytes) {
      Repeater graph(world, true);
      Repeater direct(world, false);
      const auto times = time_collective(std::array<cli::TimedLibrary*, 2>{&graph, &direct}, op,
                                         bytes, ElementType::kF32, 0.1);
      table += fmt::format(" {:.4g} / {:.4g} |", times[0].median_us, times[1].median_us);
    }
    table += '\n';
  }
  if (world.rank() == 0) fmt::print("{}", table);
  std::fflush(stdout);
}

}  // namespace
}  // namespace shoal

int main() { shoal::run_ranks(2, shoal::print_table, {.launch = shoal::Launch::kProcesses}); }
