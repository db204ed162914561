// Built once as it is, and on x86 once more with SHOAL_FFT_AVX2.
#include "runtime/cpu/fft_lines.h"

// All that pocketfft includes comes first, so that no shared inline function is built for AVX2.
#include <hwy/base.h>

#include <array>
#include <cmath>
#include <complex>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/cpu/recycling.h"

#ifdef SHOAL_FFT_AVX2
HWY_PUSH_ATTRIBUTES("avx2,fma")
#define __AVX__ 1
#define pocketfft pocketfft_avx2
#define fft_baseline fft_avx2
#endif

// It finds these before the C library's. Its versions differ in which of the first two they call.
namespace pocketfft {
inline void* malloc(size_t bytes) { return shoal::runtime::take_block(bytes); }
inline void* aligned_alloc(size_t /*alignment*/, size_t bytes) { return malloc(bytes); }
inline void free(void* block) { shoal::runtime::recycle_block(block); }
}  // namespace pocketfft

#define POCKETFFT_NO_MULTITHREADING
#define POCKETFFT_CACHE_SIZE 16
#include <pocketfft_hdronly.h>

namespace shoal::runtime::fft_baseline {
namespace {

template <typename T>
void transform_as(const FftLines& lines, const void* in, void* out) {
  using Complex = std::complex<T>;
  const auto strides = [&](int64_t length, bool real) {
    const int64_t size = real ? sizeof(T) : sizeof(Complex);
    return pocketfft::stride_t{length * lines.stride * size, lines.stride * size, size};
  };
  const pocketfft::shape_t shape{static_cast<size_t>(lines.outer),
                                 static_cast<size_t>(lines.length),
                                 static_cast<size_t>(lines.inner)};
  const pocketfft::stride_t from = strides(lines.in_length, lines.real_in);
  const pocketfft::stride_t to = strides(lines.out_length, lines.real_out);
  const T scale = lines.inverse ? 1.0 / lines.length : 1.0;
  if (lines.real_in) {
    pocketfft::r2c(shape, from, to, 1, true, static_cast<const T*>(in), static_cast<Complex*>(out),
                   scale);
  } else if (lines.real_out) {
    pocketfft::c2r(shape, from, to, 1, false, static_cast<const Complex*>(in), static_cast<T*>(out),
                   scale);
  } else {
    pocketfft::c2c(shape, from, to, {1}, !lines.inverse, static_cast<const Complex*>(in),
                   static_cast<Complex*>(out), scale);
  }
}

}  // namespace

void transform(const FftLines& lines, const void* in, void* out) {
  (lines.double_precision ? transform_as<double> : transform_as<float>)(lines, in, out);
}

}  // namespace shoal::runtime::fft_baseline

#ifdef SHOAL_FFT_AVX2
HWY_POP_ATTRIBUTES
#endif
