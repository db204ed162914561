// What a thunk can do, as plain data that the runtime of each device loads in its own way.
// All ranks here are world ranks.
#pragma once

#include <array>
#include <optional>
#include <variant>

#include "base/rank_lists.h"
#include "runtime/gemm_spec.h"
#include "runtime/thunk.h"
#include "shoal/comm.h"

namespace shoal::runtime {

struct KernelCall {
  KernelId kernel;
  int threads = 1;
  int64_t blocks = 1;  ///< Of that many threads, on a GPU.
};

/// From buffer 0 to buffer 1.
struct Copy {
  int64_t bytes;
};

/// Writes the rank's replica or partition as a u32.
struct RankId {
  bool is_replica;
  int64_t partitions;

  uint32_t of(int rank) const { return is_replica ? rank / partitions : rank % partitions; }
};

/// Points a slot into buffer 0, at offsets that the other buffers hold and that it clamps.
struct View {
  struct Offset {
    ElementType type;
    int64_t most;
    int64_t stride_bytes;
  };
  int32_t slot;
  std::vector<Offset> offsets;
};

/// Its bodies are the condition, which leaves a pred in buffer 0, and the step.
struct Loop {
  /// On a CPU, a step that cannot update some state in place writes it to a spare buffer. The two
  /// slots then trade places, which saves copying it back.
  struct Swap {
    int32_t state, spare;
    int64_t bytes;
  };
  /// A kernel that does all that the loop does.
  struct Inlined {
    KernelId kernel;
    std::vector<Address> buffers;
  };
  std::optional<int64_t> trips;  ///< With it, there is no condition to run.
  std::vector<Swap> swaps;
  std::optional<Inlined> inlined;
};

/// Runs the body that buffer 0 picks.
struct Branch {
  ElementType index_type;

  /// A pred picks the first if true, and an s32 out of range the last.
  size_t choose(int64_t index, size_t bodies) const {
    return index_type == ElementType::kPred ? 1 - index : std::min<size_t>(index, bodies - 1);
  }
};

/// Its buffers are the operands, then the results. A rank that gets nothing gets zeros.
struct Collective {
  Operation operation = Operation::kBarrier;
  RankLists groups;  ///< For a permute, its source-target pairs.
  std::vector<ArrayType> operands, results;
  Reduction reduction = Reduction::kSum;
  KernelId reducer = 0;  ///< For Reduction::kCustom: a kernel of (a, b, result) over a range.
  /// A kernel over a range to run on each piece of the result. Its buffers follow the results.
  std::optional<KernelId> epilogue;
  bool overlaps = false;  ///< It only starts; a FinishCollective follows before any other.
  int root = 0;
  std::string group_name;  ///< Empty but for a graph's named group.
};

struct FinishCollective {};

/// Its buffers are HLO's six operands, with s64 offsets and sizes, and the result over operand 1.
struct RaggedAllToAll {
  RankLists groups;
  ArrayType input, output;
  int64_t entries;
};

/// The buffers of a send are (data, ticket), and those of a receive (ticket, data).
struct StartTransfer {
  bool sends = false;
  ArrayType array;
  RankLists pairs;
  /// If not empty: for each pair, the first and last execution that transfers anything.
  std::vector<Dims> valid_executions;
  bool staged = false;
};

/// Its buffers are (ticket, data).
struct EndTransfer {
  bool sends;
  int64_t bytes;
};

/// A collective over as many rows as its buffers say. They are the input, its number of rows, the
/// four lists of a Call, and then the output and its number of rows. All numbers are s64.
struct Exchange {
  Operation operation;
  RankLists groups;
  std::string group_name;
  ArrayType input, output;
  std::array<size_t, 4> list_lengths;  ///< Send counts and offsets, then those to receive.
  Reduction reduction;
  int root;
};

/// A message that carries its shape. The buffers of a send are (data, sizes, peer, ticket), and
/// those of a receive, which waits, (peer, data, sizes).
struct ShapedTransfer {
  bool sends;
  RankLists groups;
  std::string group_name;
  ArrayType array;
  int64_t tag;
  bool staged;  ///< A send then works on a copy, and needs no EndTransfer.
};

/// On cuBLASLt: [batch, m, k] x [batch, k, n] -> [batch, m, n].
struct DeviceGemm : GemmSpec {};

/// A command that enqueues work on the GPU's stream.
struct DeviceCall {
  Loader loader;
  bool can_be_captured = true;  ///< It only enqueues kernels, copies and memsets.
  /// It also runs once while the program loads, on whatever its buffers hold, so that its library
  /// loads its kernels before any peer's kernel waits.
  bool warms_up = true;
  /// If set, what threads that share a GPU run instead, on copies: the command may want the whole
  /// GPU at once, which a peer that waits for this rank never leaves it.
  Loader on_host;
};

/// A plain Loader is a routine for the CPU.
using Action = std::variant<Loader, KernelCall, Copy, RankId, View, Loop, Branch, Collective,
                            FinishCollective, RaggedAllToAll, StartTransfer, EndTransfer, Exchange,
                            ShapedTransfer, DeviceGemm, DeviceCall>;

/// For std::visit.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace shoal::runtime
