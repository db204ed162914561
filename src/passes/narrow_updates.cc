#include "hlo/analysis.h"
#include "hlo/builder.h"
#include "passes/passes.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;

/// Whether it writes a small part of its first operand.
bool is_small_update(const Instruction& op) {
  constexpr int64_t kLeastRatio = 4;
  return (op.is(kDynamicUpdateSlice) || op.is(kScatter)) && op.shape.is_array() &&
         op.operand_shape(op.is(kScatter) ? 2 : 1).count() * kLeastRatio <= op.shape.count();
}

/// A dynamic-update-slice of `target` at the place of `update`, with a function of what was there.
Instruction* update_with(Builder& b, const Instruction& update, Instruction* target,
                         const std::function<Instruction*(Instruction*)>& value) {
  const Instructions starts(update.operands.begin() + 2, update.operands.end());
  Instruction* old = b.add(kDynamicSlice, joined({target}, starts),
                           {attr::kDynamicSliceSizes(update.operand_shape(1).dims)});
  return b.add(kDynamicUpdateSlice, joined({target, value(old)}, starts));
}

/// As the gradient of an index gives. As in XLA, a -0 outside the update keeps its sign.
Instruction* add_updated_zeros(Builder& b, Instruction* sums, const Instruction& update) {
  if (!is_small_update(update) || !is_filled_with(*update.operands[0], 0)) return nullptr;
  if (update.is(kDynamicUpdateSlice)) {
    return update_with(b, update, sums,
                       [&](Instruction* old) { return b.add(kAdd, {old, update.operands[1]}); });
  }
  // A narrow float would lose each of many small terms.
  if (simple_reducer(*update.called[0]) != kAdd || is_narrow_float(update.shape.type))
    return nullptr;
  return b.clone(update, {sums, update.operands[1], update.operands[2]});
}

/// `condition` is a scalar, and says whether an update is made or, if not `is_made_if`, left out.
Instruction* update_if(Builder& b, Instruction* condition, bool is_made_if,
                       const Instruction& update, Instruction* otherwise) {
  if (!is_small_update(update) || update.operands[0] != otherwise) return nullptr;
  const auto choose = [&](Instruction* made, Instruction* not_made) {
    if (!is_made_if) std::swap(made, not_made);
    return b.add(kSelect, {b.broadcast(condition, made->shape.dims), made, not_made});
  };
  Instruction* second = update.operands[1];
  if (update.is(kDynamicUpdateSlice))
    return update_with(b, update, otherwise, [&](Instruction* old) { return choose(second, old); });
  // A scatter skips the windows that start outside.
  if (!is_signed(second->shape.type) || update.get(attr::kScatterDimsToOperandDims).empty())
    return nullptr;
  return b.clone(
      update, {otherwise, choose(second, b.fill_integer(second->shape, -1)), update.operands[2]});
}

Instruction* narrow(Builder& b, Instruction& op) {
  const Instructions& in = op.operands;
  for (int side = 0; side < 2; ++side) {
    Instruction* update = nullptr;
    if (op.is(kAdd)) update = add_updated_zeros(b, in[side], *in[1 - side]);
    if (op.is(kSelect) && in[0]->is(kBroadcast) && in[0]->operand_shape(0).is_scalar())
      update = update_if(b, in[0]->operands[0], side == 0, *in[1 + side], in[2 - side]);
    if (update != nullptr) return update;
  }
  return nullptr;
}

}  // namespace

void narrow_updates(Module& module) {
  // Outside loops the array would first have to be stored, unless it is itself an update.
  rewrite(module, [](Builder& b, Instruction& op) {
    const bool adds_updates =
        op.is(kAdd) && is_small_update(*op.operands[0]) && is_small_update(*op.operands[1]);
    return adds_updates ? narrow(b, op) : nullptr;
  });
  for (const Computation* computation : module.computations()) {
    for (const Instruction* op : computation->instructions) {
      if (op->is(kWhile)) rewrite(module, *op->called[1], narrow);
    }
  }
}

}  // namespace shoal::passes
