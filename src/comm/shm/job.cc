#include "comm/shm/job.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <map>
#include <mutex>
#include <thread>

#include "base/fail.h"

namespace shoal::comm {
namespace {

/// Changes whenever anything in shared memory changes its layout or meaning.
constexpr uint64_t kMagic = 0x53686f616c'000001;

/// A rank's process holds a record lock on its byte of the memfd. The kernel drops the lock when
/// that process ends, and unlike a descriptor it is not inherited by children that live on.
struct flock life_lock(int rank) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

std::mutex open_files_mutex;

/// Closing any descriptor of a file drops all of the process's locks on it. Threads that have each
/// joined one job therefore leave their segments here, until the last of them goes.
std::shared_ptr<std::vector<Segment>> keep_open(const Fd& file) {
  static std::map<ino_t, std::weak_ptr<std::vector<Segment>>> files;
  struct stat status = {};
  checked(fstat(file.get(), &status), "identify shared memory");
  const std::lock_guard lock(open_files_mutex);
  std::erase_if(files, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr kept = files[status.st_ino].lock();
  if (kept == nullptr) files[status.st_ino] = kept = std::make_shared<std::vector<Segment>>();
  return kept;
}

}  // namespace

void check_rank_count(int ranks) {
  if (ranks < 1 || ranks > kMaxRanks) {
    bad_input("a job has 1 to {} ranks, not {}", kMaxRanks, ranks);
  }
}

Job::Layout::Layout(size_t ranks, size_t local_ranks)
    : states(sizeof(Header)),
      bells(states + ranks * sizeof(RankState)),
      channels(round_up(bells + ranks * sizeof(uint32_t), kApartBytes)),
      bytes(channels + local_ranks * local_ranks * sizeof(Address)) {}

std::shared_ptr<Job> Job::create(const Placement& placement, Launch launch,
                                 std::span<const int> hosts, int host) {
  const int local_ranks = static_cast<int>(placement.seats.size());
  const int ranks = hosts.empty() ? local_ranks : static_cast<int>(hosts.size());
  const Layout layout(ranks, local_ranks);
  Segment segment = launch == Launch::kThreads ? Segment::for_threads(layout.bytes)
                                               : Segment::for_processes(layout.bytes);
  if (!segment.commit(segment.control(), layout.bytes, /*huge=*/false)) {
    bad_input("out of memory for a job of {} ranks", ranks);
  }
  new (segment.control()) Header{.magic = kMagic,
                                 .size = ranks,
                                 .local_size = local_ranks,
                                 .host = host,
                                 .crowded = placement.crowded,
                                 .cache_bytes = placement.cache_bytes};
  std::vector<int> seated(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    RankState& state = reinterpret_cast<RankState*>(segment.control() + layout.states)[rank];
    state.host = hosts.empty() ? host : hosts[rank];
    state.slot = seated[state.host]++;
    if (state.host != host) continue;
    state.cores = placement.seats[state.slot].cores;
    state.domain = placement.seats[state.slot].domain;
  }
  return std::make_shared<Job>(std::move(segment));
}

Job::Job(Segment segment)
    : segment_(std::move(segment)),
      header_(reinterpret_cast<Header*>(segment_.control())),
      size_(header_->size) {
  if (header_->magic != kMagic) bad_input("the job was started by another version of Shoal");
  const Layout layout(size_, local_size());
  for (RankState& shared :
       std::span(reinterpret_cast<RankState*>(segment_.control() + layout.states), size_)) {
    states_.push_back(&shared);
    if (shared.host == header_->host) continue;
    RankState& own = *(states_.back() = &remote_states_.emplace_back());
    own.phase = Phase::kRunning;
    own.host = shared.host;
    own.slot = shared.slot;
  }
  bells_ = reinterpret_cast<std::atomic<uint32_t>*>(segment_.control() + layout.bells);
  channels_ = reinterpret_cast<std::atomic<Address>*>(segment_.control() + layout.channels);
}

Job::~Job() {
  if (kept_open_ == nullptr) return;
  const std::lock_guard lock(open_files_mutex);
  kept_open_->push_back(std::move(segment_));
}

std::string Job::describe_host(int rank) const {
  std::vector<int> ranks;
  for (int other = 0; other < size_; ++other) {
    if (state(other).host == state(rank).host) ranks.push_back(other);
  }
  return fmt::format("the host of rank {}", fmt::join(ranks, ", rank "));
}

void Job::enter(int rank, bool watch) {
  struct flock lock = life_lock(rank);
  const bool taken = watch && fcntl(segment_.file().get(), F_SETLK, &lock) != 0;
  Phase absent = Phase::kAbsent;
  if (taken || !state(rank).phase.compare_exchange_strong(absent, Phase::kRunning)) {
    bad_input("rank {} has joined this job already", rank);
  }
  if (!watch) return;
  watching_ = true;
  kept_open_ = keep_open(segment_.file());
}

void Job::finish(int rank) {
  ++(is_local(rank) ? header_->finished_count : finished_elsewhere_);
  state(rank).phase = Phase::kFinished;
  wake_all();
}

void Job::retire(int rank) {
  ++(is_local(rank) ? header_->finished_count : finished_elsewhere_);
  state(rank).retired = true;
}

bool Job::vanished(int rank) const {
  const auto running = [&] { return state(rank).phase == Phase::kRunning; };
  struct flock lock = life_lock(rank);
  // The open-file form of the query also sees locks of this very process.
  return watching_ && is_local(rank) && running() &&
         fcntl(segment_.file().get(), F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK &&
         running();
}

std::optional<int> Job::confirm_death(int& suspect) const {
  if (suspect != kNoRank && vanished(suspect)) return suspect;
  suspect = kNoRank;
  for (int rank = 0; rank < size_ && suspect == kNoRank; ++rank) {
    if (vanished(rank)) suspect = rank;
  }
  return std::nullopt;
}

void Job::ring(int rank) const {
  if (bells_[rank].exchange(0) != 0) futex_wake(bells_[rank]);
}

void Job::wake_all() const {
  for (int rank = 0; rank < size_; ++rank) wake(rank);
}

const Job::Cause* Job::cause() const {
  const int number = header_->cause.load();
  return number == 0 ? nullptr : &header_->causes[number - 1];
}

void Job::fail(int rank, ErrorKind kind, std::string_view message, bool provisional) {
  const Cause* first = cause();
  const bool replaces =
      first != nullptr && first->rank == rank && !provisional &&
      (first->provisional || message.find(first->message) != std::string_view::npos);
  int slot = replaces ? 1 : 0;
  if (header_->causes_taken.compare_exchange_strong(slot, slot + 1)) {
    Cause& cause = header_->causes[slot];
    cause = {.rank = rank, .kind = kind, .provisional = provisional};
    message.copy(cause.message, sizeof(cause.message) - 1);
    header_->cause = slot + 1;
  }
  header_->failed = true;
  wake_all();
}

const Job::Cause* Job::await_cause() const {
  // Whoever failed first may still be writing, or may have been killed while at it.
  for (const double deadline = now_s() + 0.5; cause() == nullptr && now_s() < deadline;) {
    std::this_thread::yield();
  }
  return cause();
}

int Job::culprit() const {
  const Cause* first = await_cause();
  return first != nullptr ? first->rank : kNoRank;
}

Error Job::failure(int rank) const {
  const Cause* first = await_cause();
  if (first == nullptr) return {ErrorKind::kPeerFailed, "a rank died while it reported a failure"};
  if (rank == kNoRank || rank == first->rank) return {first->kind, first->message};
  if (first->kind == ErrorKind::kPeerFailed) return {first->kind, first->message};
  return {ErrorKind::kPeerFailed, fmt::format("rank {} failed: {}", first->rank, first->message)};
}

}  // namespace shoal::comm
