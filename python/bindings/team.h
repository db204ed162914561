#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "shoal/comm.h"

namespace shoal::python {

/// A job whose ranks are threads that wait for work. Whoever brings the work acts as rank 0.
class Team {
 public:
  using Work = std::function<void(Communicator&)>;

  /// All programs of one size and time-out share a team, until it fails. Needs the GIL.
  static std::shared_ptr<Team> of(int ranks, std::optional<double> timeout_s);

  Team(int ranks, const Options& options);
  ~Team();

  /// False after a failure, and in a forked child.
  bool is_usable() const;
  /// Runs `work` on every rank and throws the first cause of a failure. Callers take turns.
  void run(const Work& work);

 private:
  void serve(int rank);
  void attempt(int rank) noexcept;
  /// Has a rank that still waits for this one in `round` fail at once, not at its time-out.
  void rest(int rank, uint32_t round);
  void end_round();
  void stop();

  std::vector<Communicator> ranks_;
  std::vector<std::thread> threads_;
  std::mutex turn_;
  const Work* work_ = nullptr;  ///< Null tells the threads to end.
  std::mutex failing_;
  std::exception_ptr failure_;
  bool blames_peer_ = false;
  std::atomic<bool> failed_ = false;
  const int forks_;
  std::mutex resting_;
  std::vector<const Communicator*> retired_;
  uint32_t rounds_ended_ = 0;
  alignas(128) std::atomic<uint32_t> rounds_started_ = 0;
  alignas(128) std::atomic<uint32_t> threads_at_work_ = 0;
};

}  // namespace shoal::python
