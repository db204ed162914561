// What a rank can wait for, and how it notices that the wait is in vain.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "comm/net/liaison.h"

namespace shoal::comm {

/// Methods are called with the engine locked.
class Goal {
 public:
  /// World ranks.
  struct Suspects {
    std::vector<int> ranks;
    bool any_will_do = false;
  };

  virtual bool reached() = 0;
  /// Changes when the goal comes nearer, which restarts the time-out.
  virtual uint64_t steps() const { return 0; }
  /// In a crowded job: whether giving up `cpu` would let nobody run who holds it up.
  virtual bool awaits_elsewhere(int /*cpu*/) const { return false; }
  /// Who holds it up.
  virtual Suspects suspects() const = 0;
  /// For ranks on other hosts to compare with their own.
  virtual CallId id() const { return {}; }
  /// "all_reduce #41 on group "tensor"".
  virtual std::string describe() const = 0;

 protected:
  ~Goal() = default;
};

/// One rank, or with kAnyRank any other of `members`.
Goal::Suspects suspect(int peer, std::span<const int> members, int self);

/// Follows one goal over a long wait. Throws when a rank that it needs has finished or died, or
/// when the goal has come no nearer for the time-out.
class Watch {
 public:
  /// The longest that a sleeper goes without looking.
  static constexpr double kTickS = 0.05;

  /// The last poll must have begun after `finished_before` ranks had finished.
  void look(Job& job, Liaison* liaison, int rank, const Goal& goal, double timeout_s,
            int finished_before);
  void restart_clock() { waited_s_ = 0; }

 private:
  uint64_t steps_ = 0;
  double looked_s_ = 0;
  double waited_s_ = 0;
  double probed_s_ = 0;
  int vanished_ = kNoRank;
};

}  // namespace shoal::comm
