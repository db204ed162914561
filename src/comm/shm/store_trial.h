// Chooses how to write staging memory, by trying both ways now and then.
//
// Some processors must take each line back from the cache that last read it before they can write
// it. Between cores that share no cache, streaming stores are then three times faster. Elsewhere
// they only add a trip to memory, and a hypervisor may move the cores at any time.
#pragma once

#include <algorithm>
#include <array>

#include "comm/host/system.h"

namespace shoal::comm {

class StoreTrial {
 public:
  /// Calls `write(streaming)`, which fills the next of a ring of `buffers`.
  template <typename Write>
  void run(size_t buffers, size_t bytes, const Write& write, double (*clock)() = now_s) {
    // Each way first goes once round the ring untimed, to undo what the other left in the caches.
    const size_t trial_turns = buffers + kTimedTurns;
    const size_t turn = turns_++ % kPeriod;
    const bool streaming = turn >= trial_turns;
    if (turn >= 2 * trial_turns || (streaming && cost_[0] < kMemoryCost))
      return write(cost_[1] + kMemoryCost < cost_[0]);
    const double start = clock();
    write(streaming);
    samples_[turn % kTimedTurns] = (clock() - start) / static_cast<double>(bytes);
    if (turn % trial_turns + 1 < trial_turns) return;
    // The slowest may have been interrupted, and the quickest may have found no lines to take back.
    std::ranges::sort(samples_);
    cost_[streaming ? 1 : 0] = samples_[kTimedTurns - 2];
  }

 private:
  static constexpr size_t kPeriod = 512;
  static constexpr size_t kTimedTurns = 4;
  /// What streaming costs the reader, who must go to memory.
  static constexpr double kMemoryCost = 0.05e-9;

  size_t turns_ = 0;
  std::array<double, kTimedTurns> samples_{};
  std::array<double, 2> cost_{};  ///< Seconds per byte: cached, and streaming.
};

}  // namespace shoal::comm
