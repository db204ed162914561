// The emitter already writes vector code, hoisted and without repeats. So no optimiser runs on it,
// but to join compound kernels, and compiling is instruction selection and register allocation.
#include "codegen/cpu/jit.h"

#include <dlfcn.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/ExecutionEngine/RTDyldMemoryManager.h>

#include <llvm/IR/Module.h>
#include <llvm/Support/Memory.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

#include <atomic>
#include <future>
#include <set>

#include "codegen/backend.h"
#include "codegen/cpu/odd_vectors.h"
#include "codegen/math.h"

namespace shoal::codegen::cpu {
namespace {

struct Host {
  std::string triple = llvm::sys::getProcessTriple();
  std::string cpu = llvm::sys::getHostCPUName().str();
  std::string features;
  Machine machine;

  /// SHOAL_MAX_ISA=avx2 or sse4 holds the code to older processors, which is how those are tested.
  Host() {
    std::set<std::string> present;
    for (const auto& feature : llvm::sys::getHostCPUFeatures())
      present.insert((feature.second ? "+" : "-") + feature.first().str());
    for (const std::string& feature : present) features += (features.empty() ? "" : ",") + feature;
    if (present.contains("+neon")) machine = {16, 32};
    if (present.contains("+avx2")) machine = {32, 16};
    if (present.contains("+avx512bw")) machine = {64, 32};

    const char* limit = std::getenv("SHOAL_MAX_ISA");
    if (limit == nullptr) return;
    const bool is_avx2 = std::string_view(limit) == "avx2";
    if (!is_avx2 && std::string_view(limit) != "sse4")
      bad_input("SHOAL_MAX_ISA is '{}', not avx2 or sse4", limit);
    if (machine.vector_bytes <= (is_avx2 ? 32 : 16)) return;
    cpu = is_avx2 ? "x86-64-v3" : "x86-64-v2";
    features.clear();
    machine = {is_avx2 ? 32 : 16, 16};
  }
};

const Host& host() {
  static const Host instance;
  return instance;
}

/// Of every `step`-th kernel from `first` on.
std::string generate_share(Output output, const std::vector<KernelSpec>& kernels, size_t first,
                           size_t step, const Machine& machine = host().machine) {
  static const bool failed =
      llvm::InitializeNativeTarget() || llvm::InitializeNativeTargetAsmPrinter();
  SHOAL_CHECK(!failed);
  return generate(*make_target_machine(host().triple, host().cpu, host().features), output,
                  [&](llvm::Module& module) {
                    for (size_t i = first; i < kernels.size(); i += step)
                      write_kernel(module, kernel_symbol(i), machine, kernels[i]);
                    for (llvm::Function& function : module) pad_odd_vectors(function);
                  });
}

/// LLVM 19 cannot select instructions for a few shuffles of wide vectors. The kernel that has one
/// is found by halving, and written again for the narrowest vectors.
Objects compile_share(const std::vector<KernelSpec>& kernels, size_t first, size_t step) {
  try {
    return {generate_share(Output::kObject, kernels, first, step)};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInternal) throw;
  }
  if (first + step >= kernels.size())
    return {generate_share(Output::kObject, kernels, first, step, Machine())};
  return joined(compile_share(kernels, first, 2 * step),
                compile_share(kernels, first + step, 2 * step));
}

/// One mapping for each object, so that its code can always reach its constants.
class Sections : public llvm::RTDyldMemoryManager {
 public:
  bool needsToReserveAllocationSpace() override { return true; }

  void reserveAllocationSpace(uintptr_t code, llvm::Align code_alignment, uintptr_t constants,
                              llvm::Align constant_alignment, uintptr_t data,
                              llvm::Align data_alignment) override {
    const size_t slack =
        code_alignment.value() + constant_alignment.value() + data_alignment.value();
    std::error_code error;
    blocks_.emplace_back(Memory::allocateMappedMemory(code + constants + data + slack, nullptr,
                                                      Memory::MF_READ | Memory::MF_WRITE, error));
    if (error) bad_input("no memory for generated code: {}", error.message());
    next_ = reinterpret_cast<uintptr_t>(blocks_.back().base());
  }

  uint8_t* allocateCodeSection(uintptr_t size, unsigned alignment, unsigned /*id*/,
                               llvm::StringRef /*name*/) override {
    next_ = llvm::alignTo(next_, std::max(alignment, 1U));
    return reinterpret_cast<uint8_t*>(std::exchange(next_, next_ + size));
  }

  uint8_t* allocateDataSection(uintptr_t size, unsigned alignment, unsigned id,
                               llvm::StringRef name, bool /*read_only*/) override {
    return allocateCodeSection(size, alignment, id, name);
  }

  bool finalizeMemory(std::string* /*error*/) override {
    for (const llvm::sys::OwningMemoryBlock& block : blocks_) {
      const std::error_code error =
          Memory::protectMappedMemory(block.getMemoryBlock(), Memory::MF_READ | Memory::MF_EXEC);
      if (error) bad_input("this system does not let generated code run: {}", error.message());
    }
    return false;
  }

  uint64_t getSymbolAddress(const std::string& name) override {
    void* symbol = math_library_symbol(name);
    if (symbol == nullptr) symbol = dlsym(RTLD_DEFAULT, name.c_str());
    if (symbol == nullptr) internal_error("generated code calls {}, which is not there", name);
    return reinterpret_cast<uint64_t>(symbol);
  }

  void registerEHFrames(uint8_t* /*address*/, uint64_t /*load_address*/, size_t /*size*/) override {
  }

 private:
  using Memory = llvm::sys::Memory;

  std::vector<llvm::sys::OwningMemoryBlock> blocks_;
  uintptr_t next_ = 0;
};

}  // namespace

std::string host_description() { return host().triple + " " + host().cpu + " " + host().features; }

Objects compile_kernels(const std::vector<KernelSpec>& kernels, int threads) {
  constexpr size_t kMostPerModule = 128;  // Bounds the memory that LLVM holds.
  const size_t workers = std::min<size_t>(threads, kernels.size());
  std::vector<Objects> shares(
      std::max<size_t>(workers, ceil_div(std::ssize(kernels), kMostPerModule)));
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = 0; (i = next++) < shares.size();)
      shares[i] = compile_share(kernels, i, shares.size());
  };
  std::vector<std::future<void>> others;
  for (size_t i = 1; i < workers; ++i) others.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& other : others) other.get();
  Objects objects;
  for (const Objects& share : shares) objects = joined(std::move(objects), share);
  return objects;
}

std::string llvm_text(const std::vector<KernelSpec>& kernels) {
  return generate_share(Output::kLlvmText, kernels, 0, 1);
}

Code link_kernels(const Objects& objects, size_t kernel_count) {
  auto sections = std::make_shared<Sections>();
  llvm::RuntimeDyld linker(*sections, *sections);
  for (const std::string& bytes : objects) {
    linker.loadObject(
        *llvm::cantFail(llvm::object::ObjectFile::createObjectFile({bytes, "kernels"})));
  }
  linker.finalizeWithMemoryManagerLocking();
  if (linker.hasError())
    internal_error("linking generated code: {}", linker.getErrorString().str());
  Code code{{}, sections};
  for (size_t i = 0; i < kernel_count; ++i) {
    code.entry_points.push_back(linker.getSymbolLocalAddress(kernel_symbol(i)));
    SHOAL_CHECK(code.entry_points.back() != nullptr);
  }
  return code;
}

}  // namespace shoal::codegen::cpu
