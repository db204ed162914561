#include "runtime/cpu/gemm.h"

#include <dnnl.h>

#include "base/fail.h"
#include "runtime/cpu/blas.h"
#include "runtime/workers.h"

namespace shoal::runtime {
namespace {

/// The threads share out a batch; a library shares out a single product itself.
template <typename Multiply>
Command for_each_product(const GemmSpec& spec, int threads, Multiply multiply) {
  const int batch_threads = spec.batch >= threads ? threads : 1;
  return [=](void* const* buffers) {
    for_shares(batch_threads, spec.batch, [&](int64_t begin, int64_t end) {
      const LibraryThreads team(threads / batch_threads);
      for (int64_t i = begin; i < end; ++i) {
        const auto matrix = [&](int buffer, int64_t count) {
          const bool is_bytes = buffer < 2 && spec.result == ElementType::kS32;
          return static_cast<char*>(buffers[buffer]) +
                 i * count * (is_bytes ? 1 : bytes_of(spec.result));
        };
        multiply(matrix(0, spec.m * spec.k), matrix(1, spec.k * spec.n),
                 matrix(2, spec.m * spec.n));
      }
    });
  };
}

}  // namespace

Loader gemm(const GemmSpec& spec) {
  return [spec](Rank& rank) {
    const int m = spec.m, n = spec.n, k = spec.k;
    const char lhs_form = spec.lhs_transposed ? 'T' : 'N';
    const char rhs_form = spec.rhs_transposed ? 'T' : 'N';
    const int lhs_stride = spec.lhs_transposed ? m : k;
    const int rhs_stride = spec.rhs_transposed ? k : n;
    if (spec.result == ElementType::kS32) {
      return for_each_product(spec, rank.threads, [=](void* lhs, void* rhs, void* out) {
        const int32_t no_offset = 0;
        SHOAL_CHECK(dnnl_gemm_s8s8s32(lhs_form, rhs_form, 'F', m, n, k, 1,
                                      static_cast<int8_t*>(lhs), lhs_stride, 0,
                                      static_cast<int8_t*>(rhs), rhs_stride, 0, 0,
                                      static_cast<int32_t*>(out), n, &no_offset) == dnnl_success);
      });
    }
    if (spec.result == ElementType::kF32) {
      return for_each_product(spec, rank.threads, [=](void* lhs, void* rhs, void* out) {
        SHOAL_CHECK(dnnl_sgemm(lhs_form, rhs_form, m, n, k, 1, static_cast<float*>(lhs), lhs_stride,
                               static_cast<float*>(rhs), rhs_stride, 0, static_cast<float*>(out),
                               n) == dnnl_success);
      });
    }
    const BlasRoutine routine(spec.result, "gemm", rank.threads);
    const BlasScalar one = blas_scalar(spec.result, 1), zero{};
    // Read as column-major, the same bytes say out' = rhs' x lhs'.
    return for_each_product(spec, rank.threads, [=](void* lhs, void* rhs, void* out) {
      routine(rhs_form, lhs_form, n, m, k, one.data(), rhs, rhs_stride, lhs, lhs_stride,
              zero.data(), out, n);
    });
  };
}

}  // namespace shoal::runtime
