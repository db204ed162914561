// Walks from the results back, carrying the index at which each kernel reads each value. That tells
// how often the value would be computed if it were inlined, and so whether to store it instead.
#include <climits>
#include <unordered_set>

#include "hlo/analysis.h"
#include "hlo/indexing.h"
#include "passes/outline.h"
#include "passes/passes.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;

// Costs are in vector instructions per element.
constexpr double kLoadCost = 2;
constexpr double kStoreCost = 3;
constexpr double kGatherCost = 16;
constexpr double kCallCost = 1000;      // Of one more kernel, in all.
constexpr double kMostCopiedCost = 48;  // Copies of code take time to compile.
constexpr int kMostOpsPerKernel = 320;  // LLVM's time grows faster than a block does.
constexpr size_t kMostMembers = 1000;   // With the free ones. The emitter recurses through them.
constexpr size_t kMostIndicesPerKernel = 32;
constexpr size_t kMostInlinedParts = 4;  // An inlined concatenate computes all its operands.

// Many short rows are reduced first, by vectors that run across them.
constexpr int64_t kShortRow = 6;
constexpr int64_t kManyRows = 64;

bool is_generated(const Instruction& op) {
  return op.is(OpClass::kElementwise) || op.is(OpClass::kIndexing) || op.is(OpClass::kReducing) ||
         op.is(kScatter);
}

bool is_view(const Instruction& op) {
  return op.is(kReshape) || op.get(attr::kKind) == kind::kView;
}

/// Cheaper to repeat than to read back.
bool is_free(const Instruction& op) {
  return is_view(op) || op.is(kBroadcast) || op.is(kIota) || op.is(kSlice) || op.is(kReverse);
}

/// A slice whose neighbours lie too far apart for vector loads, such as a matrix's column.
bool is_gathered(const Instruction& op) {
  constexpr int64_t kLeastStep = 5;
  if ((!op.is(kSlice) && !op.is(kDynamicSlice)) || op.shape.count() <= 1) return false;
  int64_t dim = op.shape.rank() - 1;
  while (op.shape.dims[dim] == 1) --dim;
  const int64_t stride = op.is(kSlice) ? op.get(attr::kSlice)[dim].stride : 1;
  return stride * row_major_strides(op.operand_shape(0).dims)[dim] >= kLeastStep;
}

/// Has a loop nest of its own.
bool must_be_root(const Instruction& op) {
  return op.is(kDynamicUpdateSlice) || op.is(kScatter) || op.shape.is_tuple() || as_scan(op) ||
         (op.is(kConcatenate) && op.operands.size() > kMostInlinedParts);
}

/// Whether `value` reads several other parts of what `update` overwrites. Each would be copied
/// aside, so storing `value` costs less.
bool is_stencil_of_target(const Instruction& value, const Instruction& update) {
  constexpr size_t kMostSearched = 64;
  if (!update.is(kDynamicUpdateSlice) || value.shape.is_scalar()) return false;
  std::vector<const Instruction*> found{&value};
  int reads = 0;
  for (size_t i = 0; i < std::min(found.size(), kMostSearched); ++i) {
    if (!is_generated(*found[i]) || must_be_root(*found[i])) continue;
    for (const Instruction* operand : found[i]->operands) {
      if (operand == update.operands[0]) {
        reads += reads_what_is_updated(*found[i], update) ? 0 : 1;
      } else if (std::ranges::count(found, operand) == 0) {
        found.push_back(operand);
      }
    }
  }
  return reads > 1;
}

struct Kernel {
  int merged_into = -1;
  Instructions roots;
  std::unordered_set<const Instruction*> members;
  Index index;            // Of the element that the innermost loop computes.
  Expr offset = nullptr;  // The same, flat; null if nothing may be computed in step with the root.
  int64_t count = 0;
  int position = 0;
  int first_use = INT_MAX;  // Of any root, from memory.
  int ops = 0;
  bool takes_roots = true;
  bool has_tiles = false;  // A dot or a transpose sets the loop order.
  bool has_reduction = false;
};

struct Use {
  int kernel;
  Index index;
  bool feeds_dot = false;
  auto operator<=>(const Use&) const = default;
};

struct Node {
  std::vector<Use> uses;
  int first_stored_use = INT_MAX;  // Where something first needs it in memory.
  double cost = 0;                 // Of an element, with what would be inlined into it.
};

class Fuser {
 public:
  Fuser(Computation& computation, bool enabled, bool on_cpu)
      : computation_(computation),
        enabled_(enabled),
        on_cpu_(on_cpu),
        users_(users_of(computation)),
        nodes_(computation.instructions.size()) {}

  std::vector<Outline> plan() {
    for (const Instruction* op : computation_.instructions) node(*op).cost = estimate_cost(*op);
    for (size_t i = nodes_.size(); i-- > 0;) decide(*computation_.instructions[i]);
    std::vector<Outline> outlines;
    for (Kernel& kernel : kernels_) {
      if (kernel.merged_into >= 0) continue;
      outlines.push_back({kernel.roots, kernel.position, [&kernel](const Instruction& op) {
                            return kernel.members.contains(&op) ||
                                   (op.is(kConstant) && op.shape.is_scalar());
                          }});
    }
    return outlines;
  }

 private:
  Node& node(const Instruction& op) { return nodes_[op.position]; }

  double estimate_cost(const Instruction& op) {
    if (!is_generated(op)) return op.shape.is_scalar() ? 0 : kLoadCost;
    if (op.is(kBroadcast) || op.is(kIota)) return 0.5;
    double cost = op.is(OpClass::kElementwise) ? op_info(op.opcode).cost : 0;
    if (op.is(kConvert) && bytes_of(op.shape.type) > bytes_of(op.operand_shape(0).type)) cost = 0;
    if (op.is(kConcatenate) || op.is(kPad)) cost = 0.5;
    if (op.is(kGather)) cost = 2;
    for (const Instruction* operand : op.operands) {
      const double inlined = node(*operand).cost;
      const bool stored = operand->is(OpClass::kReducing) || must_be_root(*operand) ||
                          (users_[operand->position].size() > 1 && inlined > 4 * kLoadCost);
      const bool is_offset = operand->shape.is_scalar() && !op.shape.is_scalar();
      const double share = op.is(kConcatenate) ? static_cast<double>(operand->shape.count()) /
                                                     static_cast<double>(op.shape.count())
                                               : 1;
      cost += is_offset ? 0 : share * (stored ? kLoadCost : inlined);
    }
    return op.is(OpClass::kReducing) ? (cost + 1) * static_cast<double>(product(extra_extents(op)))
                                     : cost;
  }

  /// Arrays of one size share their loop variables, so that kernels can merge without renaming.
  const Index& identity(const Dims& dims) {
    const auto [at, is_new] = identities_.try_emplace(dims);
    if (is_new) at->second = loop_variables(dims, {});
    return at->second;
  }

  Index loop_variables(const Dims& extents, Facts around) {
    Index index;
    for (const int64_t extent : extents) {
      around = {0, extent - 1, around.level + 1, 1, around.trips * static_cast<double>(extent)};
      index.push_back(algebra_.variable(around));
    }
    return index;
  }

  /// Whether the use is of the very element that the kernel is about to write.
  bool is_aligned(const Instruction& op, const Use& use) {
    const Kernel& kernel = kernels_[use.kernel];
    return kernel.count == op.shape.count() &&
           kernel.offset == algebra_.flatten(use.index, op.shape.dims);
  }

  int find(int kernel) {
    while (kernels_[kernel].merged_into >= 0) kernel = kernels_[kernel].merged_into;
    return kernel;
  }

  /// The earlier one moves down to the later, which is safe if nothing reads it on the way.
  bool try_merge(int into, int from) {
    Kernel& a = kernels_[into];
    Kernel& b = kernels_[from];
    const bool has_tiles = a.has_tiles || b.has_tiles;
    if (!enabled_ || into == from || !a.takes_roots || !b.takes_roots || a.index != b.index ||
        a.ops + b.ops > kMostOpsPerKernel || (a.has_tiles && b.has_tiles) ||
        (has_tiles && (a.has_reduction || b.has_reduction)) ||
        std::max(a.position, b.position) >= std::min(a.first_use, b.first_use)) {
      return false;
    }
    a.roots = joined(std::move(a.roots), b.roots);
    a.members.merge(b.members);
    a.position = std::max(a.position, b.position);
    a.first_use = std::min(a.first_use, b.first_use);
    a.ops += b.ops;
    a.has_tiles = has_tiles;
    a.has_reduction |= b.has_reduction;
    b.merged_into = into;
    return true;
  }

  void tidy(std::vector<Use>& uses) {
    for (Use& use : uses) use.kernel = find(use.kernel);
    std::ranges::stable_sort(uses, {}, &Use::kernel);
    for (auto first = uses.begin(); first != uses.end();) {
      const auto last =
          std::ranges::upper_bound(first, uses.end(), first->kernel, {}, &Use::kernel);
      std::sort(std::exchange(first, last), last);
    }
    uses.erase(std::unique(uses.begin(), uses.end()), uses.end());
  }

  /// Kernels that read one value in step can share the read, or its computation.
  void merge_readers(const Instruction& op, std::vector<Use>& uses) {
    tidy(uses);
    if (uses.size() < 2 || !op.shape.is_array() || op.is(kBroadcast) || op.is(kConstant)) return;
    int open = -1;
    for (const Use& use : uses) {
      const int kernel = find(use.kernel);
      if (!is_aligned(op, {kernel, use.index})) continue;
      if (open < 0 || !try_merge(open, kernel)) open = kernel;
    }
    tidy(uses);
  }

  bool needs_tiles(const Instruction& op, const Use& use) const {
    return is_matrix_product(op) || (is_tiled_transpose(op) && !use.feeds_dot);
  }

  /// An in-place kernel must not read its target, but for the element that it is replacing.
  bool would_read_target(const Instruction& op, const Use& use) {
    const Instruction& root = *kernels_[use.kernel].roots[0];
    if (op.is(kReshape) || (reads_what_is_updated(op, root) && is_aligned(op, use))) return false;
    for (const InPlace pair : in_place_pairs(root)) {
      const Instruction& target = unreshaped(*root.operands[pair.operand]);
      for (const Instruction* operand : op.operands) {
        if (&unreshaped(*operand) == &target && !is_free(target) && !target.shape.is_scalar())
          return true;
      }
    }
    return false;
  }

  bool can_inline(const Instruction& op, const Use& use) {
    const Kernel& kernel = kernels_[use.kernel];
    if (would_read_target(op, use) || kernel.members.size() >= kMostMembers) return false;
    if (is_free(op)) return true;
    if (kernel.ops >= kMostOpsPerKernel) return false;
    if (needs_tiles(op, use))
      return !kernel.has_tiles && !kernel.has_reduction && is_aligned(op, use);
    if (op.is(kTranspose) && use.feeds_dot) return std::ranges::none_of(use.index, &Sum::divides);
    if (!op.is(OpClass::kReducing)) return true;
    if (kernel.has_tiles) return false;
    // A reduction of each row runs ahead of the loop along that row, while the row is in cache.
    const bool reduces_rows =
        op.is(kReduce) && contains(op.get(attr::kDimensions), op.operand_shape(0).rank() - 1) &&
        (product(extra_extents(op)) > kShortRow || op.shape.count() < kManyRows);
    const auto is_of_kernel_loops = [&](Expr expr) {
      return expr->terms.empty() || std::ranges::count(kernel.index, expr) > 0;
    };
    return is_aligned(op, use) || (reduces_rows && facts_of(use.index).level > 0 &&
                                   std::ranges::all_of(use.index, is_of_kernel_loops));
  }

  bool should_inline(const Instruction& op, const std::vector<Use>& uses) {
    if (must_be_root(op) || (!enabled_ && !is_view(op))) return false;
    // It stays with its operand, whose kernel may then skip the rows that are not needed.
    if (op.is(kSetDimensionSize) && is_generated(*op.operands[0]) &&
        !should_inline(*op.operands[0], uses))
      return false;
    double evaluations = 0;
    for (size_t i = 0; i < uses.size(); ++i) {
      if (!can_inline(op, uses[i]) || (uses.size() > 1 && needs_tiles(op, uses[i]))) return false;
      if (i >= kMostIndicesPerKernel && uses[i - kMostIndicesPerKernel].kernel == uses[i].kernel)
        return false;
      evaluations += facts_of(uses[i].index).trips;
    }
    const auto count = static_cast<double>(op.shape.count());
    if (is_gathered(op) && (evaluations - 2 * count) * kGatherCost > kCallCost) return false;
    if (is_free(op)) return true;
    const double cost = node(op).cost;
    return static_cast<double>(uses.size() - 1) * cost <= kMostCopiedCost &&
           (evaluations - count) * cost <= count * kStoreCost + evaluations * kLoadCost + kCallCost;
  }

  void decide(Instruction& op) {
    std::vector<Use> uses = std::move(node(op).uses);
    merge_readers(op, uses);
    if (!is_generated(op)) return store_operands(op);

    const bool is_stored = node(op).first_stored_use != INT_MAX;
    if ((!is_stored || is_free(op)) && should_inline(op, uses)) {
      for (const Use& use : uses) add_member(op, use);
      if (!is_stored) return;
      uses.clear();
    }
    const bool clashes =
        std::ranges::any_of(uses, [&](auto& use) { return would_read_target(op, use); });
    if (is_view(op) && !clashes) return store_operands(op);
    op.erase(attr::kKind.name);
    if (!join_reader(op, uses)) start_kernel(op, first_use(op, uses));
  }

  int first_use(const Instruction& op, const std::vector<Use>& uses, int except_kernel = -1) {
    int first = node(op).first_stored_use;
    for (const Use& use : uses) {
      if (use.kernel != except_kernel) first = std::min(first, kernels_[use.kernel].position);
    }
    return first;
  }

  /// Makes `op` a further result of the first kernel that reads it, if that reads it in step.
  bool join_reader(Instruction& op, const std::vector<Use>& uses) {
    if (!enabled_ || uses.empty() || must_be_root(op) || op.is(kConcatenate)) return false;
    const Use& use =
        *std::ranges::min_element(uses, {}, [&](auto& u) { return kernels_[u.kernel].position; });
    Kernel& kernel = kernels_[use.kernel];
    const int next_use = first_use(op, uses, use.kernel);
    if (!kernel.takes_roots || next_use <= kernel.position || !is_aligned(op, use) ||
        !can_inline(op, use) || std::ranges::count(uses, use.kernel, &Use::kernel) > 1) {
      return false;
    }
    kernel.roots.push_back(&op);
    kernel.first_use = std::min(kernel.first_use, next_use);
    add_member(op, use);
    return true;
  }

  void start_kernel(Instruction& op, int first_use) {
    const int id = static_cast<int>(kernels_.size());
    const Dims& dims =
        op.is(kDynamicUpdateSlice) ? op.operand_shape(1).dims : first_array(op.shape).dims;
    Kernel& kernel = kernels_.emplace_back(
        Kernel{-1, {&op}, {}, identity(dims), nullptr, product(dims), op.position, first_use});
    kernel.takes_roots = !must_be_root(op) && !op.is(kConcatenate);
    if (kernel.takes_roots || op.is(kDynamicUpdateSlice))
      kernel.offset = algebra_.flatten(kernel.index, dims);
    if (op.is(kDynamicUpdateSlice) || op.is(kScatter) || op.is(kConcatenate) || as_scan(op)) {
      return add_piecewise_root(op, id);
    }
    add_member(op, {id, kernel.index});
    // Loop control is many scalar ops, which cost least in one kernel.
    if (op.shape.is_scalar() && !op.is(OpClass::kReducing)) {
      if (last_scalar_kernel_ < 0 || !try_merge(find(last_scalar_kernel_), id))
        last_scalar_kernel_ = id;
    }
  }

  /// A CPU scatters one element at a time, and would compute a costly operand so too.
  bool needs_vectors(const Instruction& op, int64_t operand) {
    if (!op.is(kScatter) || !on_cpu_) return false;
    const Dims window = pick(op.operands.back()->shape.dims, op.get(attr::kUpdateWindowDims));
    const double excess = node(*op.operands[operand]).cost - 2 * kLoadCost;
    return product(window) == 1 && excess * op.operand_shape(operand).count() > kCallCost;
  }

  /// A scan's innermost loop runs along its lines, and a scatter's within its windows.
  Index index_of_operand(const Instruction& root, int64_t operand) {
    const Dims& dims = root.operand_shape(operand).dims;
    Dims inner;
    if (const std::optional<Scan> scan = as_scan(root); scan && operand == 0)
      inner = {scan->dimension};
    if (root.is(kScatter) && operand > std::ssize(root.operands) / 2)
      inner = root.get(attr::kUpdateWindowDims);
    const Dims order = joined(other_dims(std::ssize(dims), inner), inner);
    if (std::ranges::is_sorted(order)) return identity(dims);
    return pick(loop_variables(pick(dims, order), {}), inverse_permutation(order));
  }

  /// These loop over each operand once, not over their result.
  void add_piecewise_root(const Instruction& op, int kernel) {
    kernels_[kernel].members.insert(&op);
    const auto targets = static_cast<int64_t>(in_place_pairs(op).size());
    for (int64_t i = 0; i < std::ssize(op.operands); ++i) {
      if (i < targets || is_stencil_of_target(*op.operands[i], op) || needs_vectors(op, i)) {
        store(*op.operands[i], op.position);
      } else {
        node(*op.operands[i]).uses.push_back({kernel, index_of_operand(op, i)});
      }
    }
  }

  void add_member(const Instruction& op, const Use& use) {
    Kernel& kernel = kernels_[use.kernel];
    kernel.members.insert(&op);
    kernel.ops += is_free(op) ? 0 : 1;
    const bool has_tiles = needs_tiles(op, use);
    kernel.has_tiles |= has_tiles;
    kernel.has_reduction |= op.is(OpClass::kReducing) && !has_tiles;

    const Index& index = has_tiles ? identity(op.shape.dims) : use.index;
    Index extra;
    if (op.is(OpClass::kReducing)) {
      extra = loop_variables(extra_extents(op), facts_of(index));
    } else {
      Facts facts;
      if (op.is(kGather)) facts = facts_of(operand_access(algebra_, op, 1, index, {}).index);
      for (const int64_t extent : extra_extents(op)) {
        extra.push_back(algebra_.variable({0, extent - 1, facts.level, 1, facts.trips}));
      }
    }
    for (int64_t i = 0; i < std::ssize(op.operands); ++i) {
      const Instruction& operand = *op.operands[i];
      if (operand.is(kConstant)) continue;
      node(operand).uses.push_back({use.kernel, operand_access(algebra_, op, i, index, extra).index,
                                    use.feeds_dot || is_matrix_product(op)});
    }
  }

  void store(const Instruction& op, int position) {
    node(op).first_stored_use = std::min(node(op).first_stored_use, position);
  }

  void store_operands(const Instruction& op) {
    for (const Instruction* operand : op.operands) store(*operand, op.position);
  }

  Computation& computation_;
  bool enabled_;
  bool on_cpu_;
  std::vector<Instructions> users_;
  std::vector<Node> nodes_;
  std::deque<Kernel> kernels_;
  IndexAlgebra algebra_;
  std::map<Dims, Index> identities_;
  int last_scalar_kernel_ = -1;
};

void fuse(Module& module, bool enabled) {
  for (Computation* computation : sequential_computations(module)) {
    Fuser fuser(*computation, enabled, module.device == Device::kCpu);
    outline(module, *computation, fuser.plan(), kind::kLoop);
  }
  eliminate_dead_code(module);
}

}  // namespace

void fuse_loops(Module& module) { fuse(module, true); }
void wrap_loops(Module& module) { fuse(module, false); }

}  // namespace shoal::passes
