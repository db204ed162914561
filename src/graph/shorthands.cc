// The common ops, after NumPy.
#include <cmath>

#include "graph/state.h"
#include "hlo/graph_operators.h"
#include "hlo/size_origins.h"

namespace shoal {
namespace {

using namespace hlo;
using enum Opcode;
using enum ElementType;

int64_t rank_of(const Value& x) { return std::ssize(x.type().dims); }

int64_t dim_of(const Value& x, int64_t dim) {
  if (dim < -rank_of(x) || dim >= rank_of(x))
    bad_input("{} has no dimension {}", to_string(x.type()), dim);
  return dim < 0 ? dim + rank_of(x) : dim;
}

Instruction* neutral_element(Builder& b, Opcode op, ElementType type) {
  const Shape scalar = Shape::array(type);
  if (op == kAdd || op == kMultiply) return b.fill(scalar, op == kAdd ? 0 : 1);
  if (is_float(type)) {
    const FloatFormat& format = info(type).format;
    const bool has_infinity = format.nan == NanEncoding::kIeee;
    if (!has_infinity)
      bad_input("{} has no infinity for a minimum or maximum to start from", name_of(type));
    return b.fill(scalar, op == kMinimum ? HUGE_VAL : -HUGE_VAL);
  }
  const uint64_t lowest = is_signed(type) ? uint64_t{1} << (info(type).bits - 1) : 0;
  return b.fill_integer(scalar, static_cast<int64_t>(op == kMinimum ? ~lowest : lowest));
}

}  // namespace

Value Graph::convert(const Value& x, ElementType type) {
  return state_->value(
      state_->builder("convert").convert(state_->node(x), graph::shape_of({type}).type));
}

Value Graph::matmul(const Value& a, const Value& b) {
  const Dims batch = sequence(0, rank_of(a) == rank_of(b) ? rank_of(a) - 2 : 0);
  if (rank_of(b) > 2 && batch.empty())
    bad_input("matmul: the batches of {} and {} differ", to_string(a.type()), to_string(b.type()));
  return state_->value(state_->builder("matmul").add(
      kDot, state_->nodes({a, b}),
      {attr::kLhsBatchDims(batch), attr::kRhsBatchDims(batch),
       attr::kLhsContractingDims({dim_of(a, -1)}),
       attr::kRhsContractingDims({dim_of(b, rank_of(b) > 1 ? -2 : -1)})}));
}

Value Graph::reduce(const Value& x, Dims dims, Reduction reduction) {
  const auto* known = std::ranges::find(kGraphReductions, reduction, &GraphReduction::reduction);
  if (known == std::end(kGraphReductions))
    bad_input("the reduction is '{}', not sum, prod, min or max", name_of(reduction));
  for (int64_t& dim : dims) dim = dim_of(x, dim);
  Builder b = state_->builder("reduce");
  return state_->value(b.reduce(state_->node(x), neutral_element(b, known->opcode, x.type().type),
                                std::move(dims), known->opcode));
}

Value Graph::cumsum(const Value& x, int64_t dim) {
  const ArrayType& type = x.type();
  const int64_t length = type.dims[dim = dim_of(x, dim)];
  if (length == 0) return x;
  hlo::Window window(type.dims.size());
  window[dim] = {length, 1, length - 1};
  Builder b = state_->builder("cumsum");
  return state_->value(b.add(kReduceWindow, {state_->node(x), neutral_element(b, kAdd, type.type)},
                             {attr::kWindow(window)}, {}, {b.binary_computation(kAdd, type.type)}));
}

Value Graph::reshape(const Value& x, Dims dims) {
  ArrayType type{x.type().type, std::move(dims)};
  if (const auto rest = std::ranges::find(type.dims, -1); rest != type.dims.end()) {
    *rest = 1;
    *rest = product(x.type().dims) / std::max<int64_t>(graph::shape_of(type).count(), 1);
    // It varies in place of the first dimension that would.
    const Shape inferred = state_->builder("reshape")
                               .add(kReshape, {state_->node(x)}, {}, graph::shape_of(type))
                               ->shape;
    for (const Regrouped& group : regrouped_dims(x.type().dims, type.dims)) {
      if (contains(group.to, rest - type.dims.begin()) && inferred.is_bounded(group.to[0]))
        type.bounded = 1U << (rest - type.dims.begin());
    }
  }
  return op("reshape", {x}, {}, {type})[0];
}

Value Graph::transpose(const Value& x, Dims order) {
  for (int64_t& dim : order) dim = dim_of(x, dim);
  return state_->value(state_->builder("transpose").transpose(state_->node(x), std::move(order)));
}

Value Graph::slice(const Value& x, int64_t start, int64_t stop, int64_t dim) {
  return state_->value(
      state_->builder("slice").slice(state_->node(x), dim_of(x, dim), start, stop));
}

Value Graph::concatenate(const Values& parts, int64_t dim) {
  if (parts.empty()) bad_input("concatenate needs an array");
  return state_->value(
      state_->builder("concatenate").concatenate(state_->nodes(parts), dim_of(parts[0], dim)));
}

Value Graph::take(const Value& x, const Value& indices) {
  Dims sizes = x.type().dims;
  sizes[dim_of(x, 0)] = std::min<int64_t>(sizes[dim_of(x, 0)], 1);
  const int64_t batch = rank_of(indices);
  return state_->value(state_->builder("take").add(
      kGather, state_->nodes({x, indices}),
      {attr::kOffsetDims(sequence(batch, batch + rank_of(x) - 1)), attr::kCollapsedSliceDims({0}),
       attr::kStartIndexMap({0}), attr::kIndexVectorDim(batch), attr::kSliceSizes(sizes)}));
}

Value Graph::scatter_add(const Value& x, const Value& indices, const Value& rows) {
  const int64_t batch = rank_of(indices);
  Builder b = state_->builder("scatter_add");
  return state_->value(b.add(
      kScatter, state_->nodes({x, indices, rows}),
      {attr::kUpdateWindowDims(sequence(batch, rank_of(rows))), attr::kInsertedWindowDims({0}),
       attr::kScatterDimsToOperandDims({0}), attr::kIndexVectorDim(batch)},
      {}, {b.binary_computation(kAdd, x.type().type)}));
}

Value Graph::argsort(const Value& x) {
  const ElementType type = x.type().type;
  const int64_t last = dim_of(x, -1);
  const Body less = [&](const Values& pairs) {
    return op("compare", {pairs[0], pairs[1]},
              is_float(type) ? "direction=LT, type=TOTALORDER" : "direction=LT");
  };
  Value keys = x;
  if (is_float(type)) {  // As in NumPy, every NaN comes last, and the zeros are equal.
    const Value is_number = shoal::apply("compare", x, x, "direction=EQ");
    keys = op("select", {is_number, x, fill({type, x.type().dims}, NAN)})[0];
    keys = op("select", {shoal::apply("compare", x, 0, "direction=EQ"),
                         fill({type, x.type().dims}, 0), keys})[0];
  }
  return op("sort", {keys, iota({kS32, x.type().dims}, last)},
            fmt::format("dimensions={{{}}}, is_stable=true", last), {},
            {{{type, type, kS32, kS32}, less}})[1];
}

Value Graph::size(const Value& x, int64_t dim) {
  return op("get-dimension-size", {x}, fmt::format("dimensions={{{}}}", dim_of(x, dim)))[0];
}

Value Graph::resize(const Value& x, const Value& size, int64_t dim) {
  // A wide size stays out of range, where converting would wrap it.
  const ElementType type = size.type().type;
  Value narrow = size;
  if (is_integer(type) && bytes_of(type) == 8)
    narrow = shoal::apply("minimum", is_signed(type) ? shoal::apply("maximum", size, -1) : size,
                          INT32_MAX);
  return op("set-dimension-size", {x, is_integer(type) ? convert(narrow, kS32) : size},
            fmt::format("dimensions={{{}}}", dim_of(x, dim)))[0];
}

Value apply(std::string_view name, const Value& a, const Value& b, std::string_view attributes) {
  return a.graph().op(name, {a, b}, attributes)[0];
}
Value apply(std::string_view name, const Value& a, long double b, std::string_view attributes) {
  return shoal::apply(name, a, a.graph().fill({a.type().type}, b), attributes);
}
Value apply(std::string_view name, long double a, const Value& b, std::string_view attributes) {
  return shoal::apply(name, b.graph().fill({b.type().type}, a), b, attributes);
}

}  // namespace shoal
