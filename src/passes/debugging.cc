// Passes that change what a program computes, on request.
#include "base/random.h"
#include "hlo/analysis.h"
#include "hlo/builder.h"
#include "hlo/graph_operators.h"
#include "passes/passes.h"

namespace shoal::passes {

using namespace hlo;
using enum Opcode;

void fill_constants(Module& module) {
  uint64_t seed = 0;
  rewrite(module, [&](Builder&, Instruction& op) -> Instruction* {
    if (!op.is(kConstant) || op.literal != nullptr) return nullptr;
    // As in XLA, whose modules are protocol buffers.
    constexpr int64_t kMostBytes = int64_t{2} << 30;
    if (op.shape.bytes() > kMostBytes)
      refuse(op, "a constant of {} bytes is too large to make up", op.shape.bytes());
    auto bytes = std::make_shared<std::vector<std::byte>>(op.shape.bytes());
    fill_random(op.shape, ++seed, bytes->data());
    op.literal = bytes;
    return nullptr;
  });
}

void keep_value(Module& module, const std::string& wanted) {
  const std::string name = wanted.starts_with('%') ? wanted.substr(1) : wanted;
  std::vector<Computation*> candidates{module.entry};
  std::vector<std::pair<Computation*, Instruction*>> found;
  for (size_t i = 0; i < candidates.size(); ++i) {
    for (Instruction* op : candidates[i]->instructions) {
      // Of instructions written inline, or elements picked with #, the first is the named one.
      const bool is_new = found.empty() || found.back().first != candidates[i];
      if (is_new && (op->name == name || candidates[i]->name + "/" + op->name == name))
        found.emplace_back(candidates[i], op);
      if (!op->is(kCall) && !op->is(kFusion) && !op->is(kWhile) && !op->is(kConditional) &&
          !op->is(kAsyncStart))
        continue;
      for (Computation* callee : op->called) {
        if (std::ranges::count(candidates, callee) == 0) candidates.push_back(callee);
      }
    }
  }
  if (found.empty()) bad_input("{} has no instruction %{} to keep", module.source.file, name);
  if (found.size() > 1) {
    bad_input("several instructions are named %{0}: ask for {1}/{0} or {2}/{0}", name,
              found[0].first->name, found[1].first->name);
  }
  Builder b(module, *found[0].first);
  b.set_origin(*found[0].second);
  b.add(kCustomCall, {found[0].second},
        {attr::kCustomCallTarget(std::string(kKeepTarget)), attr::kBackendConfig({name}),
         attr::kHasSideEffect(true)},
        Shape::tuple({}));
}

void stand_in_for_peers(Module& module, int rank) {
  rewrite(module, [&](Builder& b, Instruction& op) -> Instruction* {
    if (op.is(kPartitionId)) return b.fill_integer(op.shape, rank % module.partitions);
    if (op.is(kReplicaId)) return b.fill_integer(op.shape, rank / module.partitions);
    if (graph_operator_named(op.get(attr::kCustomCallTarget)) != nullptr)
      refuse(op, "a rank cannot run alone where its peers decide its sizes");
    if (!op.is(OpClass::kCollective)) return nullptr;
    if (op.is(kRaggedAllToAll) || op.is(kRecvDone)) return op.operands[1];
    const Shapes shapes = op.shape.leaves();
    Instructions results;
    for (size_t i = 0; i < shapes.size(); ++i) {
      Instruction* own = op.is(kSend) || op.is(kRecv) ? b.fill(shapes[i], 0) : op.operands[i];
      // Blocks are [members, rows, columns] by now.
      if (op.is(kAllGather))
        own = b.broadcast(b.reshape(own, {shapes[i].dims[1], shapes[i].dims[2]}), shapes[i].dims,
                          {1, 2});
      if (op.is(kReduceScatter)) own = b.reshape(b.slice(own, 0, 0, 1), shapes[i].dims);
      if (!op.called.empty() && simple_reducer(*op.called[0]) == kAdd &&
          shapes[i].type != ElementType::kPred) {
        const auto has_rank = [&](const Dims& group) { return contains(group, rank); };
        const Groups& groups = op.get(attr::kReplicaGroups);
        if (const auto group = std::ranges::find_if(groups, has_rank); group != groups.end())
          own = b.add(kMultiply, {own, b.fill(shapes[i], static_cast<double>(group->size()))});
      }
      results.push_back(own);
    }
    return op.shape.is_tuple() ? b.tuple(results) : results[0];
  });
  module.replicas = module.partitions = 1;
}

}  // namespace shoal::passes
