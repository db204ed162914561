#include "passes/pipeline.h"

#include "passes/library_passes.h"
#include "passes/passes.h"

namespace shoal::passes {
namespace {

using Function = void (*)(hlo::Module&);

void nothing(hlo::Module& /*module*/) {}

void clean_up(hlo::Module& module) {
  simplify(module);
  eliminate_common_subexpressions(module);
  eliminate_dead_code(module);
}

struct Pass {
  std::string_view name;
  Function run;
  Function when_disabled = nullptr;  ///< Null where the pass is needed.
};

constexpr Pass kPipeline[] = {
    {"check-partitioned", check_partitioned},
    {"check-constants", check_constants},
    {"resolve-bitcasts", resolve_bitcasts},  // The passes that follow drop layouts.
    {"raise-vendor-calls", raise_vendor_calls},
    {"expand-rng", expand_rng},
    {"expand-ragged-dot", expand_ragged_dot},
    {"resolve-groups", resolve_groups},
    {"flatten", flatten},
    {"expand-graph-operators", expand_graph_operators},
    {"resolve-sizes", resolve_sizes},
    {"expand-ops", expand_ops},
    {"drop-degenerate-collectives", drop_degenerate_collectives, nothing},
    {"clean-up", clean_up},
    {"drop-dead-state", drop_dead_state, nothing},
    {"simplify-loops", simplify_loops, nothing},
    {"clean-up", clean_up},
    {"narrow-updates", narrow_updates, nothing},
    {"form-reduce-scatters", form_reduce_scatters, nothing},  // Before transposes hide the slice.
    {"hoist-invariants", hoist_invariants, nothing},
    {"clean-up", clean_up},
    {"lay-out-collectives", lay_out_collectives},
    {"normalize-dots", normalize_dots},
    {"split-transposed-convolutions", split_transposed_convolutions, nothing},
    {"clean-up", clean_up},
    {"split-windows", split_windows, nothing},
    {"split-reductions", split_reductions, nothing},
    {"clean-up", clean_up},
    {"choose-library-calls", choose_library_calls, nothing},
    {"combine-collectives", combine_collectives, nothing},
    {"clean-up", clean_up},
    {"fuse-scalar-control", fuse_scalar_control, nothing},
    {"fuse-slices", fuse_slices, nothing},  // Before loop fusion, which would swallow the slices.
    {"fuse-loops", fuse_loops, wrap_loops},
    {"fuse-epilogues", fuse_epilogues, nothing},
};

}  // namespace

void run_pipeline(hlo::Module& module, const CompileOptions& options) {
  check_targets(module);
  if (options.fill_constants) fill_constants(module);
  for (const std::string& name : options.keep) keep_value(module, name);
  for (const Pass& pass : kPipeline) {
    const bool is_off =
        pass.when_disabled != nullptr && std::ranges::count(options.disabled_passes, pass.name) > 0;
    (is_off ? pass.when_disabled : pass.run)(module);
    if (pass.run == lay_out_collectives && options.solo_rank)
      stand_in_for_peers(module, *options.solo_rank);
  }
}

std::vector<std::string> optional_passes() {
  std::vector<std::string> names;
  for (const Pass& pass : kPipeline) {
    if (pass.when_disabled != nullptr) names.emplace_back(pass.name);
  }
  return names;
}

}  // namespace shoal::passes
