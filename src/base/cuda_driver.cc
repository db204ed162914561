#include "base/cuda_driver.h"

#include <dlfcn.h>

#include <array>
#include <map>
#include <mutex>

#include "base/fail.h"

namespace shoal::cuda {
namespace {

const char* describe(const Driver& functions, CUresult result) {
  const char* text = nullptr;
  functions.cuGetErrorString(result, &text);
  return text != nullptr ? text : "an unknown error";
}

Driver load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr)
    bad_input("CUDA is not available: there is no NVIDIA driver ({})", dlerror());
  const auto find = [&](const char* name) {
    void* symbol = dlsym(library, name);
    if (symbol == nullptr)
      bad_input("the NVIDIA driver lacks {}: Shoal needs one for CUDA {}", name,
                CUDA_VERSION / 1000);
    return symbol;
  };
  Driver functions{};
#define SHOAL_TEXT(symbol) #symbol
#define SHOAL_FIND(function) \
  functions.function = reinterpret_cast<decltype(functions.function)>(find(SHOAL_TEXT(function)));
  SHOAL_CUDA_FUNCTIONS(SHOAL_FIND)
#undef SHOAL_FIND
#undef SHOAL_TEXT
  if (const CUresult result = functions.cuInit(0); result != CUDA_SUCCESS) {
    bad_input("CUDA is not available: no usable GPU ({})", describe(functions, result));
  }
  return functions;
}

}  // namespace

const Driver& driver() {
  static const Driver functions = load();
  return functions;
}

bool has_started() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return false;
  int count = 0;
  return reinterpret_cast<decltype(&cuDeviceGetCount)>(dlsym(library, "cuDeviceGetCount"))(
             &count) == CUDA_SUCCESS;
}

void check(CUresult result, const char* call) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) bad_input("not enough GPU memory ({})", call);
  if (result == CUDA_ERROR_NOT_INITIALIZED)
    bad_input("CUDA is not available: this process was forked from one that had used it");
  if (result != CUDA_SUCCESS) internal_error("{}: {}", call, describe(driver(), result));
}

std::shared_ptr<void> allocate(size_t bytes) {
  CUdeviceptr memory = 0;
  const CUresult result = driver().cuMemAlloc(&memory, std::max<size_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    bad_input("not enough memory on the GPU for {} bytes", bytes);
  check(result, "cuMemAlloc");
  return {reinterpret_cast<void*>(memory), [](void* own) { driver().cuMemFree(address_of(own)); }};
}

std::shared_ptr<CUstream_st> make_stream(int priority) {
  CUstream stream = nullptr;
  SHOAL_CUDA(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, priority);
  return {stream, driver().cuStreamDestroy};
}

std::shared_ptr<CUevent_st> make_event(unsigned flags) {
  CUevent event = nullptr;
  SHOAL_CUDA(cuEventCreate, &event, flags);
  return {event, driver().cuEventDestroy};
}

std::shared_ptr<CUmod_st> load_module(const char* ptx) {
  // Compiling takes seconds, so the threads of one GPU share the result.
  static std::mutex mutex;
  static std::map<std::pair<CUcontext, const char*>, std::weak_ptr<CUmod_st>> loaded;
  const std::lock_guard lock(mutex);
  std::erase_if(loaded, [](const auto& entry) { return entry.second.expired(); });
  CUcontext context = nullptr;
  SHOAL_CUDA(cuCtxGetCurrent, &context);
  std::weak_ptr<CUmod_st>& known = loaded[{context, ptx}];
  if (std::shared_ptr shared = known.lock()) return shared;
  std::array<char, 2048> log{};
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
  CUmodule module = nullptr;
  const CUresult result = driver().cuModuleLoadDataEx(&module, ptx, 2, options, values);
  check(result, fmt::format("loading kernels{}{}", log[0] != 0 ? ": " : "", log.data()).c_str());
  const std::shared_ptr<CUmod_st> owner(module, driver().cuModuleUnload);
  known = owner;
  return owner;
}

CUfunction function_of(CUmodule module, const std::string& name) {
  CUfunction function = nullptr;
  SHOAL_CUDA(cuModuleGetFunction, &function, module, name.c_str());
  SHOAL_CUDA(cuFuncLoad, function);
  return function;
}

int attribute(CUdevice_attribute which) {
  CUdevice device = 0;
  int value = 0;
  SHOAL_CUDA(cuCtxGetDevice, &device);
  SHOAL_CUDA(cuDeviceGetAttribute, &value, which, device);
  return value;
}

void copy_now(const void* from, void* to, size_t bytes, CUstream stream) {
  if (bytes == 0) return;
  SHOAL_CUDA(cuMemcpyAsync, address_of(to), address_of(from), bytes, stream);
  SHOAL_CUDA(cuStreamSynchronize, stream);
}

}  // namespace shoal::cuda
