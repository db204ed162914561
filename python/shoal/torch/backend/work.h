// Calls in flight. The engine moves their data by itself; what is left is to notice their end.
#pragma once

#include <deque>
#include <list>
#include <thread>

#include "plan.h"

namespace shoal_torch {

class Work;
using WorkPtr = c10::intrusive_ptr<Work>;

inline std::atomic<bool> python_exits = false;

/// Settles works whose futures somebody holds, on a thread that starts on first need.
class Watcher : public std::enable_shared_from_this<Watcher> {
 public:
  /// Collectives end in order, so it can wait for the oldest. Messages do not, and are polled.
  explicit Watcher(bool in_order) : in_order_(in_order) {}

  static inline thread_local bool is_this_thread = false;

  void watch(WorkPtr work) {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(work));
    // Detached, since a callback may destroy the group that owns it.
    if (threads_ == 0) {
      start_thread(&Watcher::serve);
      start_thread(&Watcher::relieve);
    }
    changed_.notify_all();
  }

  /// Returns once the last callback has run, which may need Python.
  void stop(Milliseconds patience) {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
    stopped_.notify_all();
    if (!is_this_thread) stopped_.wait_for(lock, patience, [&] { return threads_ == 0; });
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  void start_thread(void (Watcher::*body)(Lock&)) {
    std::thread([self = shared_from_this(), body] {
      Lock lock(self->mutex_);
      (*self.*body)(lock);
      --self->threads_;
      self->stopped_.notify_all();
    }).detach();
    ++threads_;
  }
  void serve(Lock& lock);
  /// A callback may wait for a later work's future. If one takes long, a new thread takes over.
  void relieve(Lock& lock);

  const bool in_order_;
  std::mutex mutex_;
  std::condition_variable changed_, stopped_;
  std::deque<WorkPtr> queue_;
  Work* current_ = nullptr;  ///< What the newest server is settling.
  uint64_t turns_ = 0;
  int threads_ = 0;
  bool stopping_ = false;
};

/// A group's works that have not been settled. It keeps their tensors alive if the caller drops
/// them.
class Flights {
 public:
  using Ticket = std::list<WorkPtr>::iterator;

  explicit Flights(std::shared_ptr<Connection> connection) : connection(std::move(connection)) {}

  Ticket add(WorkPtr work) {
    const std::lock_guard lock(mutex_);
    return works_.insert(works_.end(), std::move(work));
  }
  /// The caller holds another reference.
  void remove(Ticket ticket) {
    const std::lock_guard lock(mutex_);
    works_.erase(ticket);
  }
  std::vector<WorkPtr> all() {
    const std::lock_guard lock(mutex_);
    return {works_.begin(), works_.end()};
  }

  /// Looks at two works, so that those which nobody will wait for go faster than they come.
  void sweep();
  /// Gives calls a last chance to end, and leaves the job.
  void close() noexcept;

  const std::shared_ptr<Connection> connection;
  Gpu gpu{*connection};
  const std::shared_ptr<Watcher> collectives = std::make_shared<Watcher>(true);
  const std::shared_ptr<Watcher> messages = std::make_shared<Watcher>(false);

 private:
  std::mutex mutex_;
  std::list<WorkPtr> works_;
  std::atomic<bool> closed_ = false;
};

class Work final : public c10d::Work {
 public:
  Work(std::shared_ptr<Flights> flights, int rank, Plan plan, Milliseconds timeout)
      : c10d::Work(rank, plan.kind, at::hasCallbacks() ? plan.title : nullptr,
                   at::hasCallbacks() ? std::optional(plan.results) : std::nullopt),
        flights_(std::move(flights)),
        plan_(std::move(plan)),
        timeout_(timeout) {
    if (plan_.call.source == SHOAL_ANY_RANK) plan_.call.received = &envelope_;
  }

  bool is_collective() const { return plan_.call.operation < SHOAL_SEND; }
  bool is_receive() const { return plan_.call.operation == SHOAL_RECV; }

  void run() {
    if (plan_.runs_on_gpu()) return start(), void(wait(kNoTimeout));
    Connection& connection = *flights_->connection;
    conclude([&] {
      return connection.within(timeout_, [&] { return shoal_run(connection.comm(), &plan_.call); });
    });
    if (exception_) raise();
  }

  void start() {
    if (plan_.runs_on_gpu()) {
      event_ = flights_->gpu.enqueue(plan_.call, plan_.name());
    } else {
      check(shoal_start(flights_->connection->comm(), &plan_.call, &request_), plan_.name());
    }
    const std::lock_guard lock(mutex_);
    ticket_ = flights_->add(self());
  }

  /// Ends the work if its call has ended, or with `block` waits for that. True if it has ended.
  bool settle(bool block) {
    const WithoutGil released;
    std::unique_lock lock(mutex_);
    while (block && driven_ && !completed_) {
      if (cv_.wait_for(lock, Milliseconds(50)) == std::cv_status::no_timeout) continue;
      lock.unlock();
      if (check_signals(nullptr) != 0) rethrow_interruption();
      lock.lock();
    }
    if (completed_ || std::exchange(driven_, true)) return completed_;
    lock.unlock();

    const shoal_status status = flights_->connection->within(block ? timeout_ : kNoTimeout, [&] {
      if (event_) return flights_->gpu.advance(event_, block);
      return block ? shoal_wait(&request_) : shoal_test(&request_);
    });
    if (request_ == nullptr && !event_) {
      conclude([&] { return status; });
      return true;
    }
    lock.lock();
    driven_ = false;
    cv_.notify_all();
    return false;
  }

  /// Without looking at the call.
  bool has_ended() { return (std::lock_guard(mutex_), completed_); }
  bool isCompleted() override { return settle(/*block=*/false); }

  /// A time-out here leaves the call in flight.
  bool wait(Milliseconds timeout) override {
    for (const Pacer pacer; !settle(/*block=*/timeout == kNoTimeout);) {
      TORCH_CHECK_WITH(DistBackendError, pacer.waited() < timeout, "Shoal: ", plan_.name(),
                       " timed out: it has not ended after a wait of ", timeout.count(), " ms");
      if (!pacer.pause()) rethrow_interruption();
    }
    if (const auto future = (std::lock_guard(mutex_), future_)) future->wait();
    if (exception_) raise();
    synchronize();
    return true;
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    // A callback that waits for a further collective would otherwise wait for its own thread.
    settle(/*block=*/Watcher::is_this_thread && is_collective());
    std::unique_lock lock(mutex_);
    if (future_) return future_;
    std::vector<c10::Device> devices;
    if (plan_.stream) devices.push_back(plan_.stream->device());
    future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
    const bool completed = completed_;
    lock.unlock();
    completed ? fulfil()
              : (is_collective() ? flights_->collectives : flights_->messages)->watch(self());
    return future_;
  }

  Tensors result() override { return plan_.results; }
  int sourceRank() const override {
    return plan_.call.source == SHOAL_ANY_RANK ? envelope_.source : plan_.call.source;
  }
  void abort() override { shoal_abort(flights_->connection->comm(), "it aborted a call"); }

 private:
  WorkPtr self() { return WorkPtr::reclaim_copy(this); }

  /// Closing the groups at exit wakes daemon threads, which would abort the process on their way
  /// back.
  [[noreturn]] void raise() const {
    if (python_exits && gettid() != getpid() && !Watcher::is_this_thread) {
      for (const WithoutGil released;;) pause();
    }
    std::rethrow_exception(exception_);
  }

  template <typename End>
  void conclude(const End& end) {
    std::exception_ptr failure;
    try {
      check(end(), plan_.name());
      check_envelope();
      const c10::OptionalStreamGuard on(plan_.stream);
      plan_.finish();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    plan_.release();
    if (recordFunctionEndCallback_) std::exchange(recordFunctionEndCallback_, nullptr)();
    std::unique_lock lock(mutex_);
    exception_ = failure;
    completed_ = true;
    const bool has_future = future_.defined();
    lock.unlock();
    cv_.notify_all();
    if (ticket_) flights_->remove(*ticket_);
    if (has_future) fulfil();
  }

  /// The engine takes a receive's count as a bound where it reports the sender.
  void check_envelope() const {
    if (plan_.call.received == nullptr || envelope_.count == plan_.call.count) return;
    const std::string cause =
        c10::str("recv: rank ", envelope_.source, " sends ", envelope_.count, " elements to rank ",
                 rank_, ", which expects ", plan_.call.count);
    shoal_abort(flights_->connection->comm(), cause.c_str());
    C10_THROW_ERROR(DistBackendError, "Shoal: " + cause);
  }

  /// Runs the future's callbacks, so no lock may be held.
  void fulfil() {
    const c10::OptionalStreamGuard on(plan_.stream);
    exception_ ? future_->setError(exception_) : future_->markCompleted(plan_.results);
  }

  const std::shared_ptr<Flights> flights_;
  Plan plan_;
  const Milliseconds timeout_;
  shoal_envelope envelope_{};
  shoal_request* request_ = nullptr;
  std::optional<c10::Event> event_;  ///< In its place, on a GPU.
  std::optional<Flights::Ticket> ticket_;
  bool driven_ = false;  ///< A thread is using `request_` or `event_`.
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

inline void Watcher::relieve(Lock& lock) {
  for (uint64_t seen = 0; !stopping_ || !queue_.empty();) {
    stopped_.wait_for(lock, Milliseconds(250));
    const uint64_t calling_back = current_ != nullptr && current_->has_ended() ? turns_ : 0;
    if (std::exchange(seen, calling_back) != calling_back || calling_back == 0 || queue_.empty())
      continue;
    current_ = nullptr;
    start_thread(&Watcher::serve);
  }
}

inline void Watcher::serve(Lock& lock) {
  is_this_thread = true;
  for (size_t unended = 0;;) {
    changed_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (queue_.empty()) return;
    WorkPtr work = std::move(queue_.front());
    queue_.pop_front();
    current_ = work.get();
    ++turns_;
    lock.unlock();
    const bool ended = work->settle(/*block=*/in_order_);
    lock.lock();
    const bool is_relieved = current_ != work.get();
    if (!is_relieved) current_ = nullptr;
    if (ended) {
      lock.unlock();
      work.reset();  // Dropping a tensor may need the GIL.
      lock.lock();
    }
    if (is_relieved && ended) return;
    unended = work ? unended + 1 : 0;
    if (work) queue_.push_back(std::move(work));
    if (unended > 0 && unended >= queue_.size()) {
      changed_.wait_for(lock, std::chrono::microseconds(200));
      unended = 0;
    }
  }
}

inline void Flights::sweep() {
  for (int looks = 0; looks < 2; ++looks) {
    WorkPtr work;
    {
      const std::lock_guard lock(mutex_);
      if (works_.empty()) return;
      if (works_.front().use_count() == 1) work = works_.front();
      works_.splice(works_.end(), works_, works_.begin());
    }
    if (work) work->settle(/*block=*/false);
  }
}

inline void Flights::close() noexcept try {
  if (connection->is_inherited() || closed_.exchange(true)) return;
  const WithoutGil released;
  constexpr Milliseconds kPatience(5000);
  connection->set_timeout(std::min(connection->timeout(), kPatience));
  for (const WorkPtr& work : all()) work->settle(/*block=*/!work->is_receive());
  gpu.close();
  shoal_leave(connection->comm());
  for (const WorkPtr& work : all()) work->settle(/*block=*/false);  // They fail now.
  collectives->stop(kPatience);
  messages->stop(kPatience);
} catch (...) {
  shoal_abort(connection->comm(), "it was interrupted while it closed the process group");
}

}  // namespace shoal_torch
