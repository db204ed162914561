// A compiled program is a list of thunks. Loading turns each into a command for one rank, with
// every look-up done; running replays the commands.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace shoal {
class Communicator;
}

namespace shoal::runtime {

/// A place in memory: an offset from one of a rank's base pointers. A slice that is known only at
/// run time gets a slot of its own, which an earlier thunk sets.
struct Address {
  int32_t slot = 0;
  int64_t offset = 0;
};

/// Generated code. It does share `first` of `second` equal shares of its work, or, where it was
/// compiled over a range, the elements from `first` up to `second`.
using Kernel = void (*)(void* const* buffers, int64_t first, int64_t second);

/// Indexes the kernels of a program.
using KernelId = int32_t;

class Peers;
namespace cuda {
class Gpu;
}

/// What a thunk may look up while it loads. It outlives the commands.
struct Rank {
  Communicator& world;
  int threads;  ///< The cores that are this rank's to use, through OpenMP.
  const std::vector<Kernel>& kernels;
  Peers* peers = nullptr;    ///< The groups and transfers that collectives share.
  cuda::Gpu* gpu = nullptr;  ///< Null on a CPU.
  __uint128_t random_counter =
      0x7012395;  ///< All of a program's `rng` ops share it, from XLA's start.
};

/// Takes the thunk's operands and then its results, as dense row-major arrays. It should not
/// allocate or lock. An Error that it throws gets the thunk's name and source put before it.
using Command = std::function<void(void* const* buffers)>;

/// Called once per rank, on that rank's thread, so a command may own scratch memory and plans.
using Loader = std::function<Command(Rank&)>;

}  // namespace shoal::runtime
