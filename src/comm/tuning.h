// Every threshold that chooses between algorithms. Each was set with `shoal bench collectives` on
// two cores of an AMD EPYC. None changes a result.
#pragma once

#include <algorithm>
#include <bit>

#include "comm/host/system.h"

namespace shoal::comm {

/// A pipeline's longest step: it hides a flag, or even a context switch, and stays in L2.
inline constexpr size_t kPieceBytes = 256 * kKiB;

/// The step for a block. Where data flows one way, the receiver is idle until the first piece
/// comes; against the cost of a step, that makes the best size grow as a square root.
constexpr size_t piece_bytes_for(size_t bytes, bool one_way) {
  const size_t root = size_t{64} << std::bit_width(bytes) / 2;
  // A sender that runs ahead uses all its buffers, and those should stay in L2.
  const size_t limit = one_way && bytes < 32 * kMiB ? 64 * kKiB : kPieceBytes;
  const size_t most = std::clamp(root, (one_way ? 16 : 64) * kKiB, limit);
  return bytes <= most ? most : round_up(ceil_div(bytes, ceil_div(bytes, most)), 4 * kKiB);
}

/// A call is one round, of one piece, while bytes x (members - 1) is at most this.
inline constexpr size_t kBriefBytes = 16 * kKiB;
/// Above this, on the same measure, a reduction takes two shots.
constexpr size_t one_shot_bytes(bool crowded) { return (crowded ? 4 : 1) * kBriefBytes; }
/// From here, so does an all-reduce of two members.
inline constexpr size_t kPairShotBytes = 128 * kKiB;
/// From here, asking whether every buffer is in shared memory costs little when one is not.
inline constexpr size_t kDirectBytes = 32 * kKiB;
/// What such a call reduces between the turns of a hook.
inline constexpr size_t kHookedSlabBytes = 1 * kMiB;

/// From here, a buffer in shared memory is read in place. Below, a copy costs less than waiting to
/// get the buffer back.
constexpr size_t lend_bytes(bool one_way) { return (one_way ? 2 : 20) * kKiB; }

/// The least that a two-shot reduction gives a member, so that small ones involve few.
inline constexpr size_t kShareBytes = 1 * kKiB;

/// Tensors up to here share a round with their neighbours in the call.
inline constexpr size_t kPackBytes = 16 * kKiB;

/// Whether a call that touches `bytes` on a host should write around its last-level caches.
constexpr bool overflows(size_t cache_bytes, size_t bytes) { return bytes >= cache_bytes * 3 / 2; }

/// Messages up to here are sent without waiting for their receive, unless they can be read in
/// place.
inline constexpr size_t kEagerBytes = 256 * kKiB;
/// Messages above this are read in place if they can be.
inline constexpr size_t kLentMessageBytes = 16 * kKiB;
/// From here, sender and receiver each copy half of a message.
inline constexpr size_t kSharedCopyBytes = 32 * kKiB;
/// Divided by the job's size, this bounds a message's pieces, and so a rank's staging for them.
inline constexpr size_t kMessageBudgetBytes = 512 * kKiB;

// Between hosts; set with benchmarks/hosts.py.

/// Messages up to here leave at once. A larger one waits for its receive, and is not copied.
inline constexpr size_t kWireEagerBytes = 64 * kKiB;
/// Calls that have this much data in all go along a tree.
constexpr size_t tree_bytes(size_t hosts) { return std::max(8 * kKiB, 256 * hosts); }
/// Two hosts swap partial results of up to this size whole.
inline constexpr size_t kWirePairBytes = 48 * kKiB;
/// The least share of a tensor, and the least and the largest piece of a reduction.
inline constexpr size_t kWireShareBytes = 4 * kKiB;
inline constexpr size_t kWirePieceBytes = 512 * kKiB;
/// A reduction's pieces in flight fit this.
inline constexpr size_t kWireScratchBytes = 4 * kMiB;
/// Longer blocks are cut, so that a time-out sees them move.
inline constexpr size_t kWireMessageBytes = 4 * kMiB;
/// Tensors of one call travel together up to this size.
inline constexpr size_t kWirePackBytes = 256 * kKiB;

}  // namespace shoal::comm
