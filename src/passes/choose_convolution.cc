#include "hlo/analysis.h"
#include "hlo/library_targets.h"
#include "passes/formula.h"
#include "passes/library_passes.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;
using enum ElementType;

/// Multiplications, from which laying the arrays out and calling oneDNN pay.
constexpr double kLeastWork = 1 << 15;

/// From {batch, feature, spatial...} to {batch, spatial..., feature}.
Dims features_last(Dims labels) {
  std::rotate(labels.begin() + 1, labels.begin() + 2, labels.end());
  return labels;
}

/// Each group of the batch becomes a group of features, which is all that oneDNN knows.
Instruction* fold_batch_groups(Builder& b, Instruction* input, int64_t groups) {
  if (groups == 1) return input;
  Dims dims = input->shape.dims;
  const int64_t rank = std::ssize(dims);
  dims[0] /= groups;
  input =
      b.transpose(b.reshape(input, joined({groups}, dims)), joined(sequence(1, rank), {0, rank}));
  dims.back() *= groups;
  return b.reshape(input, dims);
}

/// Moves input dilation into a `pad`, and so too any padding that is negative or wider than the
/// kernel, which oneDNN's fast kernels do not take. With `wholly`, it moves all padding.
Instruction* pad_input(Builder& b, Instruction* input, Window& window, bool wholly) {
  Padding padding(window.size() + 2);
  for (size_t d = 0; d < window.size(); ++d) {
    WindowDim& dim = window[d];
    if (wholly || dim.lhs_dilation > 1 || std::min(dim.pad_low, dim.pad_high) < 0 ||
        std::max(dim.pad_low, dim.pad_high) > (dim.size - 1) * dim.rhs_dilation) {
      padding[d + 1] = {dim.pad_low, dim.pad_high, dim.lhs_dilation - 1};
      dim = {dim.size, dim.stride, 0, 0, 1, dim.rhs_dilation};
    }
  }
  if (padding == Padding(padding.size())) return input;
  return b.add(kPad, {input, b.fill(input->shape.with_dims({}), 0)}, {attr::kPadding(padding)});
}

/// oneDNN's vectors run across the result's features. With few of those, generated ones that run
/// along the rows are several times as fast.
bool filters_rows(const Instruction& op) {
  constexpr int64_t kFewFeatures = 3;
  const ConvLabels& labels = op.get(attr::kDimLabels);
  const WindowDim& along_rows = op.get(attr::kWindow).back();
  const auto has_rows = [](const Shape& shape, const Dims& roles) {
    return row_major_strides(shape.dims)[roles.back()] == 1 && shape.dims[roles.back()] >= 16;
  };
  return op.shape.dims[labels.output[1]] <= kFewFeatures && along_rows.stride == 1 &&
         along_rows.lhs_dilation == 1 && has_rows(op.shape, labels.output) &&
         has_rows(op.operand_shape(0), labels.input);
}

}  // namespace

Instruction* choose_convolution(Builder& b, const Instruction& op) {
  const ConvLabels& labels = op.get(attr::kDimLabels);
  Window window = op.get(attr::kWindow);
  if (window.empty() || multiplications(op) < kLeastWork || filters_rows(op)) return nullptr;
  const bool calls = widened(op.shape.type) == kF32 && window.size() <= 3;
  if (!calls && !has_matrix_features(op)) return nullptr;

  const Dims spatial(labels.kernel.begin() + 2, labels.kernel.end());
  Instruction* kernel =
      b.transpose(op.operands[1], joined(spatial, {labels.kernel[1], labels.kernel[0]}));
  for (int64_t d = 0; d < std::ssize(window); ++d) {
    if (std::exchange(window[d].reversed, 0) != 0)
      kernel = b.add(kReverse, {kernel}, {attr::kDimensions({d})});
  }
  Instruction* input = b.transpose(op.operands[0], features_last(labels.input));
  input = pad_input(b, fold_batch_groups(b, input, op.get_or(attr::kBatchGroupCount, 1)), window,
                    !calls);
  const Dims order = features_last(labels.output);
  const Dims dims = pick(op.shape.dims, order);
  const int64_t last = op.shape.rank() - 1;
  const Dims image = joined({0, last}, sequence(1, last));
  const ConvLabels laid_out{image, joined({last, last - 1}, sequence(0, last - 1)), image};
  Instruction* output =
      calls ? b.add(kCustomCall, {b.convert(input, kF32), b.convert(kernel, kF32)},
                    {attr::kWindow(window),
                     attr::kCustomCallTarget(std::string(target::kConvolution))},
                    Shape::array(kF32, dims))
            : b.add(kConvolution, {input, kernel},
                    {attr::kWindow(window), attr::kDimLabels(laid_out)}, op.shape.with_dims(dims));
  return b.convert(b.transpose(output, inverse_permutation(order)), op.shape.type);
}

}  // namespace shoal::passes
