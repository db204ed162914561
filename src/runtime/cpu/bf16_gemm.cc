// The processor's products of bf16 are twice as fast as those of f32, but flush subnormals. So they
// run only where the operands show that none can occur.
#include <array>
#include <bit>
#include <dnnl.hpp>
#include <span>

#include "runtime/cpu/gemm.h"
#include "runtime/workers.h"

namespace shoal::runtime {
namespace {

using Memory = dnnl::memory;
using Bits = std::span<const uint16_t>;

/// The least biased exponent of any element but zeros.
#if defined(__x86_64__)
__attribute__((target("avx512bw")))
#endif
int least_exponent(Bits values) {
  uint16_t least = 0x7F80;
#pragma omp simd reduction(min : least)
  for (size_t i = 0; i < values.size(); ++i) {  // NOLINT(modernize-loop-convert): for OpenMP.
    const auto below = static_cast<uint16_t>((values[i] & 0x7FFF) - 1);  // Zero wraps around.
    least = below < least ? below : least;
  }
  return (least + 1) >> 7;
}

/// Every sum is a multiple of the product of the two least steps.
bool may_give_subnormals(Bits lhs, Bits rhs) {
  const auto least_step = [](int exponent) { return exponent - 127 - 7; };
  const int left = least_exponent(lhs);
  const int right = least_exponent(rhs);
  return left == 0 || right == 0 || least_step(left) + least_step(right) < -126;
}

dnnl::matmul::primitive_desc plan(const GemmSpec& spec, const dnnl::engine& engine) {
  const auto matrices = [&](int64_t rows, int64_t columns, bool transposed,
                            Memory::data_type type) {
    return Memory::desc({spec.batch, rows, columns}, type,
                        transposed ? Memory::format_tag::acb : Memory::format_tag::abc);
  };
  const Memory::desc lhs = matrices(spec.m, spec.k, spec.lhs_transposed, Memory::data_type::bf16);
  const Memory::desc rhs = matrices(spec.k, spec.n, spec.rhs_transposed, Memory::data_type::bf16);
  const Memory::desc out = matrices(spec.m, spec.n, false, Memory::data_type::f32);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3
  return {engine, lhs, rhs, out, attributes};
#else
  return {dnnl::matmul::desc(lhs, rhs, out), attributes, engine};
#endif
}

}  // namespace

Loader bf16_gemm(const GemmSpec& spec) {
  return [spec](Rank& rank) -> Command {
    const Command in_f32 = gemm(spec)(rank);
    const LibraryThreads planning(rank.threads);  // The plan depends on it.
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    const dnnl::matmul::primitive_desc planned = plan(spec, engine);
    const auto unbound = [&](const Memory::desc& desc) { return Memory(desc, engine, nullptr); };
    const std::unordered_map<int, Memory> arguments{
        {DNNL_ARG_SRC, unbound(planned.src_desc())},
        {DNNL_ARG_WEIGHTS, unbound(planned.weights_desc())},
        {DNNL_ARG_DST, unbound(planned.dst_desc())},
        {DNNL_ARG_SCRATCHPAD, unbound(planned.scratchpad_desc())}};
    return [=, stream = dnnl::stream(engine), multiply = dnnl::matmul(planned),
            scratch_bytes = planned.scratchpad_desc().get_size(),
            threads = rank.threads](void* const* buffers) {
      const Bits lhs(static_cast<const uint16_t*>(buffers[0]), spec.batch * spec.m * spec.k);
      const Bits rhs(static_cast<const uint16_t*>(buffers[1]), spec.batch * spec.k * spec.n);
      if (may_give_subnormals(lhs, rhs)) {
        auto* wide =
            reinterpret_cast<float*>(thread_scratch((lhs.size() + rhs.size()) * sizeof(float)));
        const auto widen = [](uint32_t bits) { return std::bit_cast<float>(bits << 16); };
        float* right = std::ranges::transform(lhs, wide, widen).out;
        std::ranges::transform(rhs, right, widen);
        return in_f32(std::array<void*, 3>{wide, right, buffers[2]}.data());
      }
      const LibraryThreads team(threads);
      arguments.at(DNNL_ARG_SRC).set_data_handle(buffers[0]);
      arguments.at(DNNL_ARG_WEIGHTS).set_data_handle(buffers[1]);
      arguments.at(DNNL_ARG_DST).set_data_handle(buffers[2]);
      arguments.at(DNNL_ARG_SCRATCHPAD).set_data_handle(thread_scratch(scratch_bytes));
      multiply.execute(stream, arguments);
    };
  };
}

}  // namespace shoal::runtime
