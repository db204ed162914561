#include <map>

#include "hlo/analysis.h"
#include "passes/exchange.h"
#include "passes/formula.h"
#include "passes/passes.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;

/// The sizes before, at and behind `dim`.
Dims around(const Shape& shape, int64_t dim) {
  const std::span<const int64_t> dims = shape.dims;
  return {product(dims.first(dim)), product(dims.subspan(dim))};
}

/// Cuts `dim` into `members` blocks, and gives [members, the rest].
Instruction* to_blocks(Builder& b, Instruction* array, int64_t dim, int64_t members) {
  const Dims sizes = around(array->shape, dim);
  return b.transpose(b.reshape(array, {sizes[0], members, sizes[1] / members}), {1, 0, 2});
}

Instruction* from_blocks(Builder& b, Instruction* blocks, const Shape& shape) {
  return b.reshape(b.transpose(blocks, {1, 0, 2}), shape.dims);
}

Instruction* lay_out_along_dimension(Builder& b, const Instruction& op, int64_t members) {
  const int64_t dim = op.get(attr::kDimensions)[0];
  const Shapes results = op.shape.leaves();
  Instructions operands = op.operands;
  Shapes shapes;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!op.is(kAllGather)) operands[i] = to_blocks(b, operands[i], dim, members);
    const Dims sizes = around(results[i], dim);
    shapes.push_back(op.is(kReduceScatter)
                         ? results[i]
                         : results[i].with_dims({members, sizes[0], sizes[1] / members}));
  }
  Instruction* moved = b.clone(op, operands);
  moved->shape = Shape::of_results(shapes);
  moved->erase(attr::kDimensions.name);
  if (op.is(kReduceScatter)) return moved;
  Instructions values = b.results(moved);
  for (size_t i = 0; i < values.size(); ++i) values[i] = from_blocks(b, values[i], results[i]);
  return op.shape.is_tuple() ? b.tuple(values) : values[0];
}

/// An all-to-all's groups may differ in size, and so in how they cut it. Each size gets a call of
/// its own, and each rank takes the result of the one that it is in.
Instruction* lay_out_each_size(Builder& b, const Instruction& op) {
  std::map<int64_t, Groups> by_size;
  Dims sizes(b.module().ranks());
  for (const Dims& group : op.get(attr::kReplicaGroups)) {
    by_size[std::ssize(group)].push_back(group);
    for (const int64_t rank : group) sizes[rank] = std::ssize(group);
  }
  Instruction* chosen = nullptr;
  for (const auto& [size, groups] : by_size) {
    Instruction alike = op;
    alike.set(attr::kReplicaGroups(groups));
    Instruction* result = lay_out_along_dimension(b, alike, size);
    chosen = chosen == nullptr ? result
                               : Formula(b, own_entry(b, sizes))
                                     .is("EQ", size)
                                     .broadcast(op.shape.dims)
                                     .choose({b, result}, Formula(b, chosen));
  }
  return chosen;
}

Instruction* stack_all_to_all(Builder& b, const Instruction& op) {
  const Shape& block = op.operand_shape(0);
  Instructions rows;
  for (Instruction* operand : op.operands) rows.push_back(b.reshape(operand, {1, block.count()}));
  Instruction* moved = b.clone(op, {b.concatenate(rows, 0)});
  moved->shape = moved->operand_shape(0);
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    rows[i] = b.reshape(b.slice(moved, 0, i, i + 1), block.dims);
  return op.shape.is_tuple() ? b.tuple(rows) : rows[0];
}

}  // namespace

void lay_out_collectives(Module& module) {
  rewrite(module, [](Builder& b, Instruction& op) -> Instruction* {
    if (op.is(kRaggedAllToAll)) {
      for (size_t i = 2; i < op.operands.size(); ++i)
        op.operands[i] = b.convert(op.operands[i], ElementType::kS64);
    }
    if (op.is(kAllToAll) && op.get(attr::kDimensions).empty()) return stack_all_to_all(b, op);
    if (op.is(kAllToAll) && op.shape.is_array()) return lay_out_each_size(b, op);
    if (!op.is(kAllToAll) && !op.is(kAllGather) && !op.is(kReduceScatter)) return nullptr;
    return lay_out_along_dimension(b, op, std::ssize(op.get(attr::kReplicaGroups)[0]));
  });
}

}  // namespace shoal::passes
