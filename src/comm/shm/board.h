// The transport that collectives are written over.
#pragma once

#include <span>
#include <vector>

#include "comm/shm/flag_tree.h"
#include "comm/shm/outbox.h"

namespace shoal::comm {

/// Thrown when a member's note carries another signature. The engine puts it into words.
struct Mismatch {
  int rank;
  Label theirs;
};

/// A signature's first word may name an addressee from this bit up; the rest is the same for all.
inline constexpr int kAddresseeShift = 48;

inline Label addressed(Label label, int addressee) {
  label[0] |= static_cast<uint64_t>(addressee) << kAddresseeShift;
  return label;
}

inline bool same_call(const Label& a, const Label& b) {
  return ((a[0] ^ b[0]) << (64 - kAddresseeShift)) == 0 && a[1] == b[1] && a[2] == b[2];
}

/// One member's view of a group. A collective is a series of rounds, the same on every member: in
/// each, a member posts one note, reads the notes that it needs, and finishes the round. Posting
/// may run ahead of reading. Nothing here blocks: a false or null result means "call me again".
class Board {
 public:
  /// One member's part of the group's shared memory.
  struct Mailbox {
    Ring ring;
    Counter finished;  ///< Rounds.
    Counter arrived;   ///< Rounds that this member's whole subtree has posted.
    Counter opened;    ///< Rounds that the whole group has posted.
    Counter departed;  ///< In the first mailbox: members that will never look here again.
  };

  /// How far posting may run ahead of reading.
  static constexpr size_t kMaxLead = Ring::kNotes / 2;

  /// `ranks` are the members' world ranks, and must outlive this.
  Board(Job& job, Heap& heap, Mailbox* mailboxes, std::span<const int> ranks, int position);

  int position() const { return position_; }
  int size() const { return size_; }
  int world_rank(int member) const { return ranks_[member]; }
  /// Whether reading everyone's flag would cost too much, so that sweep() is due.
  bool wide() const { return size_ > kFanIn; }
  bool crowded() const { return job_.crowded(); }
  const Segment& segment() const { return segment_; }
  size_t cache_bytes() const { return job_.cache_bytes(); }
  bool can_lend(const void* memory) const { return segment_.reaches(memory); }

  /// Starts a call. If it is `addressed`, notes also say whom they are for.
  void begin(const Label& signature, bool is_addressed, int target) {
    signature_ = is_addressed ? addressed(signature, target) : signature;
    expected_ = is_addressed ? addressed(signature, position_) : signature;
    first_round_ = round_;
  }
  const Label& signature() const { return signature_; }
  bool in_first_round() const { return round_ == first_round_; }

  /// Room for the next note's payload.
  std::byte* reserve(size_t bytes) {
    std::byte* room = outbox_.reserve(bytes);
    if (room == nullptr) block_on(outbox_.blocker());
    return room;
  }
  /// See Outbox::fill.
  void fill(size_t bytes, const auto& write) { outbox_.fill(bytes, write); }
  /// See Outbox::post. A `swept` round leaves waking the readers to sweep().
  void post(int reader, const void* lent, bool swept) {
    outbox_.post(signature_, reader, lent);
    if (lent != nullptr)
      lent_ = {outbox_.posted(), lent_.count == 0 || lent_.reader == reader ? reader : kEveryone};
    if (!swept) wake(reader);
  }

  /// Whether `member`, or kEveryone, has posted the round that is being read.
  bool has_posted(int member) {
    if (member != kEveryone) return member == position_ || check_note(member) || block_on(member);
    for (; cursor_ < size_; ++cursor_) {
      if (cursor_ != position_ && !check_note(cursor_)) return block_on(cursor_, /*all=*/true);
    }
    return true;
  }
  /// has_posted(kEveryone) through the flag tree. Every member must do it, or none.
  bool sweep();
  /// Call when everyone has posted a round that nobody posts before finishing the previous one.
  void note_caught_up() { outbox_.assume_released(round_); }

  /// Likewise, where a member that does not lend posts less than `lead` rounds ahead of its
  /// reading.
  void note_lead(size_t lead) {
    for (int member = 0; member < size_; ++member) {
      if (member != position_ && note(member).place() == Note::Place::kLent) return;
    }
    outbox_.assume_released(round_ + 1 - lead);
  }

  const Note& note(int member) const { return mailboxes_[member].ring[round_]; }
  const std::byte* payload(int member) const { return note(member).payload(segment_); }

  /// Gives this round's notes back to `writer`, who may be kEveryone or kNoRank.
  void finish_round(int writer) {
    cursor_ = 0;
    mine_.finished.set(++round_);
    wake(writer);
  }

  /// Whether the caller's buffers are its own again.
  bool loans_returned() {
    if (!outbox_.released(lent_)) return block_on(outbox_.blocker());
    lent_ = {};
    return true;
  }

  /// Whether the members that are awaited all run on other CPUs than `cpu`.
  bool awaits_elsewhere(int cpu) const;

  /// Changes whenever something happens.
  uint64_t steps() const { return round_ + outbox_.posted(); }
  /// The positions that hold up the last step that failed. Throws Mismatch if one is in another
  /// call.
  std::vector<int> laggards() const;

  /// Leaves the group, once nobody reads this member's staging memory.
  bool try_depart();

 private:
  bool check_note(int member) const {
    const Note& theirs = note(member);
    const uint64_t count = theirs.count();
    if (count <= round_) return false;
    if (count != round_ + 1 || !theirs.bears(expected_))
      throw Mismatch{ranks_[member], theirs.label()};
    return true;
  }
  bool block_on(int member, bool all = false) {
    blocker_ = member;
    needs_all_ = all;
    return false;
  }
  void wake(int member) const {
    if (member >= 0) job_.wake(ranks_[member]);
    if (member != kEveryone) return;
    for (const int rank : ranks_) job_.wake(rank);
  }

  Job& job_;
  const Segment& segment_;
  Mailbox* mailboxes_;
  Mailbox& mine_;
  const std::span<const int> ranks_;
  const int position_;
  const int size_;
  Label signature_{};
  Label expected_{};
  uint64_t first_round_ = 0;
  uint64_t round_ = 0;  ///< The one being read.
  int cursor_ = 0;      ///< How many members or children have been seen to post it.
  int blocker_ = kNoRank;
  bool needs_all_ = false;
  Outbox::Use lent_;
  Outbox outbox_;
  FlagTreeNode tree_;
};

}  // namespace shoal::comm
