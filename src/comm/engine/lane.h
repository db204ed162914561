// One rank's side of a group: its queue of collectives.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "comm/across/hierarchy.h"
#include "comm/engine/goal.h"
#include "comm/engine/signature.h"
#include "comm/messages/messenger.h"

namespace shoal::comm {

class Engine;
class Lane;

/// A call that has been issued. It stays in place until it is reached.
struct Pending final : Goal {
  Pending(Lane& lane, const Call& call) : lane(&lane), call(&call) {}

  bool reached() override { return message ? message->done : done; }
  uint64_t steps() const override;
  bool awaits_elsewhere(int cpu) const override;
  Suspects suspects() const override;
  CallId id() const override;
  std::string describe() const override;

  Lane* lane;
  const Call* call;
  CallName name{};
  bool done = false;
  Pending* next = nullptr;
  std::optional<Message> message;  ///< Of a send or a receive.
};

/// Collectives run in the order of issue, one at a time. On each host the first member allocates
/// the group's shared memory and sends the others its address, so making a group waits for nobody.
///
/// All but the accessors need the engine's lock.
class Lane {
 public:
  /// `context` tells the group's messages from those of every other group.
  Lane(Engine& engine, std::vector<int> ranks, std::string name, uint64_t context);

  Engine& engine() const { return engine_; }
  const std::string& name() const { return name_; }
  std::span<const int> ranks() const { return ranks_; }
  int size() const { return static_cast<int>(ranks_.size()); }
  int position() const { return position_; }
  int position_of(int world_rank) const;
  /// " on group "tensor"", or nothing for the world.
  std::string where() const;

  MatchKey key(int member, int64_t tag) const {
    return {context_, tag, member == kAnyRank ? kAnyRank : ranks_[member]};
  }

  /// Sends the group's address, or starts to receive it.
  void connect();

  /// How far try_brief() has come.
  enum class Brief : uint8_t { kDeclined, kPosted, kRead, kDone };
  /// Runs a call that has not been checked, if it is small and plain and the lane is idle. Polls up
  /// to `spins` times. A call that it has begun must be pushed next.
  Brief try_brief(const Call& call, int spins);
  uint64_t calls() const { return calls_; }

  /// Returns its number.
  uint64_t push(Pending& pending, Brief begun);
  bool idle() const { return head_ == nullptr; }
  /// Runs the queue as far as it goes without waiting.
  void advance();
  uint64_t steps() const {
    return across_ ? across_->hierarchy.steps() : board_ ? board_->steps() : 0;
  }
  /// The call that is running, if the group spans hosts.
  CallId running() const;
  /// Throws if this member has made that call, but differently.
  void compare(int peer, const CallId& theirs) const;
  bool awaits_elsewhere(int cpu) const { return narrow_ && board_->awaits_elsewhere(cpu); }
  Goal::Suspects suspects() const;

  /// Frees what no other member uses any more; true once nothing is left.
  bool try_retire();

  bool listed = false;  ///< Among the engine's active lanes.
  size_t requests = 0;  ///< Started calls that have not been waited for.

 private:
  /// What a group that spans hosts has besides.
  struct Across {
    Hierarchy hierarchy;
    uint64_t begun = 0;
    std::array<Label, 16> signatures{};  ///< Of the latest calls, by their number.
  };

  bool attach();
  template <Operation kOperation>
  Brief run_brief(const Call& call, int spins);
  /// Starts the next call on the board.
  Label sign(const OperationInfo& operation, const Call& call) {
    const Label signature = Signature::label_of(operation, call, history_);
    history_ = Signature::digest(signature);
    board_->begin(signature, &operation == &info(Operation::kPermute), call.target);
    return signature;
  }
  void begin(const Call& call);
  [[noreturn]] void report(const Mismatch& mismatch, uint64_t number, const Label& own) const;

  Engine& engine_;
  const std::vector<int> ranks_;
  const std::string name_;
  const uint64_t context_;
  const int position_;
  std::vector<int> neighbours_;  ///< The members on this host.
  Pending* head_ = nullptr;
  Pending* tail_ = nullptr;
  bool begun_ = false;
  bool departed_ = false;
  bool narrow_ = false;  ///< It is attached, and its members all poll each other.
  uint64_t calls_ = 0;
  uint32_t history_ = 0;

  std::optional<Board> board_;
  std::optional<Collective> collective_;
  std::unique_ptr<Across> across_;
  Address address_{};
  std::deque<Message> announcements_;
};

}  // namespace shoal::comm
