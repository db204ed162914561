#include "cli/launch.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <future>

#include "base/fail.h"
#include "comm/bootstrap/children.h"
#include "comm/bootstrap/meeting.h"

namespace shoal::cli {
namespace {

using comm::Fd;

std::atomic<int> stop_signal = 0;

/// Passes one stream of one rank on, in whole lines, so that ranks do not mix theirs.
class Relay {
 public:
  Relay(std::string tag, FILE* sink) : tag_(std::move(tag)), sink_(sink) {
    int ends[2];
    comm::checked(pipe2(ends, O_CLOEXEC), "make a pipe for a rank's output");
    source_ = Fd(ends[0]);
    inlet = Fd(ends[1]);
    fcntl(source_.get(), F_SETFL, O_NONBLOCK);
  }

  int alarm() const { return source_.get(); }

  /// Takes what one read gives; false if that is nothing.
  bool pump() {
    char bytes[kLongestLine];
    const ssize_t count = source_ ? read(source_.get(), bytes, sizeof(bytes)) : -1;
    if (count == 0) source_ = Fd();
    if (count <= 0) return false;
    pending_.append(bytes, count);
    size_t done = 0;
    for (size_t end = 0; (end = pending_.find_first_of("\n\r", done)) != pending_.npos;) {
      end += pending_.compare(end, 2, "\r\n") == 0 ? 2 : 1;
      print(std::string_view(pending_).substr(done, end - done));
      done = end;
    }
    pending_.erase(0, done);
    if (pending_.size() >= kLongestLine) print(std::exchange(pending_, ""));
    std::fflush(sink_);
    return true;
  }

  /// The rank has ended. Something that it started may still write, so this reads a bounded amount.
  void finish() {
    for (int reads = 0; reads < 32 && pump();) ++reads;
    if ((!pending_.empty() || mid_line_) && !tag_.empty()) pending_ += '\n';
    if (!pending_.empty()) print(pending_);
    std::fflush(sink_);
  }

  Fd inlet;  ///< The rank's end.

 private:
  static constexpr size_t kLongestLine = 64 * comm::kKiB;

  void print(std::string_view text) {
    if (!mid_line_) std::fputs(tag_.c_str(), sink_);
    std::fwrite(text.data(), 1, text.size(), sink_);
    mid_line_ = !text.ends_with('\n') && !text.ends_with('\r');
  }

  std::string tag_;
  FILE* sink_;
  Fd source_;
  std::string pending_;
  bool mid_line_ = false;
};

/// Until `running` ends. `before` precedes each round.
void relay_all(std::span<Relay> relays, const std::atomic<bool>& running,
               const std::function<void()>& before) {
  for (bool more = true; more;) {
    std::vector<int> alarms;
    for (const Relay& relay : relays) {
      if (relay.alarm() >= 0) alarms.push_back(relay.alarm());
    }
    more = running;
    // With all pipes closed, the ranks are about to end.
    if (more) comm::await_readable(alarms, alarms.empty() ? 1e-3 : comm::Children::kPollS);
    before();
    for (Relay& relay : relays) relay.pump();
  }
  for (Relay& relay : relays) relay.finish();
}

/// In the child. Returns only if the command cannot be run.
int become_rank(const LaunchFlags& flags, const comm::JobAddress& address, comm::Job& job,
                const Relay& out, const Relay& errors) {
  dup2(out.inlet.get(), STDOUT_FILENO);
  dup2(errors.inlet.get(), STDERR_FILENO);
  // A process outside the terminal's group would be stopped if it read from it.
  if (address.rank > 0 || isatty(STDIN_FILENO)) {
    dup2(Fd(open("/dev/null", O_RDONLY | O_CLOEXEC)).get(), STDIN_FILENO);
  }
  setenv(comm::kJobVariable, address.name.c_str(), 1);
  setenv(comm::kRankVariable, std::to_string(address.rank).c_str(), 1);
  setenv(comm::kSizeVariable, std::to_string(address.size).c_str(), 1);
  std::vector<char*> words;
  words.reserve(flags.command.size() + 1);
  for (const std::string& word : flags.command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words[0], words.data());
  job.fail(address.rank, ErrorKind::kBadInput,
           fmt::format("cannot run {}: {}", words[0], std::strerror(errno)));
  return static_cast<int>(ErrorKind::kBadInput);
}

}  // namespace

int launch(const LaunchFlags& flags) {
  comm::check_rank_count(flags.ranks);
  const comm::Placement placement = comm::place_ranks(flags.ranks, flags.pin);
  const std::shared_ptr job = comm::Job::create(placement, Launch::kProcesses);
  const std::string name = comm::unique_job_name();
  comm::Meeting meeting(name, flags.ranks);
  for (const int number : comm::kStopSignals) {
    if (std::signal(number, [](int got) { stop_signal = got; }) == SIG_IGN)
      std::signal(number, SIG_IGN);
  }
  rlimit files{};  // Each rank takes three descriptors.
  getrlimit(RLIMIT_NOFILE, &files);
  const rlimit more_files{files.rlim_max, files.rlim_max};
  setrlimit(RLIMIT_NOFILE, &more_files);

  std::signal(SIGCHLD, SIG_DFL);  // Or the ranks' statuses would be lost.

  std::vector<Relay> outs, errors;
  comm::Children children(*job, /*own_groups=*/true);
  for (int rank = 0; rank < flags.ranks; ++rank) {
    const std::string tag = flags.tag ? fmt::format("[{}] ", rank) : "";
    Relay& out = outs.emplace_back(tag, stdout);
    Relay& error = errors.emplace_back(tag, stderr);
    children.spawn(placement.seats[rank], [&] {
      setrlimit(RLIMIT_NOFILE, &files);
      return become_rank(flags, {name, rank, flags.ranks}, *job, out, error);
    });
    out.inlet = Fd();
    error.inlet = Fd();
  }

  // Each stream has a thread, so that a reader that stalls cannot hold up the job's end.
  std::atomic<bool> running = true;
  const std::array relayed = {
      std::async(std::launch::async, [&] { relay_all(outs, running, [] {}); }),
      std::async(std::launch::async, [&, told = false]() mutable {
        // The first cause comes before what the other ranks have to say about it.
        relay_all(errors, running, [&] {
          if (!job->failed() || std::exchange(told, true)) return;
          if (job->culprit() != kNoRank) errors[job->culprit()].pump();
          std::fprintf(stderr, "shoal: %s\n", job->failure().what());
        });
      })};
  const std::shared_ptr<void> stop(nullptr, [&](void*) { running = false; });

  int stopped_by = 0;
  while (running) {
    std::vector<int> alarms = children.alarms();
    std::ranges::copy(meeting.alarms(), back_inserter(alarms));
    comm::await_readable(alarms, comm::Children::kPollS);
    if (stop_signal != 0 && stopped_by == 0) {
      stopped_by = stop_signal;
      job->fail(
          kNoRank, ErrorKind::kPeerFailed,
          fmt::format("the job was stopped by signal {} ({})", stopped_by, strsignal(stopped_by)));
      children.signal(stopped_by);
    }
    while (const std::optional guest = meeting.next_guest()) comm::Meeting::admit(*guest, *job);
    running = children.supervise();
  }
  for (const std::future<void>& done : relayed) {
    while (done.wait_for(std::chrono::seconds(1)) == std::future_status::timeout) {
      if (stop_signal != 0) _exit(128 + stop_signal);
    }
  }

  if (stopped_by != 0) return 128 + stopped_by;
  if (!job->failed()) return 0;
  const int status = job->culprit() == kNoRank ? 0 : children.exit_status(job->culprit());
  return status > 0 && status < 128 ? status : static_cast<int>(job->failure().kind());
}

}  // namespace shoal::cli
