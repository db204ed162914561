// The one way in which collectives move data: senders post a piece of each block per round, and
// receivers copy or reduce the pieces that are meant for them.
//
// Cost: a round per piece. Each byte is read once by each of its receivers, and copied once more if
// it cannot be lent.
#pragma once

#include <algorithm>
#include <span>

#include "comm/algorithms/operations.h"
#include "comm/kernels/copy.h"
#include "comm/kernels/reduce.h"
#include "comm/shm/board.h"
#include "comm/tuning.h"

namespace shoal::comm {

/// One member's part in a transfer.
struct Flow {
  int from = kEveryone;  ///< Whose blocks it takes: everyone's, one member's or kNoRank's.
  int to = kEveryone;    ///< Who takes the senders' blocks.
  bool sends = true;     ///< Whether it has blocks for other members.
  bool split = false;    ///< See OperationInfo.
  bool concat = false;

  /// Everyone reads everyone.
  bool symmetric() const { return from == kEveryone && to == kEveryone; }
  /// Who may be waiting for this member to finish a round, to reuse what it posted.
  int writers() const { return to == kEveryone || from == kEveryone ? kEveryone : from; }
};

inline Flow flow_of(const OperationInfo& operation, const Call& call, int me, int size) {
  Flow flow{.split = operation.split, .concat = operation.concat};
  if (operation.senders == Who::kRoot) flow.from = call.root;
  if (operation.receivers == Who::kRoot) flow.to = call.root;
  if (operation.senders == Who::kPartner) flow = {.from = call.source, .to = call.target};
  if (!uses_output(call, me)) flow.from = kNoRank;
  flow.sends = uses_input(call, me) && flow.to != me && size > 1;
  return flow;
}

/// The bytes that pass between this member and one other.
struct Route {
  size_t send_offset = 0;
  size_t send_bytes = 0;
  size_t recv_offset = 0;
  size_t recv_bytes = 0;
  size_t remote_offset = 0;  ///< Of the incoming block, in a split sender's input.
};

/// The bytes of every block that one round moves.
struct Piece {
  size_t first;
  size_t bytes;

  size_t bytes_of(size_t block_bytes) const {
    return block_bytes > first ? std::min(bytes, block_bytes - first) : 0;
  }
};

struct Transfer {
  Flow flow;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  size_t longest = 0;             ///< The bytes of the longest block of any member.
  const Route* routes = nullptr;  ///< By position. Null: all blocks are that long, and dense.
  Reducer reducer;                ///< If empty, blocks are copied.
  bool streaming = false;         ///< Write the output around the caches.
  size_t payload_offset = 0;      ///< When transfers share a note.

  Route route(int me, int peer) const {
    if (routes != nullptr) return routes[peer];
    const size_t stride = flow.split ? longest : 0;
    return {peer * stride, longest, flow.concat ? peer * longest : 0, longest, me * stride};
  }

  /// Whether the output would overwrite input that others have yet to read.
  bool clobbers_input(int me) const {
    if (input != output || flow.from == kNoRank) return false;
    const Route own = route(me, me);
    return (receives(me) && flow.split == flow.concat) || own.send_offset != own.recv_offset;
  }

  bool receives(int me) const { return flow.from != kNoRank && flow.from != me; }
  bool worth_lending(const Board& board) const {
    return longest * (flow.split ? board.size() - 1 : 1) >=
           lend_bytes(!flow.symmetric() && !board.crowded());
  }
  bool lends(const Board& board) const {
    return worth_lending(board) && flow.sends && board.can_lend(input) &&
           !clobbers_input(board.position());
  }

  /// What to post when lending.
  const std::byte* lent(int me, Piece piece) const {
    return input + piece.first + (flow.split ? 0 : route(me, me).send_offset);
  }

  /// Split blocks are staged at a fixed stride, less the sender's own.
  size_t staged_bytes(const Board& board, Piece piece) const {
    if (!flow.sends) return 0;
    const int me = board.position();
    return flow.split ? piece.bytes * (board.size() - 1) : piece.bytes_of(route(me, me).send_bytes);
  }

  void stage(const Board& board, Piece piece, std::byte* payload, bool streams) const {
    const int me = board.position();
    const auto stage_block = [&](int peer, size_t slot) {
      const Route out = route(me, peer);
      copy_bytes(payload + payload_offset + slot * piece.bytes,
                 input + out.send_offset + piece.first, piece.bytes_of(out.send_bytes), streams);
    };
    if (!flow.split) return stage_block(me, 0);
    for (int slot = 0; slot < board.size() - 1; ++slot) stage_block(slot + (slot >= me), slot);
  }

  /// Copies the member's block for itself. It needs no peer, so it fills the wait for them.
  void keep(int me, Piece piece) const {
    if (reducer || (flow.from != me && flow.from != kEveryone)) return;
    const Route own = route(me, me);
    if (output + own.recv_offset != input + own.send_offset) {
      deliver(own, piece, input + own.send_offset + piece.first);
    }
  }

  /// Reads the round's notes. `sources` is room for a pointer per member.
  void take(const Board& board, Piece piece, std::span<const std::byte*> sources) const {
    const int me = board.position();
    if (!receives(me)) return;
    const auto copy_from = [&](int peer) {
      deliver(route(me, peer), piece, find(board, peer, piece));
    };
    if (flow.from != kEveryone) return copy_from(flow.from);
    if (!reducer) {
      // Each member starts at its neighbour, so that they do not all read one cache at once.
      for (int peer = me + 1; peer < board.size(); ++peer) copy_from(peer);
      for (int peer = 0; peer < me; ++peer) copy_from(peer);
      return;
    }
    const Route own = route(me, me);
    const size_t bytes = piece.bytes_of(own.recv_bytes);
    if (bytes == 0) return;
    for (int peer = 0; peer < board.size(); ++peer) {
      sources[peer] = peer == me ? input + own.send_offset + piece.first : find(board, peer, piece);
    }
    std::byte* out = output + reducer.output_offset(piece.first);
    streaming ? reducer.spread(sources, {&out, 1}, bytes, true) : reducer(sources, out, bytes);
  }

 private:
  const std::byte* find(const Board& board, int peer, Piece piece) const {
    const std::byte* payload = board.payload(peer) + payload_offset;
    if (!flow.split) return payload;
    const int me = board.position();
    const bool in_place = board.note(peer).place() == Note::Place::kLent;
    return payload + (in_place ? route(me, peer).remote_offset : (me - (me > peer)) * piece.bytes);
  }

  void deliver(const Route& in, Piece piece, const std::byte* from) const {
    copy_bytes(output + in.recv_offset + piece.first, from, piece.bytes_of(in.recv_bytes),
               streaming);
  }
};

}  // namespace shoal::comm
