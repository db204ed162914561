// The table of routines behind lapack.h.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "runtime/cpu/blas.h"

namespace shoal::runtime {

/// One problem of a batch.
struct LapackProblem {
  BlasRoutine routine;
  ElementType type;
  int m = 0, n = 0, k = 0, r = 0;   ///< As the signature binds them.
  std::array<int, 4> options{};     ///< In the order that the routine lists them.
  std::array<std::byte*, 4> in{};   ///< Operands.
  std::array<std::byte*, 6> out{};  ///< Results.
  std::byte* work = nullptr;        ///< LAPACK's WORK,
  int work_size = -1;               ///< and LWORK, where -1 only asks how much it wants.
  std::byte* reals = nullptr;       ///< RWORK, or any other scratch, of `real_count`.
  int real_count = 0;
  std::byte* integers = nullptr;  ///< IWORK, of `integer_count`.
  int integer_count = 0;
  mutable int status = 0;  ///< INFO, where no result takes it.

  char letter(int option) const { return static_cast<char>(options[option]); }
};

struct LapackRoutine {
  enum Traits : uint8_t {
    kPlain = 0,
    kWorkspace = 1,
    /// Half of its work is on single vectors, where threads mostly wait for each other.
    kByVectors = 2 | kWorkspace,
    /// It may loop for ever on an infinity or a NaN, so those fail at once through INFO.
    kIterative = 4 | kByVectors,
  };

  /// LAPACK's names, without the type's letter. Empty where the row does not apply.
  std::string_view real_name, complex_name;
  /// Attributes, each with the values that it may have: `uplo=UL left=01 low=*`.
  std::string_view options;
  /// The operands and the results, without the batch dimensions: `Tmn -> Tmn=0 Ik I`.
  /// - T is the routine's type, R and C its real and complex forms, and I is s32. `*` is anything.
  /// - Each other letter is a size. With the sizes of the first operand, k is the smallest, r is at
  ///   most k, and j is k - 1.
  /// - `=0` starts a result as a copy of operand 0, and `!` gives the routine a copy of its own.
  std::string_view signature;
  void (*run)(const LapackProblem&);
  Traits traits = kPlain;
  /// The size of `reals`.
  int64_t (*real_count)(const LapackProblem&) = nullptr;
};

std::span<const LapackRoutine> lapack_routines();

}  // namespace shoal::runtime
