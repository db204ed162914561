#include "compiler/library_calls.h"

#include "hlo/library_targets.h"
#include "runtime/cpu/convolution.h"
#include "runtime/cpu/fft.h"
#include "runtime/cpu/gemm.h"
#include "runtime/cpu/lapack.h"
#include "runtime/cpu/rng_state.h"
#include "runtime/cpu/sort.h"
#include "runtime/ffi/call.h"
#include "shoal/comm.h"

namespace shoal::compiler {
namespace {

using namespace hlo;
using runtime::Loader;

Loader lower_key_sort(const Instruction& op) {
  const int keys = op.get(attr::kIndex);
  const runtime::SortSpec spec = sort_spec(op, keys);
  const Shapes results = op.shape.leaves();
  return runtime::sort_by_keys(spec, keys, results[0].dims[spec.dimension],
                               results.size() > spec.types.size());
}

Loader lower_fft(const Instruction& op) {
  return runtime::fft(op.operand_shape(0), op.shape, op.get(attr::kFftLength).size(),
                      op.get(attr::kFftType).text.starts_with('I'));
}

Loader lower_gemm(const Instruction& op) {
  const runtime::GemmSpec spec = gemm_spec(op);
  return spec.factors == ElementType::kBF16 ? runtime::bf16_gemm(spec) : runtime::gemm(spec);
}

Loader lower_convolution(const Instruction& op) {
  runtime::ConvolutionSpec spec{op.operand_shape(0).dims, op.operand_shape(1).dims, op.shape.dims};
  for (const WindowDim& dim : op.get(attr::kWindow)) {
    spec.strides.push_back(dim.stride);
    spec.dilations.push_back(dim.rhs_dilation);
    spec.pad_low.push_back(dim.pad_low);
    spec.pad_high.push_back(dim.pad_high);
  }
  return runtime::convolution(spec);
}

Loader lower_check(const Instruction& op) {
  return [what = op.get(attr::kBackendConfig).text](runtime::Rank& rank) -> runtime::Command {
    return [what, own = rank.world.rank()](void* const* buffers) {
      const auto at = [&](int i) -> int64_t& { return *static_cast<int64_t*>(buffers[i]); };
      if (at(0) < at(1) || at(0) > at(2)) {
        bad_input(
            "on rank {}, {} is {}, but must be {}", own, what, at(0),
            at(1) == at(2) ? std::to_string(at(1)) : fmt::format("from {} to {}", at(1), at(2)));
      }
      at(3) = at(0);
    };
  };
}

/// Counts the arrays and tokens in `shape`, depth first, and notes where the tokens are.
void find_tokens(const Shape& shape, int64_t& position, Dims& tokens) {
  if (shape.kind == Shape::Kind::kToken) tokens.push_back(position);
  if (!shape.is_tuple()) ++position;
  for (const Shape& element : shape.elements) find_tokens(element, position, tokens);
}

Loader lower_by_name(const Instruction& op) {
  const runtime::CustomCall call = custom_call_of(op);
  const Shapes& signature = op.get(attr::kSignature);
  std::optional<Loader> loader =
      runtime::ffi_call(call, token_positions(signature[0]), token_positions(signature[1]));
  if (loader) return *loader;
  loader = runtime::lapack_call(call);
  if (loader && !call.resized.empty()) bad_input("cannot take arrays of varying size");
  if (!loader && call.target.starts_with("xla_ffi_python_")) {
    bad_input(
        "'{}' calls back into the Python process that made the dump, as jax.debug.print and "
        "jax.pure_callback do. Dump the program without it",
        call.target);
  }
  if (!loader) {
    bad_input("no handler for '{0}'; load one with --plugin LIBRARY.so, or LIBRARY.so:{0}=SYMBOL",
              call.target);
  }
  return *loader;
}

}  // namespace

runtime::SortSpec sort_spec(const Instruction& op, size_t first) {
  runtime::SortSpec spec{op.operand_shape(0).dims, op.get(attr::kDimensions)[0]};
  for (size_t i = first; i < op.operands.size(); ++i)
    spec.types.push_back(op.operand_shape(i).type);
  return spec;
}

Dims token_positions(const Shape& shape) {
  Dims tokens;
  int64_t position = 0;
  find_tokens(shape, position, tokens);
  return tokens;
}

runtime::CustomCall custom_call_of(const Instruction& op) {
  runtime::CustomCall call{op.get(attr::kCustomCallTarget)};
  for (const Instruction* operand : op.operands) call.operands.push_back(operand->shape);
  for (const Shape& result : op.shape.leaves()) call.results.push_back(result);
  call.resized = op.get(attr::kDimensions);
  if (!call.resized.empty()) call.operands.pop_back();
  if (op.get(attr::kApiVersion) != "API_VERSION_TYPED_FFI") {
    bad_input(
        "no handler for '{}': a plugin only serves calls with api_version=API_VERSION_TYPED_FFI",
        call.target);
  }
  call.attributes = parse_call_attributes(op.get(attr::kBackendConfig).text);
  return call;
}

Loader lower_library_call(const Instruction& instruction, const ScalarCompiler& compile_scalar) {
  if (instruction.is(Opcode::kSort)) {
    return runtime::sort_by_comparator(sort_spec(instruction, 0),
                                       compile_scalar(*instruction.called[0]));
  }
  if (instruction.is(Opcode::kFft)) return lower_fft(instruction);
  if (!instruction.is(Opcode::kCustomCall)) refuse(instruction, "is not supported");
  const std::string& name = instruction.get(attr::kCustomCallTarget);
  if (name == target::kGemm) return lower_gemm(instruction);
  if (name == target::kConvolution) return lower_convolution(instruction);
  if (name == target::kSort) return lower_key_sort(instruction);
  if (name == target::kCheck) return lower_check(instruction);
  if (name == target::kRngState) return runtime::rng_state(instruction.get(attr::kDelta));
  try {
    return lower_by_name(instruction);
  } catch (const Error& error) {  // The runtime knows no source.
    refuse(instruction, "{}", error.what());
  }
}

runtime::GemmSpec gemm_spec(const Instruction& op) {
  const Dims& dims = op.shape.dims;
  const int64_t batch = std::ssize(dims) - 2;
  const int64_t lhs_contracted = op.get(attr::kLhsContractingDims)[0];
  return {op.operand_shape(0).type,
          op.shape.type,
          product(std::span(dims).first(batch)),
          dims[batch],
          dims[batch + 1],
          op.operand_shape(0).dims[lhs_contracted],
          lhs_contracted == batch,
          op.get(attr::kRhsContractingDims)[0] != batch};
}

}  // namespace shoal::compiler
