#include "runtime/cpu/workers.h"

#include <hwy/aligned_allocator.h>
#include <omp.h>

#include <chrono>
#include <exception>
#include <new>

namespace shoal::runtime {

void run_team(int threads, const std::function<void(int, int)>& work) {
  using Clock = std::chrono::steady_clock;
  constexpr auto kStall = std::chrono::milliseconds(1);
  constexpr int kRestPerStall = 16;
  thread_local Clock::time_point alone_until;
  const Clock::time_point start = Clock::now();
  if (start < alone_until) return work(0, 1);

  std::exception_ptr failure;
  Clock::duration own{};
#pragma omp parallel num_threads(threads)
  {
    const int share = omp_get_thread_num();
    const Clock::time_point begun = share == 0 ? Clock::now() : start;
    try {
      work(share, omp_get_num_threads());
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
    if (share == 0) own = Clock::now() - begun;
  }
  // OpenMP spins for a thread that has lost its core, which takes a time slice to come back.
  const Clock::time_point end = Clock::now();
  if (const auto lost = end - start - own * threads; lost > kStall) {
    const bool is_again = start < alone_until + kRestPerStall * kStall;
    alone_until = is_again ? end + kRestPerStall * lost : end;
  }
  if (failure) std::rethrow_exception(failure);
}

std::byte* thread_scratch(size_t bytes) {
  thread_local hwy::AlignedFreeUniquePtr<uint8_t[]> block;
  thread_local size_t capacity = 0;
  if (bytes > capacity) {
    block.reset();
    block = hwy::AllocateAligned<uint8_t>(bytes);
    capacity = block ? bytes : 0;
    if (!block) throw std::bad_alloc();
  }
  return reinterpret_cast<std::byte*>(block.get());
}

}  // namespace shoal::runtime
