// A wide window that slides is two scans, as van Herk, Gil and Werman found. Cut the line into
// blocks of the window's size: each window is then the end of one block and the start of the next.
// XLA's partitioner makes such a window of a cumulative sum, as long as the whole axis.
#include "hlo/analysis.h"
#include "passes/formula.h"
#include "passes/passes.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;

/// How often the plain loops must read each element for scans to gain. A scan along rows is scalar.
constexpr int64_t kLeastReads = 12;
constexpr int64_t kLeastReadsAlongRows = 64;
constexpr int64_t kLeastReadsToSeparate = 16;

int64_t reads_along(const Instruction& op, int64_t dim) {
  const WindowDim& window = op.get(attr::kWindow)[dim];
  if (window.lhs_dilation != 1 || window.rhs_dilation != 1) return 1;
  return std::min(window.size / window.stride, op.shape.dims[dim]);
}

/// The dimension to scan.
std::optional<int64_t> wide_dimension(const Instruction& op) {
  const Dims strides = row_major_strides(op.operand_shape(0).dims);
  for (int64_t d = 0; d < std::ssize(strides); ++d) {
    if (reads_along(op, d) >= (strides[d] < 4 ? kLeastReadsAlongRows : kLeastReads)) return d;
  }
  return std::nullopt;
}

/// The first dimension of a box that is better reduced one dimension at a time.
std::optional<int64_t> separable_dimension(const Instruction& op) {
  Dims overlapping;
  double reads = 1;
  for (int64_t d = 0; d < op.shape.rank(); ++d) {
    if (reads_along(op, d) <= 1) continue;
    overlapping.push_back(d);
    reads *= static_cast<double>(reads_along(op, d));
  }
  if (overlapping.size() < 2 || reads < kLeastReadsToSeparate) return std::nullopt;
  return overlapping[0];
}

/// Reduces windows along `dim` alone.
Instruction* slide(Builder& b, Instruction* x, Instruction* initial, Computation* reducer,
                   int64_t dim, const WindowDim& window, int64_t windows) {
  const auto scan = [&](Instruction* blocks, const WindowDim& along) {
    return b.add(kReduceWindow, {blocks, initial}, {attr::kWindow({{}, {}, along, {}})}, {},
                 {reducer});
  };
  const int64_t size = window.size, length = x->shape.dims[dim];
  const int64_t behind = row_major_strides(x->shape.dims)[dim];
  const int64_t before = x->shape.count() / length / behind;
  const int64_t starts = (windows - 1) * window.stride + 1;
  const int64_t count = ceil_div(starts, size);
  const PadDim edges{window.pad_low, (count + 1) * size - length - window.pad_low};
  Instruction* blocks = b.reshape(b.add(kPad, {b.reshape(x, {before, length, behind}), initial},
                                        {attr::kPadding({{}, edges, {}})}),
                                  {before, count + 1, size, behind});
  Instruction* ends = scan(b.slice(blocks, 1, 0, count), {size, 1, 0, size - 1});
  Instruction* next =
      b.add(kPad, {scan(b.slice(blocks, 1, 1, count + 1), {size, 1, size - 1}), initial},
            {attr::kPadding({{}, {}, {1, -1}, {}})});
  Instruction* all = b.reshape(b.map(*reducer, {ends, next})[0], {before, count * size, behind});
  Dims dims = x->shape.dims;
  dims[dim] = windows;
  return b.reshape(
      b.add(kSlice, {all}, {attr::kSlice({{0, before}, {0, starts, window.stride}, {0, behind}})}),
      dims);
}

Instruction* split(Builder& b, const Instruction& op) {
  if (!op.is(kReduceWindow) || !op.shape.is_array() || as_scan(op) ||
      op.operand_shape(0).count() == 0 || !has_harmless_start(op))
    return nullptr;
  const std::optional<int64_t> wide = wide_dimension(op);
  const std::optional<int64_t> dim = wide ? wide : separable_dimension(op);
  if (!dim) return nullptr;
  // Narrow floats accumulate in f32.
  const std::optional<Opcode> simple = simple_reducer(*op.called[0]);
  const ElementType type = simple ? widened(op.shape.type) : op.shape.type;
  Computation* reducer = simple ? b.binary_computation(*simple, type) : op.called[0];
  Instruction* initial = b.convert(op.operands[1], type);
  const auto reduce = [&](Instruction* x, const Window& window) {
    return b.add(kReduceWindow, {x, initial}, {attr::kWindow(window)}, {}, {reducer});
  };

  Window rest = op.get(attr::kWindow), first(rest.size());
  std::swap(first[*dim], rest[*dim]);
  Instruction* result = b.convert(op.operands[0], type);
  result = wide ? slide(b, result, initial, reducer, *dim, first[*dim], op.shape.dims[*dim])
                : reduce(result, first);
  if (rest != Window(rest.size())) {
    result = reduce(result, rest);
    if (Instruction* further = split(b, *result)) result = further;
  }
  return b.convert(result, op.shape.type);
}

}  // namespace

void split_windows(Module& module) { rewrite(module, split); }

}  // namespace shoal::passes
