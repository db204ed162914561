// Describes a call on PyTorch's tensors as a shoal_call.
#pragma once

#include <ATen/MemoryOverlap.h>

#include "gpu.h"

namespace shoal_torch {

using Tensors = std::vector<at::Tensor>;
using Counts = std::vector<int64_t>;

/// A call, and all that it points to. Tensors that the engine cannot use where they are, such as
/// those with gaps, are replaced by dense copies, and finish() copies the outputs back.
class Plan {
 public:
  /// `name` is a literal that starts with "shoal:", for the profiler.
  Plan(Gpu& gpu, const char* name, c10d::OpType kind, shoal_operation operation,
       at::TensorList results)
      : title(name), kind(kind), results(results.vec()), gpu_(&gpu) {
    call.struct_bytes = sizeof call;
    call.operation = operation;
  }

  std::string_view name() const { return title + sizeof "shoal"; }
  bool runs_on_gpu() const { return !place_.is_cpu(); }

  /// Call this before adding tensors.
  void reduce_with(const c10d::ReduceOp& op, const at::Tensor& sample, int ranks) {
    using Op = c10d::ReduceOp;
    constexpr std::pair<Op::RedOpType, shoal_reduction> kReductions[] = {
        {Op::SUM, SHOAL_SUM}, {Op::AVG, SHOAL_AVERAGE}, {Op::PRODUCT, SHOAL_PRODUCT},
        {Op::MIN, SHOAL_MIN}, {Op::MAX, SHOAL_MAX},     {Op::BAND, SHOAL_AND},
        {Op::BOR, SHOAL_OR},  {Op::BXOR, SHOAL_XOR},    {Op::PREMUL_SUM, SHOAL_SUM}};
    const auto* found = std::ranges::find(kReductions, op.op_, [](auto& row) { return row.first; });
    TORCH_CHECK(found != std::end(kReductions), name(), ": there is no such reduction");
    call.reduction = found->second;
    reduces_ = true;
    if (op.op_ == Op::AVG && at::isIntegralType(sample.scalar_type(), /*includeBool=*/false)) {
      call.reduction = SHOAL_SUM;
      divisor_ = ranks;
    } else if (op.op_ == Op::PREMUL_SUM) {
      const auto* given = static_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
      TORCH_CHECK(given != nullptr && (sample.is_floating_point() || sample.is_complex()), name(),
                  ": PREMUL_SUM takes a factor and floating-point tensors");
      factor_ = given->tensor_factor.defined() ? given->tensor_factor.item()
                                               : at::Scalar(given->double_factor);
    }
  }

  /// Adds a pair whose sizes are `input_blocks` and `output_blocks` times one count. Either may be
  /// undefined, and they may be the same tensor.
  void add(const at::Tensor& input, int input_blocks, const at::Tensor& output, int output_blocks) {
    const at::Tensor& sample = input.defined() ? input : output;
    const int64_t count = sample.numel() / (input.defined() ? input_blocks : output_blocks);
    if (input.defined() && output.defined()) {
      check_same_type(input, output);
      TORCH_CHECK(input.numel() == count * input_blocks && output.numel() == count * output_blocks,
                  name(), ": the input has ", input.numel(), " elements and the output ",
                  output.numel(), ", but they must be as ", input_blocks, " to ", output_blocks);
    }
    TORCH_CHECK(divisor_ == 0 || at::isIntegralType(sample.scalar_type(), /*includeBool=*/false),
                name(), ": AVG cannot mix integers and floats in one call");
    shoal_tensor pair{nullptr, nullptr, static_cast<size_t>(count), type_of(sample)};
    if (input.defined()) pair.input = read(input);
    if (output.defined()) pair.output = write(output, input.is_same(output));
    if (call.operation == SHOAL_BROADCAST && !output.defined())
      pair.output = const_cast<void*>(pair.input);
    TORCH_CHECK(!reduces_ || count == 0 || pair.output == nullptr ||
                    std::ranges::count(pairs_, pair.output, &shoal_tensor::output) == 0,
                name(), ": a tensor is listed twice");
    pairs_.push_back(pair);
    const bool is_first = pairs_.size() == 1;
    call.input = pair.input;
    call.output = pair.output;
    call.count = pair.count;
    call.type = pair.type;
    call.tensors = pairs_.data();
    call.tensor_count = is_first ? 0 : pairs_.size();
  }

  /// For an uneven operation: one buffer, whose blocks follow one another.
  void send(const at::Tensor& input, Counts counts = {}) {
    call.input = read(typed(input));
    call.send = blocks(std::move(counts), {});
  }
  void receive(const at::Tensor& output, Counts counts = {}) {
    call.output = write(typed(output));
    call.recv = blocks(std::move(counts), {});
  }

  /// For an uneven operation: a tensor for each rank, or an undefined one for no elements.
  void send_each(at::TensorList inputs) {
    call.input = scattered(inputs, call.send, [&](const at::Tensor& input) { return read(input); });
  }
  void receive_each(at::TensorList outputs) {
    call.output =
        scattered(outputs, call.recv, [&](const at::Tensor& output) { return write(output); });
  }

  /// Once the call has succeeded.
  void finish() {
    if (divisor_ == 0 && copies_.empty() && !epilogue) return;
    const at::AutoDispatchBelowADInplaceOrView raw;  // Also admits tensors of inference_mode.
    for (const auto& [dense, target] : copies_) {
      if (divisor_ != 0) dense.div_(divisor_, "trunc");
      if (!dense.is_same(target)) target.copy_(dense);
    }
    if (epilogue) epilogue();
  }

  /// Drops all but the results.
  void release() {
    held_.clear();
    copies_.clear();
    epilogue = nullptr;
  }

  const char* title;
  c10d::OpType kind;
  Tensors results;
  shoal_call call{};
  std::function<void()> epilogue;
  /// The caller's, if a tensor is on a GPU.
  std::optional<c10::Stream> stream;

 private:
  shoal_type type_of(const at::Tensor& tensor) const {
    constexpr std::pair<at::ScalarType, shoal_type> kTypes[] = {
        {at::kFloat, SHOAL_F32},
        {at::kBFloat16, SHOAL_BF16},
        {at::kHalf, SHOAL_F16},
        {at::kDouble, SHOAL_F64},
        {at::kBool, SHOAL_PRED},
        {at::kChar, SHOAL_S8},
        {at::kShort, SHOAL_S16},
        {at::kInt, SHOAL_S32},
        {at::kLong, SHOAL_S64},
        {at::kByte, SHOAL_U8},
        {at::kUInt16, SHOAL_U16},
        {at::kUInt32, SHOAL_U32},
        {at::kUInt64, SHOAL_U64},
        {at::kComplexFloat, SHOAL_C64},
        {at::kComplexDouble, SHOAL_C128},
        {at::kFloat8_e4m3fn, SHOAL_F8E4M3FN},
        {at::kFloat8_e5m2, SHOAL_F8E5M2},
        {at::kFloat8_e4m3fnuz, SHOAL_F8E4M3FNUZ},
        {at::kFloat8_e5m2fnuz, SHOAL_F8E5M2FNUZ},
        {at::kFloat8_e8m0fnu, SHOAL_F8E8M0FNU}};
    for (const auto& [scalar_type, type] : kTypes) {
      if (scalar_type == tensor.scalar_type()) return type;
    }
    TORCH_CHECK(!reduces_, name(), ": there is no reduction of ", tensor.scalar_type());
    return SHOAL_U8 + std::countr_zero(tensor.itemsize());  // Its bits travel as integers.
  }

  void check_same_type(const at::Tensor& a, const at::Tensor& b) const {
    TORCH_CHECK(a.dtype() == b.dtype(), name(), ": the tensors must have one type, not ",
                a.scalar_type(), " and ", b.scalar_type());
  }

  at::Tensor typed(const at::Tensor& tensor) {
    if (!held_.empty()) check_same_type(held_[0], tensor);
    call.type = type_of(tensor);
    return tensor;
  }

  bool is_usable(const at::Tensor& tensor) {
    TORCH_CHECK(tensor.layout() == at::kStrided, name(), ": it takes dense tensors, not ",
                tensor.layout());
    if (!tensor.is_cpu() && !stream) {
      // Messages go through the host, which alone takes them in any order and from any source.
      if (held_.empty() && call.operation < SHOAL_SEND) place_ = gpu_->place_for(tensor.device());
      stream = c10::impl::VirtualGuardImpl(tensor.device().type()).getStream(tensor.device());
    }
    return tensor.device() == place_ && tensor.is_contiguous() && !tensor.is_conj() &&
           !tensor.is_neg() &&
           reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % tensor.itemsize() == 0;
  }

  at::Tensor dense_like(const at::Tensor& tensor) const {
    return at::empty(tensor.sizes(), tensor.options().device(place_));
  }

  void* read(const at::Tensor& tensor) {
    if (is_usable(tensor) && !factor_)
      return const_cast<void*>(held_.emplace_back(tensor).const_data_ptr());
    const at::AutoDispatchBelowADInplaceOrView raw;
    const at::Tensor& dense = held_.emplace_back(dense_like(tensor).copy_(tensor));
    if (factor_) dense.mul_(*factor_);
    return dense.mutable_data_ptr();
  }

  /// `in_place` says that it was the last to be read.
  void* write(const at::Tensor& tensor, bool in_place = false) {
    const at::Tensor& dense = held_.emplace_back(is_usable(tensor) ? tensor
                                                 : in_place        ? held_.back()
                                                                   : dense_like(tensor));
    if (!dense.is_same(tensor)) at::assert_no_internal_overlap(tensor);
    if (!dense.is_same(tensor) || divisor_ != 0) copies_.emplace_back(dense, tensor);
    return dense.mutable_data_ptr();
  }

  shoal_blocks blocks(Counts counts, Counts offsets) {
    const size_t length = counts.size();
    const int64_t* first_count = lists_.emplace_back(std::move(counts)).data();
    return {first_count, lists_.emplace_back(std::move(offsets)).data(), length, 0};
  }

  /// Takes the tensors where they lie, as blocks at offsets from the lowest, which it returns.
  template <typename Address>
  void* scattered(at::TensorList tensors, shoal_blocks& described, const Address& address_of) {
    Counts counts(tensors.size());
    Counts offsets(tensors.size());
    int64_t lowest = INT64_MAX;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (!tensors[i].defined()) continue;
      counts[i] = tensors[i].numel();
      offsets[i] = reinterpret_cast<int64_t>(address_of(typed(tensors[i])));
      if (counts[i] > 0) lowest = std::min(lowest, offsets[i]);
    }
    for (size_t i = 0; i < tensors.size(); ++i) {
      offsets[i] = counts[i] > 0 ? (offsets[i] - lowest) / tensors[i].element_size() : 0;
    }
    described = blocks(std::move(counts), std::move(offsets));
    return lowest == INT64_MAX ? nullptr : reinterpret_cast<void*>(lowest);
  }

  Gpu* gpu_;
  at::Device place_ = at::kCPU;
  bool reduces_ = false;
  int divisor_ = 0;  ///< For the average of integers.
  std::optional<at::Scalar> factor_;
  Tensors held_;
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_;
  std::vector<shoal_tensor> pairs_;
  std::vector<Counts> lists_;
};

}  // namespace shoal_torch
