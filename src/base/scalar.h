// Reads and writes single elements of any type on the host: for constants, files and tests.
#pragma once

#include <cstdint>

#include "shoal/element_type.h"

namespace shoal {

/// A pred or an integer; a u64 comes back as its bits.
int64_t load_integer(ElementType type, const void* element);

/// Wraps to the type's width.
void store_integer(ElementType type, void* element, int64_t value);

/// Any type that is not complex.
double load_real(ElementType type, const void* element);

/// Rounds to nearest even. Overflow gives infinity, else NaN, else the largest value.
void store_float(ElementType type, void* element, double value);

}  // namespace shoal
