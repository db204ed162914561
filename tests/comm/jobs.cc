#include "comm/jobs.h"

#include <sys/mman.h>

#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>

#include "comm/bootstrap/run_ranks.h"

namespace shoal::testing {

std::string name_of(Kind kind) {
  return std::array{"threads",   "processes",   "staged_threads",
                    "two_hosts", "three_hosts", "host_per_rank"}[static_cast<size_t>(kind)];
}

namespace {

void run_on_hosts(Kind kind, int ranks, const Body& body, double timeout_s) {
  [[maybe_unused]] static const int loopback = setenv("UCX_NET_DEVICES", "lo", 1);
  std::mutex mutex;
  std::map<std::string, std::string> values;
  const Store store{[&](const std::string& key, const std::string& value) {
                      const std::lock_guard lock(mutex);
                      values[key] = value;
                    },
                    [&](const std::string& key) {
                      const std::lock_guard lock(mutex);
                      return values.contains(key) ? std::optional(values[key]) : std::nullopt;
                    }};
  std::exception_ptr first;
  const auto rank_main = [&](int rank) {
    const int host = kind == Kind::kTwoHosts     ? 2 * rank / ranks
                     : kind == Kind::kThreeHosts ? std::array{0, 1, 2, 1, 1}[rank % 5]
                                                 : rank;
    std::optional<Communicator> world;
    try {
      world.emplace(
          Communicator::join(store, rank, ranks, {.timeout_s = 60, .host = std::to_string(host)}));
      world->set_timeout(timeout_s);
      body(*world);
    } catch (const std::exception& error) {
      if (const std::lock_guard lock(mutex); !first) first = std::current_exception();
      if (world) world->abort(error.what());
    }
  };
  for (std::vector<std::jthread> threads; threads.size() < ranks;)
    threads.emplace_back(rank_main, threads.size());
  if (first) std::rethrow_exception(first);
}

}  // namespace

void run_job(Kind kind, int ranks, const Body& body, double timeout_s) {
  if (kind >= Kind::kTwoHosts) return run_on_hosts(kind, ranks, body, timeout_s);
  const Launch launch = kind == Kind::kProcesses ? Launch::kProcesses : Launch::kThreads;
  comm::run_ranks(ranks, body, {.timeout_s = timeout_s, .launch = launch},
                  kind == Kind::kThreads ? Launch::kThreads : Launch::kProcesses);
}

std::vector<std::string> errors_of(Kind kind, int ranks, const Body& body, double timeout_s) {
  using Text = char[2048];
  const size_t bytes = ranks * sizeof(Text);
  auto* texts = static_cast<Text*>(
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  const auto recording = [&](Communicator& world) {
    try {
      world.group(world.ranks(), "ready")
          .barrier();  // Or a slow rank could fail before it is here.
      body(world);
    } catch (const Error& error) {
      std::strncpy(texts[world.rank()], error.what(), sizeof(Text) - 1);
      throw;
    }
  };
  try {
    run_job(kind, ranks, recording, timeout_s);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): each rank has its text.
  }
  std::vector<std::string> errors(texts, texts + ranks);
  munmap(texts, bytes);
  return errors;
}

}  // namespace shoal::testing
