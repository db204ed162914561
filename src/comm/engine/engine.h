// One rank: its calls in flight, and the waiting that drives them.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <thread>

#include "comm/engine/lane.h"
#include "comm/host/patience.h"

namespace shoal::comm {

/// All state is under one lock, which a waiter drops whenever it stops spinning. Any error under
/// the lock fails the job; from then on nothing in flight is touched again.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  static constexpr uint64_t kWorldContext = 0;

  /// `rank` has entered `job`. A job on several hosts has a `wire`.
  Engine(std::shared_ptr<Job> job, int rank, const Options& options,
         std::unique_ptr<Wire> wire = nullptr);
  ~Engine();

  int rank() const { return rank_; }
  double timeout_s() const { return timeout_s_; }
  Job& job() const { return *job_; }
  Heap& heap() { return heap_; }
  Messenger& messenger() { return messenger_; }

  /// The lane keeps the engine alive. The first one is the world's.
  std::shared_ptr<Lane> open(std::vector<int> ranks, std::string name);
  /// Calls `try_free`, now and as groups and windows come and go, until it returns true.
  void retire(std::function<bool()> try_free) noexcept;

  void run(Lane& lane, const Call& call);
  Pending& start(Lane& lane, const Call& call);
  /// For started calls. Once it has returned true, `pending` is no more.
  bool complete(Pending& pending, bool block);
  /// Waits for a goal that is no call of a lane's.
  void await(Goal& goal, CallName name);

  /// Runs `act` under the lock. Only a job on several hosts has a liaison.
  void with_liaison(const std::function<void(Liaison&)>& act);
  /// While this is above 0, ranks elsewhere may be waiting to reach this rank's memory.
  std::atomic<int> open_windows = 0;

  /// The time in polls and pauses that found nothing to do. The clock is read from the first call
  /// on.
  int64_t waited_ns();

  /// Fails the job, and returns once no peer touches this rank's buffers.
  void abort(ErrorKind kind, std::string_view message, bool provisional = false) noexcept;
  /// Takes no lock. Throws if the job has failed, or a rank has died.
  void check();
  /// Tells the others that this rank has finished.
  void leave() noexcept;
  void set_timeout(double seconds) { timeout_s_ = seconds; }

  /// Whether this is the copy in a forked child, which must not touch the job.
  bool inherited() const { return process_ != this_process; }
  void check_process() const;

 private:
  struct Started {
    Call call;
    Pending pending;
    Watch watch;
    uint64_t calls_at_test = 0;
  };
  struct JobFailed {};

  /// Runs `body` under the lock.
  template <typename Body>
  void guarded(const Body& body);
  void lock() {
    if (state_.busy.exchange(true)) lock_contended();
  }
  void unlock() { state_.busy.store(false, std::memory_order_release); }

  /// The short cut for small calls, which need not have been checked.
  Lane::Brief try_brief(Lane& lane, const Call& call, bool blocking);
  void issue(Pending& pending, bool attended, Lane::Brief begun = Lane::Brief::kDeclined);
  void publish(CallName name) {
    state_.last_call.store(std::bit_cast<uint64_t>(name), std::memory_order_relaxed);
  }
  void sweep();

  // waiting.cc
  void lock_contended();
  /// Advances every call; true if anything happened.
  bool poll(bool thorough = false);
  int publish_cpu();
  bool worth_spinning(const Goal& goal);
  /// The kernel may wake ranks that nobody has bound on one core, and leave them there while
  /// another idles, at ten times the latency. This moves the thread to a core without a peer,
  /// unbound.
  void step_aside();
  void wait(Goal& goal, bool brief = false);
  /// Polls, and if the goal is still not reached, shows it to `watch`.
  bool poll_watching(Goal& goal, Watch& watch);

  // ending.cc
  [[noreturn]] void give_up();
  void quiesce();
  void say_goodbye();

  // progress.cc
  void rouse_helper();
  void help();
  void stay_parked();
  void stop_helper();

  const std::shared_ptr<Job> job_;
  const int rank_;
  RankState& state_;
  const pid_t process_ = this_process;
  std::atomic<double> timeout_s_;
  const Progress progress_;
  const std::function<bool()> interrupted_;
  std::atomic<bool> leaving_ = false;
  bool left_ = false;
  int waiters_ = 0;
  double moved_s_ = 0;
  std::atomic<bool> timed_ = false;
  std::atomic<int64_t> waited_ns_ = 0;
  std::atomic<double> checked_s_ = 0;
  std::atomic<int> vanished_ = kNoRank;
  uint64_t calls_ = 0;
  uint64_t events_ = 0;  ///< Polls in which something happened.
  Heap heap_;
  std::unique_ptr<Liaison> liaison_;
  Messenger messenger_;
  std::vector<Lane*> active_;
  std::list<Lane> lanes_;
  std::map<uint64_t, uint64_t> groups_made_;  ///< By the digest of name and ranks.
  std::vector<std::function<bool()>> retired_;
  std::deque<Started> started_;
  std::vector<Started*> spare_;

  enum Helper : uint32_t { kAwake, kParked, kStopping };
  std::atomic<uint32_t> helper_state_ = kAwake;
  std::thread helper_;
};

template <typename Body>
void Engine::guarded(const Body& body) {
  if (inherited()) check_process();
  lock();
  try {
    if (job_->failed() || left_) throw JobFailed();
    body();
    // A rank that fails takes its buffers back, so what was read from them may be anything.
    if (job_->failed()) throw JobFailed();
  } catch (...) {
    give_up();
  }
  unlock();
}

}  // namespace shoal::comm
