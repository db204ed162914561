// Lowers the ops that run in a library: sorts, FFTs, custom calls, large dots and convolutions.
#pragma once

#include <functional>

#include "hlo/module.h"
#include "runtime/cpu/sort.h"
#include "runtime/custom_call.h"
#include "runtime/gemm_spec.h"

namespace shoal::compiler {

/// Compiles a computation of scalars. The kernel takes pointers to its parameters and then to its
/// results, and is called with (buffers, 0, 1).
using ScalarCompiler = std::function<runtime::KernelId(const hlo::Computation&)>;

/// Results overlap operands only where `output_to_operand_aliasing` says so, and then exactly.
/// A custom call has flat operands and results; `signature` says where tuples and tokens were.
/// Refuses what it cannot run, such as a custom call with no handler.
runtime::Loader lower_library_call(const hlo::Instruction& instruction,
                                   const ScalarCompiler& compile_scalar);

/// The sort of the operands from `first` on.
runtime::SortSpec sort_spec(const hlo::Instruction& op, size_t first);
runtime::GemmSpec gemm_spec(const hlo::Instruction& op);
runtime::CustomCall custom_call_of(const hlo::Instruction& op);
/// Among the arrays and tokens of `shape`, depth first.
Dims token_positions(const hlo::Shape& shape);

}  // namespace shoal::compiler
