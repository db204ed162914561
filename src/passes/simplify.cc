#include <cstring>

#include "base/scalar.h"
#include "hlo/analysis.h"
#include "hlo/builder.h"
#include "hlo/indexing.h"
#include "passes/formula.h"
#include "passes/passes.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;

bool is_empty(const Instruction* array) {
  return array->shape.is_array() && array->shape.count() == 0;
}

Instruction* tuple_or_one(Builder& b, const Shape& shape, const Instructions& values) {
  return shape.is_tuple() ? b.tuple(values) : values[0];
}

/// After this, no generated kernel has an operand or a result without elements.
Instruction* remove_empty_arrays(Builder& b, Instruction& op) {
  if (op.is(kParameter) || op.is(kConstant) || has_side_effect(op)) return nullptr;
  if (is_empty(&op)) return b.constant(op.shape, {});
  if (std::ranges::none_of(op.operands, is_empty) && first_array(op.shape).count() > 0)
    return nullptr;
  const int64_t half = std::ssize(op.operands) / 2;
  switch (op.opcode) {
    case kConcatenate:
      std::erase_if(op.operands, is_empty);
      return b.concatenate(op.operands, op.get(attr::kDimensions)[0]);
    case kPad:
      return b.broadcast(op.operands[1], op.shape.dims);
    case kConvolution:
    case kDot:
      return b.fill(op.shape, 0);
    case kGather:
      return is_empty(op.operands[0]) ? b.fill(op.shape, 0) : nullptr;
    case kDynamicUpdateSlice:
      return op.operands[0];
    case kScatter:
      if (!is_empty(op.operands[0]) && !is_empty(op.operands.back())) return nullptr;
      return tuple_or_one(b, op.shape, {op.operands.begin(), op.operands.begin() + half});
    case kReduce:
    case kReduceWindow: {
      Instructions initial(op.operands.begin() + half, op.operands.end());
      for (Instruction*& value : initial) value = b.broadcast(value, first_array(op.shape).dims);
      return tuple_or_one(b, op.shape, initial);
    }
    default:
      return nullptr;
  }
}

Instruction* simplify_constant(Builder& b, const Instruction& op) {
  const std::vector<std::byte>& bytes = *op.literal;
  const size_t size = bytes_of(op.shape.type);
  if (op.shape.is_scalar() || bytes.empty() ||
      std::memcmp(bytes.data(), bytes.data() + size, bytes.size() - size) != 0) {
    return nullptr;
  }
  return b.broadcast(b.constant(op.shape.with_dims({}), {bytes.data(), bytes.data() + size}),
                     op.shape.dims);
}

/// Whether the dimensions that have more than one element keep their order.
bool keeps_order(Dims order, const Dims& sizes) {
  std::erase_if(order, [&](int64_t dim) { return sizes[dim] == 1; });
  return std::ranges::is_sorted(order);
}

Instruction* reshape(Builder& b, Instruction* operand, const Dims& dims) {
  return b.reshape(operand->is(kReshape) ? operand->operands[0] : operand, dims);
}

Instruction* simplify_transpose(Builder& b, Instruction* operand, const Dims& order) {
  if (operand->is(kTranspose)) {
    return simplify_transpose(b, operand->operands[0],
                              pick(operand->get(attr::kDimensions), order));
  }
  if (keeps_order(order, operand->shape.dims))
    return reshape(b, operand, pick(operand->shape.dims, order));
  return b.transpose(operand, order);
}

Instruction* simplify_broadcast(Builder& b, const Instruction& op) {
  Instruction* operand = op.operands[0];
  const Dims& dimensions = op.get(attr::kDimensions);
  if (operand->shape.count() == op.shape.count() && !operand->shape.is_scalar()) {
    const Dims order = joined(dimensions, other_dims(op.shape.rank(), dimensions));
    return simplify_transpose(b, reshape(b, operand, pick(op.shape.dims, order)),
                              inverse_permutation(order));
  }
  if (op.shape.is_scalar()) return operand;
  if (!operand->is(kBroadcast)) return nullptr;
  return b.broadcast(operand->operands[0], op.shape.dims,
                     pick(dimensions, operand->get(attr::kDimensions)));
}

/// A slice that lies within one operand of a concatenate.
Instruction* slice_of_concatenate(Builder& b, const Instruction& op) {
  const Instruction& whole = *op.operands[0];
  const int64_t dim = whole.get(attr::kDimensions)[0];
  Slice slice = op.get(attr::kSlice);
  for (Instruction* part : whole.operands) {
    const int64_t size = part->shape.dims[dim];
    if (slice[dim].start >= 0 && slice[dim].limit <= size) {
      return part->shape == op.shape ? part : b.add(kSlice, {part}, {attr::kSlice(slice)});
    }
    slice[dim].start -= size;
    slice[dim].limit -= size;
  }
  return nullptr;
}

/// Offsets that can only be 0 become constants; with constants alone, the slice is static.
Instruction* simplify_offsets(Builder& b, Instruction& op) {
  const Dims extents = extra_extents(op);
  const size_t first = op.operands.size() - extents.size();
  if (product(extents) == 1) return op.operands[first - 1];
  Slice slice;
  for (size_t d = 0; d < extents.size(); ++d) {
    Instruction*& offset = op.operands[first + d];
    if (extents[d] == 1 && !offset->is(kConstant)) offset = b.fill(offset->shape, 0);
    if (const std::optional<int64_t> value = integer_constant(*offset)) {
      const int64_t start = std::clamp<int64_t>(*value, 0, extents[d] - 1);
      slice.push_back({start, start + op.shape.dims[d]});
    }
  }
  if (!op.is(kDynamicSlice) || slice.size() < extents.size()) return nullptr;
  return b.add(kSlice, {op.operands[0]}, {attr::kSlice(slice)});
}

Instruction* simplify_arithmetic(Builder& b, const Instruction& op) {
  Instruction* lhs = op.operands[0];
  Instruction* rhs = op.operands[1];
  if (op.is(kPower) && is_filled_with(*rhs, 2)) return b.add(kMultiply, {lhs, lhs});
  // Adding 0 to a float turns -0 into 0.
  if (op.is(kAdd) && !is_integer(op.shape.type)) return nullptr;
  const double neutral = op.is(kAdd) ? 0 : 1;
  if (is_filled_with(*rhs, neutral)) return lhs;
  return (op.is(kAdd) || op.is(kMultiply)) && is_filled_with(*lhs, neutral) ? rhs : nullptr;
}

/// A sum of copies is a product.
Instruction* sum_of_broadcast(Builder& b, const Instruction& op) {
  const Instruction& copies = *op.operands[0];
  const ElementType type = op.shape.type;
  if (simple_reducer(*op.called[0]) != kAdd || is_narrow_float(type) || is_complex(type) ||
      type == ElementType::kPred) {
    return nullptr;
  }
  const Dims& places = copies.get(attr::kDimensions);
  const Dims kept = other_dims(copies.shape.rank(), op.get(attr::kDimensions));
  Dims reduced;
  Dims new_places;
  int64_t times = copies.shape.count() / op.shape.count();
  for (int64_t d = 0; d < std::ssize(places); ++d) {
    if (const auto at = std::ranges::find(kept, places[d]); at != kept.end()) {
      new_places.push_back(at - kept.begin());
    } else {
      reduced.push_back(d);
      times /= copies.shape.dims[places[d]];
    }
  }
  if (times == 1) return nullptr;
  Instruction* once = copies.operands[0];
  Instruction* products = b.add(kMultiply, {once, b.fill_integer(once->shape, times)});
  return b.broadcast(b.reduce(products, op.operands[1], reduced, kAdd), op.shape.dims, new_places);
}

/// Dimensions of size 1 would hide which dimension is minor.
Instruction* simplify_reduce(Builder& b, const Instruction& op) {
  const Dims& sizes = op.operand_shape(0).dims;
  if (!op.shape.is_array() || !contains(sizes, 1)) return nullptr;
  Dims kept;
  Dims reduced;
  for (int64_t d = 0; d < std::ssize(sizes); ++d) {
    if (sizes[d] == 1) continue;
    if (contains(op.get(attr::kDimensions), d)) reduced.push_back(std::ssize(kept));
    kept.push_back(sizes[d]);
  }
  return b.reshape(b.add(kReduce, {reshape(b, op.operands[0], kept), op.operands[1]},
                         {attr::kDimensions(reduced)}, {}, op.called),
                   op.shape.dims);
}

/// A scatter of one large window, as `x.at[1:-1].set(...)` gives, is an update that threads can
/// share. Out of range, it writes back what was there.
Instruction* simplify_scatter(Builder& b, const Instruction& op) {
  constexpr int64_t kLeastCount = 1024;
  const Dims& started = op.get(attr::kScatterDimsToOperandDims);
  if (!op.shape.is_array() || op.operand_shape(1).count() != std::ssize(started) ||
      op.operand_shape(2).count() < kLeastCount || started.empty() ||
      !op.get(attr::kInputBatchingDims).empty()) {
    return nullptr;
  }
  Dims sizes = pick(op.operand_shape(2).dims, op.get(attr::kUpdateWindowDims));
  Dims inserted = op.get(attr::kInsertedWindowDims);
  std::ranges::sort(inserted);
  for (const int64_t dim : inserted) sizes.insert(sizes.begin() + dim, 1);

  const Shape scalar = Shape::array(ElementType::kS64);
  Instruction* indices = b.reshape(b.convert(op.operands[1], scalar.type), {std::ssize(started)});
  Instructions starts(sizes.size(), b.fill(scalar, 0));
  Formula fits(b, b.fill(Shape::array(ElementType::kPred), 1));
  for (int64_t i = 0; const int64_t dim : started) {
    const Formula start(b, starts[dim] = b.reshape(b.slice(indices, 0, i, i + 1), {}));
    fits = fits & start.is("GE", 0) & start.is("LE", op.shape.dims[dim] - sizes[dim]);
    ++i;
  }
  Instruction* old =
      b.add(kDynamicSlice, joined({op.operands[0]}, starts), {attr::kDynamicSliceSizes(sizes)});
  const Formula combined(b, b.map(*op.called[0], {old, b.reshape(op.operands[2], sizes)})[0]);
  Instruction* update = fits.broadcast(sizes).choose(combined, Formula(b, old));
  return b.add(kDynamicUpdateSlice, joined({op.operands[0], update}, starts));
}

Instruction* simplify_one(Builder& b, Instruction& op) {
  if (Instruction* replacement = remove_empty_arrays(b, op)) return replacement;
  if (op.is(kConstant)) return simplify_constant(b, op);
  if (op.operands.empty()) return nullptr;
  Instruction* first = op.operands[0];
  const bool only_moves = op.is(kReshape) || op.is(kTranspose) || op.is(kSlice) ||
                          op.is(kReverse) || op.is(kDynamicSlice) || op.is(kGather);
  if (only_moves && first->is(kBroadcast) && first->operand_shape(0).is_scalar()) {
    return b.broadcast(first->operands[0], op.shape.dims);
  }
  switch (op.opcode) {
    case kGetTupleElement:
      return first->is(kTuple) ? first->operands[op.get(attr::kIndex)] : nullptr;
    case kBitcastConvert:
    case kConvert:
    case kCopy:
      return first->shape == op.shape ? first : nullptr;
    case kReshape:
      if (first->shape.is_scalar()) return b.broadcast(first, op.shape.dims);
      return first->is(kReshape) || first->shape == op.shape ? reshape(b, first, op.shape.dims)
                                                             : nullptr;
    case kTranspose:
      return simplify_transpose(b, first, op.get(attr::kDimensions));
    case kBroadcast:
      return simplify_broadcast(b, op);
    case kSlice:
      if (first->shape == op.shape) return first;
      return first->is(kConcatenate) ? slice_of_concatenate(b, op) : nullptr;
    case kReduce: {
      Instruction* product = first->is(kBroadcast) ? sum_of_broadcast(b, op) : nullptr;
      return product != nullptr ? product : simplify_reduce(b, op);
    }
    case kScatter:
      return simplify_scatter(b, op);
    case kPad:
      return std::ranges::count(op.get(attr::kPadding), PadDim()) == op.shape.rank() ? first
                                                                                     : nullptr;
    case kConcatenate:
      return op.operands.size() == 1 ? first : nullptr;
    case kDynamicSlice:
    case kDynamicUpdateSlice:
      return simplify_offsets(b, op);
    case kSelect:
      if (is_filled_with(*first, 1) || op.operands[1] == op.operands[2]) return op.operands[1];
      return is_filled_with(*first, 0) ? op.operands[2] : nullptr;
    case kAdd:
    case kDivide:
    case kMultiply:
    case kPower:
      return simplify_arithmetic(b, op);
    default:
      return nullptr;
  }
}

}  // namespace

void simplify(Module& module) { rewrite(module, simplify_one); }

}  // namespace shoal::passes
