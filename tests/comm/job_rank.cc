// One rank of a job that a launcher has started: job_rank conformance | all-reduce | forever [fork]
#include <unistd.h>

#include <cstdio>
#include <string_view>

#include "comm/conformance.h"
#include "comm/oracle.h"

int main(int argc, char** argv) try {
  using namespace shoal::testing;
  const std::string_view task = argc > 1 ? argv[1] : "";
  shoal::Communicator world = shoal::Communicator::join();
  for (const size_t count : {3, 100'003}) run_trial(world, world, {.count = count});
  for (const Scenario& scenario : scenarios()) {
    if (task == "conformance") scenario.run(world);
  }
  if (argc > 2 && fork() == 0) _exit(static_cast<int>(sleep(100)));
  std::printf("rank %d of %d on host %d is process %d\n", world.rank(), world.size(),
              world.host_of(world.rank()), getpid());
  std::fflush(stdout);
  for (uint64_t seed = 0; task == "forever"; ++seed) {
    run_trial(world, world, {.count = seed % 2 == 0 ? 5U : 300'000U});
    usleep(1000);
  }
} catch (const shoal::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return static_cast<int>(error.kind());
}
