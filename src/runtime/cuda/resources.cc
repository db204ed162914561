#include "runtime/cuda/resources.h"

#include "base/fail.h"
#include "runtime/cuda/support_kernels.h"

extern "C" const char shoal_support_kernels[];

namespace shoal::runtime::cuda {
namespace {

constexpr int64_t kAlignment = 256;

}  // namespace

Resources::Resources(const Program& program, Communicator& world, bool starts_nvshmem)
    : comm(world, {.nccl = program.uses_nccl, .nvshmem = starts_nvshmem}) {
  SHOAL_CUDA(cuCtxGetCurrent, &context_);
  stream_ = make_stream();
  copy_ = support_kernel("copy");

  // Constants follow the arena, where peers can read them too. The communicator frees it all.
  int64_t bytes = round_up(program.arena_bytes, kAlignment);
  Dims offsets;
  for (const Slot& slot : program.slots) {
    offsets.push_back(slot.constant ? std::exchange(bytes, bytes + round_up(slot.bytes, kAlignment))
                                    : slot.offset);
  }
  void* arena = comm.allocate(bytes + kAlignment);
  SHOAL_CUDA(cuMemsetD8Async, address_of(arena), 0, bytes + kAlignment, stream_);
  for (size_t i = 0; i < program.slots.size(); ++i) {
    slots_.push_back({{nullptr, address_of(arena) + offsets[i]}, kAlignment});
    if (const auto& constant = program.slots[i].constant)
      transfer(constant->data(), slots_[i].pointer(), constant->size());
  }
}

void* Resources::allocate(size_t bytes) {
  return owned_.emplace_back(shoal::cuda::allocate(bytes)).get();
}

CUstream Resources::make_stream() {
  return static_cast<CUstream>(owned_.emplace_back(shoal::cuda::make_stream()).get());
}

CUevent Resources::make_event() {
  return static_cast<CUevent>(owned_.emplace_back(shoal::cuda::make_event()).get());
}

Buffer Resources::buffer(Address address) const {
  const Buffer& slot = slots_[address.slot];
  return {{slot.address.base, slot.address.offset + address.offset},
          std::gcd(slot.alignment, address.offset)};
}

void** Resources::make_dynamic(const View& view, const Buffer& base) {
  constexpr size_t kEntriesAtOnce = 512;
  if (free_entries_.empty())
    free_entries_ = {static_cast<void**>(allocate(kEntriesAtOnce * sizeof(void*))), kEntriesAtOnce};
  void** entry = free_entries_.data();
  free_entries_ = free_entries_.subspan(1);
  int64_t alignment = base.alignment;
  for (const View::Offset& offset : view.offsets)
    alignment = std::gcd(alignment, offset.stride_bytes);
  slots_[view.slot] = {{entry, 0}, alignment};
  return entry;
}

void Resources::on(CUstream stream, const std::function<void()>& body) {
  const std::shared_ptr<void> restore(nullptr,
                                      [this, outer = std::exchange(stream_, stream)](void*) {
                                        stream_ = outer;
                                        --depth_;
                                      });
  ++depth_;
  body();
}

void Resources::order(CUstream earlier, CUstream later, CUevent event) {
  SHOAL_CUDA(cuEventRecord, event, earlier);
  SHOAL_CUDA(cuStreamWaitEvent, later, event, 0);
}

CUfunction Resources::kernel(const char* ptx, const std::string& name) {
  std::shared_ptr<CUmod_st>& module = modules_[ptx];
  if (module == nullptr) module = shoal::cuda::load_module(ptx);
  return shoal::cuda::function_of(module.get(), name);
}

CUfunction Resources::support_kernel(const char* name) {
  return kernel(shoal_support_kernels, name);
}

void Resources::launch(CUfunction function, int64_t blocks, int threads, void** parameters) const {
  SHOAL_CUDA(cuLaunchKernel, function, blocks, 1, 1, threads, 1, 1, 0, stream_, parameters,
             nullptr);
}

void Resources::copy(DeviceAddress from, DeviceAddress to, int64_t bytes) const {
  constexpr int64_t kThreads = 256;
  constexpr int64_t kMostBlocks = 1 << 16;
  const int64_t vectors = ceil_div(bytes, 16);
  if (bytes > 0)
    launch(copy_, CopyArguments{from, to, bytes},
           std::min(ceil_div(vectors, kThreads), kMostBlocks), std::min(vectors, kThreads));
}

void Resources::transfer(const void* from, void* to, size_t bytes) const {
  if (bytes == 0) return;
  make_current();
  synchronize();  // A copy to or from pageable memory would wait too, but with no deadline.
  shoal::cuda::copy_now(from, to, bytes, stream_);
}

}  // namespace shoal::runtime::cuda
