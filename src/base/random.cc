#include "base/random.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/rows.h"

namespace shoal {

void fill_random(const ArrayType& array, uint64_t seed, void* out) {
  const ElementType part = real_type(array.type);
  const int64_t count = product(array.dims) * (is_complex(array.type) ? 2 : 1);
  const double scale =
      0x1p-63 / (array.dims.size() < 2 ? 1 : std::sqrt(std::ranges::max(array.dims)));
  // Knuth's MMIX generator, whose high bits are good enough here.
  std::linear_congruential_engine<uint64_t, 6364136223846793005, 1442695040888963407, 0> next(
      std::mt19937_64{seed}());
  double reals[kRowElements];
  int64_t integers[kRowElements];
  for (int64_t first = 0; first < count; first += kRowElements) {
    const size_t length = std::min(kRowElements, count - first);
    std::byte* row = static_cast<std::byte*>(out) + first * bytes_of(part);
    if (is_float(part)) {
      for (size_t i = 0; i < length; ++i)
        reals[i] = static_cast<double>(static_cast<int64_t>(next())) * scale;
      store_floats(part, row, {reals, length});
    } else {
      for (size_t i = 0; i < length; ++i) integers[i] = static_cast<int64_t>(next() >> 62);
      store_integers(part, row, {integers, length});
    }
  }
}

}  // namespace shoal
