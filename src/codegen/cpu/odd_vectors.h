#pragma once

namespace llvm {
class Function;
}  // namespace llvm

namespace shoal::codegen::cpu {

/// Pads each vector that passes from one basic block to another to a power of two of lanes. LLVM
/// would otherwise take it apart, and give each lane a register of its own.
void pad_odd_vectors(llvm::Function& function);

}  // namespace shoal::codegen::cpu
