#include "cli/program_job.h"

#include <sys/mman.h>

#include <chrono>

#include "base/random.h"
#include "comm/api/failing_together.h"
#include "compiler/compile.h"
#include "compiler/module_file.h"
#include "compiler/named_groups.h"
#include "hlo/value_syntax.h"
#include "runtime/ffi/plugins.h"
#include "shoal/cuda.h"

namespace shoal::cli {
namespace {

compiler::NamedGroups parse_groups(const std::vector<std::string>& flags) {
  compiler::NamedGroups groups;
  for (const std::string& flag : flags) {
    const size_t equals = flag.rfind('=');
    if (equals == std::string::npos) bad_input("--group takes NAME=RANK,RANK,..., not '{}'", flag);
    const std::string place = "--group " + flag;
    const std::string list = "{" + flag.substr(equals + 1) + "}";
    hlo::Scanner scanner(list, {place});
    groups[flag.substr(0, equals)].push_back(scanner.integers("{", "}"));
  }
  return groups;
}

}  // namespace

void note(const std::string& text) { std::fprintf(stderr, "shoal: %s\n", text.c_str()); }

std::string format_bytes(int64_t bytes) {
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024 && unit < 5; ++unit) amount /= 1024;
  return unit == 0 ? fmt::format("{} B", bytes)
                   : fmt::format("{:.1f} {}iB", amount, " KMGTP"[unit]);
}

hlo::Module read_module(const ProgramFlags& flags) {
  for (const std::string& plugin : flags.plugins) runtime::load_plugin(plugin);
  const std::string file = compiler::find_module_file(flags.file);
  if (file != flags.file) note("using " + file);
  return compiler::parse_file(file);
}

ProgramJob::ProgramJob(const ProgramFlags& flags) : flags_(flags) {
  CompileOptions options = flags.compile;
  // Only a plugin's kernels have not run before the program.
  if (options.device == Device::kCuda)
    DeviceCommunicator::prepare_environment(/*loads_eagerly=*/!flags.plugins.empty());
  if (Communicator::launched(flags.job)) {
    Options job = flags.job;
    if (!options.solo_rank) job.size = options.ranks;
    if (!job.size && job.rank && !job.coordinator.empty() && job.rank_table.empty()) {
      const hlo::Module module = read_module(flags);
      job.size = std::max<int64_t>(module.replicas, 1) *
                 options.partitions.value_or(std::max<int64_t>(module.partitions, 1));
    }
    launched_.emplace(Communicator::join(job));
    if (!options.solo_rank && options.ranks.value_or(launched_->size()) != launched_->size()) {
      bad_input("-n is {}, but the job has {} ranks", *options.ranks, launched_->size());
    }
    if (!options.solo_rank) options.ranks = launched_->size();
    options.threads_per_rank = launched_->cores();
  }
  if (flags.check_nan) {  // So that each op leaves its result in memory, where it is looked at.
    options.disabled_passes = joined(
        options.disabled_passes, {"fuse-loops", "fuse-scalar-control", "fuse-slices",
                                  "fuse-epilogues", "combine-collectives", "overlap-collectives"});
  }

  const auto start = std::chrono::steady_clock::now();
  hlo::Module module = read_module(flags);
  whole_job_ranks_ = compiler::optimize(module, options);
  compiler::Lowered lowered = compiler::lower(module, options);
  compiler::bind_groups(lowered.program, parse_groups(flags.groups));
  const int64_t each = lowered.program.arena_bytes;
  const auto available = static_cast<int64_t>(available_memory_bytes());
  if (!launched_ && options.device == Device::kCpu && each > available / lowered.program.ranks) {
    bad_input("{}: not enough memory: {} ranks need {} each, and {} is available{}",
              module.source.file, lowered.program.ranks, format_bytes(each),
              format_bytes(available), each <= available ? ". --solo 0 runs one of them" : "");
  }
  // Under a launcher, the first rank of each host compiles, and the others find that in the cache.
  std::optional<Group> host;
  if (launched_ && options.use_cache)
    host = launched_->split(launched_->host_of(launched_->rank()), 0, "compiling");
  if (host && host->rank() > 0) host->barrier();
  program_ = compiler::generate_code(std::move(lowered), options);
  if (host && host->rank() == 0) host->barrier();
  compile_ms_ =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();

  read_inputs();
  if (!has_first_rank()) return;
  if (flags.input.empty() && !program_.parameters.empty())
    note("no --input, so the inputs are seeded random values");
  if (options.fill_constants)
    note("constants that the dump left out are made up, and so are the results");
  if (options.solo_rank)
    note(fmt::format(
        "rank {} runs alone: what it would get from its peers is made up, and so are the results",
        *options.solo_rank));
}

std::vector<NpzArray> ProgramJob::read_arrays(const std::string& path,
                                              const std::vector<runtime::Argument>& wanted) const {
  constexpr double kWidestElementBytes = 16;
  double most_bytes = 256 << 20;  // So that a file that is only a little wrong gets a closer look.
  for (const runtime::Argument& each : wanted)
    most_bytes += kWidestElementBytes * whole_job_ranks_ * product(each.type.dims);
  return read_npz(path,
                  static_cast<uint64_t>(std::min<double>(most_bytes, available_memory_bytes())));
}

std::vector<NpzArray> ProgramJob::read_expected() const {
  if (flags_.expect.empty() || !has_first_rank()) return {};
  std::vector<NpzArray> expected = read_arrays(flags_.expect, program_.results);
  const auto lists = std::ranges::count_if(
      expected, [](const NpzArray& array) { return array.name.ends_with(kSizesSuffix); });
  const size_t results = program_.results.size();
  if (expected.size() != results && expected.size() - lists != results)
    bad_input("{} holds {} arrays, but the program gives {}", flags_.expect, expected.size(),
              results);
  return expected;
}

void ProgramJob::read_inputs() {
  if (flags_.input.empty()) return;
  const bool has_bounds = std::ranges::any_of(
      program_.parameters, [](const runtime::Argument& each) { return each.type.bounded != 0; });
  for (NpzArray& array : read_arrays(flags_.input, program_.parameters))
    (has_bounds && array.name.ends_with(kSizesSuffix) ? input_sizes_ : inputs_)
        .push_back(std::move(array));
  if (inputs_.size() != program_.parameters.size()) {
    bad_input("{} holds {} arrays, but the program takes {}", flags_.input, inputs_.size(),
              program_.parameters.size());
  }
}

int ProgramJob::start(const std::function<int(Communicator&)>& body) {
  if (launched_) return comm::failing_together(*launched_, [&] { return body(*launched_); });
  const std::shared_ptr<void> shared(
      mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
      [](void* page) { munmap(page, sizeof(int)); });
  if (shared.get() == MAP_FAILED) throw std::bad_alloc();
  int& status = *static_cast<int*>(shared.get());
  std::fflush(nullptr);  // Or each forked rank would print it again.
  run_ranks(
      program_.ranks,
      [&](Communicator& world) {
        const int own = body(world);
        std::fflush(nullptr);
        if (world.rank() == 0) status = own;
      },
      flags_.job);
  return status;
}

Dims ProgramJob::true_sizes(const NpzArray& array, const Dims& stored, int rank) const {
  Dims sizes = stored;
  const auto listed =
      std::ranges::find(input_sizes_, array.name + std::string(kSizesSuffix), &NpzArray::name);
  if (listed == input_sizes_.end()) return sizes;
  NpzValue(*listed, {ElementType::kS64, {std::ssize(sizes)}}, rank, whole_job_ranks_)
      .copy(sizes.data());
  if (!std::ranges::equal(sizes, stored, std::less_equal()))
    bad_input("{}: {} gives rank {} more than {} holds", array.file, listed->name, rank,
              array.name);
  return sizes;
}

void ProgramJob::fill_parameter(runtime::Instance& instance, int rank, size_t i) const {
  const runtime::Argument& parameter = program_.parameters[i];
  rank = flags_.compile.solo_rank.value_or(rank);
  const ArrayType& type = parameter.type;
  if (type.bounded != 0 && !inputs_.empty() && inputs_[i].dims.size() >= type.dims.size()) {
    const NpzArray& array = inputs_[i];
    const ArrayType stored{type.type, {array.dims.end() - std::ssize(type.dims), array.dims.end()}};
    if (!fits(stored.dims, type))
      bad_input("{}: {} holds {}, which does not fit {}", array.file, array.name, to_string(stored),
                to_string(type));
    std::vector<std::byte> dense(bytes_of(stored));
    NpzValue(array, stored, rank, whole_job_ranks_).copy(dense.data());
    instance.resize(parameter, true_sizes(array, stored.dims, rank));
    return instance.write(parameter, [&](void* bytes) {
      copy_corner(type.type, stored.dims, dense.data(), stored.dims, bytes, type.dims);
    });
  }
  instance.write(parameter, [&](void* bytes) {
    if (inputs_.empty()) return fill_random(parameter.type, i * whole_job_ranks_ + rank, bytes);
    NpzValue(inputs_[i], parameter.type, rank, whole_job_ranks_).copy(bytes);
  });
}

void ProgramJob::fill_parameters(runtime::Instance& instance, int rank) const {
  for (size_t i = 0; i < program_.parameters.size(); ++i) fill_parameter(instance, rank, i);
}

}  // namespace shoal::cli
