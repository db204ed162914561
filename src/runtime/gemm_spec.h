#pragma once

#include <cstdint>

#include "shoal/element_type.h"

namespace shoal::runtime {

/// [batch, m, k] x [batch, k, n] -> [batch, m, n]. Each size is from 1 to 2^31 - 1.
struct GemmSpec {
  ElementType factors = ElementType::kF32, result = ElementType::kF32;
  int64_t batch = 1, m = 1, n = 1, k = 1;
  bool lhs_transposed = false;  ///< It is [batch, k, m].
  bool rhs_transposed = false;  ///< It is [batch, n, k].
};

}  // namespace shoal::runtime
