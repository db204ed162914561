// Builds programs in code, node by node. docs/graphs.md is the manual.
//
// Each call checks its operands and infers its result. One that fails throws shoal::Error and
// leaves the graph usable.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/program.h"

#pragma GCC visibility push(default)

namespace shoal {

namespace graph {
class State;
}
namespace hlo {
struct Computation;
struct Instruction;
}  // namespace hlo

/// Reads `f32[<=64,8]`: up to 64 rows of 8.
ArrayType parse_array_type(std::string_view text);

class Graph;

/// An array that a graph computes on each rank.
class Value {
 public:
  const ArrayType& type() const;
  Graph graph() const;

 private:
  friend class graph::State;
  Value(std::shared_ptr<graph::State> state, hlo::Instruction* node, const hlo::Computation* scope)
      : state_(std::move(state)), node_(node), scope_(scope) {}

  std::shared_ptr<graph::State> state_;
  hlo::Instruction* node_;
  const hlo::Computation* scope_;
};
using Values = std::vector<Value>;

/// Called once, to add nodes. It may use the values around it.
using Body = std::function<Values(const Values&)>;

/// What an op such as `reduce` or `sort` applies to scalars of these types.
struct ScalarFunction {
  std::vector<ElementType> parameters;
  Body body;
};

/// Of a communication operator, which refuses those that it has no use for. Ranks count within the
/// group.
struct Settings {
  std::string group;  ///< Empty, `world` and `hccl_world_group` all mean every rank.
  Reduction reduction = Reduction::kSum;
  int root = 0;
  int64_t tag = 0;
  std::optional<int64_t> fusion_id;  ///< Nodes that share one go out as one collective.
  /// The most rows that a `_v` operator can give. By default enough for ranks whose operands all
  /// have the bound of this one's.
  std::optional<int64_t> bound;
};

/// What each rank runs. Copies are the same graph, which one thread at a time may add to.
class Graph {
 public:
  explicit Graph(int ranks, const std::string& name = "graph");

  /// A named group whose members are given when the program is loaded.
  void declare_group(const std::string& name, int size);
  /// One whose members are known now, as lists of one length. A rank in none of them gets zeros.
  void declare_group(const std::string& name, const std::vector<Dims>& members);

  /// The nodes that follow show this, such as `model.py:12`, in errors and traces.
  void set_source(const std::string& place);

  /// The program that takes the parameters in the order of their making, and gives `results`.
  Module build(const Values& results) const;

  // Sources.
  Value parameter(const ArrayType& type);
  Value parameter(std::string_view type) { return parameter(parse_array_type(type)); }
  Value constant(const ArrayType& type, const void* elements);
  /// An integer type must hold the value exactly. A long double holds every 64-bit integer.
  Value fill(const ArrayType& type, long double value);
  Value iota(const ArrayType& type, int64_t dim = 0);
  Value rank();  ///< In the world, as an s32.

  /// Any op of HLO, with its attributes as HLO spells them. `types` are those of the results, where
  /// the operands do not settle them. Element-wise ops broadcast as NumPy's do.
  Values op(std::string_view name, const Values& operands, std::string_view attributes = {},
            const std::vector<ArrayType>& types = {},
            const std::vector<ScalarFunction>& functions = {});

  // Shorthands for op(), after NumPy. A negative `dim` counts from the end.
  Value convert(const Value& x, ElementType type);
  Value matmul(const Value& a, const Value& b);
  Value reduce(const Value& x, Dims dims, Reduction reduction = Reduction::kSum);
  Value cumsum(const Value& x, int64_t dim = 0);
  /// A -1 takes up the rest, and varies if the number of elements does.
  Value reshape(const Value& x, Dims dims);
  Value transpose(const Value& x, Dims order);
  Value slice(const Value& x, int64_t start, int64_t stop, int64_t dim = 0);
  Value concatenate(const Values& parts, int64_t dim = 0);
  /// The rows at `indices`, which are clamped into range.
  Value take(const Value& x, const Value& indices);
  /// `x` with each of `rows` added at its index, if that is in range.
  Value scatter_add(const Value& x, const Value& indices, const Value& rows);
  /// Stable, along the last dimension, as s32.
  Value argsort(const Value& x);

  // Sizes at run time.
  Value size(const Value& x, int64_t dim = 0);  ///< As an s32.
  /// The first `size` of `x`. It is an error for that to pass the bound.
  Value resize(const Value& x, const Value& size, int64_t dim = 0);

  // Control flow and custom calls.
  Values while_loop(const Values& state, const Body& condition, const Body& body);
  /// A pred picks the first branch if true. An s32 out of range picks the last.
  Values conditional(const Value& index, const std::vector<Body>& branches);
  /// Of an XLA FFI handler. `attributes` is an MLIR dictionary: `{epsilon = 1.0e-5 : f32}`.
  Values custom_call(const std::string& target, const Values& operands,
                     const std::vector<ArrayType>& types, const std::string& attributes = {},
                     bool has_side_effect = false);

  /// Any communication operator. These run in the order of their making, used or not.
  Values communicate(Operation operation, const Values& operands, const Settings& settings = {},
                     const std::optional<ArrayType>& type = {});

  // Shorthands for communicate().
  Values all_reduce(const Values& xs, const Settings& settings = {}) {
    return communicate(Operation::kAllReduce, xs, settings);
  }
  Value all_reduce(const Value& x, const Settings& settings = {}) {
    return communicate(Operation::kAllReduce, {x}, settings)[0];
  }
  Values broadcast(const Values& xs, const Settings& settings = {}) {
    return communicate(Operation::kBroadcast, xs, settings);
  }
  Value broadcast(const Value& x, const Settings& settings = {}) {
    return communicate(Operation::kBroadcast, {x}, settings)[0];
  }
  /// On ranks other than the root, the result holds any values.
  Value reduce_to_root(const Value& x, const Settings& settings = {}) {
    return communicate(Operation::kReduce, {x}, settings)[0];
  }
  Value all_gather(const Value& x, const Settings& settings = {}) {
    return communicate(Operation::kAllGather, {x}, settings)[0];
  }
  Value reduce_scatter(const Value& x, const Settings& settings = {}) {
    return communicate(Operation::kReduceScatter, {x}, settings)[0];
  }
  Value all_to_all(const Value& x, const Settings& settings = {}) {
    return communicate(Operation::kAllToAll, {x}, settings)[0];
  }
  /// These two count rows.
  Value all_gather_v(const Value& x, const Value& counts,
                     const std::optional<Value>& displacements = {}, const Settings& settings = {});
  Value reduce_scatter_v(const Value& x, const Value& counts,
                         const std::optional<Value>& displacements = {},
                         const Settings& settings = {});
  /// These two count elements, and give a flat array. counts[i][j] go from i to j.
  Value all_to_all_v(const Value& x, const Value& send_counts, const Value& send_displacements,
                     const Value& receive_counts, const Value& receive_displacements,
                     const Settings& settings = {}) {
    return communicate(Operation::kAllToAllV,
                       {x, send_counts, send_displacements, receive_counts, receive_displacements},
                       settings)[0];
  }
  Value all_to_all_vc(const Value& x, const Value& counts, const Settings& settings = {}) {
    return communicate(Operation::kAllToAllMatrix, {x, counts}, settings)[0];
  }
  /// It does not wait. A peer of -1 stands for nobody.
  void send(const Value& x, const Value& peer, const Settings& settings = {}) {
    communicate(Operation::kSend, {x, peer}, settings);
  }
  /// The bounded sizes of `type` become those of what was sent.
  Value receive(const ArrayType& type, const Value& peer, const Settings& settings = {}) {
    return communicate(Operation::kRecv, {peer}, settings, type)[0];
  }

 private:
  friend class Value;
  explicit Graph(std::shared_ptr<graph::State> state) : state_(std::move(state)) {}

  std::shared_ptr<graph::State> state_;
};

/// An element-wise op. A number takes the type of the value beside it.
Value apply(std::string_view name, const Value& a, const Value& b,
            std::string_view attributes = {});
Value apply(std::string_view name, const Value& a, long double b, std::string_view attributes = {});
Value apply(std::string_view name, long double a, const Value& b, std::string_view attributes = {});

#define SHOAL_OPERATOR(symbol, ...)                           \
  template <typename A, typename B>                           \
    requires std::same_as<A, Value> || std::same_as<B, Value> \
  Value operator symbol(const A& a, const B& b) {             \
    constexpr std::string_view kWords[2] = {__VA_ARGS__};     \
    return shoal::apply(kWords[0], a, b, kWords[1]);          \
  }
SHOAL_OPERATOR(+, "add")
SHOAL_OPERATOR(-, "subtract")
SHOAL_OPERATOR(*, "multiply")
SHOAL_OPERATOR(/, "divide")
SHOAL_OPERATOR(%, "remainder")
SHOAL_OPERATOR(<, "compare", "direction=LT")
SHOAL_OPERATOR(>, "compare", "direction=GT")
#undef SHOAL_OPERATOR

}  // namespace shoal

#pragma GCC visibility pop
