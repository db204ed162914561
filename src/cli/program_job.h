// What `run`, `inspect` and `bench program` share.
#pragma once

#include "cli/npz.h"
#include "hlo/module.h"
#include "runtime/instance.h"
#include "shoal/compile_options.h"

namespace shoal::cli {

struct ProgramFlags {
  std::string file;
  CompileOptions compile;
  std::vector<std::string> plugins;
  std::vector<std::string> groups;  ///< `NAME=0,1`.
  Options job;
  std::string input, output, expect, trace;
  double tolerance = 1e-4;
  bool check_nan = false;
  bool json = false;
  std::string stage;
};

/// Each returns the exit status.
int run_program(const ProgramFlags& flags);
int inspect_program(const ProgramFlags& flags);
int bench_program(const ProgramFlags& flags);

/// Loads the plugins, and parses the file, or the runnable module of a dump directory.
hlo::Module read_module(const ProgramFlags& flags);

/// A compiled program with its inputs, ready to start.
class ProgramJob {
 public:
  explicit ProgramJob(const ProgramFlags& flags);

  const runtime::Program& program() const { return program_; }
  double compile_ms() const { return compile_ms_; }
  /// Whether this process has rank 0, which alone needs the files of results.
  bool has_first_rank() const { return !launched_ || launched_->rank() == 0; }

  /// Runs `body` on each rank, or on this process's own under a launcher. Returns rank 0's status.
  int start(const std::function<int(Communicator&)>& body);

  /// Of --expect; empty without it, or without rank 0.
  std::vector<NpzArray> read_expected() const;

  void fill_parameter(runtime::Instance& instance, int rank, size_t i) const;
  void fill_parameters(runtime::Instance& instance, int rank) const;
  /// Frees the input's arrays. Call it on each rank, once all have filled their parameters.
  void drop_inputs(int rank) {
    if (launched_ || rank == 0) inputs_.clear();
  }

 private:
  std::vector<NpzArray> read_arrays(const std::string& path,
                                    const std::vector<runtime::Argument>& wanted) const;
  void read_inputs();
  /// Of one rank's value of a bounded parameter, which the file stores with `stored` sizes.
  Dims true_sizes(const NpzArray& array, const Dims& stored, int rank) const;

  const ProgramFlags& flags_;
  std::optional<Communicator> launched_;
  runtime::Program program_;
  int whole_job_ranks_ = 1;  // Differs from the program's under --solo.
  double compile_ms_ = 0;
  std::vector<NpzArray> inputs_, input_sizes_;
};

/// Where the ranks' values of `arr_0` differ in size, `arr_0_sizes` has a row of sizes for each.
inline constexpr std::string_view kSizesSuffix = "_sizes";

/// Collective over `all`. Serves --output and --expect, and returns the exit status.
int save_and_compare(const ProgramFlags& flags, const Communicator& world, const Group& all,
                     const runtime::Program& program, runtime::Instance& instance,
                     const std::vector<NpzArray>& expected);

/// Prints a remark that is no part of the result.
void note(const std::string& text);

/// `1.5 MiB`.
std::string format_bytes(int64_t bytes);

}  // namespace shoal::cli
