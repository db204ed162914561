#pragma once

#include <unordered_map>

#include "codegen/cpu/kernel.h"
#include "runtime/thunk.h"

namespace shoal::compiler {

/// The distinct kernels of a program: the layers of a model mostly ask for the same ones.
class KernelSet {
 public:
  runtime::KernelId add(const codegen::cpu::KernelSpec& spec);
  /// `text` says all that the code depends on.
  runtime::KernelId add(const std::string& text, const codegen::cpu::KernelSpec& spec);

  const std::vector<codegen::cpu::KernelSpec>& specs() const { return specs_; }
  std::vector<const hlo::Computation*> fusions() const;
  /// All that their code depends on, beside the machine and Shoal itself.
  const std::string& description() const { return description_; }

 private:
  std::vector<codegen::cpu::KernelSpec> specs_;
  std::unordered_map<std::string, runtime::KernelId> ids_;
  std::string description_;
};

struct Kernels {
  KernelSet host, device;
};

}  // namespace shoal::compiler
