#include "hlo/analysis.h"

#include <cmath>
#include <limits>

#include "base/scalar.h"

namespace shoal::hlo {

using enum Opcode;

std::vector<std::vector<Instruction*>> users_of(const Computation& computation) {
  std::vector<std::vector<Instruction*>> users(computation.instructions.size());
  for (Instruction* instruction : computation.instructions) {
    for (const Instruction* operand : instruction->operands) {
      users[operand->position].push_back(instruction);
    }
  }
  return users;
}

bool has_side_effect(const Instruction& instruction) {
  return instruction.get(attr::kHasSideEffect);
}

bool communicates(const Instruction& instruction) {
  return instruction.is(OpClass::kCollective) ||
         std::ranges::any_of(instruction.called, [](const Computation* callee) {
           return std::ranges::any_of(callee->instructions,
                                      [](auto* i) { return communicates(*i); });
         });
}

const Shape& first_array(const Shape& shape) {
  return shape.elements.empty() ? shape : first_array(shape.elements[0]);
}

const Instruction* uniform_constant(const Instruction& instruction) {
  const Instruction& source = instruction.is(kBroadcast) ? *instruction.operands[0] : instruction;
  return source.is(kConstant) && source.shape.is_scalar() ? &source : nullptr;
}

bool is_filled_with(const Instruction& array, double value) {
  const Instruction* constant = uniform_constant(array);
  return constant != nullptr && !is_complex(array.shape.type) &&
         load_real(array.shape.type, constant->literal->data()) == value;
}

std::optional<int64_t> integer_constant(const Instruction& instruction) {
  const Instruction* constant = uniform_constant(instruction);
  if (constant == nullptr || !is_integer(constant->shape.type)) return std::nullopt;
  const int64_t value = load_integer(constant->shape.type, constant->literal->data());
  return value < 0 && !is_signed(constant->shape.type) ? std::numeric_limits<int64_t>::max()
                                                       : value;
}

std::optional<Opcode> simple_reducer(const Computation& reducer) {
  const Instruction& root = *reducer.root;
  if (!std::ranges::is_permutation(root.operands, reducer.parameters)) return std::nullopt;
  for (const Opcode op : {kAdd, kMultiply, kMinimum, kMaximum, kAnd, kOr, kXor}) {
    if (root.is(op)) return op;
  }
  return std::nullopt;
}

bool is_contiguous(const Dims& dims, const Dims& sizes) {
  size_t partial = 0;
  while (partial < sizes.size() && sizes[partial] == 1) ++partial;
  for (size_t d = partial + 1; d < dims.size(); ++d) {
    if (sizes[d] != dims[d]) return false;
  }
  return true;
}

bool is_contiguous_slice(const Instruction& instruction) {
  const auto is_dense = [](const SliceDim& dim) {
    return dim.stride == 1 || dim.limit - dim.start <= dim.stride;
  };
  return (instruction.is(kSlice) || instruction.is(kDynamicSlice)) &&
         std::ranges::all_of(instruction.get(attr::kSlice), is_dense) &&
         is_contiguous(instruction.operand_shape(0).dims, instruction.shape.dims);
}

const Instruction& unreshaped(const Instruction& instruction) {
  const Instruction* at = &instruction;
  while (at->is(kReshape)) at = at->operands[0];
  return *at;
}

const Instruction& unsliced(const Instruction& instruction) {
  const Instruction* at = &instruction;
  while (at->is(kReshape) || at->is(kSlice) || at->is(kDynamicSlice)) at = at->operands[0];
  return *at;
}

bool is_flat_map(const Computation& fusion) {
  return std::ranges::all_of(fusion.instructions, [](const Instruction* op) {
    return op->is(OpClass::kElementwise) || op->is(kParameter) || op->is(kConstant) ||
           op->is(kReshape) || op->is(kTuple) || op->is(kSetDimensionSize) ||
           (op->is(kBroadcast) && op->operand_shape(0).is_scalar());
  });
}

bool has_harmless_start(const Instruction& reduction) {
  const std::optional<Opcode> reducer = simple_reducer(*reduction.called[0]);
  if (reducer && reducer != kAdd && reducer != kMultiply && reducer != kXor) return true;
  const Instruction* initial = uniform_constant(*reduction.operands[1]);
  if (initial == nullptr) return false;
  const auto is_zero = [](std::byte byte) { return byte == std::byte{}; };
  if (reducer && reducer != kMultiply) return std::ranges::all_of(*initial->literal, is_zero);
  const ElementType type = initial->shape.type;
  // That of a sum of logarithms.
  return !is_complex(type) &&
         load_real(type, initial->literal->data()) == (reducer ? 1 : -HUGE_VAL);
}

std::optional<Scan> as_scan(const Instruction& instruction) {
  if (!instruction.is(kReduceWindow) || !instruction.shape.is_array()) return std::nullopt;
  const Window& window = instruction.get(attr::kWindow);
  std::optional<Scan> scan;
  for (int64_t d = 0; d < std::ssize(window); ++d) {
    if (window[d] == WindowDim()) continue;
    const int64_t size = instruction.operand_shape(0).dims[d];
    const bool reversed = window[d] == WindowDim{size, 1, 0, size - 1};
    if (scan || (!reversed && window[d] != WindowDim{size, 1, size - 1, 0})) return std::nullopt;
    scan = {d, reversed};
  }
  return scan;
}

double multiplications(const Instruction& convolution) {
  const Shape& kernel = convolution.operand_shape(1);
  const int64_t features = kernel.dims[convolution.get(attr::kDimLabels).kernel[0]];
  return 1.0 * convolution.shape.count() * kernel.count() / std::max<int64_t>(features, 1);
}

bool has_matrix_features(const Instruction& convolution) {
  constexpr int64_t kLeastFeatures = 4;
  return convolution.get_or(attr::kFeatureGroupCount, 1) == 1 &&
         convolution.get_or(attr::kBatchGroupCount, 1) == 1 &&
         convolution.shape.dims[convolution.get(attr::kDimLabels).output[1]] >= kLeastFeatures;
}

bool is_matrix_product(const Instruction& instruction) {
  if (!instruction.is(kConvolution)) return instruction.is(kDot);
  const ConvLabels& labels = instruction.get(attr::kDimLabels);
  const int64_t last = instruction.shape.rank() - 1;
  const auto is_dense = [](const WindowDim& dim) {
    return dim.pad_low == 0 && dim.pad_high == 0 && dim.lhs_dilation == 1;
  };
  return has_matrix_features(instruction) && labels.output[1] == last && labels.kernel[0] == last &&
         multiplications(instruction) > 0 &&
         std::ranges::all_of(instruction.get(attr::kWindow), is_dense);
}

bool is_tiled_transpose(const Instruction& instruction) {
  constexpr int64_t kLeastSide = 8;
  constexpr int64_t kLeastCount = 1024;
  const Shape& shape = instruction.shape;
  return instruction.is(kTranspose) && shape.count() >= kLeastCount &&
         instruction.get(attr::kDimensions).back() != shape.rank() - 1 &&
         std::min(shape.dims.back(), instruction.operand_shape(0).dims.back()) >= kLeastSide;
}

std::vector<InPlace> in_place_pairs(const Instruction& instruction) {
  std::vector<InPlace> pairs;
  for (const Alias& alias : instruction.get(attr::kOutputAliases)) {
    pairs.push_back({alias.output_path.empty() ? 0 : alias.output_path[0], alias.operand});
  }
  const int64_t operands = std::ssize(instruction.operands);
  if (instruction.is(kDynamicUpdateSlice)) pairs.push_back({0, 0});
  if (instruction.is(kRaggedAllToAll) || instruction.is(kRecvDone)) pairs.push_back({0, 1});
  for (int64_t i = 0; instruction.is(kScatter) && i < operands / 2; ++i) pairs.push_back({i, i});
  for (int64_t i = 0; instruction.is(kWhile) && i < operands; ++i) {
    const Computation& body = *instruction.called[1];
    if (body.root->operands[i] != body.parameters[i]) pairs.push_back({i, i});
  }
  return pairs;
}

}  // namespace shoal::hlo
