#include "comm/algorithms/pipeline.h"

#include <bit>

#include "comm/tuning.h"

namespace shoal::comm {

namespace {

/// Rounds that staging runs ahead of reading. More would push the pieces out of L2.
constexpr size_t kStagedLead = 2;

}  // namespace

Pipeline::Pipeline(Board& board)
    : board_(board),
      max_split_piece_(std::min(
          kPieceBytes, Outbox::kMaxPayloadBytes / std::bit_ceil<size_t>(board.size() - 1))),
      sources_(board.size()) {}

void Pipeline::start(const Settings& settings) {
  const Transfer& first = parts_[0];
  settings_ = settings;
  piece_bytes_ = max_piece(first.flow.split);
  if (!board_.crowded()) {
    piece_bytes_ = std::min(piece_bytes_, piece_bytes_for(first.longest, settings.one_way));
  }
  rounds_ = first.longest <= piece_bytes_ ? 1 : ceil_div(first.longest, piece_bytes_);
  posted_ = read_ = 0;
  opens_call_ = board_.in_first_round() && !settings.partners_only;
  symmetric_ = first.flow.symmetric();

  crossed_loans_ |= parts_.size() == 1 && first.worth_lending(board_) && symmetric_;
  lends_ = parts_.size() == 1 && settings.may_lend && first.lends(board_);
}

bool Pipeline::advance() {
  const size_t lead = lends_ ? Board::kMaxLead : kStagedLead;
  while (read_ < rounds_) {
    while (posted_ < std::min(rounds_, read_ + lead) && post()) ++posted_;
    if (posted_ == read_ || !read()) return false;
    ++read_;
  }
  return true;
}

bool Pipeline::swept(size_t round) const {
  return board_.wide() && (symmetric_ || (opens_call_ && round == 0));
}

bool Pipeline::post() {
  const Transfer& last = parts_.back();
  const Piece last_piece = piece_of(last, posted_);
  const bool stages = last.flow.sends && !lends_;
  const size_t bytes = stages ? last.payload_offset + last.staged_bytes(board_, last_piece) : 0;
  std::byte* payload = board_.reserve(bytes);
  if (payload == nullptr) return false;
  const int me = board_.position();
  if (stages) {
    board_.fill(bytes, [&](bool streams) {
      for (const Transfer& part : parts_)
        part.stage(board_, piece_of(part, posted_), payload, streams);
    });
  }
  board_.post(last.flow.to, lends_ ? last.lent(me, last_piece) : nullptr, swept(posted_));
  for (const Transfer& part : parts_) part.keep(me, piece_of(part, posted_));
  return true;
}

bool Pipeline::read() {
  const Flow& flow = parts_[0].flow;

  if (swept(read_)) {
    if (!board_.sweep()) return false;
  } else if (parts_[0].receives(board_.position())) {
    // Nobody takes data before it has seen that every member makes the same call.
    const int awaited = opens_call_ && read_ == 0 ? kEveryone : flow.from;
    if (!board_.has_posted(awaited)) return false;
    if (awaited == kEveryone && read_ == 0) board_.note_caught_up();
    if (awaited == kEveryone && read_ > 0) board_.note_lead(kStagedLead);
  }
  for (const Transfer& part : parts_) part.take(board_, piece_of(part, read_), sources_);

  // After a sweep, nobody has to ask whether the round before it is finished.
  board_.finish_round(symmetric_ && board_.wide() ? kNoRank : flow.writers());

  if (const PieceHook* hook = settings_.hook) {
    const int me = board_.position();
    const Piece piece = piece_of(parts_[0], read_);
    if (const size_t bytes = piece.bytes_of(parts_[0].route(me, me).recv_bytes)) {
      hook->ready(hook->context, piece.first / settings_.element_bytes,
                  bytes / settings_.element_bytes);
    }
  }
  return true;
}

}  // namespace shoal::comm
