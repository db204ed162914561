// CUDA's driver and libraries, loaded on first use, so that one build works with and without a GPU.
#pragma once

#include <cuda.h>

#include "base/library.h"

#include <memory>
#include <string>

// cuda.h renames many of these to their current versions, and the symbols follow suit.
// clang-format off
#define SHOAL_CUDA_FUNCTIONS(X) \
  X(cuGetErrorString) X(cuInit) \
  X(cuDeviceCanAccessPeer) X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuDeviceGetCount) \
  X(cuDeviceGetName) X(cuDeviceGetUuid) X(cuDevicePrimaryCtxRetain) \
  X(cuCtxEnablePeerAccess) X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuCtxSetCurrent) \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventElapsedTime) X(cuEventQuery) X(cuEventRecord) \
  X(cuGraphAddNode) X(cuGraphConditionalHandleCreate) X(cuGraphDestroy) X(cuGraphExecDestroy) \
  X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphUpload) \
  X(cuFuncLoad) X(cuLaunchKernel) X(cuModuleGetFunction) X(cuModuleLoadDataEx) X(cuModuleUnload) \
  X(cuIpcCloseMemHandle) X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle) X(cuPointerGetAttribute) \
  X(cuMemAlloc) X(cuMemFree) X(cuMemFreeHost) X(cuMemHostAlloc) X(cuMemcpyAsync) \
  X(cuMemsetD2D8Async) X(cuMemsetD32Async) X(cuMemsetD8Async) \
  X(cuStreamBeginCapture) X(cuStreamBeginCaptureToGraph) X(cuStreamEndCapture) \
  X(cuStreamGetCaptureInfo) X(cuStreamIsCapturing) X(cuStreamUpdateCaptureDependencies) \
  X(cuStreamBatchMemOp) X(cuStreamCreateWithPriority) X(cuStreamDestroy) X(cuStreamQuery) \
  X(cuStreamSynchronize) X(cuStreamWaitEvent)
// clang-format on

namespace shoal::cuda {

struct Driver {
#define SHOAL_MEMBER(function) decltype(&::function) function;
  SHOAL_CUDA_FUNCTIONS(SHOAL_MEMBER)
#undef SHOAL_MEMBER
};

/// Initialised. Throws bad input, saying which, where there is no driver, an old one, or no GPU.
/// A process that has called it cannot fork ranks.
const Driver& driver();
/// Whether anything in this process has initialised CUDA. Asking does not.
bool has_started();

/// Throws for any failure: as bad input if memory ran out, else as a bug.
void check(CUresult result, const char* call);

// These belong to the context that is current.

std::shared_ptr<void> allocate(size_t bytes);
/// It is not ordered with the default stream. Lower priorities go first.
std::shared_ptr<CUstream_st> make_stream(int priority = 0);
std::shared_ptr<CUevent_st> make_event(unsigned flags = CU_EVENT_DISABLE_TIMING);
std::shared_ptr<CUmod_st> load_module(const char* ptx);
/// Loads it now: on its first launch, that could wait for a peer's kernel that waits for it.
CUfunction function_of(CUmodule module, const std::string& name);
int attribute(CUdevice_attribute which);

/// Between any two kinds of memory. Waits for `stream`, with no deadline.
void copy_now(const void* from, void* to, size_t bytes, CUstream stream);

inline CUdeviceptr address_of(const void* memory) { return reinterpret_cast<CUdeviceptr>(memory); }

}  // namespace shoal::cuda

#define SHOAL_CUDA(function, ...) \
  ::shoal::cuda::check(::shoal::cuda::driver().function(__VA_ARGS__), #function)

/// The function of a Library that a header declares. Each use looks it up once.
#define SHOAL_FUNCTION(library, function) SHOAL_RENAMED_FUNCTION(library, function)
#define SHOAL_RENAMED_FUNCTION(library, function)                                                 \
  [] {                                                                                            \
    static const auto found = reinterpret_cast<decltype(&::function)>((library).find(#function)); \
    return found;                                                                                 \
  }()
