// What goes wrong between ranks, and what each of them is told.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "comm/host/system.h"
#include "comm/jobs.h"
#include "comm/oracle.h"

namespace shoal::testing {
namespace {

using enum Operation;
using comm::now_s;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr ElementType kF32 = ElementType::kF32;

void sleep_s(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

class Faults : public ::testing::TestWithParam<Kind> {
 protected:
  static std::vector<std::string> errors(int ranks, const Body& body, double timeout_s = 60) {
    return errors_of(GetParam(), ranks, body, timeout_s);
  }
};
class Deaths : public Faults {};

/// After one good call, the last rank makes `odd` and the others `usual`.
Body disagreeing(const Plan& usual, const Plan& odd) {
  return [=](Communicator& world) {
    world.barrier();
    const Trial trial(world, world, world.rank() + 1 == world.size() ? odd : usual);
    world.run(trial.call());
  };
}

TEST_P(Faults, CountsDiffer) {
  const std::pair<size_t, size_t> counts[] = {
      {1000, 1001}, {0, 1}, {10, 100'000}, {300'000, 5}, {300'000, 300'001}};
  for (const int ranks : {2, 3, 12}) {
    for (const auto& [usual, odd] : counts) {
      const auto text = [](size_t count) {
        return "all_reduce(" + std::to_string(count) + " x f32, sum)";
      };
      EXPECT_THAT(
          errors(ranks, disagreeing({.count = usual}, {.count = odd, .memory = Plan::kShoals})),
          Each(AllOf(HasSubstr("mismatched call #2"), HasSubstr(text(usual)),
                     HasSubstr(text(odd)))));
    }
  }
}

TEST_P(Faults, TypesReductionsOrOperationsDiffer) {
  const std::pair<Plan, const char*> cases[] = {
      {{kAllReduce, 8, ElementType::kS32}, "rank 2 called all_reduce(8 x s32, sum)"},
      {{kAllReduce, 8, kF32, Reduction::kMax}, "rank 2 called all_reduce(8 x f32, max)"},
      {{kAllGather, 8}, "rank 2 called all_gather(8 x f32)"},
      {{kAllToAllV, 8}, "rank 2 called all_to_all_v("},
      {{kBarrier}, "rank 2 called barrier()"},
  };
  for (const auto& [odd, text] : cases) {
    EXPECT_THAT(errors(3, disagreeing({kAllReduce, 8}, odd)),
                Each(AllOf(HasSubstr("called all_reduce(8 x f32, sum)"), HasSubstr(text))));
  }
}

TEST_P(Faults, RootsDiffer) {
  for (const size_t count : {4, 100'000}) {
    const std::vector texts = errors(4, [&](Communicator& world) {
      std::vector<float> data(count);
      world.barrier();
      world.broadcast(data.data(), count, kF32, world.rank() == 3 ? 1 : 0);
    });
    EXPECT_THAT(std::vector(texts.begin() + 1, texts.end()),
                Each(AllOf(HasSubstr("root 0"), HasSubstr("root 1"))));
  }
}

TEST_P(Faults, RanksThatOnlySendAreFoundOutInTheNextCall) {
  for (const size_t count : {4, 1'000'000}) {
    EXPECT_THAT(errors(2,
                       [&](Communicator& world) {
                         std::vector<float> data(count);
                         world.barrier();
                         world.broadcast(data.data(), count, kF32, world.rank());
                         world.barrier();
                       }),
                Each(HasSubstr("mismatched call")));
  }
}

TEST_P(Faults, SplitsDiffer) {
  EXPECT_THAT(
      errors(3,
             [](Communicator& world) {
               const std::vector<int64_t> sent = {2, 2, world.rank() == 0 ? 3 : 2},
                                          expected = {2, 2, 2};
               float in[8] = {}, out[8];
               world.run({.operation = kAllToAllV,
                          .input = in,
                          .output = out,
                          .send = {sent},
                          .recv = {expected}});
               world.barrier();  // A sender on another host may have had all that it needed.
             }),
      Each(HasSubstr("all_to_all_v: rank 0 sends 3 elements to rank 2, which expects 2")));
}

TEST_P(Faults, PermutesDoNotPairUp) {
  EXPECT_THAT(errors(3,
                     [](Communicator& world) {
                       float in = 0, out = 0;
                       const int sources[] = {kNoRank, 0, 0};
                       world.run({.operation = kPermute,
                                  .input = &in,
                                  .output = &out,
                                  .count = 1,
                                  .source = sources[world.rank()],
                                  .target = world.rank() == 0 ? 1 : kNoRank});
                       world.barrier();
                     })[2],
              HasSubstr(GetParam() < Kind::kTwoHosts
                            ? "one takes the other for its source, but is not its target"
                            : "rank 2 called permute(1 x f32)"));
}

TEST_P(Faults, AMessageDoesNotFit) {
  EXPECT_THAT(
      errors(2,
             [](Communicator& world) {
               float data[9] = {};
               world.rank() == 0 ? world.send(data, 9, kF32, 1, 5)
                                 : world.recv(data, 8, kF32, 0, 5);
               world.barrier();
             }),
      Each(HasSubstr("tag 5: rank 0 called send(9 x f32), but rank 1 called recv(8 x f32)")));
}

TEST_P(Faults, ARankSleepsPastTheTimeOut) {
  const std::vector<Body> waits = {
      [](Communicator& world) { world.barrier(); },
      [](Communicator& world) { run_trial(world, world, {.count = 500'000}); },
      [](Communicator& world) { world.start({}).wait(); },
      [](Communicator& world) {
        for (Request request = world.start({}); !request.test();) sleep_s(0.001);
      },
      [](Communicator& world) { world.recv(2); },
      [](Communicator& world) {
        world.send(std::vector<float>(3'000'000).data(), 3'000'000, kF32, 2);
      },
      [](Communicator& world) { world.split(0); },
  };
  for (const Body& wait : waits) {
    const std::vector texts = errors(3, [&](Communicator& world) {
      run_trial(world, world, {kAllGather, 1});
      world.set_timeout(0.3);
      if (world.rank() != 2) return wait(world);
      for (;; sleep_s(0.01)) world.check();
    });
    EXPECT_THAT(
        std::vector(texts.begin(), texts.begin() + 2),
        Each(HasSubstr("rank 2 has not arrived after 0.3 s; its last call was all_gather #1")));
  }
}

TEST_P(Faults, ADeadlockShowsItsCycle) {
  EXPECT_THAT(errors(
                  2,
                  [](Communicator& world) {
                    const Group group = world.group(world.ranks(), "tensor");
                    world.rank() == 0 ? group.barrier() : world.barrier();
                  },
                  0.5),
              Each(AllOf(HasSubstr("barrier #1"), HasSubstr("a deadlock"))));
}

TEST_P(Faults, ARankHasFinished) {
  const double start = now_s();
  const std::vector texts = errors(3, [](Communicator& world) {
    world.barrier();
    if (world.rank() != 1) world.barrier();
  });
  EXPECT_THAT(texts[0],
              HasSubstr("waits for rank 1, which has finished; its last call was barrier #1"));
  EXPECT_THAT(texts[2], HasSubstr("rank 1, which has finished"));
  EXPECT_LT(now_s() - start, 30);
}

TEST_P(Faults, ARankThrowsWithACallInFlight) {
  const std::vector texts = errors(3, [](Communicator& world) {
    const Trial trial(world, world, {.count = 2'000'000});
    world.barrier();
    const Request request = world.start(trial.call());
    if (world.rank() == 1) throw std::runtime_error("no disk");
    world.barrier();
  });
  EXPECT_THAT(texts[0], HasSubstr("rank 1 failed: "));
  EXPECT_THAT(texts[2], HasSubstr("rank 1 failed: "));
}

TEST_P(Faults, TheFirstCauseIsReportedAndRepeated) {
  const auto body = [](Communicator& world) {
    world.barrier();
    if (world.rank() == 1) throw std::runtime_error("no disk");
    try {
      world.barrier();
    } catch (const Error&) {
      world.barrier();
    }
  };
  EXPECT_THAT([&] { run_job(GetParam(), 3, body); },
              ::testing::ThrowsMessage<std::exception>(HasSubstr("no disk")));
  EXPECT_THAT(errors(3, body)[0], HasSubstr("rank 1 failed: "));
}

TEST_P(Faults, OthersSleepWhileARankIsLate) {
  EXPECT_THAT(errors(3,
                     [](Communicator& world) {
                       const auto busy_s = [] {
                         timespec time{};
                         clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
                         return time.tv_sec + 1e-9 * time.tv_nsec;
                       };
                       world.barrier();
                       if (world.rank() == 0) sleep_s(3);
                       const double before = busy_s();
                       world.barrier();
                       REQUIRE(busy_s() - before < 0.05 * 3);
                     }),
              Each(IsEmpty()));
}

TEST(Groups, ALateMemberFindsThemWhileTheirMakerIsAway) {
  std::atomic<bool> received = false;
  const auto body = [&](Communicator& world) {
    if (world.rank() == 1) sleep_s(0.5);
    std::vector<Group> groups;
    std::generate_n(back_inserter(groups), 200, [&] { return world.group(world.ranks()); });
    int value = world.rank();
    groups.back().broadcast(&value, 1, ElementType::kS32, 0);
    REQUIRE(value == 0);
    if (world.rank() == 1) received = true;
    for (; !received; sleep_s(0.01)) world.check();
  };
  EXPECT_THAT(errors_of(Kind::kThreads, 2, body, 10), Each(IsEmpty()));
}

TEST_P(Deaths, ARankDiesMidCall) {
  const std::function<void()> deaths[] = {
      [] { raise(SIGKILL); },
      [] { _exit(0); },
      [] { _exit(7); },
      [] {  // Its child keeps every descriptor and mapping.
        if (fork() == 0) sleep_s(3), _exit(0);
        raise(SIGKILL);
      },
  };
  for (const auto& die : deaths) {
    const std::vector texts = errors(4, [&](Communicator& world) {
      const Trial trial(world, world, {.count = 1'000'000});
      world.barrier();
      if (world.rank() == 2) {
        const Request request = world.start(trial.call());
        die();
      }
      const double start = now_s();
      try {
        while (true) world.run(trial.call());
      } catch (const Error&) {
        REQUIRE(now_s() - start < 1);
        throw;
      }
    });
    for (const int rank : {0, 1, 3}) EXPECT_THAT(texts[rank], HasSubstr("rank 2"));
  }
}

TEST_P(Deaths, ARankIsStoppedAndContinued) {
  EXPECT_THAT(errors(3,
                     [](Communicator& world) {
                       int stopped = getpid();
                       world.broadcast(&stopped, 1, ElementType::kS32, 1);
                       const std::jthread stopper([&] {
                         for (int i = 0; i < 3 && world.rank() == 0; ++i) {
                           kill(stopped, SIGSTOP);
                           sleep_s(0.3);
                           kill(stopped, SIGCONT);
                           sleep_s(0.002);
                         }
                       });
                       for (uint64_t seed = 0; seed < 300; ++seed)
                         run_trial(world, world, Plan::random(seed, 100'000));
                       while (world.rank() == 1 && world.recv(0).empty()) sleep_s(1);
                       if (world.rank() == 0)
                         sleep_s(1), world.send(&stopped, 1, ElementType::kS32, 1);
                     }),
              Each(IsEmpty()));
}

const auto kLabel = [](const auto& test) { return name_of(test.param); };
INSTANTIATE_TEST_SUITE_P(All, Faults,
                         ::testing::Values(Kind::kThreads, Kind::kProcesses, Kind::kTwoHosts,
                                           Kind::kHostPerRank),
                         kLabel);
INSTANTIATE_TEST_SUITE_P(All, Deaths, ::testing::Values(Kind::kProcesses), kLabel);

}  // namespace
}  // namespace shoal::testing
