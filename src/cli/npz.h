// NumPy's .npz files: the inputs and outputs of `shoal run`. All errors are bad input, and name the
// file and the array.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/dims.h"

namespace shoal::cli {

struct NpzArray {
  std::string file;
  std::string name;
  /// What the bytes hold. Empty for the raw bytes that NumPy saves for `ml_dtypes` types.
  std::optional<ElementType> type;
  int64_t element_bytes = 0;
  Dims dims;
  std::unique_ptr<std::byte[]> bytes;  ///< Row-major and little-endian, however they were saved.
};

/// The arrays in the order of `numpy.savez`'s arguments: positional ones, then keywords. A file
/// that holds more than `most_bytes` is refused before they are read.
std::vector<NpzArray> read_npz(const std::string& path, uint64_t most_bytes = UINT64_MAX);

/// One rank's value, converted as it is read. Floats are rounded; an integer must fit exactly.
class NpzValue {
 public:
  /// The array has the wanted shape, and so serves every rank, or also a leading axis of `ranks`.
  NpzValue(const NpzArray& array, const ArrayType& wanted, int rank, int ranks);

  void copy(int64_t first, int64_t count, void* out) const;
  void copy(void* out) const { copy(0, count_, out); }

 private:
  const NpzArray& array_;
  ElementType to_;
  int64_t count_;
  int64_t first_ = 0;
};

/// One value from each rank, to be stacked along a leading axis.
struct NpzOutput {
  std::string name;
  ArrayType each;
  std::vector<const void*> by_rank;
};

/// The file appears whole or not at all.
void write_npz(const std::string& path, const std::vector<NpzOutput>& outputs);

}  // namespace shoal::cli
