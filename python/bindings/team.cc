#include "team.h"

#include <pthread.h>

#include <chrono>
#include <map>

#include "base/fail.h"
#include "rank.h"

namespace shoal::python {
namespace {

/// How often this process's line has forked since the module was loaded.
int forks = (pthread_atfork(nullptr, nullptr, [] { ++forks; }), 0);

/// Waking a thread takes tens of microseconds, so it yields for long enough to catch a loop's next
/// call before it sleeps.
uint32_t await_change(const std::atomic<uint32_t>& word, uint32_t value, const auto& before_sleep) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::microseconds(500);
  while (word.load(std::memory_order_acquire) == value && Clock::now() < end) sched_yield();
  if (word.load(std::memory_order_acquire) == value) before_sleep();
  word.wait(value, std::memory_order_acquire);
  return word.load(std::memory_order_acquire);
}

}  // namespace

std::shared_ptr<Team> Team::of(int ranks, std::optional<double> timeout_s) {
  static std::map<std::pair<int, std::optional<double>>, std::weak_ptr<Team>> teams;
  std::weak_ptr<Team>& known = teams[{ranks, timeout_s}];
  std::shared_ptr<Team> team = known.lock();
  if (team == nullptr || !team->is_usable()) {
    // A forked child has none of the threads that the destructor would wait for.
    known = team = {new Team(ranks, python_options(timeout_s)), [](Team* old) {
                      if (old->forks_ == forks) delete old;
                    }};
  }
  return team;
}

Team::Team(int ranks, const Options& options)
    : ranks_(Communicator::for_threads(ranks, options)), forks_(forks) {
  try {
    for (int rank = 1; rank < ranks; ++rank) threads_.emplace_back(&Team::serve, this, rank);
  } catch (const std::system_error& error) {
    stop();
    bad_input("cannot start {} threads: {}", ranks, error.what());
  }
}

Team::~Team() { stop(); }

void Team::stop() {
  work_ = nullptr;
  ++rounds_started_;
  rounds_started_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

bool Team::is_usable() const { return !failed_ && forks_ == forks; }

void Team::run(const Work& work) {
  const std::lock_guard lock(turn_);
  if (!failed_) {
    work_ = &work;
    threads_at_work_.store(threads_.size(), std::memory_order_relaxed);
    const uint32_t round = ++rounds_started_;
    rounds_started_.notify_all();
    attempt(0);
    for (uint32_t left = threads_at_work_; left > 0;)
      left = await_change(threads_at_work_, left, [&] { rest(0, round); });
    end_round();
  }
  if (failed_) std::rethrow_exception(failure_);
}

void Team::serve(int rank) {
  for (uint32_t round = 0;;) {
    round = await_change(rounds_started_, round, [&] { rest(rank, round); });
    if (work_ == nullptr) return;
    attempt(rank);
    if (--threads_at_work_ == 0) threads_at_work_.notify_one();
  }
}

void Team::rest(int rank, uint32_t round) {
  const std::lock_guard lock(resting_);
  if (round == rounds_ended_ + 1) retired_.emplace_back(&ranks_[rank])->retire();
}

void Team::end_round() {
  const std::lock_guard lock(resting_);
  ++rounds_ended_;
  for (const Communicator* rank : retired_) rank->resume();
  retired_.clear();
}

void Team::attempt(int rank) noexcept try {
  (*work_)(ranks_[rank]);
} catch (const std::exception&) {
  const Error error = current_error();
  {
    // The peers may hear of a failure, and throw, before the rank at fault does.
    const std::lock_guard lock(failing_);
    if (!failed_.exchange(true) || (blames_peer_ && error.kind() != ErrorKind::kPeerFailed)) {
      failure_ = std::current_exception();
      blames_peer_ = error.kind() == ErrorKind::kPeerFailed;
    }
  }
  ranks_[rank].abort(error.what(), error.kind());
}

}  // namespace shoal::python
