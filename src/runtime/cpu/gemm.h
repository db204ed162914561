#pragma once

#include "runtime/gemm_spec.h"
#include "runtime/thunk.h"

namespace shoal::runtime {

/// On oneDNN for f32 and s8, and on OpenBLAS for the types that oneDNN lacks.
Loader gemm(const GemmSpec& spec);
/// Of bf16 operands to an f32 result, for processors with AVX512-BF16.
Loader bf16_gemm(const GemmSpec& spec);

}  // namespace shoal::runtime
