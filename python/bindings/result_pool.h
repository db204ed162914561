#pragma once

#include <memory>
#include <vector>

#include "arrays.h"
#include "shoal/comm.h"

namespace shoal::python {

/// The memory of results of one size. A loop gets back the blocks of its earlier turns, and so
/// touches no new pages. All of it runs under the GIL.
class ResultPool : public std::enable_shared_from_this<ResultPool> {
 public:
  /// Threads reach any memory. A process takes it from `world`, so that peers read it in place.
  explicit ResultPool(size_t bytes, std::shared_ptr<Communicator> world = nullptr)
      : bytes_(bytes), world_(std::move(world)) {}
  ~ResultPool();

  /// A NumPy array, aligned as JAX wants it.
  Array take(ElementType type, std::span<const int64_t> dims);

 private:
  struct Loan;

  void* allocate() const;
  void release(void* data) const;

  const size_t bytes_;
  const std::shared_ptr<Communicator> world_;
  std::vector<void*> spare_;
};

}  // namespace shoal::python
