// What scalar.h does for one element, for a row of them, in vectors.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "shoal/element_type.h"

namespace shoal {

/// Rows of this length stay in the first-level cache as doubles.
inline constexpr int64_t kRowElements = 1024;

void load_integers(ElementType type, const void* elements, std::span<int64_t> values);
void store_integers(ElementType type, void* elements, std::span<const int64_t> values);
void load_reals(ElementType type, const void* elements, std::span<double> values);
void store_floats(ElementType type, void* elements, std::span<const double> values);

/// What some numbers span.
struct Extent {
  double least = HUGE_VAL, most = -HUGE_VAL;
  double largest_finite = 0;  ///< In magnitude.
  int64_t nans = 0;

  /// Takes in more elements. A complex one counts as its two parts.
  void add(ElementType type, const void* elements, int64_t count);
};

/// Converts between types that are not complex. Floats are rounded once. Returns the position of
/// the first value that an integer type cannot hold exactly, or `count`.
int64_t convert_elements(ElementType from, const void* in, ElementType to, void* out,
                         int64_t count);

}  // namespace shoal
