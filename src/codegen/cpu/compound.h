#pragma once

#include "codegen/cpu/kernel.h"

namespace shoal::codegen::cpu {

/// A kernel that has other kernels written into it. What they pass each other through its scratch
/// memory, at fixed offsets, stays in registers.
class Compound {
 public:
  Compound(llvm::Module& module, const std::string& name, const Machine& machine)
      : function(module, name, machine, 0), module_(module), name_(name) {}

  Function function;

  void run(const hlo::Computation& fusion, const Vals& buffers);
  void finish();

 private:
  llvm::Module& module_;
  std::string name_;
  std::vector<std::string> parts_;
};

}  // namespace shoal::codegen::cpu
