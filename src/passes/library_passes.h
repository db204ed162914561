// The passes on both sides of the libraries: those that undo XLA's choice of them, and the one that
// makes Shoal's.
#pragma once

#include "hlo/builder.h"

namespace shoal::passes {

/// Turns calls of cuBLAS, cuDNN, cuSOLVER and CUB into plain ops or into their CPU forms, and
/// `cholesky`, `triangular-solve` and `topk` into custom calls. It reads layouts, so it runs before
/// `flatten`, and refuses `shoal.*` targets, so it runs before the passes that make them.
void raise_vendor_calls(hlo::Module& module);

/// Writes the random-number ops as integer arithmetic. `rng-bit-generator` gives XLA's bits.
void expand_rng(hlo::Module& module);

/// Writes `ragged-dot` as a dot of masked operands.
void expand_ragged_dot(hlo::Module& module);

/// Hands large dots and convolutions to oneDNN or OpenBLAS, and sorts by keys to Highway.
void choose_library_calls(hlo::Module& module);
/// For a CPU: a call of oneDNN, or else the form that is generated like a dot. Null keeps the op.
hlo::Instruction* choose_convolution(hlo::Builder& b, const hlo::Instruction& op);

}  // namespace shoal::passes
