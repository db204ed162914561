#include <ranges>

#include "hlo/analysis.h"
#include "passes/passes.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;
using Flags = std::vector<bool>;

/// By position, what `seeds` and the side effects depend on. In a loop's body, a parameter depends
/// on its next value.
Flags find_live(const Computation& computation, std::vector<Instruction*> seeds, bool is_body) {
  std::ranges::copy_if(computation.instructions, std::back_inserter(seeds),
                       [](auto* op) { return has_side_effect(*op); });
  Flags live(computation.instructions.size());
  while (!seeds.empty()) {
    const Instruction& op = *seeds.back();
    seeds.pop_back();
    if (live[op.position]) continue;
    live[op.position] = true;
    seeds.insert(seeds.end(), op.operands.begin(), op.operands.end());
    if (is_body && op.is(kParameter))
      seeds.push_back(computation.root->operands[op.get(attr::kIndex)]);
  }
  return live;
}

/// The numbers of the parameters that any callee needs in order to give `results`.
Dims needed_parameters(const Instruction& op, const Dims& results) {
  const bool is_loop = op.is(kWhile);
  Dims needed;
  for (const Computation* callee : op.called) {
    const bool is_body = is_loop && callee == op.called[1];
    const Flags live = find_live(*callee,
                                 is_body   ? pick(callee->parameters, joined(results, needed))
                                 : is_loop ? callee->root->operands
                                           : pick(callee->root->operands, results),
                                 is_body);
    for (const Instruction* parameter : callee->parameters) {
      if (live[parameter->position]) needed.push_back(parameter->get(attr::kIndex));
    }
  }
  std::ranges::sort(needed);
  needed.erase(std::ranges::unique(needed).begin(), needed.end());
  return needed;
}

void keep_only(Computation& callee, const Dims& parameters, const Dims& results) {
  Instruction& root = *callee.root;
  root.operands = pick(root.operands, results);
  root.shape.elements = pick(root.shape.elements, results);
  callee.parameters = pick(callee.parameters, parameters);
  for (int64_t i = 0; Instruction * parameter : callee.parameters)
    parameter->set(attr::kIndex(i++));
  const Flags live = find_live(callee, joined(callee.parameters, {&root}), false);
  std::erase_if(callee.instructions, [&](const Instruction* op) { return !live[op->position]; });
  for (int i = 0; Instruction * op : callee.instructions) op->position = i++;
}

void trim(Instruction& op, const std::vector<Instruction*>& readers) {
  Dims results;
  for (const Instruction* reader : readers) results.push_back(reader->get(attr::kIndex));
  const Dims parameters = needed_parameters(op, results);
  if (op.is(kWhile)) {
    results = parameters;
    keep_only(*op.called[0], parameters, {0});
    keep_only(*op.called[1], parameters, results);
    op.operands = pick(op.operands, parameters);
  } else {
    std::ranges::sort(results);
    for (Computation* branch : op.called) keep_only(*branch, parameters, results);
    op.operands = joined({op.operands[0]},
                         pick(std::vector(op.operands.begin() + 1, op.operands.end()), parameters));
  }
  op.shape.elements = pick(op.shape.elements, results);
  for (Instruction* reader : readers) {
    reader->set(attr::kIndex(std::ranges::lower_bound(results, reader->get(attr::kIndex)) -
                             results.begin()));
  }
}

}  // namespace

void drop_dead_state(Module& module) {
  const std::vector<Computation*> all = module.computations();
  for (Computation* computation : std::views::reverse(all)) {
    const auto users = users_of(*computation);
    for (Instruction* op : computation->instructions) {
      if (op->is(kWhile) || op->is(kConditional)) trim(*op, users[op->position]);
    }
  }
}

}  // namespace shoal::passes
