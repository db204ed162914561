// A short cut for collectives of one round, whose time would otherwise go on planning. It is the
// pipeline's single step, compiled once per operation, so the other members need not take it too.
#include <utility>

#include "comm/engine/check.h"
#include "comm/engine/lane.h"

namespace shoal::comm {

template <Operation kOperation>
[[gnu::flatten]] Lane::Brief Lane::run_brief(const Call& call, int spins) {
  constexpr const OperationInfo& kKind = info(kOperation);
  if (call.operation != kOperation) __builtin_unreachable();
  Board& board = *board_;
  const int me = position_;
  Transfer transfer{flow_of(kKind, call, me, board.size())};
  if constexpr (kOperation != Operation::kBarrier) {
    if (!plainly_valid(kKind, call, me, board.size())) return Brief::kDeclined;
    transfer.input = static_cast<const std::byte*>(call.input);
    transfer.output = static_cast<std::byte*>(call.output);
    transfer.longest = call.count * bytes_of(call.type);
    if (transfer.longest * (board.size() - 1) > kBriefBytes) return Brief::kDeclined;
    if constexpr (kKind.reduces) transfer.reducer = Reducer(call, call.type);
  }
  const Piece whole{0, transfer.longest};
  const bool lends = transfer.lends(board);
  const bool stages = transfer.flow.sends && !lends;
  const size_t bytes = stages ? transfer.staged_bytes(board, whole) : 0;
  std::byte* payload = board.reserve(bytes);
  if (payload == nullptr) return Brief::kDeclined;

  if (stages)
    board.fill(bytes, [&](bool streams) { transfer.stage(board, whole, payload, streams); });
  sign(kKind, call);
  board.post(transfer.flow.to, lends ? transfer.lent(me, whole) : nullptr, /*swept=*/false);
  ++calls_;
  transfer.keep(me, whole);

  if (transfer.receives(me)) {
    const int awaited = kOperation == Operation::kPermute ? transfer.flow.from : kEveryone;
    for (; !board.has_posted(awaited); relax()) {
      if (spins-- <= 0) return Brief::kPosted;
    }
    if (awaited == kEveryone) board.note_caught_up();
    const std::byte* sources[kFanIn];
    transfer.take(board, whole, std::span(sources, board.size()));
  }
  board.finish_round(transfer.flow.writers());
  for (; lends && !board.loans_returned(); relax()) {
    if (spins-- <= 0) return Brief::kRead;
  }
  return Brief::kDone;
}

Lane::Brief Lane::try_brief(const Call& call, int spins) try {
  static constexpr auto kByOperation = []<size_t... kAll>(std::index_sequence<kAll...>) {
    const auto entry = []<Operation kOperation>() -> Brief (Lane::*)(const Call&, int) {
      if constexpr (info(kOperation).sizes > Sizes::kEqual) {
        return nullptr;
      } else {
        return &Lane::run_brief<kOperation>;
      }
    };
    return std::array { entry.template operator()<static_cast<Operation>(kAll)>()... };
  }(std::make_index_sequence<std::size(kOperations)>());

  const auto index = static_cast<size_t>(call.operation);
  if (!narrow_ || !idle() || index >= kByOperation.size() || kByOperation[index] == nullptr) {
    return Brief::kDeclined;
  }
  return (this->*kByOperation[index])(call, spins);
} catch (const Mismatch& mismatch) {
  report(mismatch, calls_, board_->signature());
}

}  // namespace shoal::comm
