// Collectives that are the same number of collectives away from the parameters cannot depend on
// each other, so combining them makes no cycle.
#include "hlo/analysis.h"
#include "passes/outline.h"
#include "passes/passes.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;

/// Above this, a collective's own latency no longer shows and combining only holds memory longer.
constexpr int64_t kMostBytesEach = 4 << 10;
constexpr size_t kMostPerCall = 64;

bool is_combinable(const Instruction& op) {
  return (op.is(kAllReduce) || op.is(kAllGather) || op.is(kReduceScatter) ||
          op.is(kCollectivePermute)) &&
         op.shape.is_array() && op.shape.bytes() <= kMostBytesEach && !has_side_effect(op) &&
         !op.get(attr::kOneSided) &&
         (op.called.empty() || (simple_reducer(*op.called[0]) && !is_complex(op.shape.type)));
}

/// Keeps the order, but moves operands up to where they are first needed.
void put_operands_first(Module& module, Computation& computation) {
  const Instructions old = std::exchange(computation.instructions, {});
  for (Instruction* op : old) op->position = -1;
  Builder b(module, computation);
  for (Instruction* wanted : old) {
    for (Instructions stack{wanted}; !stack.empty();) {
      Instruction* op = stack.back();
      const size_t size = stack.size();
      for (auto at = op->operands.rbegin(); op->position < 0 && at != op->operands.rend(); ++at) {
        if ((*at)->position < 0) stack.push_back(*at);
      }
      if (stack.size() > size) continue;
      if (op->position < 0) b.append(op);
      stack.pop_back();
    }
  }
}

void combine(Builder& b, const Instructions& members) {
  if (members.size() < 2) return;
  Instruction* combined = b.clone(*members[0], {});
  combined->shape = Shape::tuple({});
  for (Instruction* member : members) {
    const int64_t index = std::ssize(combined->operands);
    combined->operands.push_back(member->operands[0]);
    combined->shape.elements.push_back(member->shape);
    *member = {
        {attr::kIndex(index)}, kGetTupleElement, member->name, member->shape, {combined}, {}, {},
        member->source};
  }
}

}  // namespace

void combine_collectives(Module& module) {
  for (Computation* computation : sequential_computations(module)) {
    using Key = std::tuple<int, Opcode, std::optional<Opcode>, RankLists>;
    std::map<Key, std::vector<Instructions>> batches;
    std::vector<int> depths(computation->instructions.size());
    int deepest = 0;
    int floor = 0;  // Nothing moves across a side effect.
    for (Instruction* op : computation->instructions) {
      int& depth = depths[op->position] = floor;
      for (const Instruction* operand : op->operands)
        depth = std::max(depth, depths[operand->position]);
      if (communicates(*op)) deepest = std::max(deepest, ++depth);
      if (has_side_effect(*op)) floor = deepest;
      if (!is_combinable(*op)) continue;
      auto& calls = batches[{
          depth, op->opcode, op->called.empty() ? std::nullopt : simple_reducer(*op->called[0]),
          joined(op->get(attr::kReplicaGroups), op->get(attr::kSourceTargetPairs))}];
      if (calls.empty() || calls.back().size() == kMostPerCall) calls.emplace_back();
      calls.back().push_back(op);
    }
    Builder b(module, *computation);
    for (const auto& [key, calls] : batches) {
      for (const Instructions& members : calls) combine(b, members);
    }
    put_operands_first(module, *computation);
  }
}

}  // namespace shoal::passes
