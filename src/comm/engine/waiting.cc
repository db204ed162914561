// The polling that drives a rank's calls, and how a waiter spends its time.
#include "base/fail.h"
#include "comm/engine/backoff.h"
#include "comm/engine/engine.h"

namespace shoal::comm {

bool Engine::poll(bool thorough) {
  bool moved = false;
  if (liaison_ != nullptr && (thorough || messenger_.needs_wire() || open_windows > 0)) {
    moved = liaison_->wire().poll();
    liaison_->review_losses();
  }
  moved |= (thorough || !messenger_.idle()) && messenger_.poll(thorough);
  for (size_t i = 0; i < active_.size();) {
    Lane& lane = *active_[i];
    const uint64_t before = lane.steps();
    lane.advance();
    moved |= lane.steps() != before || lane.idle();
    if (!lane.idle()) {
      ++i;
      continue;
    }
    lane.listed = false;
    active_[i] = active_.back();
    active_.pop_back();
  }
  if (moved) {
    ++events_;
    job_->wake(rank_);
  }
  return moved;
}

bool Engine::poll_watching(Goal& goal, Watch& watch) {
  const int finished = job_->finished_count();
  const bool moved = poll(/*thorough=*/true);
  if (goal.reached()) return true;
  // Only a poll that has found nothing proves that a finished rank has left nothing.
  watch.look(*job_, liaison_.get(), rank_, goal, timeout_s_, moved ? -1 : finished);
  return false;
}

int Engine::publish_cpu() {
  const int cpu = sched_getcpu();
  if (state_.cpu.load(std::memory_order_relaxed) != cpu)
    state_.cpu.store(cpu, std::memory_order_relaxed);
  return cpu;
}

bool Engine::worth_spinning(const Goal& goal) {
  return !job_->crowded() || goal.awaits_elsewhere(publish_cpu());
}

void Engine::step_aside() {
  const auto holds_peer = [&](int cpu) {
    for (int peer = 0; peer < job_->size(); ++peer) {
      const RankState& other = job_->state(peer);
      if (peer != rank_ && other.host == state_.host && other.cpu == cpu) return true;
    }
    return false;
  };
  constexpr double kBetweenMovesS = 2e-3;
  if (!holds_peer(publish_cpu()) || now_s() - moved_s_ < kBetweenMovesS) return;
  moved_s_ = now_s();
  const CpuList allowed = allowed_cpus();
  CpuList vacant = allowed;
  std::erase_if(vacant, holds_peer);
  if (vacant.empty()) return;
  state_.cpu = vacant[0];  // Or the peer, which now gets to run, would move too.
  take_seat({vacant});
  take_seat({allowed});
  publish_cpu();
}

void Engine::wait(Goal& goal, bool brief) {
  Backoff backoff(*job_, rank_, brief);
  Watch watch;
  uint64_t steps = goal.steps();
  uint64_t events = events_;
  ++waiters_;
  const bool timed = timed_.load(std::memory_order_relaxed);
  double since_s = timed ? now_s() : 0;
  for (int spins = 0, pauses = 0;;) {
    if (spins < Backoff::kSpins && worth_spinning(goal)) {
      ++spins;
      relax();
    } else {
      if (pauses == 0 && !backoff.drowsy() && !job_->crowded()) step_aside();
      unlock();
      backoff.pause();
      const bool interrupted = interrupted_ && backoff.overdue() && interrupted_();
      lock();
      if (interrupted) bad_input("interrupted in {}", goal.describe());
      ++pauses;
    }
    if (timed) waited_ns_ += static_cast<int64_t>((now_s() - since_s) * 1e9);
    if (job_->failed()) throw JobFailed();
    // Other calls may keep this rank awake for ever, so it also looks now and then.
    if (backoff.overdue() || pauses > 256) {
      pauses = 0;
      if (poll_watching(goal, watch)) break;
    } else {
      poll();
      if (goal.reached()) break;
    }
    if (timed) since_s = now_s();
    if (std::exchange(events, events_) == events_) continue;
    backoff.reset();
    if (const uint64_t now = goal.steps(); std::exchange(steps, now) != now) spins = 0;
  }
  --waiters_;
  state_.waits_for.store(0, std::memory_order_relaxed);
}

int64_t Engine::waited_ns() {
  timed_.store(true, std::memory_order_relaxed);
  return waited_ns_;
}

void Engine::lock_contended() {
  // The holder is running this rank's calls, and may be copying for a long time.
  for (int tries = 0; state_.busy.load(std::memory_order_relaxed) || state_.busy.exchange(true);) {
    if (++tries < 1000) {
      sched_yield();
    } else {
      usleep(50);
    }
  }
}

}  // namespace shoal::comm
