#include <algorithm>
#include <cmath>
#include <exception>
#include <numeric>

#include "base/fail.h"
#include "comm/engine/check.h"
#include "comm/engine/engine.h"
#include "comm/host/limits.h"

namespace shoal {
namespace {

std::vector<int> all_ranks(int size) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

}  // namespace

Communicator::Communicator(std::shared_ptr<comm::Engine> engine)
    : Group(engine->open(all_ranks(engine->job().size()), "world")), engine_(std::move(engine)) {}

Communicator::~Communicator() {
  if (engine_ == nullptr) return;
  if (std::uncaught_exceptions() > 0) {
    engine_->abort(ErrorKind::kBadInput, "it left with an exception", /*provisional=*/true);
  }
  engine_->leave();
}

Group Communicator::group(std::span<const int> world_ranks, std::string_view name) const {
  std::vector<bool> member(size());
  for (const int world_rank : world_ranks) {
    if (world_rank < 0 || world_rank >= size()) {
      bad_input("group: there is no rank {} in a job of {}", world_rank, size());
    }
    if (member[world_rank]) bad_input("group: rank {} is listed twice", world_rank);
    member[world_rank] = true;
  }
  if (!member[rank()]) bad_input("group: rank {} makes a group that it is not in", rank());
  return Group(engine_->open({world_ranks.begin(), world_ranks.end()}, std::string(name)));
}

void* Communicator::allocate(size_t bytes) const {
  engine_->check_process();
  return engine_->heap().allocate(bytes);
}

void Communicator::free(void* memory) const {
  if (!engine_->inherited()) engine_->heap().free(memory);
}

int Communicator::host_of(int world_rank) const {
  comm::check_member("host_of", "rank", world_rank, size());
  return engine_->job().state(world_rank).host;
}

int Communicator::cores() const { return engine_->job().state(rank()).cores; }

int64_t Communicator::waited_ns() const { return engine_->waited_ns(); }

void Communicator::abort(std::string_view reason, ErrorKind kind) const {
  engine_->abort(kind, reason, /*provisional=*/std::uncaught_exceptions() > 0);
}

void Communicator::retire() const { engine_->job().retire(rank()); }

void Communicator::resume() const { engine_->job().resume(rank()); }

bool Communicator::has_finished(int world_rank) const {
  comm::check_member("has_finished", "rank", world_rank, size());
  return engine_->job().finished_for(rank(), world_rank);
}

void Communicator::check() const { engine_->check(); }

double Communicator::timeout_s() const { return engine_->timeout_s(); }

void Communicator::leave() const { engine_->leave(); }

void Communicator::set_timeout(double seconds) const {
  engine_->set_timeout(comm::timeout_of({.timeout_s = seconds}));
}

size_t available_memory_bytes() { return comm::free_memory_bytes(); }

int available_cores() {
  const auto allowed = static_cast<double>(comm::allowed_cpus().size());
  return static_cast<int>(std::clamp(std::ceil(comm::cpu_quota().value_or(allowed)), 1.0, allowed));
}

bool can_reduce(ElementType type, Reduction reduction) {
  if (static_cast<size_t>(type) >= std::size(kElementTypes) || reduction >= Reduction::kCustom) {
    return reduction == Reduction::kCustom;
  }
  return comm::kernels_for(type, reduction).pair != nullptr;
}

}  // namespace shoal
