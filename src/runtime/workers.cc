#include "runtime/workers.h"

#include <hwy/aligned_allocator.h>
#include <pthread.h>
#include <sched.h>

#include <chrono>
#include <cstring>
#include <exception>
#include <mutex>
#include <new>

// libgomp, whose threads oneDNN and OpenBLAS use too. With pragmas, Clang would bring its own.
extern "C" {
// NOLINTNEXTLINE(readability-identifier-naming)
void GOMP_parallel(void (*body)(void*), void* context, unsigned threads, unsigned flags);
int omp_get_thread_num();
int omp_get_num_threads();
int omp_get_max_threads();
void omp_set_num_threads(int threads);
int omp_pause_resource_all(unsigned kind);
}

namespace shoal::runtime {

namespace {

constexpr unsigned kSoftPause = 1;

/// A forked child would wait for ever for the threads of its parent's team.
[[maybe_unused]] const int kOnFork =
    pthread_atfork([] { omp_pause_resource_all(kSoftPause); }, nullptr, nullptr);

/// Moves this thread to any other core that it may use, unbound.
void step_off(int cpu) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0)
    sched_setaffinity(0, sizeof(allowed), &allowed);
}

}  // namespace

void run_team(int threads, const std::function<void(int, int)>& work) {
  using Clock = std::chrono::steady_clock;
  constexpr auto kStall = std::chrono::milliseconds(1);
  constexpr int kRestPerStall = 16;
  thread_local Clock::time_point alone_until;
  const Clock::time_point start = Clock::now();
  if (start < alone_until) return work(0, 1);

  std::exception_ptr failure;
  std::once_flag failed;
  Clock::duration own{};
  const int cpu = sched_getcpu();
  auto body = [&] {
    const int share = omp_get_thread_num();
    // The kernel leaves both on one core while anything spins on the others, as NumPy's BLAS does.
    if (share > 0 && sched_getcpu() == cpu) step_off(cpu);
    const Clock::time_point begun = share == 0 ? Clock::now() : start;
    try {
      work(share, omp_get_num_threads());
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
    if (share == 0) own = Clock::now() - begun;
  };
  GOMP_parallel([](void* run) { (*static_cast<decltype(body)*>(run))(); }, &body, threads, 0);
  // OpenMP spins for a thread that has lost its core, which takes a time slice to come back.
  const Clock::time_point end = Clock::now();
  if (const auto lost = end - start - own * threads; lost > kStall) {
    const bool is_again = start < alone_until + kRestPerStall * kStall;
    alone_until = is_again ? end + kRestPerStall * lost : end;
  }
  if (failure) std::rethrow_exception(failure);
}

void move_bytes(void* to, const void* from, int64_t bytes, int threads) {
  constexpr double kNsPerByte = 0.02;
  const bool overlaps =
      std::abs(reinterpret_cast<intptr_t>(to) - reinterpret_cast<intptr_t>(from)) < bytes;
  for_shares(overlaps ? 1 : threads_worth(threads, kNsPerByte * static_cast<double>(bytes)), bytes,
             [&](int64_t begin, int64_t end) {
               std::memmove(static_cast<char*>(to) + begin, static_cast<const char*>(from) + begin,
                            end - begin);
             });
}

LibraryThreads::LibraryThreads(int threads) : before_(omp_get_max_threads()) {
  omp_set_num_threads(threads);
  if (threads > 1) run_team(threads, [](int, int) {});
}

LibraryThreads::~LibraryThreads() { omp_set_num_threads(before_); }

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
