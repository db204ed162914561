// Along a dilated dimension, the taps become features of the result. Each element of the real input
// then gives a run of the output, and the runs are added where they overlap.
#include "hlo/analysis.h"
#include "passes/formula.h"
#include "passes/passes.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;

constexpr double kLeastWork = 1 << 18;
/// How many runs may cover an element of the output. They are all stored.
constexpr double kMostOverlap = 32;
constexpr size_t kMostSpatialDims = 8;

bool can_split(const WindowDim& dim) {
  return dim.lhs_dilation > 1 && dim.stride == 1 && dim.rhs_dilation == 1;
}

Instruction* pad_with_zeros(Builder& b, Instruction* array, const Padding& padding) {
  return b.add(kPad, {array, b.fill(array->shape.with_dims({}), 0)}, {attr::kPadding(padding)});
}

/// The runs along `taps` start `step` apart along `axis`. Afterwards they are `step` long.
Instruction* add_overlaps(Builder& b, Instruction* runs, int64_t axis, int64_t taps, int64_t step) {
  const int64_t length = runs->shape.dims[taps];
  const int64_t pieces = ceil_div(length, step);
  Instruction* sum = nullptr;
  for (int64_t i = 0; i < pieces; ++i) {
    const int64_t end = std::min(length, (i + 1) * step);
    Padding padding(runs->shape.rank());
    padding[axis] = {i, pieces - 1 - i};
    padding[taps] = {0, (i + 1) * step - end};
    Instruction* piece = pad_with_zeros(b, b.slice(runs, taps, i * step, end), padding);
    sum = sum != nullptr ? b.add(kAdd, {sum, piece}) : piece;
  }
  return sum;
}

/// The products, as [batch, spatial..., groups, taps..., features]. A dimension that is not split
/// has one tap.
Instruction* runs_of(Builder& b, const Instruction& op) {
  const ConvLabels& labels = op.get(attr::kDimLabels);
  const int64_t spatial = op.shape.rank() - 2;
  const int64_t groups =
      op.get_or(attr::kFeatureGroupCount, 1) * op.get_or(attr::kBatchGroupCount, 1);
  const Dims sizes = pick(op.shape.dims, labels.output);
  Window window = op.get(attr::kWindow);
  Instruction* kernel = b.transpose(op.operands[1], labels.kernel);

  Dims apart{groups, sizes[1] / groups, kernel->shape.dims[1]};  // Then what stays and what moves.
  Dims staying, moving, places{sizes[0]};
  for (int64_t d = 0; d < spatial; ++d) {
    const bool splits = can_split(window[d]);
    if (splits && window[d].reversed == 0)
      kernel = b.add(kReverse, {kernel}, {attr::kDimensions({d + 2})});
    apart.push_back(splits ? 1 : window[d].size);
    apart.push_back(splits ? window[d].size : 1);
    staying.push_back(3 + 2 * d);
    moving.push_back(4 + 2 * d);
    places.push_back(splits ? op.operand_shape(0).dims[labels.input[d + 2]] : sizes[d + 2]);
    if (splits) window[d] = {};
  }
  const Dims features = joined(joined({0}, moving), {1});
  const Dims feature_sizes = pick(apart, features);
  kernel = b.transpose(b.reshape(kernel, apart), joined(joined(staying, {2}), features));
  kernel = b.reshape(kernel, joined(pick(apart, staying), {apart[2], product(feature_sizes)}));

  Attributes attributes = op;
  attributes.set(attr::kWindow(window));
  attributes.set(
      attr::kDimLabels({labels.input, joined({spatial + 1, spatial}, sequence(0, spatial)),
                        joined({0, spatial + 1}, sequence(1, spatial + 1))}));
  Instruction* products =
      b.add(kConvolution, {op.operands[0], kernel}, attributes,
            Shape::array(widened(op.shape.type), joined(places, {product(feature_sizes)})));
  return b.reshape(products, joined(places, feature_sizes));
}

Instruction* split(Builder& b, const Instruction& op) {
  const Dims& labels = op.get(attr::kDimLabels).output;
  const Window& window = op.get(attr::kWindow);
  const int64_t spatial = std::ssize(window);
  Instruction* runs = runs_of(b, op);
  Dims order{0}, merged{op.shape.dims[labels[0]]};
  Padding padding(spatial + 2);
  for (int64_t d = 0; d < spatial; ++d) {
    const int64_t axis = 1 + d, taps = spatial + 2 + d;
    if (can_split(window[d])) runs = add_overlaps(b, runs, axis, taps, window[d].lhs_dilation);
    order = joined(std::move(order), {axis, taps});
    merged.push_back(runs->shape.dims[axis] * runs->shape.dims[taps]);
    const int64_t low = can_split(window[d]) ? window[d].pad_low - (window[d].size - 1) : 0;
    padding[axis] = {low, op.shape.dims[labels[d + 2]] - merged.back() - low};
  }
  runs = b.transpose(runs, joined(order, {spatial + 1, 2 * spatial + 2}));
  Instruction* image =
      pad_with_zeros(b, b.reshape(runs, joined(merged, {op.shape.dims[labels[1]]})), padding);
  const Dims roles = joined({0, spatial + 1}, sequence(1, spatial + 1));
  return b.convert(b.transpose(image, pick(roles, inverse_permutation(labels))), op.shape.type);
}

}  // namespace

void split_transposed_convolutions(Module& module) {
  rewrite(module, [](Builder& b, const Instruction& op) -> Instruction* {
    if (!op.is(kConvolution) || op.operand_shape(0).count() == 0) return nullptr;
    const Window& window = op.get(attr::kWindow);
    double overlap = 1;
    for (const WindowDim& dim : window)
      overlap *= can_split(dim) ? ceil_div(dim.size, dim.lhs_dilation) : 1;
    const bool gains = std::ranges::any_of(window, can_split) && multiplications(op) >= kLeastWork;
    return gains && overlap <= kMostOverlap && window.size() <= kMostSpatialDims ? split(b, op)
                                                                                 : nullptr;
  });
}

}  // namespace shoal::passes
