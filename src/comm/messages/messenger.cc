#include "comm/messages/messenger.h"

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "comm/kernels/copy.h"
#include "comm/tuning.h"

namespace shoal::comm {
namespace {

using Step = Message::Step;

/// A label is {context, tag, tail} for the first two kinds, and {recipient's Message, offset, tail}
/// for the others. Notes of kMore follow their kEager directly, and need neither.
enum class Kind : uint8_t { kEager, kOffer, kMore, kAccept, kPiece, kMoved };

struct Tail {
  Kind kind : 8;
  ElementType type : 8;
  uint64_t bytes : 48;
};

/// The payload of an offer, and of its acceptance.
struct Terms {
  uint64_t message;
  Address buffer;
  bool attended;
};

Label make_label(uint64_t first, uint64_t second, Kind kind, size_t bytes, ElementType type = {}) {
  return {first, second,
          static_cast<uint64_t>(kind) | static_cast<uint64_t>(type) << 8 | bytes << 16};
}

Label envelope_of(const Message& message, Kind kind) {
  return make_label(message.key.context, message.key.tag, kind, message.bytes, message.type);
}

Terms terms_in(const std::byte* payload) {
  Terms terms{};
  std::memcpy(&terms, payload, sizeof(terms));
  return terms;
}

void stage(Outbox& outbox, std::byte* room, const std::byte* data, size_t bytes) {
  outbox.fill(bytes, [&](bool streams) { copy_bytes(room, data, bytes, streams); });
}

bool accepts(const MatchKey& wanted, const MatchKey& key) {
  return wanted.context == key.context && wanted.tag == key.tag &&
         (wanted.peer == key.peer || wanted.peer == kAnyRank);
}

}  // namespace

Messenger::Messenger(Job& job, Heap& heap, int rank, Wire* wire)
    : job_(job),
      heap_(heap),
      wire_(wire),
      rank_(rank),
      piece_bytes_(std::clamp(std::bit_floor(kMessageBudgetBytes / job.local_size()), size_t{512},
                              kPieceBytes)),
      peers_(job.size()) {
  if (wire == nullptr) return;
  wire->listen(Wire::Port::kMessages, [this](const Wire::Packet& packet) {
    const Wire::Words& words = packet.words;
    arrive({words[0], static_cast<int64_t>(words[1]), packet.source},
           {{words[0], words[1], words[2]}, {words[3], words[4], words[5]}, packet.offer},
           packet.payload);
  });
  wire->on_completion([this](void* token) {
    auto& message = *static_cast<Message*>(token);
    settle(message, message.bytes);
  });
}

size_t& Messenger::open_count(int peer) {
  return peer == kAnyRank ? wildcards_ : job_.is_local(peer) ? peers_[peer].open : remote_;
}

void Messenger::open(int peer) {
  ++open_count(peer);
  if (peer != kAnyRank && job_.is_local(peer) && !std::exchange(peers_[peer].listed, true))
    busy_.push_back(peer);
}

void Messenger::close(Message& message) { --open_count(message.key.peer); }

void Messenger::settle(Message& message, size_t bytes) {
  message.settled += bytes;
  message.done = message.settled == message.bytes;
  if (message.done) close(message);
}

void Messenger::enqueue(Message& message, Step step) {
  Peer& peer = peers_[message.key.peer];
  message.step = step;
  message.next = nullptr;
  (peer.head == nullptr ? peer.head : peer.tail->next) = &message;
  peer.tail = &message;
}

size_t Messenger::piece_of(size_t bytes) const {
  return job_.crowded() ? piece_bytes_
                        : std::min(piece_bytes_, piece_bytes_for(bytes, /*one_way=*/true));
}

bool Messenger::streams(const Message& message) const {
  return overflows(job_.cache_bytes(), 3 * message.bytes);
}

bool Messenger::eager(const void* data, size_t bytes) const {
  return bytes <= (job_.segment().reaches(data) ? kLentMessageBytes : kEagerBytes);
}

bool Messenger::try_send(const MatchKey& key, const void* data, size_t bytes, ElementType type) {
  const Peer& to = peers_[key.peer];
  if (to.outbox == nullptr || to.head != nullptr ||
      bytes > std::min(piece_bytes_, kLentMessageBytes))
    return false;
  std::byte* room = to.outbox->reserve(bytes);
  if (room == nullptr) return false;
  stage(*to.outbox, room, static_cast<const std::byte*>(data), bytes);
  to.outbox->post(make_label(key.context, key.tag, Kind::kEager, bytes, type), /*reader=*/0);
  job_.wake(key.peer);
  return true;
}

bool Messenger::try_recv(const MatchKey& key, void* data, size_t bytes, ElementType type,
                         int spins) {
  Peer& from = peers_[key.peer];
  if (from.inbound == nullptr || !idle() || !strays_.empty() ||
      bytes > std::min(piece_bytes_, kLentMessageBytes))
    return false;
  const Note& note = from.inbound->ring[from.taken];
  for (; note.count() <= from.taken; relax()) {
    if (spins-- <= 0) return false;
  }
  if (!note.bears(make_label(key.context, key.tag, Kind::kEager, bytes, type))) return false;
  copy_bytes(static_cast<std::byte*>(data), note.payload(job_.segment()), bytes);
  from.inbound->taken.set(++from.taken);
  job_.wake(key.peer);
  return true;
}

void Messenger::send(Message& message) {
  const int target = message.key.peer;
  open(target);
  if (target == rank_) {
    arrive(message.key, {envelope_of(message, Kind::kEager)}, {message.data, message.bytes});
    return settle(message, message.bytes);
  }
  if (!job_.is_local(target)) {
    const bool offer = message.bytes > kWireEagerBytes;
    // As in shared memory, a small message to a rank that has finished is lost, and a large one
    // fails.
    if (job_.finished(target))
      return offer || job_.state(target).silent ? void() : settle(message, message.bytes);
    const Label label = envelope_of(message, Kind::kEager);
    const Label signature = message.signature.value_or(Label());
    return wire_->send(target, Wire::Port::kMessages,
                       {label[0], label[1], label[2], signature[0], signature[1], signature[2]},
                       {message.data, message.bytes}, &message, offer);
  }
  message.share = message.bytes;
  enqueue(message, eager(message.data, message.bytes) ? Step::kEager : Step::kOffer);
  flush(target);
}

void Messenger::recv(Message& message) {
  open(message.key.peer);
  if (const auto stray = find_stray(message.key); stray != strays_.end()) {
    match(message, stray->first.peer, stray->second.arrival, stray->second.payload);
    strays_.erase(stray);
  } else if (oldest_ == nullptr && waiting_.empty()) {
    oldest_ = &message;
  } else {
    message.order = ++receives_;
    waiting_.emplace(message.key, &message);
  }
  if (message.key.peer == kAnyRank || message.done || !job_.is_local(message.key.peer)) return;
  drain(message.key.peer, /*all=*/false);
  flush(message.key.peer);
}

Messenger::Strays::iterator Messenger::find_stray(const MatchKey& key) {
  static_assert(kAnyRank < 0, "a wildcard sorts before every source");
  const auto stray = strays_.lower_bound(key);
  return stray != strays_.end() && accepts(key, stray->first) ? stray : strays_.end();
}

std::optional<Envelope> Messenger::peek(const MatchKey& key) {
  const auto stray = find_stray(key);
  if (stray == strays_.end()) return std::nullopt;
  const auto tail = std::bit_cast<Tail>(stray->second.arrival.label[2]);
  return Envelope{stray->first.peer, tail.bytes / bytes_of(tail.type), tail.type};
}

bool Messenger::poll(bool everyone) {
  bool moved = false;
  if (everyone || wildcards_ > 0) {
    for (int peer = 0; peer < peers_.size(); ++peer) {
      moved |= job_.is_local(peer) && drain(peer, /*all=*/true);
    }
  }
  for (size_t i = 0; i < busy_.size();) {
    const int peer = busy_[i];
    moved |= drain(peer, /*all=*/false);
    moved |= flush(peer);
    if (peers_[peer].open > 0) {
      ++i;
      continue;
    }
    peers_[peer].listed = false;
    busy_[i] = busy_.back();
    busy_.pop_back();
  }
  return moved;
}

Outbox& Messenger::outbox_to(int peer) {
  std::unique_ptr<Outbox>& outbox = peers_[peer].outbox;
  if (outbox == nullptr) {
    auto* channel = heap_.create<Channel>();
    outbox = std::make_unique<Outbox>(heap_, channel->ring,
                                      std::vector<const Counter*>(1, &channel->taken));
    job_.channel(rank_, peer).store(job_.segment().address_of(channel), std::memory_order_release);
  }
  return *outbox;
}

bool Messenger::flush(int peer) {
  Message*& head = peers_[peer].head;
  if (head == nullptr) return false;
  Outbox& outbox = outbox_to(peer);
  const uint64_t before = outbox.posted();
  while (head != nullptr && write(outbox, *head)) job_.wake(peer);
  return outbox.posted() != before;
}

/// Writes the next note of the message at the head of its queue; false if there is no room.
bool Messenger::write(Outbox& outbox, Message& message) {
  const size_t piece = std::min(message.share - message.streamed, piece_of(message.bytes));
  const bool staged = message.step == Step::kEager || message.step == Step::kStream;
  std::byte* room = outbox.reserve(staged ? piece : sizeof(Terms));
  if (room == nullptr) return false;

  const Segment& segment = job_.segment();
  const auto post = [&](const Label& label, bool last) {
    outbox.post(label, /*reader=*/0);
    if (last) peers_[message.key.peer].head = message.next;
  };
  const auto state_terms = [&] {
    new (room) Terms{reinterpret_cast<uint64_t>(&message), segment.address_of(message.data),
                     message.attended};
  };
  const auto move = [&](std::byte* to, const std::byte* from, size_t first, size_t end) {
    copy_bytes(to + first, from + first, end - first, streams(message));
    post(make_label(message.partner, 0, Kind::kMoved, end - first), true);
    settle(message, end - first);
  };
  const auto stream = [&](const Label& label) {
    stage(outbox, room, message.data + message.streamed, piece);
    message.streamed += piece;
    post(label, message.streamed == message.share);
    settle(message, piece);
  };
  switch (message.step) {
    case Step::kEager:
      stream(message.streamed == 0 ? envelope_of(message, Kind::kEager)
                                   : make_label(0, 0, Kind::kMore, piece));
      break;
    case Step::kOffer:
      state_terms();
      post(envelope_of(message, Kind::kOffer), true);
      break;
    case Step::kAccept:
      state_terms();
      message.step = Step::kPull;
      post(make_label(message.partner, 0, Kind::kAccept, message.share),
           message.share == message.bytes);
      break;
    case Step::kPull:
      move(message.data, segment.at(message.remote), message.share, message.bytes);
      break;
    case Step::kPush:
      move(segment.at(message.remote), message.data, 0, message.share);
      break;
    case Step::kStream:
      stream(make_label(message.partner, message.streamed, Kind::kPiece, piece));
      break;
  }
  return true;
}

/// Unless `all`, stops when nothing is open, so that the next receive can take its message straight
/// from the channel.
bool Messenger::drain(int peer, bool all) {
  Peer& from = peers_[peer];
  if (from.inbound == nullptr) {
    const Address address = job_.channel(peer, rank_).load(std::memory_order_acquire);
    if (address == Address::kNone) return false;
    from.inbound = job_.segment().at<Channel>(address);
  }
  const uint64_t before = from.taken;
  while ((all || from.open > 0) && from.taken < before + Ring::kNotes) {
    const Note& note = from.inbound->ring[from.taken];
    if (note.count() <= from.taken) break;
    read(peer, note.label(), note.payload(job_.segment()));
    from.inbound->taken.set(++from.taken);
    job_.wake(peer);
  }
  return from.taken != before;
}

void Messenger::read(int peer, const Label& label, const std::byte* payload) {
  const auto tail = std::bit_cast<Tail>(label[2]);
  if (tail.kind == Kind::kEager || tail.kind == Kind::kOffer) {
    const size_t bytes = tail.kind == Kind::kOffer
                             ? sizeof(Terms)
                             : std::min<size_t>(tail.bytes, piece_of(tail.bytes));
    return arrive({label[0], static_cast<int64_t>(label[1]), peer}, {label}, {payload, bytes});
  }
  if (tail.kind == Kind::kMore) {
    const Peer& from = peers_[peer];
    if (from.hoarding != nullptr) {
      from.hoarding->payload.insert(from.hoarding->payload.end(), payload, payload + tail.bytes);
      return;
    }
    copy_bytes(from.filling->data + from.filling->settled, payload, tail.bytes);
    return settle(*from.filling, tail.bytes);
  }
  Message& message = *reinterpret_cast<Message*>(label[0]);
  if (tail.kind == Kind::kAccept) {
    const Terms terms = terms_in(payload);
    message.partner = terms.message;
    message.remote = terms.buffer;
    message.share = tail.bytes;
    return enqueue(message, terms.buffer == Address::kNone ? Step::kStream : Step::kPush);
  }
  if (tail.kind == Kind::kPiece) {
    copy_bytes(message.data + label[1], payload, tail.bytes, streams(message));
  }
  settle(message, tail.bytes);
}

void Messenger::arrive(const MatchKey& key, const Arrival& arrival,
                       std::span<const std::byte> payload) {
  if (Message* receive = take_receive(key)) return match(*receive, key.peer, arrival, payload);
  Stray stray{arrival, std::pmr::vector<std::byte>(payload.begin(), payload.end(), &pool_)};
  peers_[key.peer].hoarding = &strays_.emplace(key, std::move(stray))->second;
}

Message* Messenger::take_receive(const MatchKey& key) {
  if (oldest_ != nullptr && accepts(oldest_->key, key)) return std::exchange(oldest_, nullptr);
  auto best = waiting_.end();
  for (const MatchKey& wanted : {key, MatchKey{key.context, key.tag, kAnyRank}}) {
    const auto found = waiting_.lower_bound(wanted);
    if (found == waiting_.end() || found->first != wanted) continue;
    if (best == waiting_.end() || found->second->order < best->second->order) best = found;
  }
  return best == waiting_.end() ? nullptr : waiting_.extract(best).mapped();
}

void Messenger::match(Message& receive, int source, const Arrival& arrival,
                      std::span<const std::byte> payload) {
  if (receive.signature && *receive.signature != arrival.signature) {
    receive.signature = arrival.signature;
    receive.misfit = true;
    return;
  }
  const auto tail = std::bit_cast<Tail>(arrival.label[2]);
  const size_t bytes = tail.bytes;
  if (tail.type != receive.type ||
      (receive.any_size ? bytes > receive.bytes : bytes != receive.bytes)) {
    peer_failed(
        "mismatched message with tag {}: rank {} called send({} x {}), "
        "but rank {} called recv({}{} x {})",
        receive.key.tag, source, bytes / bytes_of(tail.type), name_of(tail.type), rank_,
        receive.any_size ? "at most " : "", receive.bytes / bytes_of(receive.type),
        name_of(receive.type));
  }
  if (receive.key.peer == kAnyRank) {
    close(receive);
    open(receive.key.peer = source);
  }
  receive.bytes = bytes;
  if (arrival.offer != nullptr)
    return wire_->fetch(source, arrival.offer, {receive.data, bytes}, &receive);
  if (tail.kind == Kind::kEager) {
    if (payload.size() < bytes) {
      peers_[source].filling = &receive;
      peers_[source].hoarding = nullptr;
    }
    copy_bytes(receive.data, payload.data(), payload.size());
    return settle(receive, payload.size());
  }
  const Terms terms = terms_in(payload.data());
  receive.partner = terms.message;
  receive.remote = terms.buffer;
  if (terms.buffer == Address::kNone) {
    receive.share = bytes;
  } else if (terms.attended && bytes >= kSharedCopyBytes && !job_.crowded() &&
             job_.segment().reaches(receive.data)) {
    receive.share = round_up(bytes / 2, kLineBytes);
  }
  enqueue(receive, receive.share > 0 ? Step::kAccept : Step::kPull);
}

}  // namespace shoal::comm
