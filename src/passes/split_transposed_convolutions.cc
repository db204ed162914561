#include "hlo/analysis.h"
#include "hlo/builder.h"
#include "passes/passes.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;

/// Each phase is a kernel to compile and to call.
constexpr int64_t kMostPhases = 16;
constexpr double kLeastWork = 1 << 18;

bool can_split(const WindowDim& dim) {
  return dim.lhs_dilation > 1 && dim.stride == 1 && dim.rhs_dilation == 1;
}

/// Element i of the result's `axis` is element i / phases of phase i % phases.
Instruction* interleave(Builder& b, Instructions phases, int64_t axis, int64_t size) {
  Dims dims = phases[0]->shape.dims;
  Dims apart = dims;
  apart.insert(apart.begin() + axis + 1, 1);
  for (Instruction*& phase : phases) phase = b.reshape(phase, apart);
  dims[axis] *= std::ssize(phases);
  return b.slice(b.reshape(b.concatenate(phases, axis + 1), dims), axis, 0, size);
}

/// The convolution `op` with another kernel, window and shape, split in each dimension that allows
/// it.
Instruction* split(Builder& b, const Instruction& op, Instruction* kernel, Window window,
                   const Shape& shape) {
  const int64_t d = std::ranges::find_if(window, can_split) - window.begin();
  if (d == std::ssize(window)) {
    Attributes attributes = op;
    attributes.set(attr::kWindow(window));
    return b.add(kConvolution, {op.operands[0], kernel}, attributes, shape);
  }
  const ConvLabels& labels = op.get(attr::kDimLabels);
  const WindowDim whole = window[d];
  const int64_t step = whole.lhs_dilation;
  const int64_t axis = labels.output[d + 2];
  const int64_t input_size = op.operand_shape(0).dims[labels.input[d + 2]];
  if (whole.reversed != 0)
    kernel = b.add(kReverse, {kernel}, {attr::kDimensions({labels.kernel[d + 2]})});
  Shape part = shape;
  part.dims[axis] = ceil_div(shape.dims[axis], step);

  Instructions phases;
  for (int64_t phase = 0; phase < step; ++phase) {
    // Only these taps meet an element of the input.
    const int64_t first = ((whole.pad_low - phase) % step + step) % step;
    if (first >= whole.size) {
      phases.push_back(b.fill(part, 0));
      continue;
    }
    std::vector<SliceDim> taps;
    for (const int64_t size : kernel->shape.dims) taps.push_back({0, size});
    taps[labels.kernel[d + 2]] = {first, whole.size, step};
    const int64_t size = ceil_div(whole.size - first, step);
    const int64_t low = (whole.pad_low - phase - first) / step;
    window[d] = {size, 1, low, part.dims[axis] + size - 1 - input_size - low};
    phases.push_back(split(b, op, b.add(kSlice, {kernel}, {attr::kSlice(taps)}), window, part));
  }
  return interleave(b, phases, axis, shape.dims[axis]);
}

}  // namespace

void split_transposed_convolutions(Module& module) {
  rewrite(module, [](Builder& b, const Instruction& op) -> Instruction* {
    if (!op.is(kConvolution) || op.operand_shape(0).count() == 0) return nullptr;
    double phases = 1;
    for (const WindowDim& dim : op.get(attr::kWindow))
      phases *= can_split(dim) ? dim.lhs_dilation : 1;
    if (phases == 1 || phases > kMostPhases || multiplications(op) < kLeastWork) return nullptr;
    return split(b, op, op.operands[1], op.get(attr::kWindow), op.shape);
  });
}

}  // namespace shoal::passes
