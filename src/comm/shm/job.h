// What the ranks of a job know of each other: who is alive, who sleeps, and what went wrong first.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string_view>

#include "comm/host/placement.h"
#include "comm/shm/segment.h"
#include "shoal/comm.h"

namespace shoal::comm {

inline constexpr int kMaxRanks = 4096;

enum class Phase : uint8_t { kAbsent, kRunning, kFinished };

struct RankState {
  alignas(kApartBytes) std::atomic<Phase> phase;
  std::atomic<bool> retired;
  int cores;
  int domain;
  int host;
  int slot;                  ///< Among the ranks of its host.
  std::atomic<bool> silent;  ///< A remote rank that does not answer.
  std::atomic<int> cpu;      ///< Where it last made a call or waited.

  // The rank writes these on every call; the others read them only when something is wrong.
  alignas(kApartBytes) std::atomic<bool> busy;  ///< Its engine's lock.
  std::atomic<uint64_t> last_call;              ///< A packed CallName.
  std::atomic<int> waits_for;                   ///< While it sleeps, a rank plus 1.
};

/// One process's view of a job. Its records of ranks on other hosts are its own, and hold what it
/// has been told. Every method is safe to call from any thread.
class Job {
 public:
  /// `placement` seats the ranks of `host`. With no `hosts`, those are all.
  static std::shared_ptr<Job> create(const Placement& placement, Launch launch,
                                     std::span<const int> hosts = {}, int host = 0);
  explicit Job(Segment segment);
  ~Job();

  Segment& segment() { return segment_; }
  int size() const { return size_; }
  bool crowded() const { return header_->crowded; }
  size_t cache_bytes() const { return header_->cache_bytes; }
  RankState& state(int rank) const { return *states_[rank]; }
  bool is_local(int rank) const { return state(rank).host == header_->host; }
  int local_size() const { return header_->local_size; }
  /// "the host of rank 2, rank 3".
  std::string describe_host(int rank) const;
  /// Where `source` publishes its channel to `target`.
  std::atomic<Address>& channel(int source, int target) const {
    return channels_[static_cast<size_t>(state(target).slot) * local_size() + state(source).slot];
  }
  /// Bytes that ranks have decided to allocate, and that the kernel does not count yet.
  std::atomic<size_t>& promised_bytes() const { return header_->promised_bytes; }

  /// Marks `rank` as running. With `watch`, the kernel will show when this process ends.
  void enter(int rank, bool watch);
  void finish(int rank);
  bool finished(int rank) const { return state(rank).phase.load() == Phase::kFinished; }
  void retire(int rank);
  void resume(int rank) const { state(rank).retired = false; }
  /// Whether `rank` will make no more of the calls that `waiter` may be waiting for.
  bool finished_for(int waiter, int rank) const {
    return finished(rank) || (state(rank).retired && !state(waiter).retired);
  }
  /// Counts a rank just before it shows as finished, or as retired.
  int finished_count() const { return header_->finished_count + finished_elsewhere_; }
  /// Whether a watched rank's process has ended without finishing. Costs a system call.
  bool vanished(int rank) const;
  /// Returns `suspect`, from the last look, if it is still gone, and otherwise finds the next one.
  /// A launcher knows more about a death, such as that it was a clean exit, so it gets that turn.
  std::optional<int> confirm_death(int& suspect) const;

  /// Sleepers set their word to 1 and wait on it.
  std::atomic<uint32_t>& bell(int rank) const { return bells_[rank]; }
  void wake(int rank) const {
    if (bells_[rank].load(std::memory_order_relaxed) != 0) ring(rank);
  }

  /// Fails the job, unless it has failed already. A rank that is unwinding knows that it has failed
  /// before it knows why: it gives a `provisional` cause, which its own next one replaces. A
  /// rank may also repeat its own cause once with more around it, such as a line of its program.
  void fail(int rank, ErrorKind kind, std::string_view message, bool provisional = false);
  bool failed() const { return header_->failed.load(); }
  /// The first cause. To ranks other than the one that gave it, it is a peer's failure.
  Error failure(int rank = kNoRank) const;

  /// The rank that gave the first cause, or kNoRank.
  int culprit() const;

 private:
  struct Cause {
    int rank;
    ErrorKind kind;
    bool provisional;
    char message[4000];
  };
  struct Header {
    uint64_t magic;
    int size;
    int local_size;
    int host;
    bool crowded;
    size_t cache_bytes;
    std::atomic<bool> failed;
    std::atomic<int> cause;  ///< Which of `causes` stands, plus 1.
    alignas(kApartBytes) std::atomic<size_t> promised_bytes;
    std::atomic<int> finished_count;
    std::atomic<int> causes_taken;
    Cause causes[2];
  };
  /// Offsets of the arrays that follow the header.
  struct Layout {
    Layout(size_t ranks, size_t local_ranks);
    size_t states, bells, channels, bytes;
  };

  void ring(int rank) const;
  void wake_all() const;
  const Cause* cause() const;
  const Cause* await_cause() const;

  Segment segment_;
  Header* header_;
  int size_;
  std::vector<RankState*> states_;
  std::deque<RankState> remote_states_;
  std::atomic<int> finished_elsewhere_ = 0;
  std::atomic<uint32_t>* bells_;
  std::atomic<Address>* channels_;
  std::atomic<bool> watching_ = false;
  std::shared_ptr<std::vector<Segment>> kept_open_;
};

/// Throws unless a job may have that many ranks.
void check_rank_count(int ranks);

}  // namespace shoal::comm
