#include "cli/results.h"

#include <cmath>
#include <cstring>
#include <functional>

#include "base/rows.h"
#include "base/scalar.h"
#include "hlo/printer.h"

namespace shoal::cli {
namespace {

/// Calls `body(first, count)` for rows of the array that hold at most kRowElements real numbers.
void for_rows(const ArrayType& array, const std::function<void(int64_t, int64_t)>& body) {
  const int64_t count = product(array.dims);
  for (int64_t first = 0; first < count; first += kRowElements / 2)
    body(first, std::min(kRowElements / 2, count - first));
}

/// Such a row as real numbers: a complex element is two.
struct Reals {
  Reals(ElementType type, const void* elements, int64_t count)
      : size(count * (is_complex(type) ? 2 : 1)) {
    load_reals(real_type(type), elements, {values, size});
  }

  size_t size;
  double values[kRowElements];
};

double largest_finite(const NpzArray& array, const ArrayType& each, int ranks) {
  Extent extent;
  alignas(double) std::byte row[kRowElements * sizeof(double)];
  for (int rank = 0; rank < ranks; ++rank) {
    const NpzValue value(array, each, rank, ranks);
    for_rows(each, [&](int64_t first, int64_t count) {
      value.copy(first, count, row);
      extent.add(each.type, row, count);
    });
  }
  return extent.largest_finite;
}

std::optional<std::string> compare(const NpzOutput& result, const NpzArray& expected,
                                   double tolerance) {
  const int ranks = static_cast<int>(result.by_rank.size());
  const ElementType type = result.each.type;
  const ElementType part = real_type(type);
  const size_t width = bytes_of(part);
  std::optional<double> allowed;
  std::optional<std::string> difference;
  alignas(double) std::byte want[kRowElements * sizeof(double)];
  for (int rank = 0; rank < ranks; ++rank) {
    const NpzValue value(expected, result.each, rank, ranks);
    for_rows(result.each, [&](int64_t first, int64_t count) {
      const std::byte* got =
          static_cast<const std::byte*>(result.by_rank[rank]) + first * bytes_of(type);
      value.copy(first, count, want);
      if (difference || std::memcmp(got, want, count * bytes_of(type)) == 0) return;
      if (!allowed) allowed = tolerance * largest_finite(expected, result.each, ranks);
      const Reals x(type, got, count), y(type, want, count);
      const auto is_right = [&](size_t i) {
        const double a = x.values[i], b = y.values[i];
        if (!is_float(part))
          return load_integer(part, got + i * width) == load_integer(part, want + i * width);
        return std::abs(a - b) <= *allowed || a == b || (std::isnan(a) && std::isnan(b));
      };
      size_t i = 0;
      while (i < x.size && is_right(i)) ++i;
      if (i == x.size) return;
      difference =
          fmt::format("{} differs from {} on rank {}, first in element {}: {}, expected {}",
                      result.name, expected.file, rank, first + i * width / bytes_of(type),
                      hlo::element_to_string(part, got + i * width),
                      hlo::element_to_string(part, want + i * width));
    });
  }
  return difference;
}

}  // namespace

std::string summarize(const ArrayType& array, const void* data) {
  constexpr int64_t kShown = 4;
  const int64_t count = product(array.dims);
  std::string text = to_string(array);
  for (int64_t i = 0; i < std::min(count, kShown); ++i) {
    text += (i == 0 ? " = " : ", ") +
            hlo::element_to_string(array.type,
                                   static_cast<const std::byte*>(data) + i * bytes_of(array.type));
  }
  if (count <= kShown) return text;
  Extent extent;
  extent.add(array.type, data, count);
  if (extent.least > extent.most) return text + ", ... (all NaN)";
  return text + fmt::format(", ... (from {:.4g} to {:.4g}{})", extent.least, extent.most,
                            extent.nans > 0 ? fmt::format(", {} NaN", extent.nans) : "");
}

std::optional<std::string> find_difference(const std::vector<NpzOutput>& results,
                                           const std::vector<NpzArray>& expected,
                                           double tolerance) {
  if (results.size() != expected.size())
    return fmt::format("{} differs in which results have sizes that vary between the ranks",
                       expected[0].file);
  for (size_t i = 0; i < results.size(); ++i) {
    if (auto difference = compare(results[i], expected[i], tolerance)) return difference;
  }
  return std::nullopt;
}

}  // namespace shoal::cli
