#pragma once

#include <string>

#include "codegen/ir.h"
#include "hlo/module.h"

namespace shoal::codegen::cpu {

class Compound;

/// A fusion to generate. Its buffers are its parameters and then its results.
struct KernelSpec {
  const hlo::Computation* fusion;
  /// How many shares its work is meant to be cut into. With 1, it ignores its other arguments.
  int threads = 1;
  /// For an element-wise fusion: the arguments are a range of elements, not a share.
  bool over_range = false;
  /// In place of a fusion.
  std::function<void(Compound&)> write_parts;
};

/// In operations on elements, of which a core does about 50 in a nanosecond.
double work_of(const hlo::Computation& fusion);

/// How many threads, of `available`, the fusion has enough work for.
int useful_threads(const hlo::Computation& fusion, int available);

void write_kernel(llvm::Module& module, const std::string& name, const Machine& machine,
                  const KernelSpec& spec);

}  // namespace shoal::codegen::cpu
