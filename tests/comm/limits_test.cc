// Bad arguments, and the limits of hosts and containers.
#include "comm/host/limits.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "comm/host/placement.h"
#include "comm/jobs.h"
#include "comm/oracle.h"
#include "comm/shm/flag_tree.h"

namespace shoal::testing {
namespace {

namespace fs = std::filesystem;
using enum Operation;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

constexpr ElementType kF32 = ElementType::kF32;

TEST(Arguments, AreRefusedByNameAndLeaveTheJobUsable) {
  run_job(Kind::kThreads, 2, [](Communicator& world) {
    float data[16] = {};
    const int64_t two[] = {2, 2}, negative[] = {2, -1}, far[] = {0, 7};
    const std::pair<Call, const char*> calls[] = {
        {{kAllReduce, nullptr, data, 4}, "all_reduce: the input is null"},
        {{kAllGather, data, nullptr, 4}, "all_gather: the output is null"},
        {{kAllReduce, data, data + 1, 4}, "overlap, but not as a call in place may"},
        {{kAllReduce, data, data, SIZE_MAX / 2}, "too large for any memory"},
        {{kAllReduce, data, data, 4, kF32, Reduction::kXor}, "xor is not defined on f32"},
        {{kAllReduce, data, data, 4, ElementType::kS32, Reduction::kAverage},
         "average is not defined on s32"},
        {{kAllReduce, data, data, 4, kF32, Reduction::kCustom}, "has no function"},
        {{kAllReduce, data, data, 4, ElementType{99}}, "99 is not an element type"},
        {{Operation{99}}, "99 is not an operation"},
        {{kBroadcast, data, data, 4, kF32, {}, 2}, "the root is 2, but the group has ranks 0 to 1"},
        {{kSend, data, data, 4}, "send: the target is -1"},
        {{kRecv, data, data, 4}, "recv: the source is -1"},
        {{.operation = kAllGatherV, .input = data, .output = data + 8, .recv = {negative}},
         "recv.counts[1] is -1"},
        {{.operation = kAllToAllMatrix, .input = data, .output = data + 8, .send = {two}},
         "send.counts has 2 entries, not 4"},
        {{.operation = kAllToAllV,
          .input = data,
          .output = data + 8,
          .send = {two, far, 8},
          .recv = {two}},
         "block 1 of the input, 2 rows at offset 7, is out of the range of its 8 rows"},
    };
    for (const auto& refused : calls) {
      world.barrier();
      EXPECT_THAT([&] { world.run(refused.first); },
                  ThrowsMessage<Error>(HasSubstr(refused.second)));
      EXPECT_THAT([&] { world.start(refused.first).wait(); },
                  ThrowsMessage<Error>(HasSubstr(refused.second)));
    }
    const Window window = world.window(16);
    const std::pair<std::function<void()>, const char*> others[] = {
        {[&] { world.group(std::array{0, 1, 1}); }, "rank 1 is listed twice"},
        {[&] { world.group(std::array{0, 1, 2}); }, "there is no rank 2 in a job of 2"},
        {[&] { world.free(data); }, "is not a block that this rank allocated"},
        {[&] { window.put(0, 12, data, 8); }, "8 bytes at offset 12 pass the end"},
        {[&] { window.signal(0, 4); }, "offset 4 is no multiple of 8"},
        {[] { run_ranks(0, {}); }, "a job has 1 to 4096 ranks, not 0"},
    };
    for (const auto& [act, text] : others) EXPECT_THAT(act, ThrowsMessage<Error>(HasSubstr(text)));
    run_trial(world, world, {.count = 5});
  });
}

TEST(Interrupts, EndAWait) {
  const auto body = [](Communicator& world) { world.recv(1 - world.rank()); };
  EXPECT_THAT([&] { run_ranks(2, body, {.interrupted = [] { return true; }}); },
              ThrowsMessage<Error>(HasSubstr("interrupted in probe")));
}

TEST(Memory, RunningOutIsAnError) {
  for (const Kind kind : {Kind::kThreads, Kind::kProcesses}) {
    EXPECT_THAT(errors_of(kind, 2,
                          [](Communicator& world) {
                            world.barrier();
                            world.allocate(available_memory_bytes() * 3 / 2);
                          }),
                Each(HasSubstr("out of memory: cannot allocate")));
  }
}

size_t shared_kib() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "RssShmem:";) {
  }
  size_t kib = 0;
  status >> kib;
  return kib;
}

TEST(Memory, StagingIsBounded) {
  EXPECT_THAT(errors_of(Kind::kStagedThreads, 3,
                        [](Communicator& world) {
                          for (size_t count = 1; count < 3'000'000; count = count * 3 / 2 + 1) {
                            for (const Operation operation : {kAllReduce, kAllToAll, kBroadcast})
                              run_trial(world, world, {operation, count});
                          }
                          REQUIRE(shared_kib() > 1024 && shared_kib() < 3 * 8 * 1024);
                        }),
              Each(IsEmpty()));
}

TEST(Memory, GroupsAndWindowsAreFreed) {
  EXPECT_THAT(errors_of(Kind::kStagedThreads, 3,
                        [](Communicator& world) {
                          for (int i = 0; i < 300; ++i) {
                            const Group group = *world.split(0);
                            group.window(200'000).signal(0, 0);
                            run_trial(world, group, {.count = 30'000});
                          }
                          REQUIRE(shared_kib() < 3 * 8 * 1024);
                        }),
              Each(IsEmpty()));
}

TEST(Large, ACountPast31Bits) {
  constexpr size_t kCount = (size_t{1} << 31) + 17;
  EXPECT_THAT(errors_of(Kind::kStagedThreads, 2,
                        [](Communicator& world) {
                          auto* data =
                              static_cast<uint8_t*>(mmap(nullptr, kCount, PROT_READ | PROT_WRITE,
                                                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
                          REQUIRE(data != MAP_FAILED);
                          madvise(data, kCount, MADV_HUGEPAGE);
                          const size_t probes[] = {0, kCount - 18, kCount - 17, kCount - 1};
                          for (const size_t at : probes) data[at] = at % 50 + world.rank();
                          world.all_reduce(data, data, kCount, ElementType::kU8);
                          for (const size_t at : probes) REQUIRE(data[at] == at % 50 * 2 + 1);
                          data[kCount - 1] = world.rank();
                          world.rank() == 0 ? world.recv(data, kCount, ElementType::kU8, 1)
                                            : world.send(data, kCount, ElementType::kU8, 0);
                          REQUIRE(data[kCount - 1] == 1);
                          munmap(data, kCount);
                        }),
              Each(IsEmpty()));
}

TEST(Containers, NeitherDevShmNorOtherProcessesAreTouched) {
  EXPECT_THAT(errors_of(Kind::kProcesses, 2,
                        [](Communicator& world) {
                          sock_filter deny[] = {
                              BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                              BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
                              BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
                              BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                              BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
                          const sock_fprog program{std::size(deny), deny};
                          REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
                          REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
                          std::memset(world.allocate(100 << 20), 1, 100 << 20);
                          run_trial(world, world, {.count = 3'000'000});
                          std::ifstream maps("/proc/self/maps");
                          for (std::string line; std::getline(maps, line);)
                            REQUIRE(line.find("/dev/shm") == line.npos);
                        }),
              Each(IsEmpty()));
}

TEST(Containers, ARestrictedCpuSetMakesAJobCrowded) {
  std::jthread([] {
    const comm::CpuList first = {comm::allowed_cpus()[0]};
    comm::take_seat({first});
    EXPECT_FALSE(comm::place_ranks(1, true).crowded);
    EXPECT_TRUE(comm::place_ranks(2, true).crowded);
    run_job(Kind::kThreads, 8, [&](Communicator& world) {
      REQUIRE(comm::allowed_cpus() == first);
      for (uint64_t seed = 0; seed < 50; ++seed)
        run_trial(world, world, Plan::random(seed, 10'000));
    });
  });
}

TEST(Containers, TheTightestCgroupLimitsCount) {
  const fs::path root = fs::path(::testing::TempDir()) / ("cgroups" + std::to_string(getpid()));
  const auto write = [&](const char* path, const char* text) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  };
  write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n");
  write("proc/self/cgroup", "0::/outer/inner\n");
  EXPECT_EQ(comm::cpu_quota(root), std::nullopt);
  EXPECT_EQ(comm::free_memory_bytes(root), 8000 * 1024);
  write("sys/fs/cgroup/outer/cpu.max", "150000 100000\n");
  write("sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/outer/memory.max", "5000\n");
  write("sys/fs/cgroup/outer/memory.current", "3000\n");
  write("sys/fs/cgroup/outer/memory.stat", "anon 1\ninactive_file 500\n");
  EXPECT_EQ(comm::cpu_quota(root), 1.5);
  EXPECT_EQ(comm::free_memory_bytes(root), 2500);
  fs::remove_all(root);
}

TEST(Topology, OneEdgeJoinsTwoSocketsOf32) {
  std::vector<int> sockets(64);
  for (int rank = 0; rank < 64; ++rank) sockets[rank] = rank % 2;
  int edges = 0, crossings = 0;
  for (int rank = 0; rank < 64; ++rank) {
    const comm::FlagTreeNode node = comm::flag_tree_node(sockets, rank);
    EXPECT_LE(node.children.size(), comm::kFanIn + 1);
    for (const int child : node.children) {
      EXPECT_EQ(comm::flag_tree_node(sockets, child).parent, rank);
      ++edges;
      crossings += sockets[child] != sockets[rank];
    }
  }
  EXPECT_EQ(edges, 63);
  EXPECT_EQ(crossings, 1);
}

int64_t entries(const char* folder) { return std::distance(fs::directory_iterator(folder), {}); }

TEST(Hosts, JobsLeaveNoSocketsHoweverTheyEnd) {
  const Body endings[] = {
      [](Communicator&) {},
      [](Communicator& world) { run_trial(world, world, {.count = 300'000}); },
      [](Communicator& world) {  // Some ranks leave while others connect to them.
        const int nothing = 0;
        if (world.rank() % 2 == 1)
          world.send(&nothing, 1, ElementType::kS32, (world.rank() + 3) % world.size());
      },
      [](Communicator& world) {
        const Trial trial(world, world, {.count = 1'000'000});
        const Request request = world.start(trial.call());
        if (world.rank() == 1) throw std::runtime_error("no disk");
        world.barrier();
      },
  };
  run_job(Kind::kTwoHosts, 2, endings[0]);
  const int64_t descriptors = entries("/proc/self/fd");
  for (int job = 0; job < 48; ++job) {
    errors_of(job % 3 == 0 ? Kind::kHostPerRank : Kind::kTwoHosts, 4,
              endings[job % std::size(endings)]);
    ASSERT_EQ(entries("/proc/self/fd"), descriptors) << "after job " << job;
  }
}

TEST(Large, TwoThousandJobsOnTwoHundredThreadsLeakNothing) {
  const auto run_jobs = [](int each) {
    std::vector<std::jthread> threads(200);
    for (uint64_t thread = 0; thread < threads.size(); ++thread) {
      threads[thread] = std::jthread([=] {
        for (int job = 0; job < each; ++job) {
          run_job(job % 5 == 0 ? Kind::kStagedThreads : Kind::kThreads, 2,
                  [&](Communicator& world) {
                    run_trial(world, world, Plan::random(thread * each + job, 3000));
                  });
        }
      });
    }
  };
  // The C library keeps some stacks and arenas, so only mappings of Shoal's sizes are counted.
  const auto mappings = [] {
    std::ifstream maps("/proc/self/maps");
    int count = 0;
    for (std::string line; std::getline(maps, line);) {
      const size_t dash = line.find('-');
      const size_t bytes =
          std::stoull(line.substr(dash + 1), nullptr, 16) - std::stoull(line, nullptr, 16);
      count +=
          line.find("memfd:shoal") != line.npos || (bytes % (2 << 20) == 0 && bytes < (8 << 20));
    }
    return count;
  };
  run_jobs(1);
  const auto descriptors = entries("/proc/self/fd");
  const auto threads = entries("/proc/self/task");
  const int mapped = mappings();
  run_jobs(10);
  EXPECT_EQ(entries("/proc/self/fd"), descriptors);
  EXPECT_LE(entries("/proc/self/task"), threads + 1);  // The last one may still be ending.
  EXPECT_LE(mappings(), mapped + 20);
}

}  // namespace
}  // namespace shoal::testing
