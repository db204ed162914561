// Collectives on arrays of varying size. Where rows vary, only real ones move. Otherwise the
// padding goes too, and the sizes go in a call of their own.
#include "hlo/analysis.h"
#include "passes/sizes.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;
using enum ElementType;

/// Another op among the same ranks, on s64 sizes.
Instruction* on_sizes(Builder& b, const Instruction& op, Opcode opcode, Instruction* sizes,
                      Dims dims) {
  Instruction* call = b.add_unchecked(opcode, {sizes}, op, Shape::array(kS64, std::move(dims)));
  if (opcode != op.opcode || opcode == kAllReduce) call->erase(attr::kRoot.name);
  call->erase(attr::kDimensions.name);
  if (opcode == kAllGather) call->set(attr::kDimensions({0}));
  if (opcode == kAllReduce) call->called = {b.binary_computation(kMaximum, kS64)};
  return call;
}

/// Where the array's dimension `dim` is the only one to vary. Null if this op has no such form.
Instruction* exchange_rows(Builder& b, SizeTable& table, const Instruction& op, Instruction* array,
                           const Shape& result, int64_t dim) {
  const bool is_along = op.get(attr::kDimensions) == Dims{dim};
  if ((!op.called.empty() && !simple_reducer(*op.called[0])) ||
      !(op.is(kAllReduce) || op.is(kCollectiveBroadcast) ||
        (is_along && (op.is(kAllGather) || op.is(kReduceScatter))))) {
    return nullptr;
  }
  const Dims members{std::ssize(op.get(attr::kReplicaGroups)[0])};
  const Dims order = joined({dim}, other_dims(result.rank(), {dim}));
  Rows rows{b.transpose(array, order), table.of(array)[dim]};
  Operation operation = op.has(attr::kRoot) ? Operation::kReduce : Operation::kAllReduce;
  Lists lists{};
  if (op.is(kCollectiveBroadcast)) {
    operation = Operation::kBroadcast;
    rows.count = on_sizes(b, op, op.opcode, rows.count, {});
  } else if (op.is(kAllGather)) {
    operation = Operation::kAllGatherV;
    lists[2] = on_sizes(b, op, kAllGather, b.reshape(rows.count, {1}), members);
  } else if (op.is(kReduceScatter)) {
    operation = Operation::kReduceScatterV;
    lists[0] = divided(b, {b, rows.count}, size_constant(b, members[0])).broadcast(members);
  }
  const Rows got = exchange(b, operation, op, rows, lists, result.dims[dim]);
  Sizes sizes(result.rank());
  sizes[dim] = operation <= Operation::kBroadcast ? rows.count : got.count;
  return table.set(b, b.transpose(got.array, inverse_permutation(order)), sizes);
}

Instruction* exchange_padded(Builder& b, SizeTable& table, const Instruction& op,
                             Instruction* array, const Shape& result) {
  Sizes sizes = table.of(array);
  for (int64_t d = 0; d < std::ssize(sizes); ++d) {
    if (sizes[d] == nullptr) continue;
    if (contains(op.get(attr::kDimensions), d))
      refuse(op, "the size of dimension {} must not vary here", d);
    if (op.is(kCollectivePermute) || op.is(kCollectiveBroadcast)) {
      sizes[d] = on_sizes(b, op, op.opcode, sizes[d], {});
      continue;
    }
    Instruction* largest = on_sizes(b, op, kAllReduce, sizes[d], {});
    sizes[d] = checked(b, fmt::format("the size of dimension {}, which the ranks share,", d),
                       sizes[d], largest, largest);
    sizes[d]->set(attr::kHasSideEffect(true));
  }
  Instruction* call = b.clone(op, {array});
  call->shape = result;
  return table.set(b, call, sizes);
}

/// For each rank, the other end of the pair in which it is the source (side 0) or the target.
Instruction* peer_of(Builder& b, const Groups& pairs, int side) {
  Dims peers(b.module().ranks(), -1);
  for (const Dims& pair : pairs) peers[pair[side]] = pair[1 - side];
  return own_entry(b, peers);
}

}  // namespace

Instruction* resolve_collective(Builder& b, SizeTable& table, const Instruction& op) {
  if (op.is(kSendDone)) return nullptr;
  if (op.is(kRaggedAllToAll))
    return table.set(b, b.clone(op, op.operands), table.of(op.operands[1]));
  if (op.is(kSend) || op.is(kRecvDone) || (op.is(kAllToAll) && op.get(attr::kDimensions).empty()))
    refuse(op, "cannot take arrays of varying size in this form");
  const Shapes shapes = op.shape.leaves();
  Instructions results(shapes.size());
  Dims fixed;
  for (int64_t i = 0; i < std::ssize(shapes); ++i) {
    const Sizes sizes = table.of(op.operands[i]);
    const auto varying = std::ranges::count_if(sizes, std::identity());
    if (varying == 0) fixed.push_back(i);
    if (varying == 1) {
      results[i] = exchange_rows(b, table, op, op.operands[i], shapes[i],
                                 std::ranges::find_if(sizes, std::identity()) - sizes.begin());
    }
    if (varying > 0 && results[i] == nullptr)
      results[i] = exchange_padded(b, table, op, op.operands[i], shapes[i]);
  }
  if (!fixed.empty()) {
    Instruction* rest = b.clone(op, pick(op.operands, fixed));
    rest->shape = Shape::of_results(pick(shapes, fixed));
    for (size_t i = 0; Instruction * result : b.results(rest)) results[fixed[i++]] = result;
  }
  return op.shape.is_tuple() ? b.tuple(results) : results[0];
}

void send_bounded_arrays_with_shapes(Module& module) {
  // No graph has a negative tag, and HLO's other transfers have tag -2.
  const Instruction like{{attr::kReplicaGroups({sequence(0, module.ranks())}), attr::kTag(-1)}};
  rewrite(module, [&](Builder& b, Instruction& op) -> Instruction* {
    const bool is_send = op.is(kSend) && op.operand_shape(0).bounded != 0;
    const bool is_receive = op.is(kRecv) && op.shape.elements[1].bounded != 0;
    if ((is_send || is_receive) && (op.has(attr::kKind) || op.has(attr::kValidExecutions)))
      refuse(op, "a transfer of varying size must end where it starts, and run each time");
    if (is_send) {
      send_with_shape(b, like, op.operands[0], peer_of(b, op.get(attr::kSourceTargetPairs), 0),
                      true);
      return b.fill(op.shape, 0);  // The ticket of no transfer.
    }
    // It is taken where it ends, as the start of a receive must not wait.
    if (is_receive) op.erase(attr::kHasSideEffect.name);
    if (!op.is(kRecvDone) || op.shape.bounded == 0) return nullptr;
    const Instruction& buffer = *op.operands[1];
    if (!buffer.is(kGetTupleElement) || !buffer.operands[0]->is(kRecv))
      refuse(op, "a transfer of varying size must end where it starts");
    return receive_with_shape(b, like, op.shape,
                              peer_of(b, buffer.operands[0]->get(attr::kSourceTargetPairs), 1));
  });
}

}  // namespace shoal::passes
