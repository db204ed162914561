#include "compiler/compile.h"

#include <fmt/format.h>

#include "codegen/cuda/ptx.h"
#include "compiler/cache.h"
#include "compiler/inline_loops.h"
#include "hlo/value_syntax.h"
#include "passes/pipeline.h"

namespace shoal::compiler {
namespace {

// Switches of the lowering.
constexpr char kOverlap[] = "overlap-collectives";
constexpr char kInlineLoops[] = "inline-loops";
constexpr char kCudaLibraries[] = "cuda-libraries";

void settle_ranks(hlo::Module& module, const CompileOptions& options) {
  const auto conflict = [&](const std::string& message) { hlo::fail_at(module.source, message); };
  for (const std::optional<int> count : {options.ranks, options.partitions}) {
    if (count && (*count < 1 || *count > hlo::kMaxRanks))
      bad_input("a program has 1 to {} ranks, not {}", hlo::kMaxRanks, *count);
  }
  if (options.partitions && module.partitions > 0 && module.partitions != *options.partitions) {
    conflict(fmt::format("the module has num_partitions={}, but --partitions is {}",
                         module.partitions, *options.partitions));
  }
  module.partitions = options.partitions.value_or(std::max<int64_t>(module.partitions, 1));
  if (options.ranks && *options.ranks % module.partitions != 0) {
    conflict(
        fmt::format("with num_partitions={}, the number of ranks must be a multiple of {}, not {}",
                    module.partitions, module.partitions, *options.ranks));
  }
  if (options.ranks && module.replicas > 0 && module.ranks() != *options.ranks) {
    conflict(fmt::format("replica_count={} and num_partitions={} make {} ranks, not {}",
                         module.replicas, module.partitions, module.ranks(), *options.ranks));
  }
  module.replicas =
      options.ranks ? *options.ranks / module.partitions : std::max<int64_t>(module.replicas, 1);
  if (module.ranks() > hlo::kMaxRanks)
    conflict(fmt::format("a program has at most {} ranks", hlo::kMaxRanks));
  if (options.solo_rank && (*options.solo_rank < 0 || *options.solo_rank >= module.ranks())) {
    bad_input("there is no rank {} to run alone: the job has {}", *options.solo_rank,
              module.ranks());
  }
}

}  // namespace

std::vector<std::string> optional_passes() {
  return joined(passes::optional_passes(), {kOverlap, kInlineLoops, kCudaLibraries});
}

int optimize(hlo::Module& module, const CompileOptions& options) {
  for (const std::string& name : options.disabled_passes) {
    if (std::ranges::count(optional_passes(), name) > 0) continue;
    bad_input("there is no optional pass '{}'; there are {}", name,
              fmt::format("{}", fmt::join(optional_passes(), ", ")));
  }
  settle_ranks(module, options);
  if (options.device == Device::kCuda && !SHOAL_WITH_CUDA)
    bad_input("CUDA is not available: this Shoal was built without the CUDA toolkit");
  module.device = options.device;

  const auto ranks = static_cast<int>(module.ranks());
  passes::run_pipeline(module, options);
  return ranks;
}

Lowered lower(hlo::Module& module, const CompileOptions& options) {
  // A launcher may have bound this process to its share already. Loading caps it either way.
  const int share =
      available_cores() / (Communicator::launched() ? 1 : static_cast<int>(module.ranks()));
  const auto is_on = [&](const char* name) {
    return std::ranges::count(options.disabled_passes, name) == 0;
  };
  Lowered lowered =
      lower_to_thunks(module, {std::max(options.threads_per_rank.value_or(share), 1),
                               is_on(kOverlap), is_on(kCudaLibraries), options.use_nccl,
                               options.caller_buffers && module.device == Device::kCpu});
  if (is_on(kInlineLoops)) inline_loops(lowered);
  return lowered;
}

std::string device_code([[maybe_unused]] const Lowered& lowered,
                        [[maybe_unused]] codegen::Output output) {
#if SHOAL_WITH_CUDA
  return codegen::cuda::generate_ptx(lowered.kernels.device.fusions(), output);
#else
  internal_error("no CUDA in this build");
#endif
}

runtime::Program generate_code(Lowered lowered, const CompileOptions& options) {
  using codegen::cpu::Objects;
  const auto cached = [&](const std::string& description,
                          const std::function<Objects()>& generate) {
    std::optional<Objects> objects = options.use_cache ? find_in_cache(description) : std::nullopt;
    if (objects) return *std::move(objects);
    objects = generate();
    if (options.use_cache) add_to_cache(description, *objects);
    return *std::move(objects);
  };
  runtime::Program& program = lowered.program;
  program.uses_nccl = options.use_nccl;
  if (const KernelSet& kernels = lowered.kernels.device; !kernels.specs().empty()) {
    program.ptx = cached("ptx" + kernels.description(), [&] {
      return Objects{device_code(lowered, codegen::Output::kAssembly)};
    })[0];
  }
  if (const KernelSet& kernels = lowered.kernels.host; !kernels.specs().empty()) {
    const Objects objects = cached(kernels.description(), [&] {
      return codegen::cpu::compile_kernels(kernels.specs(), available_cores());
    });
    const codegen::cpu::Code code = codegen::cpu::link_kernels(objects, kernels.specs().size());
    for (void* entry_point : code.entry_points)
      program.kernels.push_back(reinterpret_cast<runtime::Kernel>(entry_point));
    program.code = code.memory;
  }
  return std::move(program);
}

runtime::Program compile(hlo::Module module, const CompileOptions& options) {
  optimize(module, options);
  return generate_code(lower(module, options), options);
}

}  // namespace shoal::compiler
