#include <unordered_map>

#include "hlo/analysis.h"
#include "hlo/builder.h"
#include "passes/passes.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;

/// Whether it may run before a loop whose trips are unknown. It may have none, or ranks may
/// disagree on them, which their collectives must then report. XLA excepts all-gathers too.
bool is_harmless(const Instruction& op) {
  return op.is(kAllGather) ||
         (!communicates(op) && !op.is(kCustomCall) && !op.is(kWhile) && !op.is(kConditional));
}

/// By position, whether an op gives the same value in every trip, and may run before the first.
std::vector<bool> find_invariants(const Instruction& loop) {
  const Computation& body = *loop.called[1];
  std::vector<bool> found(body.instructions.size());
  for (const Instruction* op : body.instructions) {
    found[op->position] =
        op->is(kParameter)
            ? body.root->operands[op->get(attr::kIndex)] == op
            : !has_side_effect(*op) && !op->has(attr::kValidExecutions) &&
                  (loop.has(attr::kTripCount) || is_harmless(*op)) &&
                  std::ranges::all_of(op->operands, [&](auto* in) { return found[in->position]; });
  }
  return found;
}

/// Cheap ops cost less inside their users' kernels than they would to read from memory.
bool is_costly(const Instruction& op) {
  constexpr int kLeastCost = 16;
  constexpr int64_t kLeastCount = 64;
  if (op.is(OpClass::kElementwise))
    return op_info(op.opcode).cost >= kLeastCost && op.shape.count() >= kLeastCount;
  if (op.is(OpClass::kIndexing)) return op.is(kGather);
  return !op.operands.empty() && !op.is(kTuple) && !op.is(kGetTupleElement);
}

/// By position, the cheap ops whose result is at most a third larger than the stored arrays behind
/// it, such as a masked or padded matrix. A product reads that result faster than it makes it.
std::vector<bool> find_compact(const Computation& body) {
  std::vector<int64_t> bytes_behind(body.instructions.size());
  std::vector<bool> found(bytes_behind.size());
  for (const Instruction* op : body.instructions) {
    if (!op->shape.is_array()) continue;
    int64_t bytes = op->is(kParameter) || is_costly(*op) ? op->shape.bytes() : 0;
    for (const Instruction* operand : op->operands) bytes += bytes_behind[operand->position];
    bytes_behind[op->position] = std::min(bytes, op->shape.bytes() * 8);
    found[op->position] = (op->is(OpClass::kElementwise) || op->is(kConcatenate) || op->is(kPad)) &&
                          bytes * 4 >= op->shape.bytes() * 3;
  }
  return found;
}

/// The costly invariants that the rest of the body reads. They then live as long as the loop, so
/// they have a budget: a model whose weights are gathered layer by layer must not hold them all.
/// Those of which each trip reads only a slice are exempt, as they would take quadratic time.
Instructions choose(const Instruction& loop) {
  int64_t budget = 64 << 20;
  const Computation& body = *loop.called[1];
  const std::vector<bool> is_invariant = find_invariants(loop);
  const std::vector<bool> is_compact = find_compact(body);
  std::vector<bool> is_read(body.instructions.size());
  std::vector<bool> is_multiplied(is_read.size());
  std::vector<bool> is_read_whole(is_read.size());
  Instructions chosen;
  for (size_t i = is_read.size(); i-- > 0;) {
    Instruction* op = body.instructions[i];
    if (op != body.root && !is_read[i] && !has_side_effect(*op)) continue;
    if (is_invariant[i] && (is_costly(*op) || (is_multiplied[i] && is_compact[i]))) {
      int64_t bytes = 0;
      for (const Shape& leaf : op->shape.leaves()) bytes += leaf.bytes();
      // A loop or a branch must not be in both places, as the two would share its computations.
      if (op->is(kWhile) || op->is(kConditional) ||
          (!is_read_whole[i] && !op->is(OpClass::kElementwise)))
        bytes = 0;
      if (bytes <= budget) {
        budget -= bytes;
        chosen.push_back(op);
        continue;
      }
    }
    const bool passes_on = op->is(kReshape) || op->is(kTranspose) || op->is(kGetTupleElement);
    for (const Instruction* operand : op->operands) {
      is_read[operand->position] = true;
      if (op->is(kDot) || op->is(kConvolution) || (passes_on && is_multiplied[i]))
        is_multiplied[operand->position] = true;
      if (passes_on ? is_read_whole[i] : !op->is(kDynamicSlice))
        is_read_whole[operand->position] = true;
    }
  }
  return chosen;
}

/// Computes `chosen` with `b`, from the loop's operands. Returns each array of each.
Instructions compute_before(Builder& b, const Instruction& loop, const Instructions& chosen) {
  const Instructions& all = loop.called[1]->instructions;
  std::vector<bool> is_needed(all.size());
  for (const Instruction* op : chosen) is_needed[op->position] = true;
  for (size_t i = all.size(); i-- > 0;) {
    for (const Instruction* operand : all[i]->operands)
      if (is_needed[i]) is_needed[operand->position] = true;
  }
  Instructions copies(all.size());
  for (const Instruction* op : all) {
    if (!is_needed[op->position]) continue;
    Instructions operands;
    for (const Instruction* operand : op->operands) operands.push_back(copies[operand->position]);
    copies[op->position] =
        op->is(kParameter) ? loop.operands[op->get(attr::kIndex)] : b.clone(*op, operands);
  }
  Instructions arrays;
  for (const Instruction* op : chosen)
    arrays = joined(std::move(arrays), b.results(copies[op->position]));
  return arrays;
}

void hoist(Builder& b, Instruction& loop) {
  const Instructions chosen = choose(loop);
  if (chosen.empty()) return;
  Computation& body = *loop.called[1];
  Builder condition(b.module(), *loop.called[0]);
  Builder step(b.module(), body);
  Instructions parameters;
  for (Instruction* array : compute_before(b, loop, chosen)) {
    loop.operands.push_back(array);
    loop.shape.elements.push_back(array->shape);
    condition.parameter(array->shape);
    step.set_origin(*array);
    parameters.push_back(step.parameter(array->shape));
  }
  body.root->operands = joined(body.root->operands, parameters);
  body.root->shape = loop.shape;
  for (Computation* callee : loop.called) {
    std::ranges::stable_partition(callee->instructions,
                                  [](auto* op) { return op->is(kParameter); });
    for (int i = 0; Instruction * op : callee->instructions) op->position = i++;
  }

  std::unordered_map<const Instruction*, Instructions> values;
  for (auto next = parameters.begin(); const Instruction* op : chosen) {
    const auto first = std::exchange(next, next + std::ssize(op->shape.leaves()));
    values[op] = {first, next};
  }
  rewrite(b.module(), body, [&](Builder& inner, Instruction& op) -> Instruction* {
    const auto found = values.find(&op);
    if (found == values.end()) return nullptr;
    return op.shape.is_tuple() ? inner.tuple(found->second) : found->second[0];
  });
}

}  // namespace

void hoist_invariants(Module& module) {
  // Inner loops first, so that what leaves them may leave the outer ones too.
  rewrite(module, [](Builder& b, Instruction& op) -> Instruction* {
    if (op.is(kWhile) && op.get_or(attr::kTripCount, 2) > 1) hoist(b, op);
    return nullptr;
  });
}

}  // namespace shoal::passes
