#include "comm/engine/lane.h"

#include <fmt/format.h>

#include "base/fail.h"
#include "comm/engine/engine.h"

namespace shoal::comm {

uint64_t Pending::steps() const { return message ? message->settled : lane->steps(); }

bool Pending::awaits_elsewhere(int cpu) const { return !message && lane->awaits_elsewhere(cpu); }

Goal::Suspects Pending::suspects() const {
  if (!message) return lane->suspects();
  return suspect(message->key.peer, lane->ranks(), lane->engine().rank());
}

CallId Pending::id() const { return message ? CallId() : lane->running(); }

std::string Pending::describe() const {
  const std::string tag = message ? fmt::format(" with tag {}", call->tag) : "";
  return comm::describe(name) + tag + lane->where();
}

Lane::Lane(Engine& engine, std::vector<int> ranks, std::string name, uint64_t context)
    : engine_(engine),
      ranks_(std::move(ranks)),
      name_(std::move(name)),
      context_(context),
      position_(position_of(engine.rank())) {
  std::ranges::copy_if(ranks_, back_inserter(neighbours_),
                       [&](int rank) { return engine.job().is_local(rank); });
}

int Lane::position_of(int world_rank) const {
  const auto found = std::ranges::find(ranks_, world_rank);
  return found == ranks_.end() ? kNoRank : static_cast<int>(found - ranks_.begin());
}

std::string Lane::where() const {
  if (context_ == Engine::kWorldContext) return "";
  if (!name_.empty()) return fmt::format(" on group \"{}\"", name_);
  const std::span shown = ranks().first(std::min(size(), 8));
  return fmt::format(" on group {{{}{}}}", fmt::join(shown, ","), size() > 8 ? ",..." : "");
}

void Lane::connect() {
  const auto announcement = [&](int rank) -> Message& {
    return announcements_.emplace_back(Message{.key = {~context_, 0, rank},
                                               .data = reinterpret_cast<std::byte*>(&address_),
                                               .bytes = sizeof(address_),
                                               .type = ElementType::kU64});
  };
  if (neighbours_[0] != engine_.rank())
    return engine_.messenger().recv(announcement(neighbours_[0]));
  address_ =
      engine_.job().segment().address_of(engine_.heap().create<Board::Mailbox>(neighbours_.size()));
  for (const int rank : std::span(neighbours_).subspan(1))
    engine_.messenger().send(announcement(rank));
}

bool Lane::attach() {
  // Nothing would send the rest if the first member's call ended before they had gone.
  if (!std::ranges::all_of(announcements_, &Message::done)) return false;
  Job& job = engine_.job();
  board_.emplace(job, engine_.heap(), job.segment().at<Board::Mailbox>(address_), neighbours_,
                 std::ranges::find(neighbours_, engine_.rank()) - neighbours_.begin());
  collective_.emplace(*board_);
  if (neighbours_.size() < ranks_.size()) {
    across_ = std::make_unique<Across>(
        Across{{job, *board_, *collective_, engine_.messenger(), ranks_, position_, context_}});
  }
  narrow_ = !board_->wide() && across_ == nullptr;
  return true;
}

uint64_t Lane::push(Pending& pending, Brief begun) {
  (head_ == nullptr ? head_ : tail_->next) = &pending;
  tail_ = &pending;
  if (begun == Brief::kDeclined) return ++calls_;
  collective_->begin(*pending.call);
  collective_->resume(begun == Brief::kRead);
  begun_ = true;
  return calls_;
}

void Lane::begin(const Call& call) {
  const Label signature = sign(info(call.operation), call);
  if (across_ == nullptr) return collective_->begin(call);
  across_->signatures[++across_->begun % across_->signatures.size()] = signature;
  across_->hierarchy.begin(call, signature);
}

void Lane::advance() try {
  if (!board_ && !attach()) return;
  for (; head_ != nullptr; head_ = head_->next) {
    if (!begun_) begin(*head_->call);
    begun_ = !(across_ != nullptr ? across_->hierarchy.advance() : collective_->advance());
    if (begun_) return;
    head_->done = true;
  }
} catch (const Mismatch& mismatch) {
  report(mismatch, head_->name.number, board_->signature());
}

void Lane::report(const Mismatch& mismatch, uint64_t number, const Label& own) const {
  peer_failed("mismatched call #{}{}: {}", number, where(),
              describe_mismatch(engine_.rank(), std::bit_cast<Signature>(own), mismatch.rank,
                                std::bit_cast<Signature>(mismatch.theirs)));
}

CallId Lane::running() const {
  if (across_ == nullptr) return {};
  return {context_, across_->begun,
          across_->signatures[across_->begun % across_->signatures.size()]};
}

void Lane::compare(int peer, const CallId& theirs) const {
  if (theirs.context != context_ || across_ == nullptr ||
      across_->begun - theirs.number >= across_->signatures.size())
    return;
  const Label& own = across_->signatures[theirs.number % across_->signatures.size()];
  if (own != theirs.signature) report({peer, theirs.signature}, theirs.number, own);
}

Goal::Suspects Lane::suspects() const try {
  const auto unsent = std::ranges::find(announcements_, false, &Message::done);
  if (!board_) return {{unsent == announcements_.end() ? neighbours_[0] : unsent->key.peer}};
  Goal::Suspects suspects;
  if (across_ != nullptr) suspects.ranks = across_->hierarchy.laggards();
  if (!suspects.ranks.empty()) return suspects;
  for (const int member : board_->laggards()) suspects.ranks.push_back(neighbours_[member]);
  return suspects;
} catch (const Mismatch& mismatch) {
  report(mismatch, head_->name.number, board_->signature());
}

bool Lane::try_retire() {
  if (!departed_) {
    departed_ = !listed && requests == 0 && (board_ || attach()) && board_->try_depart();
  }
  if (!departed_ || neighbours_[0] != engine_.rank()) return departed_;
  auto* mailboxes = engine_.job().segment().at<Board::Mailbox>(address_);
  if (mailboxes->departed.get() < neighbours_.size()) return false;
  engine_.heap().free(mailboxes);
  return true;
}

}  // namespace shoal::comm
