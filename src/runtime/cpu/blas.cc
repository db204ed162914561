#include "runtime/cpu/blas.h"

#include <mutex>

#include "base/fail.h"
#include "base/library.h"
#include "base/scalar.h"
#include "runtime/workers.h"

namespace shoal::runtime {
namespace {

void* openblas_symbol(const std::string& name) {
  static const Library library("libopenblas.so.0");
  if (!library)
    bad_input("needs {} from libopenblas.so.0: install the package libopenblas0-openmp", name);
  return library.find(name.c_str());
}

}  // namespace

BlasScalar blas_scalar(ElementType type, double value) {
  BlasScalar scalar{};
  store_float(real_type(type), scalar.data(), value);
  return scalar;
}

BlasRoutine::BlasRoutine(ElementType type, std::string_view name, int threads)
    : function_(openblas_symbol(fmt::format("{}{}_", blas_letter(type), name))) {
  static std::mutex mutex;  // The setting resizes buffers that all threads share.
  const std::lock_guard lock(mutex);
  const LibraryThreads restored(1);  // It also sets OpenMP's.
  reinterpret_cast<void (*)(int)>(openblas_symbol("openblas_set_num_threads"))(threads);
}

}  // namespace shoal::runtime
