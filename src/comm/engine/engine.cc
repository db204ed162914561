// Groups, and the calls that are issued on them.
#include "comm/engine/engine.h"

#include "comm/engine/backoff.h"
#include "comm/engine/check.h"

namespace shoal::comm {
namespace {

void report_envelope(const Pending& pending) {
  const Call& call = *pending.call;
  if (call.operation != Operation::kRecv || call.received == nullptr) return;
  *call.received = {pending.lane->position_of(pending.message->key.peer),
                    pending.message->bytes / bytes_of(call.type), call.type};
}

}  // namespace

Engine::Engine(std::shared_ptr<Job> job, int rank, const Options& options,
               std::unique_ptr<Wire> wire)
    : job_(std::move(job)),
      rank_(rank),
      state_(job_->state(rank)),
      timeout_s_(timeout_of(options)),
      progress_(options.progress),
      interrupted_(options.interrupted),
      heap_(*job_),
      liaison_(wire == nullptr ? nullptr
                               : std::make_unique<Liaison>(*job_, rank, std::move(wire),
                                                           [this](int peer, const CallId& theirs) {
                                                             for (const Lane& lane : lanes_)
                                                               lane.compare(peer, theirs);
                                                           })),
      messenger_(*job_, heap_, rank, liaison_ != nullptr ? &liaison_->wire() : nullptr) {
  if (liaison_ != nullptr) rouse_helper();
}

Engine::~Engine() {
  stop_helper();
  if (inherited())
    std::ignore = liaison_.release();  // Closing would also end the parent's connections.
  if (liaison_ != nullptr) liaison_->wire().close();
}

void Engine::with_liaison(const std::function<void(Liaison&)>& act) {
  guarded([&] { act(*liaison_); });
}

std::shared_ptr<Lane> Engine::open(std::vector<int> ranks, std::string name) {
  uint64_t digest = std::hash<std::string>()(name);
  for (const int rank : ranks) digest = mix(digest, rank);
  std::list<Lane>::iterator lane;
  guarded([&] {
    sweep();
    const bool world = groups_made_.empty();
    const uint64_t context = mix(digest, groups_made_[digest]++);
    lane = lanes_.emplace(lanes_.end(), *this, std::move(ranks), std::move(name),
                          world ? kWorldContext : context);
    lane->connect();
  });
  return {&*lane, [self = shared_from_this(), lane](Lane*) {
            self->retire([engine = self.get(), lane] {
              return lane->try_retire() && (engine->lanes_.erase(lane), true);
            });
          }};
}

void Engine::retire(std::function<bool()> try_free) noexcept try {
  if (job_->failed()) return;
  guarded([&] {
    retired_.push_back(std::move(try_free));
    sweep();
  });
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the job's end frees everything.
}

void Engine::sweep() {
  if (retired_.empty()) return;
  poll();
  std::erase_if(retired_, [](const auto& try_free) { return try_free(); });
}

void Engine::issue(Pending& pending, bool attended, Lane::Brief begun) {
  publish_cpu();
  const Call& call = *pending.call;
  Lane& lane = *pending.lane;
  pending.name.what = static_cast<uint8_t>(call.operation);
  if (info(call.operation).sizes != Sizes::kMessage) {
    pending.name.number = lane.push(pending, begun);
    publish(pending.name);
    lane.advance();
    if (!lane.idle() && !std::exchange(lane.listed, true)) active_.push_back(&lane);
  } else {
    const bool sends = call.operation == Operation::kSend;
    Message& message = pending.message.emplace(Message{
        .key = lane.key(sends ? call.target : call.source, call.tag),
        .data = static_cast<std::byte*>(sends ? const_cast<void*>(call.input) : call.output),
        .bytes = call.count * bytes_of(call.type),
        .type = call.type,
        .any_size = call.received != nullptr,
        .attended = attended});
    pending.name.peer = message.key.peer;
    publish(pending.name);
    sends ? messenger_.send(message) : messenger_.recv(message);
  }
  job_->wake(rank_);  // That may have ended a call on which another thread sleeps.
}

Lane::Brief Engine::try_brief(Lane& lane, const Call& call, bool blocking) {
  ++calls_;
  const bool may_spin =
      blocking && !job_->crowded() && active_.empty() && messenger_.idle() && !timed_;
  const int spins = may_spin ? Backoff::kSpins : 0;
  CallName name{.what = static_cast<uint8_t>(call.operation)};
  Lane::Brief brief = Lane::Brief::kDeclined;
  if (call.operation == Operation::kSend || call.operation == Operation::kRecv) {
    if (call.received != nullptr ||
        !plainly_valid(info(Operation::kSend), call, lane.position(), lane.size()))
      return brief;
    const bool sends = call.operation == Operation::kSend;
    const MatchKey key = lane.key(sends ? call.target : call.source, call.tag);
    const size_t bytes = call.count * bytes_of(call.type);
    name.peer = key.peer;
    if (sends ? messenger_.try_send(key, call.input, bytes, call.type)
              : messenger_.try_recv(key, call.output, bytes, call.type, spins)) {
      brief = Lane::Brief::kDone;
    }
  } else {
    brief = lane.try_brief(call, spins);
    name.number = lane.calls();
  }
  if (brief == Lane::Brief::kDone) publish(name);
  return brief;
}

void Engine::run(Lane& lane, const Call& call) {
  Lane::Brief brief{};
  guarded([&] {
    brief = try_brief(lane, call, /*blocking=*/true);
    if (brief == Lane::Brief::kDone || brief == Lane::Brief::kDeclined) return;
    Pending pending(lane, call);
    issue(pending, /*attended=*/true, brief);
    if (!pending.reached()) wait(pending, /*brief=*/true);
  });
  if (brief != Lane::Brief::kDeclined) return;

  check_call(call, lane.position(), lane.size());
  Pending pending(lane, call);
  guarded([&] {
    issue(pending, /*attended=*/true);
    if (!pending.reached()) wait(pending);
  });
  report_envelope(pending);
}

Pending& Engine::start(Lane& lane, const Call& call) {
  check_call(call, lane.position(), lane.size());
  Started* started = nullptr;
  guarded([&] {
    if (spare_.empty()) spare_.push_back(&started_.emplace_back(Started{call, {lane, call}}));
    started = spare_.back();
    spare_.pop_back();
    *started = {call, {lane, started->call}};
    ++lane.requests;
    const Lane::Brief brief = try_brief(lane, started->call, /*blocking=*/false);
    started->pending.done = brief == Lane::Brief::kDone;
    if (!started->pending.done) issue(started->pending, /*attended=*/false, brief);
    if (progress_ != Progress::kInWaits && !started->pending.reached()) rouse_helper();
  });
  return started->pending;
}

bool Engine::complete(Pending& pending, bool block) {
  // A started call's copy is the first member of its record.
  auto& started = *reinterpret_cast<Started*>(const_cast<Call*>(pending.call));
  bool reached = false;
  guarded([&] {
    if (block && !pending.reached()) wait(pending);
    // A rank that makes other calls between its tests is not waiting.
    if (std::exchange(started.calls_at_test, calls_) != calls_) started.watch.restart_clock();
    reached = pending.reached() || poll_watching(pending, started.watch);
    if (!reached) return;
    report_envelope(pending);
    --pending.lane->requests;
    spare_.push_back(&started);
  });
  return reached;
}

void Engine::await(Goal& goal, CallName name) {
  guarded([&] {
    publish(name);
    if (!goal.reached()) wait(goal);
  });
}

}  // namespace shoal::comm
