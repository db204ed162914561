#include "runtime/cpu/fft.h"

#include <hwy/targets.h>

#include "runtime/cpu/fft_lines.h"
#include "runtime/workers.h"

namespace shoal::runtime {
namespace {

auto best_transform() {
#if HWY_ARCH_X86_64
  if ((hwy::SupportedTargets() & HWY_AVX2) != 0) return fft_avx2::transform;
#endif
  return fft_baseline::transform;
}

/// The threads share out the outer lines, or the inner ones if there are more of those.
void run_step(const FftLines& lines, int threads, const void* in, void* out) {
  static const auto transform = best_transform();
  const bool by_outer = lines.outer >= lines.inner;
  for_shares(threads, by_outer ? lines.outer : lines.inner, [&](int64_t begin, int64_t end) {
    FftLines share = lines;
    (by_outer ? share.outer : share.inner) = end - begin;
    const auto offset = [&](int64_t length, bool real) {
      return begin * (by_outer ? length * lines.stride : 1) * (real ? 1 : 2) *
             (lines.double_precision ? sizeof(double) : sizeof(float));
    };
    transform(share, static_cast<const char*>(in) + offset(lines.in_length, lines.real_in),
              static_cast<char*>(out) + offset(lines.out_length, lines.real_out));
  });
}

}  // namespace

Loader fft(const ArrayType& operand, const ArrayType& result, int axes, bool inverse) {
  const bool real_out = !is_complex(result.type);
  const ArrayType& spectrum = real_out ? operand : result;
  const std::span dims(spectrum.dims);

  // The real axis is the last one. It comes first from real numbers, and last on the way to them.
  std::vector<FftLines> steps;
  for (size_t axis = dims.size(); axis-- > dims.size() - axes && product(result.dims) > 0;) {
    const bool last = axis + 1 == dims.size();
    const int64_t inner = product(dims.subspan(axis + 1));
    steps.push_back({product(dims.first(axis)), std::max(operand.dims[axis], result.dims[axis]),
                     inner, inner, operand.dims[axis], result.dims[axis],
                     last && !is_complex(operand.type), last && real_out, inverse,
                     spectrum.type == ElementType::kC128});
  }
  if (real_out) std::ranges::reverse(steps);
  const int64_t scratch_bytes = real_out && axes > 1 ? bytes_of(spectrum) : 0;

  return [steps, scratch_bytes, count = product(dims)](Rank& rank) -> Command {
    return [=, threads = threads_worth(rank.threads, count)](void* const* buffers) {
      void* between = scratch_bytes > 0 ? thread_scratch(scratch_bytes) : buffers[1];
      for (const FftLines& step : steps) {
        run_step(step, threads, &step == &steps.front() ? buffers[0] : between,
                 &step == &steps.back() ? buffers[1] : between);
      }
    };
  };
}

}  // namespace shoal::runtime
