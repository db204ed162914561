#include "comm/shm/store_trial.h"

#include <gtest/gtest.h>

namespace shoal::comm {
namespace {

double fake_time = 0;

/// The share of many writes that stream, when each way runs at the given GB/s.
double streamed_share(StoreTrial& trial, double cached_rate, double streaming_rate) {
  constexpr int kWrites = 20'000;
  constexpr size_t kBytes = 64 * kKiB;
  int streamed = 0;
  for (int i = 0; i < kWrites; ++i) {
    const auto write = [&](bool streaming) {
      streamed += streaming ? 1 : 0;
      fake_time += kBytes * 1e-9 / (streaming ? streaming_rate : cached_rate);
      if (i % 5 == 0) fake_time += 1e-3;  // The thread lost its core.
    };
    trial.run(/*buffers=*/4, kBytes, write, [] { return fake_time; });
  }
  return static_cast<double>(streamed) / kWrites;
}

TEST(StoreTrial, FollowsTheFasterWayAsTheCoresMove) {
  StoreTrial trial;
  EXPECT_EQ(streamed_share(trial, 30, 100), 0);
  EXPECT_GT(streamed_share(trial, 6, 25), 0.95);
  EXPECT_LT(streamed_share(trial, 30, 100), 0.05);
  EXPECT_LT(streamed_share(trial, 4, 4.5), 0.05);
}

}  // namespace
}  // namespace shoal::comm
