// What library routines share: a rank's OpenMP threads, and scratch memory for each of them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace shoal::runtime {

/// How many of `threads` are worth waking for so many nanoseconds of work.
constexpr int threads_worth(int threads, double work_ns) {
  constexpr double kLeastShareNs = 10'000;
  return static_cast<int>(std::clamp<double>(work_ns / kLeastShareNs, 1, threads));
}

/// Calls `work(share, shares)` on up to `threads` threads, and passes on an exception. While other
/// work keeps the cores busy, the caller does it all.
void run_team(int threads, const std::function<void(int, int)>& work);

/// Calls `work(begin, end)` on equal shares of [0, count).
template <typename Work>
void for_shares(int threads, int64_t count, const Work& work) {
  const auto part = [&](int share, int shares) {
    work(count * share / shares, count * (share + 1) / shares);
  };
  if (threads > 1 && count > 1)
    return run_team(static_cast<int>(std::min<int64_t>(threads, count)), std::cref(part));
  if (count > 0) part(0, 1);
}

/// As memmove, on as many of `threads` as pay.
void move_bytes(void* to, const void* from, int64_t bytes, int threads);

/// While it lives, oneDNN and OpenBLAS use `threads` for this thread's calls. Their results depend
/// on that number, so it holds even on busy cores. The setting is then the caller's again, as
/// PyTorch's.
class LibraryThreads {
 public:
  explicit LibraryThreads(int threads);
  LibraryThreads(const LibraryThreads&) = delete;
  ~LibraryThreads();

 private:
  int before_;
};

/// At least `bytes`, aligned for any vector, that the calling thread may use until it asks again.
/// All of a thread's routines share the block, and it only grows, so later steps allocate nothing.
std::byte* thread_scratch(size_t bytes);

}  // namespace shoal::runtime
