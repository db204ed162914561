// The collectives of a group that spans hosts. Each is a coroutine that takes turns between
// collectives of this host's members, in shared memory, and messages to members elsewhere.
#pragma once

#include <deque>
#include <vector>

#include "comm/across/task.h"
#include "comm/algorithms/collective.h"
#include "comm/messages/messenger.h"

namespace shoal::comm {

/// Runs one group's calls, one at a time. Members are positions in the whole group.
class Hierarchy {
 public:
  /// `board` and `local` are this host's members'; `ranks` are everyone's, and must outlive this.
  Hierarchy(const Job& job, Board& board, Collective& local, Messenger& messenger,
            std::span<const int> ranks, int position, uint64_t context);

  /// As Collective's. Every message and note goes out under `signature`.
  void begin(const Call& call, const Label& signature);
  /// Throws Mismatch.
  bool advance();

  uint64_t steps() const { return board_.steps() + finished_; }
  /// The world ranks that hold it up; empty if that is the board's to say.
  std::vector<int> laggards() const;

 private:
  /// Bytes of a buffer; one per member.
  struct Extent {
    size_t offset = 0;
    size_t bytes = 0;

    Extent piece(size_t first, size_t most) const {
      return {offset + std::min(first, bytes), Piece{first, most}.bytes_of(bytes)};
    }
  };
  using Extents = std::vector<Extent>;
  /// What goes to one member and comes from it; nothing for an end that is not there.
  struct Link {
    std::optional<Extent> out, in;
  };

  struct Pause {
    Hierarchy& owner;

    bool await_ready() const { return owner.ready(); }
    void await_suspend(std::coroutine_handle<> handle) const { owner.paused_ = handle; }
    void await_resume() const {}
  };

  // hierarchy.cc: the steps, and the choice of algorithm.
  bool ready();
  /// A collective of this host's members, to be awaited. Its lists must stay until then.
  Pause among_neighbours(const Call& call, bool partial = false);
  void send(int member, const std::byte* data, size_t bytes, size_t whole_bytes = 0);
  void recv(int member, std::byte* data, size_t bytes, size_t whole_bytes = 0);
  Message& post(int member, const std::byte* data, size_t bytes, size_t whole_bytes);
  void check(const Message& message) const;
  uint64_t posted() const { return finished_ + messages_.size(); }
  /// Awaits the first `count` messages.
  Pause messages_before(uint64_t count);
  Pause all_messages() { return messages_before(posted()); }
  Task run(const Call& call);
  Task run_packed(std::span<const Tensor> tensors);
  Task run_equal(Tensor tensor);
  Task run_variable();
  Extents equal_blocks(size_t bytes) const;
  /// Divides `bytes` among the members, but for those of one host.
  Extents shares_of(size_t bytes, int skipped_host = -1) const;

  // small.cc
  bool is_small(size_t bytes) const;
  /// Whether a reduce has each host send its partial result to the root, and wait for nothing.
  bool reaches_root_directly(size_t bytes) const;
  Task tree_reduce(const Call& how, Tensor tensor);
  Task tree_move(Tensor tensor);
  Task agree();

  // reductions.cc
  Task reduce_blocks(Tensor tensor, Extents blocks);
  Task all_reduce(Tensor tensor);
  Task reduce(Tensor tensor);

  // moves.cc
  Task exchange(const std::byte* input, std::byte* output, std::vector<Link> links);
  Task exchange_locally(const std::byte* input, std::byte* output, const std::vector<Link>& links);
  Task spread(std::byte* buffer, Extents blocks, int skipped_host = -1);
  Task broadcast(Tensor tensor);
  Task permute(Tensor tensor);
  Task ragged();

  /// The member of `host` that stands in there for `member`.
  int agent(int member, int host) const {
    return hosts_[host][slot_[member] % hosts_[host].size()];
  }
  bool is_neighbour(int member) const { return host_[member] == home_; }
  int neighbours() const { return static_cast<int>(hosts_[home_].size()); }
  int host_count() const { return static_cast<int>(hosts_.size()); }

  Board& board_;
  Collective& local_;
  Messenger& messenger_;
  const std::span<const int> ranks_;
  const uint64_t context_;
  const int me_;
  const int size_;
  std::vector<std::vector<int>> hosts_;  ///< Their members; both in the order of positions.
  std::vector<int> host_, slot_;         ///< Each member's place in that.
  int home_ = 0;

  const Call* call_ = nullptr;
  Label signature_{};
  Task task_;
  std::coroutine_handle<> paused_;
  Call local_call_;
  bool local_running_ = false;
  std::deque<Message> messages_;  ///< From the oldest one that is not done.
  uint64_t finished_ = 0;
  uint64_t awaited_ = 0;
  std::vector<std::byte> packed_, results_, scratch_;  ///< Outermost user first.
  std::vector<int64_t> lists_[4];
};

inline const std::byte* input_of(const Tensor& tensor) {
  return static_cast<const std::byte*>(tensor.input);
}
inline std::byte* output_of(const Tensor& tensor) { return static_cast<std::byte*>(tensor.output); }
inline size_t bytes_of(const Tensor& tensor) { return tensor.count * shoal::bytes_of(tensor.type); }
using shoal::bytes_of;

inline std::byte* room_in(std::vector<std::byte>& buffer, size_t bytes) {
  if (buffer.size() < bytes) buffer = std::vector<std::byte>(bytes);
  return buffer.data();
}

}  // namespace shoal::comm
