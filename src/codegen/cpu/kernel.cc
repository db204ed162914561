#include "codegen/cpu/kernel.h"

#include <cmath>

#include "codegen/cpu/compound.h"
#include "codegen/cpu/loop_nests.h"
#include "hlo/analysis.h"

namespace shoal::codegen::cpu {
namespace {

using namespace hlo;
using enum Opcode;

constexpr int64_t kMostVectors = 5;  // That go at once, for the sake of a fixed pattern.

bool is_spread_in_rows(const Instruction& op) {
  return op.is(kPad) && op.shape.rank() > 0 && op.get(attr::kPadding).back().interior > 0;
}

class KernelWriter {
 public:
  KernelWriter(llvm::Module& module, const std::string& name, const Machine& machine,
               const KernelSpec& spec)
      : module_(module),
        name_(name),
        machine_(machine),
        spec_(spec),
        fusion_(*spec.fusion),
        dims_(space_of(fusion_)) {
    size_t widest = 1;
    for (const Instruction* op : fusion_.instructions) {
      if (op->shape.is_array() && op->shape.count() > 1)
        widest = std::max(widest, bytes_of(compute_type(op->shape.type)));
    }
    lanes_ = machine.vector_bytes / static_cast<int>(std::min<size_t>(widest, 4));
  }

  void write() {
    const Instruction& root = *fusion_.root;
    const Instruction* dot = find(is_matrix_product);
    const Instruction* transpose = find(is_tiled_transpose);
    if (spec_.over_range) return emit([&](Emitter& e) { write_over_range(e); });
    if (root.is(kScatter)) return emit(write_scatter);
    if (as_scan(root)) return emit([&](Emitter& e) { write_scan(e, spec_.threads); });
    if (dot != nullptr) return emit([&](Emitter& e) { write_dot(e, *dot, spec_.threads); });
    if (transpose != nullptr)
      return emit([&](Emitter& e) { write_transpose(e, *transpose, spec_.threads); });
    write_loops();
  }

 private:
  struct Choice {
    Walk walk;
    bool merges_reduced_dims = false;
    /// For a concatenate at the root; null to select among its operands.
    void (*write_parts)(Emitter&, const Walk&) = write_concatenate;
    int64_t inner_row = 0;  ///< If set, the last dimension is walked as rows of this length.
    bool is_cut = true;     ///< Into boxes.
  };

  const Instruction* find(const std::function<bool(const Instruction&)>& test) const {
    return find_op(fusion_, test);
  }

  /// Returns the cost, and keeps the function only if asked to.
  double attempt(const std::function<void(Emitter&)>& body, bool keep) {
    Function function(module_, name_, machine_, buffer_count(fusion_));
    Emitter emitter(fusion_, lanes_);
    body(emitter);
    if (keep) function.finish();
    return function.cost();
  }
  void emit(const std::function<void(Emitter&)>& body) { attempt(body, true); }

  void write_over_range(Emitter& e) const {
    const int64_t count = product(dims_);
    const Val first = e.function.first();
    const Val vectors = (e.function.second() - first) / lanes_;
    const auto run = [&](Val begin, Val times, int lanes) {
      e.function.loop(times.like(0), times, 1, {}, [&](Val i, const Vals&) {
        const Expr offset = e.vector_from(e.bind(begin + i * lanes, {0, count - lanes + 1}), lanes);
        e.store_results({offset}, {count});
        return Vals();
      });
    };
    run(first, vectors, lanes_);
    run(first + vectors * lanes_, e.function.second() - first - vectors * lanes_, 1);
  }

  /// Cutting the space multiplies the code, which only large arrays repay.
  std::vector<Box> boxes() {
    constexpr int64_t kLeastSplitCount = 4096;
    std::vector<Box> all{whole_box(dims_)};
    const auto has_edges = [](const Instruction& op) {
      return op.is(kPad) || op.is(kConcatenate) || op.has(attr::kWindow);
    };
    if (product(dims_) < kLeastSplitCount || find(has_edges) == nullptr ||
        fusion_.root->is(kConcatenate))
      return all;
    attempt(
        [&](Emitter& e) {
          walk_box(e, whole_box(dims_), dims_, {}, [&](const Index& index) {
            e.store_results(index, dims_);
            all = split_at_conditions(dims_, index, e.open_conditions);
          });
        },
        false);
    return all;
  }

  /// A row that a reshape joins to others. Vectors that straddle two of them would be gathered.
  const Instruction* find_joined_rows() const {
    return find([&](const Instruction& op) {
      if (!op.is(kReshape) || op.operand_shape(0).count() <= 1 || dims_.empty()) return false;
      const int64_t row = op.operand_shape(0).dims.back();
      return row > lanes_ / 4 && row % lanes_ != 0 && row < dims_.back() && dims_.back() % row == 0;
    });
  }

  std::vector<Choice> choices() const {
    const int64_t rank = std::ssize(dims_);

    if (is_flat_map(fusion_)) return {{{lanes_, rank, spec_.threads}}};

    // Sums down columns are chains of dependent adds, so several vectors go at once.
    constexpr size_t kLightBody = 24;
    const bool sums_columns =
        fusion_.instructions.size() <= kLightBody &&
        find([](const Instruction& op) {
          return op.is(kConvolution) ||
                 (op.is(kReduce) &&
                  !contains(op.get(attr::kDimensions), op.operand_shape(0).rank() - 1));
        }) != nullptr;
    const int lanes = sums_columns ? 4 * lanes_ : lanes_;
    std::vector<Choice> all{{{lanes, 1, spec_.threads}}};
    const bool concatenates = fusion_.root->is(kConcatenate);
    if (const int64_t row = rank > 1 ? dims_.back() : lanes;
        (row % lanes != 0 && row < 8 * lanes) || concatenates) {
      // Vectors of whole rows read in the same pattern each time.

      const int64_t whole_rows = std::lcm(row, lanes_);
      const int wide = !sums_columns && whole_rows > lanes && whole_rows <= kMostVectors * lanes_
                           ? static_cast<int>(whole_rows)
                           : lanes;
      for (const int64_t merged : {rank, int64_t{2}}) {
        all.push_back({{concatenates ? lanes : wide, merged, spec_.threads}});
        if (concatenates && row <= kMostVectors)
          all.push_back({{wide, merged, spec_.threads}, false, nullptr});
      }
    }
    if (const Instruction* reshape = find_joined_rows(); reshape != nullptr && !concatenates)
      all.push_back({{lanes, 1, spec_.threads},
                     false,
                     nullptr,
                     reshape->operand_shape(0).dims.back(),
                     false});
    if (const Instruction* pad = find(is_spread_in_rows)) {
      // As do vectors of whole periods of a pad.
      const int64_t period = pad->get(attr::kPadding).back().interior + 1;
      if (period <= kMostVectors && lanes % period != 0)
        all.push_back({{static_cast<int>(period) * lanes_, 1, spec_.threads}});
    }
    if (concatenates && dims_[0] >= 8 * spec_.threads &&
        fusion_.root->get(attr::kDimensions)[0] > 0)
      all.push_back({{lanes, rank, spec_.threads}, false, write_concatenate_by_rows});
    if (find([](auto& op) { return op.is(kReduce); }) != nullptr)
      all.push_back({{1, 1, spec_.threads}});
    if (find([&](auto& op) { return op.is(kReduce) && op.get(attr::kDimensions).size() > 1; }) !=
        nullptr) {
      all.push_back({{1, 1, spec_.threads}, true});
    }
    return all;
  }

  /// Writes each plausible loop nest, and keeps the one that executes the fewest instructions.
  void write_loops() {
    const std::vector<Box> parts = boxes();
    const auto write_with = [&](const Choice& choice, bool keep) {
      return attempt(
          [&](Emitter& e) {
            e.merges_reduced_dims = choice.merges_reduced_dims;
            if (fusion_.root->is(kConcatenate) && choice.write_parts != nullptr)
              return choice.write_parts(e, choice.walk);
            Walk walk = choice.walk;
            walk.stops_early = true;
            Dims dims = dims_;
            if (choice.inner_row > 0) {
              dims.back() /= choice.inner_row;
              dims.push_back(choice.inner_row);
            }
            for (const Box& box : choice.is_cut ? parts : std::vector(1, whole_box(dims)))
              walk_box(e, box, dims, walk,
                       [&](const Index& index) { e.store_results(index, dims); });
          },
          keep);
    };
    std::vector<Choice> all = choices();
    // Vectors cannot span short rows that are cut.
    if (parts.size() > 1 && parts.back().back().size() < std::min<int64_t>(dims_.back(), lanes_)) {
      for (Choice choice : choices()) {
        if (std::exchange(choice.is_cut, false) && choice.walk.merged_dims > 1)
          all.push_back(choice);
      }
    }
    std::vector<double> costs(all.size());
    for (size_t i = 0; all.size() > 1 && i < all.size(); ++i) costs[i] = write_with(all[i], false);
    write_with(all[std::ranges::min_element(costs) - costs.begin()], true);
  }

  llvm::Module& module_;
  const std::string& name_;
  const Machine& machine_;
  const KernelSpec& spec_;
  const Computation& fusion_;
  const Dims& dims_;
  int lanes_;
};

}  // namespace

double work_of(const Computation& fusion) {
  const auto count = static_cast<double>(product(space_of(fusion)));
  double work = 0;
  for (const Instruction* op : fusion.instructions) {
    if (op->is(OpClass::kReducing) && !as_scan(*op)) {
      work += static_cast<double>(first_array(op->shape).count()) *
              static_cast<double>(product(extra_extents(*op))) * (is_matrix_product(*op) ? 0.5 : 3);
    } else if (op->shape.count() > 1) {
      work += count * (op->is(kParameter) ? 3 : op_info(op->opcode).cost);
    }
  }
  return work;
}

int useful_threads(const Computation& fusion, int available) {
  constexpr double kWorkPerThread = 1 << 18;  // About 5 us, a few times what waking a team costs.
  if (fusion.root->is(kScatter)) return 1;
  const auto count = static_cast<double>(product(space_of(fusion)));
  return static_cast<int>(std::clamp(std::min(work_of(fusion) / kWorkPerThread, count), 1.0,
                                     static_cast<double>(available)));
}

void write_kernel(llvm::Module& module, const std::string& name, const Machine& machine,
                  const KernelSpec& spec) {
  if (spec.fusion != nullptr) return KernelWriter(module, name, machine, spec).write();
  Compound compound(module, name, machine);
  spec.write_parts(compound);
  compound.finish();
}

}  // namespace shoal::codegen::cpu
