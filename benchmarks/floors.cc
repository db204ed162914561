// Times what the machine allows with no library, and prints that table of docs/collective-speed.md.
#include <fmt/core.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <thread>
#include <vector>

#include "comm/host/placement.h"
#include "comm/host/system.h"

namespace shoal::comm {
namespace {

/// The quickest and the slowest twentieth, and the median.
void print_row(std::string_view name, int turns, int calls, const std::function<void()>& call) {
  std::vector<double> times(turns);
  for (double& us : times) {
    const double start = now_s();
    for (int i = 0; i < calls; ++i) call();
    us = 1e6 * (now_s() - start) / calls;
  }
  std::ranges::sort(times);
  const auto figure = [&](int turn) {
    return fmt::format("{:.{}f}", times[turn], times[turn] < 1 ? 3 : 0);
  };
  fmt::print("| {} | {} | {} | {} |\n", name, figure(turns / 20), figure(turns / 2),
             figure(turns - 1 - turns / 20));
}

void time_flags() {
  constexpr int kTurns = 4000, kCalls = 5000;
  struct alignas(128) Flag {
    std::atomic<int> count = 0;
  } flags[2];
  const auto swap = [&](int own) {
    const int count = flags[own].count.load(std::memory_order_relaxed) + 1;
    flags[own].count.store(count, std::memory_order_release);
    while (flags[1 - own].count.load(std::memory_order_acquire) < count) relax();
  };
  const Placement placement = place_ranks(2, /*pin=*/true);
  const std::jthread peer([&] {
    take_seat(placement.seats[1]);
    for (int i = 0; i < kTurns * kCalls; ++i) swap(1);
  });
  take_seat(placement.seats[0]);
  print_row("Two cores swap flags", kTurns, kCalls, [&] { swap(0); });
}

void time_copies() {
  for (const size_t mib : {1, 16, 128}) {
    std::vector<char> from(mib * kMiB, 1), to(mib * kMiB, 2);
    print_row(fmt::format("`memcpy`, {} MiB", mib), 41, 1,
              [&] { std::memcpy(to.data(), from.data(), to.size()); });
    const iovec local{to.data(), to.size()}, remote{from.data(), from.size()};
    print_row(fmt::format("`process_vm_readv`, {} MiB", mib), 41, 1, [&] {
      checked(process_vm_readv(getpid(), &local, 1, &remote, 1, 0), "read memory");
    });
  }
}

}  // namespace
}  // namespace shoal::comm

int main() {
  fmt::print("| Floor (us) | 5th percentile | Median | 95th percentile |\n|---|--:|--:|--:|\n");
  if (shoal::comm::allowed_cpus().size() > 1) shoal::comm::time_flags();
  shoal::comm::time_copies();
}
