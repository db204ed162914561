// BLAS and LAPACK, from OpenBLAS. It is loaded when a program first needs it, which spares every
// other run its start-up.
#pragma once

#include <array>
#include <string_view>
#include <type_traits>

#include "base/lapack_names.h"

namespace shoal::runtime {

/// Room for one number of any of BLAS's types.
using BlasScalar = std::array<double, 2>;
BlasScalar blas_scalar(ElementType type, double value);

/// A Fortran routine such as `dgemm`. Matrices are column-major.
class BlasRoutine {
 public:
  /// Calls may use up to `threads`, as LibraryThreads says.
  BlasRoutine(ElementType type, std::string_view name, int threads);

  /// Takes pointers, ints and chars, and passes the last two by reference.
  template <typename... Args>
  void operator()(Args... args) const {
    // Fortran also takes the length of each character argument, at the end. None has more than
    // four.
    using Function =
        void (*)(std::conditional_t<true, const void*, Args>..., size_t, size_t, size_t, size_t);
    reinterpret_cast<Function>(function_)(by_reference(args)..., 1, 1, 1, 1);
  }

 private:
  static const void* by_reference(const void* pointer) { return pointer; }
  static const void* by_reference(const int& value) { return &value; }
  static const void* by_reference(const char& value) { return &value; }
  static const void* by_reference(int64_t) = delete;

  void* function_;
};

}  // namespace shoal::runtime
