// The first stage keeps two more dimensions: parts for threads to share, and rows that together
// fill some vectors where one row is too short. Neither depends on the number of cores.
#include "hlo/analysis.h"
#include "hlo/builder.h"
#include "passes/passes.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;

constexpr int64_t kLeastElements = 1 << 16;
constexpr int64_t kElementsPerPart = 1 << 15;
constexpr int64_t kMostParts = 64;
constexpr int64_t kFullRow = 64;  // Four of the widest vectors.

bool can_split(const Instruction& op) {
  return (op.is(kReduce) || as_scan(op)) && op.shape.is_array() &&
         !is_narrow_float(op.shape.type) &&
         simple_reducer(*op.called[0]).value_or(kMultiply) != kMultiply && has_harmless_start(op);
}

/// The dimensions that the first stage keeps, in place of a run of `length` reduced elements.
struct Kept {
  int64_t parts = 1, rows = 1;
};

/// `row` is the number of neighbours in memory that go to different results.
Kept kept_on_cpu(int64_t elements, int64_t results, int64_t length, int64_t row) {
  if (elements < kLeastElements || elements / results < kFullRow * kFullRow) return {};
  const int64_t rows = row > 1 && row < kFullRow ? kFullRow / std::gcd(row, kFullRow) : 1;
  const bool has_few_results = results < (row == 1 ? 16 : 16 * kFullRow);
  return {has_few_results ? std::min({kMostParts, elements / kElementsPerPart, length / rows}) : 1,
          rows};
}

/// A warp sums along a row and a thread down a column. Enough of either fill the device.
Kept kept_on_gpu(int64_t elements, int64_t results, int64_t length, int64_t row) {
  const int64_t wanted = row == 1 ? 1 << 12 : 1 << 17;
  const int64_t least_each = row == 1 ? 512 : 32;
  const int64_t each = elements / results;
  if (each < 4 * least_each) return {};
  return {std::clamp<int64_t>(std::min({wanted / results, each / least_each, length}), 1,
                              row == 1 ? wanted : 256)};
}

/// A GPU runs each line of a scan on one thread, so long lines go in blocks: each block is scanned,
/// and then takes in the total of those before it.
Instruction* split_scan(Builder& b, const Instruction& op) {
  constexpr int64_t kBlock = 32;
  const auto [dim, reversed] = *as_scan(op);
  const int64_t length = op.shape.dims[dim];
  if (length <= 4 * kBlock || op.shape.count() / length >= 1 << 14) return nullptr;
  const auto flip = [&, dim = dim, reversed = reversed](Instruction* x) {
    return reversed ? b.add(kReverse, {x}, {attr::kDimensions({dim})}) : x;
  };
  const auto pad = [&](Instruction* x, PadDim edges) {
    return b.add(kPad, {x, op.operands[1]}, {attr::kPadding({{}, edges, {}})});
  };
  const auto scan = [&](Instruction* x) {
    Window window(x->shape.rank());
    const int64_t size = x->shape.dims[window.size() - 2];
    window[window.size() - 2] = {size, 1, size - 1};
    Instruction* whole =
        b.add(kReduceWindow, {x, op.operands[1]}, {attr::kWindow(window)}, {}, op.called);
    Instruction* blocked = split_scan(b, *whole);
    return blocked != nullptr ? blocked : whole;
  };
  const int64_t behind = row_major_strides(op.shape.dims)[dim];
  const int64_t before = op.shape.count() / length / behind;
  const int64_t blocks = ceil_div(length, kBlock);
  Instruction* padded =
      pad(b.reshape(flip(op.operands[0]), {before, length, behind}), {0, blocks * kBlock - length});
  Instruction* within = scan(b.reshape(padded, {before, blocks, kBlock, behind}));
  Instruction* totals =
      scan(b.reshape(b.slice(within, 2, kBlock - 1, kBlock), {before, blocks, behind}));
  Instruction* all =
      b.add(*simple_reducer(*op.called[0]),
            {within, b.broadcast(pad(totals, {1, -1}), within->shape.dims, {0, 1, 3})});
  return flip(b.reshape(b.slice(b.reshape(all, padded->shape.dims), 1, 0, length), op.shape.dims));
}

Instruction* split(Builder& b, Instruction& op) {
  const bool on_gpu = b.module().device != Device::kCpu;
  if (!can_split(op)) return nullptr;
  if (op.is(kReduceWindow)) return on_gpu ? split_scan(b, op) : nullptr;
  const Shape& input = op.operand_shape(0);
  Dims reduced = op.get(attr::kDimensions);
  if (reduced.empty()) return nullptr;
  std::ranges::sort(reduced);

  // The first run of reduced dimensions counts as one.
  const int64_t dim = reduced[0];
  int64_t end = dim;
  while (contains(reduced, end)) ++end;
  const Dims before = pick(input.dims, sequence(0, dim));
  const Dims behind = pick(input.dims, sequence(end, input.rank()));
  const int64_t length = product(pick(input.dims, sequence(dim, end)));
  const int64_t row = row_major_strides(input.dims)[reduced.back()];
  const Kept kept =
      (on_gpu ? kept_on_gpu : kept_on_cpu)(input.count(), op.shape.count(), length, row);
  const int64_t rows = end > reduced.back() ? kept.rows : 1;
  int64_t parts = std::max<int64_t>(kept.parts, 1);
  for (int64_t fewer = parts; fewer > kept.parts / 2 && length % (parts * rows) != 0; --fewer) {
    if (length % (fewer * rows) == 0) parts = fewer;
  }
  if (parts * rows == 1) return nullptr;

  const Opcode reducer = *simple_reducer(*op.called[0]);
  const auto reduce = [&](Instruction* rows_of, const Dims& middle, int64_t along) {
    Dims dims{along};
    for (const int64_t d : reduced) {
      if (d >= end) dims.push_back(d - end + dim + std::ssize(middle));
    }
    return b.reduce(b.reshape(rows_of, joined(joined(before, middle), behind)), op.operands[1],
                    dims, reducer);
  };
  Instruction* all = b.reshape(op.operands[0], joined(joined(before, {length}), behind));
  const int64_t even = length - length % (parts * rows);
  Instruction* partial =
      reduce(b.slice(all, dim, 0, even), {parts, even / parts / rows, rows}, dim + 1);
  Instruction* result = b.reduce(partial, op.operands[1], {dim, dim + 1}, reducer);
  if (even == length) return result;
  return b.add(reducer, {result, reduce(b.slice(all, dim, even, length), {length - even}, dim)});
}

}  // namespace

void split_reductions(Module& module) { rewrite(module, split); }

}  // namespace shoal::passes
