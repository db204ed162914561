// Each pass is a function in a file of its name. pipeline.cc gives their order.
#pragma once

#include "hlo/module.h"

namespace shoal::passes {

// Import.

/// Refuses a module that XLA has not partitioned yet, which would run and give wrong numbers.
void check_partitioned(hlo::Module& module);
/// Refuses the custom calls that only passes may make, and gives graph operators their effect.
void check_targets(hlo::Module& module);
/// Refuses constants that the dump left out.
void check_constants(hlo::Module& module);
/// Turns each `bitcast` into the transposes and reshape that its layouts stand for.
void resolve_bitcasts(hlo::Module& module);
/// Checks groups and pairs, and rewrites them as flat rank ids.
void resolve_groups(hlo::Module& module);
/// Inlines calls, fusions and async wrappers, and dissolves tuples and tokens. Afterwards each
/// value is an array, or the flat tuple of an op's results; control flow takes and returns many
/// arrays.
void flatten(hlo::Module& module);
/// Turns the communication operators of built graphs into collectives, or into calls whose sizes
/// are values.
void expand_graph_operators(hlo::Module& module);
/// Makes each size that is known only at run time a value, and each op respect it.
void resolve_sizes(hlo::Module& module);
/// Writes the rarer ops, and the rarer forms of others, in terms of the rest.
void expand_ops(hlo::Module& module);
/// Makes each member's block of a collective contiguous.
void lay_out_collectives(hlo::Module& module);
/// Gives each dot one dimension each for M, N and K behind its batch dimensions, or makes it a
/// reduction where it has no reuse to exploit.
void normalize_dots(hlo::Module& module);
/// A dilated input is mostly zeros. This multiplies only the real one.
void split_transposed_convolutions(hlo::Module& module);

// Optimisation.

/// Local rewrites that change no value, and the removal of arrays without elements.
void simplify(hlo::Module& module);
void eliminate_common_subexpressions(hlo::Module& module);
void eliminate_dead_code(hlo::Module& module);
/// Moves constants into loops and branches, and finds trip counts.
void simplify_loops(hlo::Module& module);
/// Removes the results of loops and branches that nothing reads, with the state behind them.
void drop_dead_state(hlo::Module& module);
/// In a loop, turns a sum or a choice between whole arrays that differ in a part into an update.
void narrow_updates(hlo::Module& module);
/// Computes before a loop what is costly and the same in every trip.
void hoist_invariants(hlo::Module& module);
/// Gives large reductions with few results a first stage that threads can share.
void split_reductions(hlo::Module& module);
/// Reduces sliding windows one dimension at a time, and wide ones in time that does not grow with
/// them.
void split_windows(hlo::Module& module);
/// Removes collectives in which no rank has a peer.
void drop_degenerate_collectives(hlo::Module& module);
/// An all-reduce of which each rank keeps only its own block becomes a reduce-scatter.
void form_reduce_scatters(hlo::Module& module);
/// Small independent collectives of one kind go out as one.
void combine_collectives(hlo::Module& module);
/// Branches of scalar arithmetic become selects, and a loop of it becomes one kernel.
void fuse_scalar_control(hlo::Module& module);
/// Lets library calls and collectives read slices and write updates in place.
void fuse_slices(hlo::Module& module);
/// Groups everything that the emitter generates into loop fusions.
void fuse_loops(hlo::Module& module);
/// The same with one op to a fusion.
void wrap_loops(hlo::Module& module);
/// Runs the element-wise consumer of a large reduction on each piece while it is in cache.
void fuse_epilogues(hlo::Module& module);

// Debugging, in debugging.cc.

/// Makes up the constants that the dump left out.
void fill_constants(hlo::Module& module);
/// Adds the last value of an instruction to the program's results.
void keep_value(hlo::Module& module, const std::string& wanted);
/// Makes a job of one rank, whose collectives see copies of its own data.
void stand_in_for_peers(hlo::Module& module, int rank);

}  // namespace shoal::passes
