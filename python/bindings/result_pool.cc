#include "result_pool.h"

#include <cstdlib>

#include "base/huge_pages.h"

namespace shoal::python {

struct ResultPool::Loan {
  static constexpr size_t kMostSpare = 2;

  std::shared_ptr<ResultPool> pool;
  void* data;
  ~Loan() { pool->spare_.size() < kMostSpare ? pool->spare_.push_back(data) : pool->release(data); }
};

ResultPool::~ResultPool() {
  for (void* data : spare_) release(data);
}

Array ResultPool::take(ElementType type, std::span<const int64_t> dims) {
  void* data = spare_.empty() ? allocate() : spare_.back();
  if (!spare_.empty()) spare_.pop_back();
  const nb::capsule owner(new Loan{shared_from_this(), data},
                          [](void* loan) noexcept { delete static_cast<Loan*>(loan); });
  return array_at(data, type, dims, owner);
}

void* ResultPool::allocate() const {
  if (world_ != nullptr) return world_->allocate(bytes_);
  const int64_t alignment = bytes_ < 2 * kHugePageBytes ? 64 : kHugePageBytes;
  void* data = std::aligned_alloc(alignment, round_up(std::max<int64_t>(bytes_, 1), alignment));
  if (data == nullptr) throw std::bad_alloc();
  prefer_huge_pages(data, bytes_);
  return data;
}

void ResultPool::release(void* data) const {
  world_ != nullptr ? world_->free(data) : std::free(data);
}

}  // namespace shoal::python
