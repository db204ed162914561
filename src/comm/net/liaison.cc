#include "comm/net/liaison.h"

#include <cstring>

#include "base/fail.h"
#include "comm/tuning.h"

namespace shoal::comm {
namespace {

/// A goodbye or a failure may come just after the news that its connection has closed.
constexpr double kLossGraceS = 0.05;
/// A rank that runs answers within a few ticks of its helper.
constexpr double kSilenceS = 0.15;
/// How long a failing rank stays to pass the cause on.
constexpr double kSpreadS = 0.3;

}  // namespace

Liaison::Liaison(Job& job, int rank, std::unique_ptr<Wire> wire, Comparison compare)
    : job_(job),
      rank_(rank),
      wire_(std::move(wire)),
      compare_(std::move(compare)),
      peers_(job.size()) {
  wire_->listen(Wire::Port::kControl, [this](const Wire::Packet& packet) { receive(packet); });
}

void Liaison::send(int peer, Topic topic, Wire::Words words, std::span<const std::byte> payload) {
  words.back() = static_cast<uint64_t>(topic);
  if (topic == Topic::kAnswer || !job_.finished(peer))
    wire_->send(peer, Wire::Port::kControl, words, payload);
}

Wire::Words Liaison::status() const {
  const RankState& state = job_.state(rank_);
  return {state.last_call, static_cast<uint64_t>(state.waits_for), state.retired};
}

void Liaison::note_status(int peer, const Wire::Words& words) {
  RankState& state = job_.state(peer);
  state.last_call = words[0];
  state.waits_for = words[1] <= job_.size() ? static_cast<int>(words[1]) : 0;
  state.silent = false;
  if (words[2] != 0 && !state.retired) job_.retire(peer);
  peers_[peer].asked_s = 0;
}

void Liaison::ask(int peer, const CallId& waiting) {
  double& asked_s = peers_[peer].asked_s;
  if (asked_s != 0) {
    job_.state(peer).silent = now_s() - asked_s > kSilenceS;
    return;
  }
  asked_s = now_s();
  const Label& signature = waiting.signature;
  send(peer, Topic::kQuery,
       {waiting.context, waiting.number, signature[0], signature[1], signature[2]});
}

void Liaison::receive(const Wire::Packet& packet) {
  const int peer = packet.source;
  const Wire::Words& words = packet.words;
  const auto topic = static_cast<Topic>(words.back());
  if (failed_ && (topic < Topic::kGoodbye || topic > Topic::kAnswer)) return;
  const auto in_heap = [&] { return job_.segment().at(Address{words[0]}); };
  switch (topic) {
    case Topic::kQuery:
      if (words[1] != 0) compare_(peer, {words[0], words[1], {words[2], words[3], words[4]}});
      return send(peer, Topic::kStatus, status());
    case Topic::kStatus:
      return note_status(peer, words);
    case Topic::kGoodbye:
      note_status(peer, words);
      job_.finish(peer);
      return send(peer, Topic::kAnswer);
    case Topic::kFailure:
      peers_[peer].told = true;
      job_.fail(static_cast<int>(words[0]), static_cast<ErrorKind>(words[1]),
                {reinterpret_cast<const char*>(packet.payload.data()), packet.payload.size()});
      return send(peer, Topic::kAnswer);
    case Topic::kAnswer:
      peers_[peer].owes_answer = false;
      return;
    case Topic::kPut:
      std::memcpy(in_heap(), packet.payload.data(), packet.payload.size());
      return;
    case Topic::kAdd:
      std::atomic_ref(*reinterpret_cast<uint64_t*>(in_heap())).fetch_add(words[1]);
      return job_.wake(rank_);
    case Topic::kGet:
      return send(peer, Topic::kGot, {words[2], words[3]}, {in_heap(), words[1]});
    case Topic::kGot:
      std::ranges::copy(packet.payload, reinterpret_cast<std::byte*>(words[0]));
      --*reinterpret_cast<size_t*>(words[1]);
      return;
  }
}

void Liaison::review_losses() {
  for (; losses_reviewed_ < wire_->losses().size(); ++losses_reviewed_, loss_seen_s_ = 0) {
    const auto& [peer, reason] = wire_->losses()[losses_reviewed_];
    peers_[peer].owes_answer = false;
    if (job_.finished(peer)) continue;
    if (loss_seen_s_ == 0) loss_seen_s_ = now_s();
    if (now_s() - loss_seen_s_ < kLossGraceS) return;
    if (wire_->heard_from(peer)) {
      peer_failed("rank {} has lost rank {}, of {}: it has died, or the network has failed ({})",
                  rank_, peer, job_.describe_host(peer), reason);
    }
    // It may have finished without ever hearing of this rank, which fails only those who need it.
    job_.state(peer).silent = true;
    job_.finish(peer);
  }
}

void Liaison::say_goodbye() {
  for (size_t i = 0; i < wire_->contacts().size(); ++i) {
    const int peer = wire_->contacts()[i];
    if (std::exchange(peers_[peer].told, true) || job_.finished(peer)) continue;
    peers_[peer].owes_answer = true;
    send(peer, Topic::kGoodbye, status());
  }
}

std::vector<int> Liaison::unanswered() const {
  std::vector<int> peers;
  for (const int peer : wire_->contacts()) {
    if (peers_[peer].owes_answer && !job_.state(peer).silent) peers.push_back(peer);
  }
  return peers;
}

void Liaison::spread_failure() noexcept try {
  if (std::exchange(failed_, true)) return;
  wire_->abandon();
  // The rank where it began tells one rank of every other host; those share it with their
  // neighbours.
  std::vector<int> peers(wire_->contacts().begin(), wire_->contacts().end());
  for (int peer = 0; peer < job_.size() && job_.culprit() == rank_; ++peer) {
    if (!job_.is_local(peer) && job_.state(peer).slot == 0) peers.push_back(peer);
  }
  const Error error = job_.failure();
  for (const int peer : peers) {
    if (std::exchange(peers_[peer].told, true) || job_.finished(peer)) continue;
    peers_[peer].owes_answer = true;
    send(peer, Topic::kFailure,
         {static_cast<uint64_t>(job_.culprit()), static_cast<uint64_t>(error.kind())},
         std::as_bytes(std::span(std::string_view(error.what()))));
  }
  for (const double end = now_s() + kSpreadS;
       !(unanswered().empty() && wire_->idle()) && now_s() < end;) {
    if (!wire_->poll()) usleep(200);
    for (const auto& loss : wire_->losses()) peers_[loss.first].owes_answer = false;
  }
  wire_->close();
} catch (const std::exception&) {
  wire_->close();
}

void Liaison::put(int peer, Address to, std::span<const std::byte> data) {
  for (size_t at = 0; at < data.size(); at += kWireEagerBytes) {
    send(peer, Topic::kPut, {static_cast<uint64_t>(to) + at},
         data.subspan(at, std::min(kWireEagerBytes, data.size() - at)));
  }
}

void Liaison::add(int peer, Address word, uint64_t value) {
  send(peer, Topic::kAdd, {static_cast<uint64_t>(word), value});
}

void Liaison::get(int peer, Address from, std::span<std::byte> data, size_t& missing) {
  for (size_t at = 0; at == 0 || at < data.size(); at += kWireEagerBytes) {
    ++missing;
    send(peer, Topic::kGet,
         {static_cast<uint64_t>(from) + at, std::min(kWireEagerBytes, data.size() - at),
          reinterpret_cast<uint64_t>(data.data() + at), reinterpret_cast<uint64_t>(&missing)});
  }
}

}  // namespace shoal::comm
