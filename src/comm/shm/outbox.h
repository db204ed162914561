// The primitive under every transfer: a ring of notes that one rank writes and others read.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <vector>

#include "comm/kernels/copy.h"
#include "comm/shm/heap.h"
#include "comm/shm/store_trial.h"

namespace shoal::comm {

/// In place of one rank: all of them.
inline constexpr int kEveryone = -3;

/// A flag that only counts up. Stores release and loads acquire, so it carries what came before.
class alignas(kApartBytes) Counter {
 public:
  uint64_t get() const { return value_.load(std::memory_order_acquire); }
  void set(uint64_t value) { value_.store(value, std::memory_order_release); }
  void add(uint64_t count) { value_.fetch_add(count, std::memory_order_acq_rel); }

 private:
  std::atomic<uint64_t> value_ = 0;
};

/// Says what a note is: a collective's signature, or a message's envelope.
using Label = std::array<uint64_t, 3>;

/// The flag, the label and a tiny payload share a cache line, so they cost one miss together.
class alignas(kLineBytes) Note {
 public:
  static constexpr size_t kInlineBytes = 288;

  enum class Place : uint8_t {
    kInline,
    kStaged,  ///< A copy in the writer's staging memory.
    kLent,    ///< The caller's own buffer.
  };

  /// The number of the note that is here, plus 1.
  uint64_t count() const { return stamp_.load(std::memory_order_acquire) / kPlaces; }
  Place place() const {
    return static_cast<Place>(stamp_.load(std::memory_order_relaxed) % kPlaces);
  }
  Label label() const {
    constexpr auto kOrder = std::memory_order_acquire;
    return {label_[0].load(kOrder), label_[1].load(kOrder), label_[2].load(kOrder)};
  }
  /// After count().
  bool bears(const Label& label) const {
    const auto differs = [&](int i) {
      return label_[i].load(std::memory_order_relaxed) ^ label[i];
    };
    return (differs(0) | differs(1) | differs(2)) == 0;
  }
  const std::byte* payload(const Segment& segment) const {
    return place() == Place::kInline ? inline_ : segment.at(address_);
  }

 private:
  friend class Outbox;
  static constexpr uint64_t kPlaces = 4;

  std::atomic<uint64_t> stamp_;
  std::atomic<uint64_t> label_[3];  // Atomic because a diagnosis reads it uninvited.
  union {
    std::byte inline_[kInlineBytes];
    Address address_;
  };
};

struct Ring {
  static constexpr size_t kNotes = 64;

  Note& operator[](uint64_t number) { return notes[number % kNotes]; }
  const Note& operator[](uint64_t number) const { return notes[number % kNotes]; }

  Note notes[kNotes];
};

/// The writer's side of a ring. Each reader counts the notes that it has finished with, and those
/// counts are read only when the writer has to reuse a slot that it does not know to be free.
///
/// Staging memory comes in power-of-two sizes, each with a few buffers that are allocated on first
/// use, so that small messages keep to a few cache lines. All sizes together stay under 8 x the
/// largest payload, plus 512 KiB.
class Outbox {
 public:
  static constexpr size_t kMaxPayloadBytes = 512 * kKiB;

  /// A null reader never holds anything.
  Outbox(Heap& heap, Ring& ring, const std::vector<const Counter*>& readers);

  uint64_t posted() const { return posted_; }

  /// Where to write the next note's payload; null while blocker() still needs the room.
  std::byte* reserve(size_t bytes) {
    if (!released(uses_[posted_ % Ring::kNotes])) return nullptr;
    staged_ = nullptr;
    return bytes <= Note::kInlineBytes ? ring_[posted_].inline_ : reserve_staging(bytes);
  }

  /// Follows reserve(`bytes`). Calls `write(streaming)` to fill that room.
  template <typename Write>
  void fill(size_t bytes, const Write& write) {
    if (bytes < kLeastLinesBytes) return write(false);
    SizeClass& size = classes_[std::bit_width(bytes - 1)];
    size.trial.run(size.buffers.size(), bytes, write);
  }

  /// Follows reserve(). `reader` may be kEveryone or kNoRank. With `lent`, that is the payload.
  void post(const Label& label, int reader, const void* lent = nullptr) {
    Note& note = ring_[posted_];
    const Use use{posted_ + 1, reader};
    uses_[posted_++ % Ring::kNotes] = use;
    auto place = Note::Place::kInline;
    if (lent != nullptr || staged_ != nullptr) {
      place = lent != nullptr ? Note::Place::kLent : Note::Place::kStaged;
      note.address_ = heap_.segment().address_of(lent != nullptr ? lent : staged_->memory);
      if (staged_ != nullptr) staged_->use = use;
    }
    for (size_t i = 0; i < label.size(); ++i) {
      note.label_[i].store(label[i], std::memory_order_release);
    }
    note.stamp_.store(posted_ * Note::kPlaces + static_cast<uint64_t>(place),
                      std::memory_order_release);
  }

  /// The first `count` notes, as far as `reader` is concerned.
  struct Use {
    uint64_t count = 0;
    int reader = kNoRank;
  };
  bool released(const Use& use) { return use.count <= all_released_ || ask_readers(use); }
  /// Records what the protocol implies, which saves asking.
  void assume_released(uint64_t count) { all_released_ = std::max(all_released_, count); }
  /// The reader that the last failed reserve() or released() found behind.
  int blocker() const { return blocker_; }

  /// Frees the staging memory if nobody reads it any more.
  bool try_close();

 private:
  struct Buffer {
    std::byte* memory = nullptr;
    Use use;
  };
  struct SizeClass {
    std::vector<Buffer> buffers;
    size_t next = 0;
    StoreTrial trial;
  };
  struct Reader {
    const Counter* finished;
    uint64_t seen = 0;
  };

  std::byte* reserve_staging(size_t bytes);
  bool ask_readers(const Use& use);

  Heap& heap_;
  Ring& ring_;
  uint64_t posted_ = 0;
  uint64_t all_released_ = 0;
  Buffer* staged_ = nullptr;
  int blocker_ = kNoRank;
  std::vector<Reader> readers_;
  std::array<Use, Ring::kNotes> uses_;
  std::vector<SizeClass> classes_;  ///< By the logarithm of the size.
};

}  // namespace shoal::comm
