#include "codegen/cpu/odd_vectors.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>

#include <bit>

namespace shoal::codegen::cpu {
namespace {

unsigned lanes_of(const llvm::Value& value) {
  const auto* type = llvm::dyn_cast<llvm::FixedVectorType>(value.getType());
  return type == nullptr ? 1 : type->getNumElements();
}

/// Not with LLVM's insertion of a subvector, which it gets wrong for long masks.
llvm::Value* resized(llvm::Value* value, unsigned lanes, llvm::Instruction* before) {
  const unsigned kept = std::min(lanes, lanes_of(*value));
  return llvm::IRBuilder<>(before).CreateShuffleVector(
      value, llvm::createSequentialMask(0, kept, lanes - kept));
}

void pad_phi(llvm::PHINode& phi) {
  const unsigned lanes = std::bit_ceil(lanes_of(phi));
  llvm::PHINode* padded = llvm::IRBuilder<>(&phi).CreatePHI(
      llvm::FixedVectorType::get(phi.getType()->getScalarType(), lanes), 2);
  for (llvm::BasicBlock* from : phi.blocks()) {
    padded->addIncoming(resized(phi.getIncomingValueForBlock(from), lanes, from->getTerminator()),
                        from);
  }
  phi.replaceAllUsesWith(resized(padded, lanes_of(phi), phi.getParent()->getFirstNonPHI()));
  phi.eraseFromParent();
}

void pad_for_other_blocks(llvm::Instruction& op) {
  llvm::Value* padded = nullptr;
  for (llvm::Use& use : llvm::make_early_inc_range(op.uses())) {
    auto* user = llvm::cast<llvm::Instruction>(use.getUser());
    if (user->getParent() == op.getParent()) continue;
    if (padded == nullptr) padded = resized(&op, std::bit_ceil(lanes_of(op)), op.getNextNode());
    use.set(resized(padded, lanes_of(op), user));
  }
}

std::vector<llvm::Instruction*> odd_vectors(llvm::Function& function) {
  std::vector<llvm::Instruction*> found;
  for (llvm::Instruction& op : llvm::instructions(function)) {
    if (!std::has_single_bit(lanes_of(op))) found.push_back(&op);
  }
  return found;
}

}  // namespace

void pad_odd_vectors(llvm::Function& function) {
  for (llvm::Instruction* op : odd_vectors(function)) {
    if (auto* phi = llvm::dyn_cast<llvm::PHINode>(op)) pad_phi(*phi);
  }
  for (llvm::Instruction* op : odd_vectors(function)) pad_for_other_blocks(*op);
}

}  // namespace shoal::codegen::cpu
