#include "base/lapack_names.h"
#include "hlo/analysis.h"
#include "hlo/library_targets.h"
#include "passes/formula.h"
#include "passes/library_passes.h"
#include "passes/sort_keys.h"

namespace shoal::passes {
namespace {

using namespace hlo;
using enum Opcode;
using enum ElementType;

/// Multiplications per element of the three matrices. Up to here, generated kernels are as fast as
/// oneDNN's, and they also fuse what follows: see docs/operation-speed.md.
constexpr double kLeastGemmReuse = 512;
/// oneDNN's instructions for bytes do four times the work, which soon repays its packing.
constexpr double kLeastByteGemmReuse = 16;
/// Those for bf16 do twice the work.
constexpr double kLeastBf16GemmReuse = 24;
/// Deeper sums could overflow, where oneDNN saturates and XLA wraps.
constexpr double kMostByteGemmDepth = 1 << 15;

Instruction* gemm_call(Builder& b, const Instruction& dot, Instructions operands,
                       ElementType result) {
  Attributes attributes = dot;
  attributes.set(attr::kCustomCallTarget(std::string(target::kGemm)));
  return b.convert(b.add(kCustomCall, std::move(operands), attributes, dot.shape.with_type(result)),
                   dot.shape.type);
}

Instructions converted(Builder& b, const Instruction& dot, ElementType type) {
  return {b.convert(dot.operands[0], type), b.convert(dot.operands[1], type)};
}

/// Without VNNI, oneDNN saturates pairs of products at 16 bits.
bool multiplies_bytes_exactly() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

bool multiplies_bf16() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

/// The operand as bf16, if it is that or a narrower float, or is widened from one; or null.
Instruction* as_bf16(Builder& b, Instruction* operand) {
  const ElementType type = operand->shape.type;
  // e8m0's least value is subnormal as bf16, and those count as 0.
  if (is_narrow_float(type))
    return type == kF16 || type == kF8E8M0FNU ? nullptr : b.convert(operand, kBF16);
  if (operand->is(kConvert) && type == kF32 && is_narrow_float(operand->operand_shape(0).type))
    return as_bf16(b, operand->operands[0]);
  if (!operand->is(kReshape) && !operand->is(kTranspose)) return nullptr;
  Instruction* narrow = as_bf16(b, operand->operands[0]);
  if (narrow == nullptr) return nullptr;
  return b.add(operand->opcode, {narrow}, *operand, operand->shape.with_type(kBF16));
}

Instruction* choose_gemm(Builder& b, const Instruction& dot) {
  const ElementType type = widened(dot.shape.type);
  const int64_t batch = std::ssize(dot.get(attr::kLhsBatchDims));
  if (dot.shape.rank() != batch + 2) return nullptr;
  const double m = dot.shape.dims[batch], n = dot.shape.dims[batch + 1];
  const double k = dot.operand_shape(0).dims[dot.get(attr::kLhsContractingDims)[0]];
  const double reuse = std::max({m, n, k}) > INT32_MAX ? 0 : m * n * k / (m * k + k * n + m * n);
  if (type == kS32 && dot.operand_shape(0).type == kS8 && dot.operand_shape(1).type == kS8 &&
      reuse >= kLeastByteGemmReuse && k <= kMostByteGemmDepth && multiplies_bytes_exactly()) {
    return gemm_call(b, dot, dot.operands, kS32);
  }
  if (type == kF32 && reuse >= kLeastBf16GemmReuse && multiplies_bf16()) {
    const Instructions narrow{as_bf16(b, dot.operands[0]), as_bf16(b, dot.operands[1])};
    if (narrow[0] != nullptr && narrow[1] != nullptr) return gemm_call(b, dot, narrow, kF32);
  }
  if (blas_letter(type) == 0 || reuse < kLeastGemmReuse) return nullptr;
  return gemm_call(b, dot, converted(b, dot, type), type);
}

/// cuBLASLt multiplies f16 and bf16 as they are, and bf16 holds every narrower float.
Instruction* choose_gpu_gemm(Builder& b, const Instruction& dot) {
  constexpr double kLeastWork = 1 << 16;  // Less takes a generated kernel no longer than a launch.
  const int64_t depth = dot.operand_shape(0).dims[dot.get(attr::kLhsContractingDims)[0]];
  const ElementType lhs = dot.operand_shape(0).type, rhs = dot.operand_shape(1).type;
  ElementType result = widened(dot.shape.type);
  if (blas_letter(result) == 0 || 1.0 * dot.shape.count() * depth < kLeastWork ||
      std::max(dot.shape.count(), depth) > INT32_MAX) {
    return nullptr;
  }
  // XLA keeps larger ones from cuBLASLt too.
  constexpr int64_t kMostBatches = 65'535, kMostComplexRows = 4'194'240;
  const std::span sides = std::span(dot.shape.dims).last(2);
  if (dot.shape.count() / product(sides) > kMostBatches ||
      (result == kC64 && std::ranges::max(sides) > kMostComplexRows))
    return nullptr;
  ElementType factors = result;
  if (result == kF32 && is_narrow_float(lhs) && is_narrow_float(rhs) &&
      (lhs == kF16) == (rhs == kF16)) {
    factors = lhs == kF16 ? kF16 : kBF16;
  }
  if (dot.shape.type == factors) result = factors;
  return gemm_call(b, dot, converted(b, dot, factors), result);
}

using Users = std::vector<std::vector<Instruction*>>;

/// How much of the start of each row along `dim` is read.
int64_t length_read(const Instruction& op, int64_t dim, const Users& users) {
  int64_t most = 1;
  if (users[op.position].empty()) return INT64_MAX;  // It is the root.
  for (const Instruction* user : users[op.position]) {
    most = std::max(most, user->is(kGetTupleElement) ? length_read(*user, dim, users)
                          : user->is(kSlice)         ? user->get(attr::kSlice)[dim].limit
                                                     : INT64_MAX);
  }
  return most;
}

/// Only the start that is read gets sorted.
Instruction* choose_sort(Builder& b, const Instruction& sort, const Users& users) {
  const std::vector<SortKey> keys = keys_of_comparator(b, sort);
  if (keys.empty()) return nullptr;
  const int64_t dim = sort.get(attr::kDimensions)[0];
  const int64_t unread = sort.operand_shape(0).dims[dim] - length_read(sort, dim, users);
  if (unread <= 0) return sort_by_keys(b, keys, sort.operands, dim, sort.shape);
  Shapes starts = sort.shape.leaves();
  for (Shape& start : starts) start.dims[dim] -= unread;
  Instructions results =
      b.results(sort_by_keys(b, keys, sort.operands, dim, Shape::of_results(starts)));
  std::vector<PadDim> padding(starts[0].rank());
  padding[dim].high = unread;
  for (Instruction*& result : results) {
    result =
        b.add(kPad, {result, b.fill(result->shape.with_dims({}), 0)}, {attr::kPadding(padding)});
  }
  return sort.shape.is_tuple() ? b.tuple(results) : results[0];
}

}  // namespace

void choose_library_calls(Module& module) {
  const bool on_cpu = module.device == Device::kCpu;
  for (Computation* computation : module.computations()) {
    const auto users = users_of(*computation);
    rewrite(module, *computation, [&](Builder& b, Instruction& op) -> Instruction* {
      // Only a generated kernel skips the rows that are not needed.
      if (op.is(kDot) && users[op.position].size() == 1 &&
          users[op.position][0]->is(kSetDimensionSize))
        return nullptr;
      if (op.is(kDot)) return on_cpu ? choose_gemm(b, op) : choose_gpu_gemm(b, op);
      if (op.is(kConvolution) && on_cpu) return choose_convolution(b, op);
      return op.is(kSort) ? choose_sort(b, op, users) : nullptr;
    });
  }
}

}  // namespace shoal::passes
