#include "passes/exchange.h"

#include "passes/formula.h"

#include "hlo/analysis.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;
using enum ElementType;

Instruction* call(Builder& b, Operation operation, const Instruction& like, Instructions operands,
                  Shape shape) {
  Attributes attributes = like;
  attributes.erase(attr::kDimensions.name);
  attributes.set(attr::kCustomCallTarget(std::string(graph_operator_for(operation).target)));
  attributes.set(attr::kHasSideEffect(true));
  return b.add_unchecked(kCustomCall, std::move(operands), std::move(attributes), std::move(shape),
                         like.called);
}

}  // namespace

Rows exchange(Builder& b, Operation operation, const Instruction& like, Rows input,
              const Lists& lists, int64_t bound) {
  Instructions operands{input.array, input.count};
  for (Instruction* list : lists)
    operands.push_back(list != nullptr ? b.convert(list, kS64) : stack(b, {}));
  Shape output = input.array->shape.with_dims(input.array->shape.dims);
  output.dims[0] = bound;
  Instruction* both =
      call(b, operation, like, operands, Shape::tuple({output, Shape::array(kS64)}));
  return {b.element(both, 0), b.element(both, 1)};
}

Instruction* send_with_shape(Builder& b, const Instruction& like, Instruction* array,
                             Instruction* peer, bool is_staged) {
  Instructions sizes;
  for (int64_t d = 0; d < array->shape.rank(); ++d) sizes.push_back(size_of(b, array, d));
  Instruction* ticket = call(b, Operation::kSend, like,
                             {array, stack(b, sizes), b.convert(peer, kS64)}, Shape::array(kS32));
  if (is_staged) ticket->set(kind_attribute(kind::kStaged));
  return ticket;
}

Instruction* receive_with_shape(Builder& b, const Instruction& like, const Shape& shape,
                                Instruction* peer) {
  Instruction* both =
      call(b, Operation::kRecv, like, {b.convert(peer, kS64)},
           Shape::tuple({shape.with_dims(shape.dims), Shape::array(kS64, {shape.rank()})}));
  both->set(attr::kIndex(shape.bounded));
  Instruction* array = b.element(both, 0);
  for (int64_t d = 0; d < shape.rank(); ++d) {
    if (shape.is_bounded(d)) array = with_size(b, array, d, entry_of(b, b.element(both, 1), d));
  }
  return array;
}

Instruction* size_of(Builder& b, Instruction* array, int64_t dim) {
  return b.add_unchecked(kGetDimensionSize, {array}, {attr::kDimensions({dim})},
                         Shape::array(kS64));
}

Instruction* with_size(Builder& b, Instruction* array, int64_t dim, Instruction* size) {
  return b.add_unchecked(kSetDimensionSize, {array, size}, {attr::kDimensions({dim})},
                         array->shape);
}

Instruction* stack(Builder& b, Instructions scalars) {
  if (scalars.empty()) return b.constant(Shape::array(kS64, {0}), {});
  for (Instruction*& scalar : scalars) scalar = b.reshape(scalar, {1});
  return b.concatenate(std::move(scalars), 0);
}

Instruction* own_entry(Builder& b, const Dims& by_rank) {
  const auto bytes = std::as_bytes(std::span(by_rank));
  Instruction* table = b.constant(Shape::array(ElementType::kS64, {std::ssize(by_rank)}),
                                  {bytes.begin(), bytes.end()});
  const Formula rank = Formula(b, b.add(Opcode::kReplicaId, {})) * b.module().partitions +
                       Formula(b, b.add(Opcode::kPartitionId, {}));
  return b.reshape(b.add(Opcode::kDynamicSlice, {table, rank}, {attr::kDynamicSliceSizes({1})}),
                   {});
}

Instruction* entry_of(Builder& b, Instruction* list, int64_t i) {
  return b.reshape(b.slice(list, 0, i, i + 1), {});
}

}  // namespace shoal::passes
