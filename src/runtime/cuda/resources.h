#pragma once

#include <map>
#include <memory>
#include <typeindex>

#include "base/cuda_driver.h"
#include "runtime/cuda/gpu.h"
#include "runtime/program.h"
#include "shoal/cuda.h"

namespace shoal::runtime::cuda {

using shoal::cuda::address_of;

/// A buffer of a thunk.
struct Buffer {
  DeviceAddress address;
  int64_t alignment = 0;  ///< That it is sure to have, in bytes.

  bool is_direct() const { return address.base == nullptr; }
  /// Null if it is known only at run time.
  void* pointer() const { return is_direct() ? reinterpret_cast<void*>(address.offset) : nullptr; }
};
using Buffers = std::vector<Buffer>;

/// Enqueues one thunk's work on the device's current stream.
struct Step {
  std::function<void()> enqueue;
  bool can_be_captured = true;
};

/// All that one program holds of a rank's GPU.
class Resources final : public Gpu {
 public:
  Resources(const Program& program, Communicator& world, bool starts_nvshmem);
  Resources(const Resources&) = delete;

  DeviceCommunicator comm;

  /// Current while the program loads; a run may come from another thread.
  void make_current() const { SHOAL_CUDA(cuCtxSetCurrent, context_); }

  int ordinal() const override { return comm.device(); }
  CUstream stream() const override { return stream_; }
  void* allocate(size_t bytes) override;
  /// While loading, says how much of `scratch()` a command needs.
  void reserve_scratch(size_t bytes) { scratch_bytes_ = std::max(scratch_bytes_, bytes); }
  /// Device memory that all commands share, and that keeps nothing between them.
  void* scratch() const { return scratch_; }
  /// Ends the reservations.
  void allocate_scratch() { scratch_ = allocate(scratch_bytes_); }

  Buffer buffer(Address address) const;
  /// Makes a slot one that the device sets, and returns where it keeps the address.
  void** make_dynamic(const View& view, const Buffer& base);

  CUstream make_stream();
  CUevent make_event();
  /// Makes `stream` the current one within `body`.
  void on(CUstream stream, const std::function<void()>& body);
  /// How many calls of `on` are open.
  int depth() const { return depth_; }
  /// What is enqueued on `later` from now on waits for what is on `earlier` now.
  static void order(CUstream earlier, CUstream later, CUevent event);
  /// Waits for the current stream, with the job's deadline.
  void synchronize() const { comm.synchronize(stream_); }

  /// A library's handle, of which the program has one. `create` sets it, and returns its deleter.
  template <typename Handle>
  Handle* handle(const auto& create) {
    std::shared_ptr<void>& kept = handles_[typeid(Handle*)];
    if (Handle* made = nullptr; kept == nullptr) {
      const auto destroy = create(&made);
      kept = std::shared_ptr<Handle>(made, destroy);
    }
    return static_cast<Handle*>(kept.get());
  }

  /// Only while loading. `ptx` must stay where it is.
  CUfunction kernel(const char* ptx, const std::string& name);
  CUfunction support_kernel(const char* name);
  void launch(CUfunction function, int64_t blocks, int threads, void** parameters) const;
  template <typename Arguments>
  void launch(CUfunction function, Arguments arguments, int64_t blocks = 1, int threads = 1) const {
    void* parameters[] = {&arguments};
    launch(function, blocks, threads, parameters);
  }
  /// With a thread for each of `count`, and some to spare.
  void launch_over(int64_t count, CUfunction function, const auto& arguments) const {
    constexpr int kThreads = 256;
    launch(function, arguments, ceil_div(count, kThreads), std::min<int64_t>(count, kThreads));
  }

  /// From an empty address, it writes zeros.
  void copy(DeviceAddress from, DeviceAddress to, int64_t bytes) const;
  /// Between the host and the device, either way, once all that is enqueued has run.
  void transfer(const void* from, void* to, size_t bytes) const;

 private:
  std::vector<std::shared_ptr<void>> owned_;
  std::map<const char*, std::shared_ptr<CUmod_st>> modules_;
  std::map<std::type_index, std::shared_ptr<void>> handles_;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  int depth_ = 0;
  CUfunction copy_ = nullptr;
  std::vector<Buffer> slots_;
  std::span<void*> free_entries_;
  size_t scratch_bytes_ = 0;
  void* scratch_ = nullptr;
};

inline Resources& resources_of(Rank& rank) { return static_cast<Resources&>(*rank.gpu); }

}  // namespace shoal::runtime::cuda
