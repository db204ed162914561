// Matrix products and convolutions, with the scaling, bias and activation that XLA folds into them.
#include <cmath>
#include <numbers>

#include "base/float_codec.h"
#include "passes/backend_config.h"
#include "passes/vendor_calls.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;
using enum ElementType;

Formula scaled(const Formula& x, double factor) { return factor == 1 ? x : x * factor; }

/// Under cuBLASLt's names and cuDNN's.
Formula activate(const Instruction& call, std::string_view name, const Formula& x,
                 double leak = 0) {
  if (name.empty() || name == "DEFAULT" || name == "kNone") return x;
  if (name == "RELU" || name == "kRelu") return x.apply(kMaximum, 0);
  if (name == "kRelu6") return x.apply(kMaximum, 0).apply(kMinimum, 6);
  if (name == "kLeakyRelu") return x.is("GT", 0).choose(x, x * leak);
  if (name == "kElu") return x.is("GT", 0).choose(x, x.apply(kExpm1));
  if (name == "kSigmoid") return x.apply(kLogistic);
  if (name == "kTanh") return x.apply(kTanh);
  if (name == "SILU") return x * x.apply(kLogistic);
  if (name != "GELU") refuse(call, "unknown activation '{}'", name);
  const Formula inner = (x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi);
  return x * ((inner.apply(kTanh) + 1) * 0.5);
}

/// The libraries saturate where `convert` would overflow an f8, and round where it would truncate.
Formula narrow(Formula x, ElementType type) {
  if (is_integer(type) && is_float(x.shape().type)) x = x.apply(kRoundNearestEven);
  if (is_float(type) && bytes_of(type) == 1) {
    const FloatCodec codec(type);
    int32_t bits = 0x7F;
    while (!std::isfinite(codec.decode(bits))) --bits;
    x = x.apply(kMinimum, codec.decode(bits)).apply(kMaximum, -codec.decode(bits));
  }
  return x.to(type);
}

/// The bias runs along whichever dimensions of the result are innermost in memory.
Formula spread_bias(Builder& b, Instruction* bias, const Shape& result) {
  const Dims order = result.physical_order();
  Dims along;
  while (along.size() < order.size() && product(pick(result.dims, along)) < bias->shape.count()) {
    along.assign(order.end() - along.size() - 1, order.end());
  }
  bias = b.reshape(b.transpose(bias, bias->shape.physical_order()), pick(result.dims, along));
  return Formula(b, bias).broadcast(result.dims, along);
}

bool strip_prefix(std::string& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.erase(0, prefix.size());
  return true;
}

Formula scaled_product(Builder& b, const Instruction& call, const BackendConfig& config,
                       const Shape& shape) {
  const Formula dot(
      b, b.add(kDot, {call.operands[0], call.operands[1]},
               {attr::kLhsBatchDims(config.integers("/dot_dimension_numbers/lhs_batch_dimensions")),
                attr::kRhsBatchDims(config.integers("/dot_dimension_numbers/rhs_batch_dimensions")),
                attr::kLhsContractingDims(
                    config.integers("/dot_dimension_numbers/lhs_contracting_dimensions")),
                attr::kRhsContractingDims(
                    config.integers("/dot_dimension_numbers/rhs_contracting_dimensions"))},
               shape));
  const double real = config.number("/alpha_real"), imaginary = config.number("/alpha_imag");
  if (imaginary == 0) return scaled(dot, real);
  const Formula part(b, b.fill(shape.with_type(real_type(shape.type)), real));
  return dot * part.apply(kComplex, imaginary);
}

/// The operands are A, B, then C unless beta is 0, and then the bias. The f8 form also has scalar
/// scales among those last: for A and B, and for the result or for both C and the result.
Instructions raise_gemm(Builder& b, const Instruction& call) {
  const BackendConfig config(call, "gemm_backend_config");
  const Shape& result = result_shape(call, 0);
  const ElementType type = widened(result.type);
  const double beta = config.number("/beta");
  std::string epilogue = config.text("/epilogue", "DEFAULT");
  const bool has_bias = strip_prefix(epilogue, "BIAS_") || strip_prefix(epilogue, "BIAS");
  const bool has_aux = epilogue.ends_with("_AUX");
  if (has_aux) epilogue.resize(epilogue.size() - 4);

  std::vector<Formula> scales;
  Instructions addends;
  const bool is_f8 = call.get(attr::kCustomCallTarget).ends_with("f8");
  for (Instruction* operand : std::span(call.operands).subspan(2)) {
    if (is_f8 && operand->shape.is_scalar()) {
      scales.push_back(Formula(b, operand).to(type).broadcast(result.dims));
    } else {
      addends.push_back(operand);
    }
  }
  if (addends.size() < size_t{beta != 0} + size_t{has_bias} || (is_f8 && scales.size() < 2) ||
      config.number("/scale_mode") > 1) {
    refuse(call, "its operands do not fit its beta, epilogue and scales");
  }

  Formula x = scaled_product(b, call, config, result.with_type(type));
  if (is_f8) x = x * (scales[0] * scales[1]);
  if (beta != 0) {
    const Formula c = scaled(Formula(b, addends[0]).to(type), beta);
    x = x + (scales.size() == 4 ? c * scales[2] : c);
  }
  if (has_bias) x = x + spread_bias(b, addends.back(), result).to(type);
  Instructions others;
  if (has_aux) others.push_back(x.to(result_shape(call, 1).type));
  x = activate(call, epilogue, x);
  if (config.flag("/damax_output")) {
    others.push_back(b.reduce(x.apply(kAbs), b.fill(Shape::array(type), 0),
                              sequence(0, result.rank()), kMaximum));
  }
  return joined({narrow(scales.size() > 2 ? x * scales.back() : x, result.type)}, others);
}

/// The attributes of each cuDNN call describe the forward convolution, whichever it computes.
struct Forward {
  Forward(const Instruction& call, const Shape& input_shape, const Shape& kernel_shape,
          const Shape& output_shape)
      : labels(call.get(attr::kDimLabels)),
        window(call.get(attr::kWindow)),
        groups(call.get_or(attr::kFeatureGroupCount, 1)) {
    const auto rank = static_cast<int64_t>(window.size() + 2);
    if (std::ssize(labels.input) != rank || input_shape.rank() != rank ||
        kernel_shape.rank() != rank || output_shape.rank() != rank || groups < 1) {
      refuse(call, "its window and dim_labels do not fit its arrays");
    }
    input = pick(input_shape.dims, labels.input);
    kernel = pick(kernel_shape.dims, labels.kernel);
    output = pick(output_shape.dims, labels.output);
  }

  /// How far the last window reaches past the input's end. Negative if it stops short.
  int64_t overhang(size_t d) const {
    const WindowDim& w = window[d];
    return (output[d + 2] - 1) * w.stride + (kernel[d + 2] - 1) * w.rhs_dilation + 1 - w.pad_low -
           input[d + 2];
  }

  ConvLabels labels;
  Window window;
  int64_t groups;
  Dims input, kernel, output;  ///< Sizes, in the order of the labels.
};

Dims first_two_swapped(Dims dims) {
  std::swap(dims[0], dims[1]);
  return dims;
}

Formula convolve(Builder& b, const Instruction& call, const Instructions& operands,
                 const Attributes& attributes) {
  const Shape& result = result_shape(call, 0);
  const Formula x(
      b,
      b.add(kConvolution, operands, attributes,
            result.with_type(is_integer(operands[0]->shape.type) ? kS32 : widened(result.type))));
  const double scale =
      BackendConfig(call, "cudnn_conv_backend_config").number("/conv_result_scale");
  return scaled(x.to(result.type == kF64 || result.type == kS32 ? result.type : kF32),
                scale == 0 ? 1 : scale);
}

/// The operands are the input and the kernel, and then perhaps a bias and a side input.
Instructions raise_forward(Builder& b, const Instruction& call) {
  const BackendConfig config(call, "cudnn_conv_backend_config");
  const Shape& result = result_shape(call, 0);
  Formula x = convolve(
      b, call, {call.operands[0], call.operands[1]},
      {attr::kWindow(call.get(attr::kWindow)), attr::kDimLabels(call.get(attr::kDimLabels)),
       attr::kFeatureGroupCount(call.get_or(attr::kFeatureGroupCount, 1))});
  const auto operand = [&](int i) { return Formula(b, call.operands[i]).to(x.shape().type); };
  if (call.operands.size() > 3) x = x + scaled(operand(3), config.number("/side_input_scale"));
  if (call.operands.size() > 2)
    x = x + operand(2).broadcast(result.dims, {call.get(attr::kDimLabels).output[1]});
  x = activate(call, config.text("/activation_mode", ""), x, config.number("/leakyrelu_alpha"));
  return {narrow(x, result.type)};
}

/// Convolves the output's gradient, dilated by the strides, with the mirrored kernel.
Instructions raise_backward_input(Builder& b, const Instruction& call) {
  const Shape& result = result_shape(call, 0);
  const Forward forward(call, result, call.operand_shape(1), call.operand_shape(0));
  Window window;
  for (const WindowDim& w : forward.window) {
    const int64_t reach = (w.size - 1) * w.rhs_dilation;
    window.push_back({w.size, 1, reach - w.pad_low, reach - forward.overhang(window.size()),
                      w.stride, w.rhs_dilation, w.reversed == 0});
  }
  // Within each group, input and output features change places.
  const int64_t rank = result.rank();
  Dims dims = forward.kernel;
  dims[0] /= forward.groups;
  Instruction* kernel = b.reshape(b.transpose(call.operands[1], forward.labels.kernel),
                                  joined({forward.groups}, dims));
  dims[1] *= forward.groups;
  kernel = b.reshape(b.transpose(kernel, joined({0, 2, 1}, sequence(3, rank + 1))),
                     first_two_swapped(dims));
  const ConvLabels labels{forward.labels.output, sequence(0, rank), forward.labels.input};
  return {convolve(b, call, {call.operands[0], kernel},
                   {attr::kWindow(window), attr::kDimLabels(labels),
                    attr::kFeatureGroupCount(forward.groups)})
              .to(result.type)};
}

/// Convolves the input with the output's gradient, summing over the batch.
Instructions raise_backward_filter(Builder& b, const Instruction& call) {
  const Shape& result = result_shape(call, 0);
  const Forward forward(call, call.operand_shape(0), result, call.operand_shape(1));
  Window window;
  Dims mirrored;
  for (const WindowDim& w : forward.window) {
    const size_t d = window.size();
    window.push_back(
        {forward.output[d + 2], w.rhs_dilation, w.pad_low, forward.overhang(d), 1, w.stride});
    if (w.reversed != 0) mirrored.push_back(forward.labels.kernel[d + 2]);
  }
  const ConvLabels labels{first_two_swapped(forward.labels.input),
                          first_two_swapped(forward.labels.output),
                          first_two_swapped(forward.labels.kernel)};
  Instruction* gradient = convolve(b, call, call.operands,
                                   {attr::kWindow(window), attr::kDimLabels(labels),
                                    attr::kBatchGroupCount(forward.groups)})
                              .to(result.type);
  return {mirrored.empty() ? gradient : b.add(kReverse, {gradient}, {attr::kDimensions(mirrored)})};
}

constexpr VendorCall kCalls[] = {
    {"__cublas$gemm", 2, 3, raise_gemm},
    {"__cublas$lt$matmul", 2, 4, raise_gemm},
    {"__cublas$lt$matmul$f8", 4, 8, raise_gemm},
    {"__cudnn$convForward", 2, 2, raise_forward},
    {"__cudnn$convBiasActivationForward", 3, 4, raise_forward},
    {"__cudnn$convBackwardInput", 2, 2, raise_backward_input},
    {"__cudnn$convBackwardFilter", 2, 2, raise_backward_filter},
};

}  // namespace

std::span<const VendorCall> cublas_and_cudnn_calls() { return kCalls; }

}  // namespace shoal::passes
