// The calls to other ranks whose sizes are values. All sizes and counts in them are s64, and their
// arrays are taken at their bounds.
#pragma once

#include "hlo/builder.h"
#include "hlo/graph_operators.h"

namespace shoal::passes {

/// An array, and how much of its first dimension is in use.
struct Rows {
  hlo::Instruction* array;
  hlo::Instruction* count;
};

/// The send counts and offsets, then the receive counts and offsets. Null where there are none.
using Lists = std::array<hlo::Instruction*, 4>;

/// A collective over rows, with room for `bound` in its result. It has the groups, the root and the
/// reducer of `like`.
Rows exchange(hlo::Builder& b, Operation operation, const hlo::Instruction& like, Rows input,
              const Lists& lists, int64_t bound);

/// Both have the groups and the tag of `like`. A peer of -1 stands for nobody.
/// Returns a ticket. Unless `is_staged`, the array must live until a send-done takes both.
hlo::Instruction* send_with_shape(hlo::Builder& b, const hlo::Instruction& like,
                                  hlo::Instruction* array, hlo::Instruction* peer, bool is_staged);
hlo::Instruction* receive_with_shape(hlo::Builder& b, const hlo::Instruction& like,
                                     const hlo::Shape& shape, hlo::Instruction* peer);

// These stand for the true size until resolve_sizes() has run.
hlo::Instruction* size_of(hlo::Builder& b, hlo::Instruction* array, int64_t dim);
hlo::Instruction* with_size(hlo::Builder& b, hlo::Instruction* array, int64_t dim,
                            hlo::Instruction* size);

/// This rank's entry of a table with one for each rank.
hlo::Instruction* own_entry(hlo::Builder& b, const Dims& by_rank);

/// Scalars as one list, and back.
hlo::Instruction* stack(hlo::Builder& b, hlo::Instructions scalars);
hlo::Instruction* entry_of(hlo::Builder& b, hlo::Instruction* list, int64_t i);

}  // namespace shoal::passes
