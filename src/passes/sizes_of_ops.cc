// Ops on arrays of varying size. Most just run on the padding too; the others first fill it with
// something harmless, or move elements past it.
#include "hlo/analysis.h"
#include "hlo/library_targets.h"
#include "hlo/size_origins.h"
#include "passes/sizes.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;
using enum ElementType;

class Op {
 public:
  Op(Builder& b, SizeTable& table, const Instruction& op)
      : b_(b), table_(table), op_(op), result_(first_array(op.shape)), operands_(op.operands) {}

  Instruction* resolve() {
    if (op_.is(kReshape)) return reshape();
    if (op_.is(kDynamicReshape)) return dynamic_reshape();
    if (op_.is(kConcatenate)) return concatenate();
    if (op_.is(kCustomCall)) return custom_call();
    for (int64_t d = 0; d < result_.rank(); ++d) {
      Sizes same;
      for (const auto [operand, dim] : origins_of(op_, result_, d))
        same.push_back(size(operand, dim));
      sizes_.push_back(table_.common(b_, same));
    }
    switch (op_.opcode) {
      case kConvolution:
        return convolution();
      case kDot:
        contract(op_.get(attr::kLhsContractingDims), op_.get(attr::kRhsContractingDims));
        return skipping_rows(finish());
      case kDynamicSlice:
        clamp_starts(1, result_.dims);
        return finish();
      case kDynamicUpdateSlice:
        return update();
      case kFft:
        expect_fixed(
            0, sequence(result_.rank() - std::ssize(op_.get(attr::kFftLength)), result_.rank()));
        return finish();
      case kGather:
        return skipping_rows(gather());
      case kPad:
        return pad();
      case kReduce:
        return skipping_rows(reduce(op_.get(attr::kDimensions)));
      case kReduceWindow:
        return reduce_window();
      case kReverse:
        return reverse();
      case kScatter:
        return scatter();
      case kSelectAndScatter:
        expect_fixed(0, windowed_dims());
        return finish();
      case kSlice:
        return slice();
      case kSort:
        return sort();
      case kBitcastConvert:
        expect_fixed(0, sequence(result_.rank(), op_.operand_shape(0).rank()));
        [[fallthrough]];
      case kBroadcast:
      case kMap:
      case kTranspose:
        return finish();
      default:
        if (!op_.is(OpClass::kElementwise)) refuse(op_, "cannot take arrays of varying size");
        return skipping_rows(finish());
    }
  }

 private:
  Instruction* size(int64_t operand, int64_t dim) const {
    return table_.of(op_.operands[operand])[dim];
  }
  Formula size_value(int64_t operand, int64_t dim) const {
    return table_.size(b_, op_.operands[operand], dim);
  }
  Formula formula(Instruction* value) const { return {b_, value}; }

  void expect_fixed(int64_t operand, const Dims& dims) const {
    for (const int64_t d : dims) {
      if (size(operand, d) != nullptr)
        refuse(op_, "the size of dimension {} of operand {} must not vary", d, operand);
    }
  }

  void mask(int64_t operand, const Dims& dims, Instruction* filler = nullptr) {
    operands_[operand] = table_.masked(b_, op_.operands[operand], dims, filler);
  }

  Instruction* with_sizes(Instruction* value) {
    if (value->shape.is_array()) return table_.set(b_, value, sizes_);
    Instructions results;
    for (int64_t i = 0; i < std::ssize(value->shape.elements); ++i)
      results.push_back(table_.set(b_, b_.element(value, i), sizes_));
    return b_.tuple(results);
  }
  Instruction* finish() { return with_sizes(b_.clone(op_, operands_)); }

  /// From here on, a set-dimension-size only tells a kernel that it may stop after so many rows.
  Instruction* skipping_rows(Instruction* value) {
    constexpr int64_t kLeastCount = 1024;
    if (value->shape.rank() == 0 || sizes_[0] == nullptr || b_.module().device != Device::kCpu ||
        (value->shape.count() < kLeastCount && op_.is(OpClass::kElementwise))) {
      return value;
    }
    return with_sizes(with_size(b_, value, 0, sizes_[0]));
  }

  /// Zeros on both sides, as the other might hold a NaN.
  void contract(const Dims& lhs, const Dims& rhs) {
    std::array sizes{Sizes(op_.operand_shape(0).rank()), Sizes(op_.operand_shape(1).rank())};
    for (size_t i = 0; i < lhs.size(); ++i)
      sizes[0][lhs[i]] = sizes[1][rhs[i]] = table_.common(b_, {size(0, lhs[i]), size(1, rhs[i])});
    for (const int side : {0, 1}) {
      if (Instruction* is_real = within(b_, op_.operand_shape(side).dims, sizes[side]))
        operands_[side] = formula(is_real).choose(formula(operands_[side]), 0);
    }
  }

  void slide_window(int64_t d, const WindowDim& window) {
    if (sizes_[d] == nullptr || window == WindowDim()) return;
    const Formula spare =
        ((formula(sizes_[d]) - 1) * window.lhs_dilation + 1).apply(kMaximum, 0) +
        (window.pad_low + window.pad_high - (window.size - 1) * window.rhs_dilation - 1);
    sizes_[d] = spare.is("GE", 0).choose(spare.apply(kDivide, window.stride) + 1, 0);
  }

  Dims windowed_dims() const {
    Dims dims = sequence(0, result_.rank());
    std::erase_if(dims, [&](int64_t d) { return op_.get(attr::kWindow)[d] == WindowDim(); });
    return dims;
  }

  Instruction* convolution() {
    const ConvLabels& labels = op_.get(attr::kDimLabels);
    const Dims spatial = sequence(2, result_.rank());
    const bool has_groups =
        op_.get_or(attr::kFeatureGroupCount, 1) * op_.get_or(attr::kBatchGroupCount, 1) > 1;
    expect_fixed(1, has_groups ? labels.kernel : pick(labels.kernel, spatial));
    if (has_groups) expect_fixed(0, {labels.input[1]});
    if (op_.get_or(attr::kBatchGroupCount, 1) > 1) expect_fixed(0, {labels.input[0]});
    contract({labels.input[1]}, {labels.kernel[1]});
    operands_[0] = table_.set(b_, operands_[0], table_.of(op_.operands[0]));
    operands_[0] = table_.masked(b_, operands_[0], pick(labels.input, spatial));
    for (const int64_t role : spatial)
      slide_window(labels.output[role], op_.get(attr::kWindow)[role - 2]);
    return finish();
  }

  /// As in XLA, the initial value is taken to change nothing.
  Instruction* reduce(const Dims& dims) {
    const int64_t count = std::ssize(operands_) / 2;
    Sizes sizes(op_.operand_shape(0).rank());
    for (const int64_t d : dims) {
      for (int64_t i = 0; i < count; ++i) sizes[d] = table_.common(b_, {sizes[d], size(i, d)});
    }
    Instruction* is_real = within(b_, op_.operand_shape(0).dims, sizes);
    for (int64_t i = 0; i < count && is_real != nullptr; ++i) {
      operands_[i] =
          b_.add(kSelect, {is_real, operands_[i],
                           b_.broadcast(neutral(operands_[count + i]), is_real->shape.dims)});
    }
    return finish();
  }

  /// Any initial value is right for a sum or a product.
  Instruction* neutral(Instruction* initial) const {
    const std::optional<Opcode> op = simple_reducer(*op_.called[0]);
    if (op != kAdd && op != kXor && op != kMultiply) return initial;
    return b_.fill(initial->shape, op == kMultiply ? 1 : 0);
  }

  Instruction* reduce_window() {
    for (int64_t d = 0; d < result_.rank(); ++d) slide_window(d, op_.get(attr::kWindow)[d]);
    return reduce(windowed_dims());
  }

  Instruction* pad() {
    Dims padded;
    for (int64_t d = 0; d < result_.rank(); ++d) {
      const PadDim& edges = op_.get(attr::kPadding)[d];
      if (sizes_[d] == nullptr || edges == PadDim()) continue;
      padded.push_back(d);
      slide_window(d, {1, 1, edges.low, edges.high, edges.interior + 1});
    }
    mask(0, padded, operands_[1]);
    return finish();
  }

  Instruction* slice() {
    Dims single;
    for (int64_t d = 0; d < result_.rank(); ++d) {
      const auto [start, limit, stride] = op_.get(attr::kSlice)[d];
      if (sizes_[d] == nullptr) {
        single.push_back(d);
      } else if (result_.dims[d] < op_.operand_shape(0).dims[d]) {
        const Formula length =
            formula(sizes_[d]).apply(kMinimum, limit).apply(kMaximum, start) - start;
        sizes_[d] = (length + (stride - 1)).apply(kDivide, stride);
      }
    }
    mask(0, single);
    return finish();
  }

  /// Makes room behind each dimension, so that no offset is clamped.
  Instruction* extended(Instruction* array, const Dims& room) const {
    Padding padding;
    for (const int64_t size : room) padding.push_back({0, size});
    return b_.add(kPad, {array, b_.fill(Shape::array(array->shape.type), 0)},
                  {attr::kPadding(padding)});
  }

  Instruction* reverse() {
    Dims room(result_.rank());
    Instructions starts(result_.rank(), size_constant(b_, 0));
    for (const int64_t d : op_.get(attr::kDimensions)) {
      if (sizes_[d] != nullptr)
        starts[d] = size_constant(b_, room[d] = result_.dims[d]) - formula(sizes_[d]);
    }
    return with_sizes(b_.add(kDynamicSlice,
                             joined({extended(b_.clone(op_, operands_), room)}, starts),
                             {attr::kDynamicSliceSizes(result_.dims)}));
  }

  /// Each part goes over the padding of the one before.
  Instruction* concatenate() {
    const int64_t dim = op_.get(attr::kDimensions)[0];
    Instructions starts(result_.rank(), size_constant(b_, 0));
    sizes_.resize(result_.rank());
    bool moves = false;
    for (int64_t i = 0; i < std::ssize(operands_); ++i) {
      moves |= size(i, dim) != nullptr;
      for (const int64_t d : other_dims(result_.rank(), {dim}))
        sizes_[d] = table_.common(b_, {sizes_[d], size(i, d)});
    }
    if (!moves) return finish();
    Instruction* all = b_.fill(result_, 0);
    for (int64_t i = 0; i < std::ssize(operands_); ++i) {
      all = b_.add(kDynamicUpdateSlice, joined({all, operands_[i]}, starts));
      starts[dim] = formula(starts[dim]) + size_value(i, dim);
    }
    sizes_[dim] = starts[dim];
    return with_sizes(all);
  }

  /// An index as an s64 that keeps its order.
  Formula as_size(Instruction* index) const {
    const Formula value = formula(index);
    return (index->shape.type == kU64 ? value.apply(kMinimum, INT64_MAX) : value).to(kS64);
  }

  void clamp_starts(int64_t first, const Dims& extents) {
    for (int64_t d = 0; d < std::ssize(extents); ++d) {
      if (size(0, d) != nullptr)
        operands_[first + d] =
            as_size(operands_[first + d]).apply(kMinimum, size_value(0, d) - extents[d]);
    }
  }

  Instruction* update() {
    const Dims& extents = op_.operand_shape(1).dims;
    if (!table_.varies(operands_[1])) {
      clamp_starts(2, extents);
      return finish();
    }
    Instructions starts;
    Slice whole;
    Dims room(extents.size());
    for (int64_t d = 0; d < result_.rank(); ++d) {
      starts.push_back(
          as_size(operands_[2 + d]).apply(kMinimum, size_value(0, d) - size_value(1, d)));
      whole.push_back({0, result_.dims[d]});
      room[d] = size(1, d) != nullptr ? extents[d] : 0;
    }
    Instruction* target = extended(operands_[0], room);
    Instruction* old =
        b_.add(kDynamicSlice, joined({target}, starts), {attr::kDynamicSliceSizes(extents)});
    Instruction* part =
        b_.add(kSelect, {within(b_, extents, table_.of(operands_[1])), operands_[1], old});
    return with_sizes(b_.add(kSlice, {b_.add(kDynamicUpdateSlice, joined({target, part}, starts))},
                             {attr::kSlice(whole)}));
  }

  /// The last start of a window of `extents` in each of the dimensions `started`, laid out like the
  /// indices.
  Formula last_starts(const Shape& indices, const Dims& started, const Dims& extents) const {
    Instructions lasts;
    for (const int64_t d : started) lasts.push_back((size_value(0, d) - extents[d]));
    const int64_t vector_dim = op_.get(attr::kIndexVectorDim);
    if (vector_dim == indices.rank()) return formula(lasts[0]).broadcast(indices.dims);
    return formula(stack(b_, lasts)).broadcast(indices.dims, {vector_dim});
  }

  bool any_varies(int64_t operand, const Dims& dims) const {
    return std::ranges::any_of(dims, [&](int64_t d) { return size(operand, d) != nullptr; });
  }

  void expect_whole_index_vectors(int64_t operand) const {
    const int64_t vector_dim = op_.get(attr::kIndexVectorDim);
    if (vector_dim < op_.operand_shape(operand).rank()) expect_fixed(operand, {vector_dim});
  }

  Instruction* gather() {
    expect_whole_index_vectors(1);
    const Dims& started = op_.get(attr::kStartIndexMap);
    if (any_varies(0, started)) {
      mask(0, started);  // A slice reaches the padding if there are too few rows.
      operands_[1] = as_size(operands_[1])
                         .apply(kMinimum, last_starts(op_.operand_shape(1), started,
                                                      op_.get(attr::kSliceSizes)));
    }
    return finish();
  }

  /// The updates in the padding get an index that is out of range, and so are dropped. A window of
  /// one element that lands in the target's padding does no harm.
  Instruction* scatter() {
    const int64_t count = std::ssize(operands_) / 2;
    const Shape& updates = op_.operand_shape(count + 1);
    const Dims& window = op_.get(attr::kUpdateWindowDims);
    const Dims spanned = other_dims(result_.rank(), joined(op_.get(attr::kInputBatchingDims),
                                                           op_.get(attr::kInsertedWindowDims)));
    expect_whole_index_vectors(count);
    for (size_t i = 0; i < window.size(); ++i) {
      if (updates.dims[window[i]] == result_.dims[spanned[i]] && sizes_[spanned[i]] != nullptr) {
        sizes_[spanned[i]] = table_.common(b_, {sizes_[spanned[i]], size(count + 1, window[i])});
        continue;
      }
      expect_fixed(count + 1, {window[i]});
      if (updates.dims[window[i]] > 1) expect_fixed(0, {spanned[i]});
    }
    const Shape& indices = op_.operand_shape(count);
    const Dims places = other_dims(updates.rank(), window);
    Sizes sizes(indices.rank());
    for (size_t i = 0;
         const int64_t d : other_dims(indices.rank(), {op_.get(attr::kIndexVectorDim)}))
      sizes[d] = table_.common(b_, {size(count, d), size(count + 1, places[i++])});
    if (Instruction* is_real = within(b_, indices.dims, sizes)) {
      if (op_.get(attr::kScatterDimsToOperandDims).empty()) refuse(op_, "needs indices");
      operands_[count] = formula(is_real).choose(as_size(operands_[count]), -1);
    }
    return finish();
  }

  /// The padding sorts last, by a key of its own.
  Instruction* sort() {
    const int64_t dim = op_.get(attr::kDimensions)[0];
    if (sizes_[dim] == nullptr) return finish();
    Sizes along(result_.rank());
    along[dim] = sizes_[dim];
    Instruction* is_real = b_.convert(within(b_, result_.dims, along), kS32);

    Computation* comparator = b_.module().make_computation(op_.called[0]->name);
    Builder c(b_.module(), *comparator);
    c.set_origin(op_);
    Instructions pairs;
    for (const Instruction* parameter : op_.called[0]->parameters)
      pairs.push_back(c.parameter(parameter->shape));
    const Formula left(c, c.parameter(Shape::array(kS32)));
    const Formula right(c, c.parameter(Shape::array(kS32)));
    comparator->root =
        left.is("GT", right) | (left.is("EQ", right) & Formula(c, c.map(*op_.called[0], pairs)[0]));
    Instruction* sorted = b_.add(kSort, joined(operands_, {is_real}), op_, {}, {comparator});
    Instructions results;
    for (int64_t i = 0; i < std::ssize(operands_); ++i)
      results.push_back(table_.set(b_, b_.element(sorted, i), sizes_));
    return op_.shape.is_tuple() ? b_.tuple(results) : results[0];
  }

  Instruction* reshape() {
    const Shape& operand = op_.operand_shape(0);
    sizes_.resize(result_.rank());
    bool moves = false;
    for (const Regrouped& group : regrouped_dims(operand.dims, result_.dims)) {
      if (!any_varies(0, group.from)) continue;
      if (group.to.empty()) refuse(op_, "drops dimension {}, whose size varies", group.from[0]);
      const int64_t dim = varying_dim(result_, group);
      moves |= dim != group.to[0] || any_varies(0, {group.from.begin() + 1, group.from.end()});
      Formula count = size_value(0, group.from[0]);
      for (const int64_t d : std::span(group.from).subspan(1)) count = count * size_value(0, d);
      const int64_t others = product(pick(result_.dims, group.to)) / result_.dims[dim];
      sizes_[dim] = others == 1 ? count : divided(b_, count, count.like(others));
    }
    return moves ? with_sizes(repacked()) : finish();
  }

  Instruction* dynamic_reshape() {
    const Formula zero = size_constant(b_, 0);
    Formula before = zero.like(1);
    Formula after = before;
    for (int64_t d = 0; d < op_.operand_shape(0).rank(); ++d) before = before * size_value(0, d);
    for (int64_t d = 0; d < result_.rank(); ++d) {
      const Formula bound = zero.like(result_.dims[d]);
      const bool varies = result_.is_bounded(d);
      const Formula size =
          formula(checked(b_, fmt::format("the size of dimension {}", d), as_size(operands_[d + 1]),
                          varies ? zero : bound, bound));
      sizes_.push_back(varies ? static_cast<Instruction*>(size) : nullptr);
      after = after * size;
    }
    checked(b_, "the number of elements", after, before, before)->set(attr::kHasSideEffect(true));
    return with_sizes(repacked());
  }

  /// Each element of the result fetches the operand's element of the same true number.
  Instruction* repacked() {
    const Shape& operand = op_.operand_shape(0);
    const Shape index = Shape::array(kS64, result_.dims);
    Formula number = formula(b_.fill(index, 0));
    for (int64_t d = 0; d < index.rank(); ++d) {
      const Formula extent =
          sizes_[d] != nullptr ? formula(sizes_[d]) : size_constant(b_, index.dims[d]);
      number = number * extent.broadcast(index.dims) + formula(b_.iota(index, d));
    }
    Formula offset = number.like(0);
    for (int64_t d = operand.rank() - 1; d >= 0; --d) {
      const Formula extent = size_value(0, d).broadcast(index.dims);
      offset = offset + number.apply(kRemainder, extent) * row_major_strides(operand.dims)[d];
      number = number.apply(kDivide, extent);
    }
    return b_.add(kGather, {b_.reshape(operands_[0], {operand.count()}), offset},
                  {attr::kCollapsedSliceDims({0}), attr::kStartIndexMap({0}),
                   attr::kIndexVectorDim(index.rank()), attr::kSliceSizes({1})});
  }

  Instruction* custom_call() {
    const std::string& name = op_.get(attr::kCustomCallTarget);
    if (graph_operator_named(name) != nullptr) return nullptr;  // It has the sizes as operands.
    if (name == target::kSort) return sort_by_keys();
    if (name != kKeepTarget) return call_handler();
    for (int64_t i = 0; i < std::ssize(operands_); ++i)
      mask(i, sequence(0, op_.operand_shape(i).rank()));
    return b_.clone(op_, operands_);
  }

  /// It is stable, so the padding stays last with the largest key.
  Instruction* sort_by_keys() {
    const int64_t dim = op_.get(attr::kDimensions)[0];
    sizes_ = table_.of(operands_[0]);
    for (int64_t i = 0; i < op_.get(attr::kIndex); ++i)
      mask(i, {dim}, b_.fill_integer(Shape::array(kU32), UINT32_MAX));
    if (sizes_[dim] != nullptr)
      sizes_[dim] = formula(sizes_[dim]).apply(kMinimum, result_.dims[dim]);
    return finish();
  }

  /// A handler sees the true number of rows, which its bounded results share. The call takes that
  /// as one more operand, and its `dimensions` count through its arrays to those that have it.
  Instruction* call_handler() {
    const Shapes results = op_.shape.leaves();
    Instruction* rows = nullptr;
    Dims resized;
    int64_t bound = 0;
    for (int64_t i = 0; i < std::ssize(operands_); ++i) {
      if (!table_.varies(operands_[i])) continue;
      expect_fixed(i, sequence(1, op_.operand_shape(i).rank()));
      rows = table_.common(b_, {rows, size(i, 0)});
      bound = op_.operand_shape(i).dims[0];
      resized.push_back(i);
    }
    for (int64_t i = 0; i < std::ssize(results); ++i) {
      if (results[i].bounded == 0) continue;
      if (results[i].bounded > 1 || results[i].dims[0] < bound)
        refuse(op_, "{} cannot have as many rows as the operands", to_string(results[i]));
      resized.push_back(std::ssize(operands_) + i);
    }
    Instruction* call = b_.clone(op_, joined(operands_, {rows}));
    call->set(attr::kDimensions(resized));
    Instructions values;
    for (int64_t i = 0; i < std::ssize(results); ++i) {
      Sizes sizes(results[i].rank());
      if (results[i].bounded != 0) sizes[0] = rows;
      values.push_back(table_.set(b_, op_.shape.is_tuple() ? b_.element(call, i) : call, sizes));
    }
    return op_.shape.is_tuple() ? b_.tuple(values) : values[0];
  }

  Builder& b_;
  SizeTable& table_;
  const Instruction& op_;
  const Shape& result_;
  Instructions operands_;
  Sizes sizes_;  // Of the result.
};

}  // namespace

Instruction* resolve_computing_op(Builder& b, SizeTable& table, const Instruction& op) {
  return Op(b, table, op).resolve();
}

}  // namespace shoal::passes
