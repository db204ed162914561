#include "codegen/cpu/compound.h"

#include <llvm/IR/Instructions.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/Pass.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include "base/fail.h"

namespace shoal::codegen::cpu {

void Compound::run(const hlo::Computation& fusion, const Vals& buffers) {
  const std::string& part = parts_.emplace_back(fmt::format("{}.{}", name_, parts_.size()));
  write_kernel(module_, part, function.machine(), {&fusion});
  const Val table = function.scratch(std::ssize(buffers) * int64_t{sizeof(void*)});
  for (int64_t i = 0; i < std::ssize(buffers); ++i) store(buffers[i], table, constant(kI64, i));
  call_kernel(part, table);
}

void Compound::finish() {
  function.finish();
  for (const std::string& name : parts_) {
    llvm::Function* part = module_.getFunction(name);
    llvm::InlineFunctionInfo ignored;
    SHOAL_CHECK(
        llvm::InlineFunction(*llvm::cast<llvm::CallBase>(part->user_back()), ignored).isSuccess());
    part->eraseFromParent();
  }
  llvm::legacy::FunctionPassManager passes(&module_);
  passes.add(llvm::createSROAPass());  // The tables,
  passes.add(llvm::createSROAPass());  // and then what they pointed to.
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.doInitialization();
  passes.run(*module_.getFunction(name_));
  passes.doFinalization();
}

}  // namespace shoal::codegen::cpu
