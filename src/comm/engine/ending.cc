// How a rank fails or finishes.
#include "base/fail.h"
#include "comm/engine/engine.h"

namespace shoal::comm {

void Engine::give_up() {
  const bool left = left_;
  try {
    throw;
  } catch (const JobFailed&) {  // NOLINT(bugprone-empty-catch): the cause is on record.
  } catch (...) {
    const Error error = current_error();
    if (!job_->failed()) job_->fail(rank_, error.kind(), error.what());
  }
  unlock();
  if (left) bad_input("rank {} has left the job", rank_);
  quiesce();
  throw job_->failure(rank_);
}

void Engine::quiesce() {
  if (liaison_ != nullptr) {
    lock();
    liaison_->spread_failure();
    unlock();
  }
  // A peer touches other ranks' buffers only under its lock, and looks for a failure whenever it
  // takes that. A thread could crash on a buffer that is gone; a process may be dead, lock in hand.
  const double deadline = now_s() + (job_->segment().file() ? 0.25 : timeout_s_.load());
  for (int peer = 0; peer < job_->size(); ++peer) {
    while (job_->state(peer).busy.load() && !job_->vanished(peer) && now_s() < deadline) usleep(50);
  }
}

void Engine::abort(ErrorKind kind, std::string_view message, bool provisional) noexcept {
  if (inherited()) return;
  job_->fail(rank_, kind, message, provisional);
  quiesce();
}

void Engine::check() {
  check_process();
  constexpr double kBetweenLooksS = 0.1;
  if (const double now = now_s(); now - checked_s_ >= kBetweenLooksS) {
    checked_s_ = now;
    int suspect = vanished_;
    if (const std::optional dead = job_->confirm_death(suspect)) {
      abort(ErrorKind::kPeerFailed, fmt::format("the process of rank {} has died", *dead));
    }
    vanished_ = suspect;
  }
  if (job_->failed()) throw job_->failure(rank_);
}

void Engine::check_process() const {
  if (inherited()) bad_input("this process is a fork of rank {}, and cannot act for it", rank_);
}

void Engine::say_goodbye() {
  // Closing a socket can drop what is still in it, so this stays until the others have read all.
  Wire& wire = liaison_->wire();
  for (const double end = now_s() + timeout_s_; now_s() < end && !job_->failed();) {
    const bool moved = wire.poll();
    liaison_->review_losses();
    liaison_->say_goodbye();
    if (liaison_->unanswered().empty() && (wire.idle() || !wire.losses().empty())) break;
    if (!moved) usleep(100);
  }
  wire.close();
}

void Engine::leave() noexcept {
  if (inherited() || leaving_.exchange(true)) return;
  stop_helper();
  try {
    guarded([&] {
      if (liaison_ != nullptr) say_goodbye();
      left_ = true;
    });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the job has the cause on record.
  }
  job_->finish(rank_);
}

}  // namespace shoal::comm
