#include "runtime/cpu/lapack_routines.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "base/scalar.h"

namespace shoal::runtime {
namespace {

using Problem = const LapackProblem&;

/// LAPACK wants a leading dimension of at least 1, even of an empty matrix.
int ld(int rows) { return std::max(rows, 1); }

void potrf(Problem p) { p.routine(p.letter(0), p.n, p.out[0], ld(p.n), p.out[1]); }

void trsm(Problem p) {
  p.routine(p.letter(0), p.letter(1), p.letter(2), p.letter(3), p.m, p.n,
            blas_scalar(p.type, 1).data(), p.in[0], ld(p.k), p.out[0], ld(p.m));
}

void getrf(Problem p) { p.routine(p.m, p.n, p.out[0], ld(p.m), p.out[1], p.out[2]); }

void laswp(Problem p) {
  const std::span pivots(reinterpret_cast<const int32_t*>(p.in[1]), p.r);
  if (!std::ranges::all_of(pivots, [&](int32_t row) { return row >= 1 && row <= p.m; })) {
    bad_input("a pivot is outside the {} rows", p.m);
  }
  p.routine(1, p.out[0], ld(p.m), 1, p.r, p.in[1], 1);
}

void gtsv(Problem p) {  // JAX pads the lower diagonal at its start.
  p.routine(p.m, p.n, p.out[0] + bytes_of(p.type), p.out[1], p.out[2], p.out[3], ld(p.m), p.out[4]);
}

/// Ends the arguments with the workspace and INFO. Complex routines take RWORK between them.
template <typename... Args>
void with_real_work(Problem p, void* info, Args... args) {
  if (is_complex(p.type)) return p.routine(args..., p.work, p.work_size, p.reals, info);
  p.routine(args..., p.work, p.work_size, info);
}

void geqrf(Problem p) {
  p.routine(p.m, p.n, p.out[0], ld(p.m), p.out[1], p.work, p.work_size, &p.status);
}

void geqp3(Problem p) {
  with_real_work(p, &p.status, p.m, p.n, p.out[0], ld(p.m), p.out[1], p.out[2]);
}

void orgqr(Problem p) {
  p.routine(p.m, p.n, p.r, p.out[0], ld(p.m), p.in[1], p.work, p.work_size, &p.status);
}

void ormqr(Problem p) {
  const bool left = p.options[0] != 0;
  const char adjoint = is_complex(p.type) ? 'C' : 'T';
  p.routine(left ? 'L' : 'R', p.options[1] != 0 ? adjoint : 'N', p.m, p.n, p.r, p.in[0],
            ld(left ? p.m : p.n), p.in[1], p.out[0], ld(p.m), p.work, p.work_size, &p.status);
}

void gehrd(Problem p) {
  p.routine(p.n, p.options[0], p.options[1], p.out[0], ld(p.n), p.out[1], p.work, p.work_size,
            p.out[2]);
}

void sytrd(Problem p) {
  p.routine(p.letter(0), p.n, p.out[0], ld(p.n), p.out[1], p.out[2], p.out[3], p.work, p.work_size,
            p.out[4]);
}

void syevd(Problem p) {
  const auto call = [&](auto... real_work) {
    p.routine(p.letter(0), p.letter(1), p.n, p.out[0], ld(p.n), p.out[1], p.work, p.work_size,
              real_work..., p.integers, p.integer_count, p.out[2]);
  };
  is_complex(p.type) ? call(p.reals, p.real_count) : call();
}

int rows_of_vt(Problem p) { return ld(p.letter(0) == 'A' ? p.n : p.k); }

void gesdd(Problem p) {
  const auto call = [&](auto... real_work) {
    p.routine(p.letter(0), p.m, p.n, p.out[0], ld(p.m), p.out[1], p.out[2], ld(p.m), p.out[3],
              rows_of_vt(p), p.work, p.work_size, real_work..., p.integers, p.out[4]);
  };
  is_complex(p.type) ? call(p.reals) : call();
}

void gesvd(Problem p) {
  with_real_work(p, p.out[4], p.letter(0), p.letter(0), p.m, p.n, p.out[0], ld(p.m), p.out[1],
                 p.out[2], ld(p.m), p.out[3], rows_of_vt(p));
}

/// Of a conjugate pair of eigenvectors, LAPACK gives the first one's real and imaginary columns.
void unpack_eigenvectors(Problem p, const std::byte* packed, std::byte* vectors) {
  const int64_t size = bytes_of(p.type);
  const int64_t n = p.n;
  for (int64_t column = 0; column < n; ++column) {
    const double imaginary = load_real(p.type, p.out[1] + column * size);
    const int64_t first = imaginary < 0 ? column - 1 : column;
    const bool paired = imaginary != 0 && first >= 0 && first + 1 < n;
    for (int64_t row = 0; row < n; ++row, vectors += 2 * size) {
      const std::byte* real = packed + ((paired ? first : column) * n + row) * size;
      std::memcpy(vectors, real, size);
      store_float(p.type, vectors + size,
                  paired ? std::copysign(1.0, imaginary) * load_real(p.type, real + n * size) : 0);
    }
  }
}

void real_geev(Problem p) {
  const std::array packed{p.reals, p.reals + int64_t{p.n} * p.n * bytes_of(p.type)};
  p.routine(p.letter(0), p.letter(1), p.n, p.in[0], ld(p.n), p.out[0], p.out[1], packed[0], ld(p.n),
            packed[1], ld(p.n), p.work, p.work_size, p.out[4]);
  for (const int side : {0, 1}) {
    if (p.work_size >= 0 && p.letter(side) == 'V')
      unpack_eigenvectors(p, packed[side], p.out[2 + side]);
  }
}

void complex_geev(Problem p) {
  with_real_work(p, p.out[3], p.letter(0), p.letter(1), p.n, p.in[0], ld(p.n), p.out[0], p.out[1],
                 ld(p.n), p.out[2], ld(p.n));
}

void real_gees(Problem p) {
  p.routine(p.letter(0), 'N', nullptr, p.n, p.out[0], ld(p.n), p.out[4], p.out[2], p.out[3],
            p.out[1], ld(p.n), p.work, p.work_size, p.integers, p.out[5]);
}

void complex_gees(Problem p) {
  p.routine(p.letter(0), 'N', nullptr, p.n, p.out[0], ld(p.n), p.out[3], p.out[2], p.out[1],
            ld(p.n), p.work, p.work_size, p.reals, p.integers, p.out[4]);
}

/// Rotates z into the row-major upper factor R, so that R'R grows by zz'.
void update_cholesky(Problem p) {
  const int64_t size = bytes_of(p.type);
  for (int i = 0; i < p.n; ++i) {
    std::byte* row = p.out[0] + (int64_t{i} * p.n + i) * size;
    std::byte* z = p.out[1] + i * size;
    const double x = load_real(p.type, row), y = load_real(p.type, z);
    if (y == 0) continue;
    p.routine(p.n - i, row, 1, z, 1, blas_scalar(p.type, x / std::hypot(x, y)).data(),
              blas_scalar(p.type, y / std::hypot(x, y)).data());
  }
}

// Bounds on RWORK, from LAPACK's documentation.
int64_t few_columns(Problem p) { return 7 * int64_t{p.n}; }
int64_t two_matrices(Problem p) { return (2 * int64_t{p.n} + 5) * p.n; }
int64_t for_heevd(Problem p) { return is_complex(p.type) ? two_matrices(p) : 0; }
int64_t for_gesdd(Problem p) {
  const int64_t k = p.k, longest = std::max(p.m, p.n);
  return is_complex(p.type) ? k * std::max(5 * k + 7, 2 * longest + 2 * k + 1) : 0;
}

using enum LapackRoutine::Traits;

// clang-format off
constexpr LapackRoutine kRoutines[] = {
    {"potrf", "potrf", "uplo=UL", "Tnn -> Tnn=0 I", potrf},
    {"trsm", "trsm", "side=L uplo=UL trans_x=NTC diag=NU", "Tmm Tmn -> Tmn=1", trsm},
    {"trsm", "trsm", "side=R uplo=UL trans_x=NTC diag=NU", "Tnn Tmn -> Tmn=1", trsm},
    {"getrf", "getrf", "", "Tmn -> Tmn=0 Ik I", getrf},
    {"laswp", "", "", "Tm Ir -> Tm=0", laswp},
    {"gtsv", "gtsv", "", "Tm Tm Tm Tmn -> Tm=0 Tm=1 Tm=2 Tmn=3 I", gtsv},
    {"geqrf", "geqrf", "", "Tmn -> Tmn=0 Tk", geqrf, kWorkspace},
    {"geqp3", "geqp3", "", "Tmn In -> Tmn=0 In=1 Tk", geqp3, kByVectors, few_columns},
    {"orgqr", "ungqr", "", "Tmn Tr -> Tmn=0", orgqr, kWorkspace},
    {"ormqr", "unmqr", "left=1 transpose=01", "Tmq! Tr Tmn -> Tmn=2", ormqr, kWorkspace},
    {"ormqr", "unmqr", "left=0 transpose=01", "Tnq! Tr Tmn -> Tmn=2", ormqr, kWorkspace},
    {"gehrd", "gehrd", "low=* high=*", "Tnn -> Tnn=0 Tj I", gehrd, kByVectors},
    {"sytrd", "hetrd", "uplo=UL", "Tnn -> Tnn=0 Rn Rj Tj I", sytrd, kByVectors},
    {"syevd", "heevd", "mode=NV uplo=UL", "Tnn -> Tnn=0 Rn I", syevd, kIterative, for_heevd},
    {"gesdd", "gesdd", "mode=A", "Tmn -> Tmn=0 Rk Tmm Tnn I", gesdd, kIterative, for_gesdd},
    {"gesdd", "gesdd", "mode=S", "Tmn -> Tmn=0 Rk Tmk Tkn I", gesdd, kIterative, for_gesdd},
    {"gesdd", "gesdd", "mode=N", "Tmn -> Tmn=0 Rk * * I", gesdd, kIterative, few_columns},
    {"gesvd", "gesvd", "mode=A", "Tmn -> Tmn=0 Rk Tmm Tnn I", gesvd, kIterative, few_columns},
    {"gesvd", "gesvd", "mode=S", "Tmn -> Tmn=0 Rk Tmk Tkn I", gesvd, kIterative, few_columns},
    {"gesvd", "gesvd", "mode=N", "Tmn -> Tmn=0 Rk * * I", gesvd, kIterative, few_columns},
    {"geev", "", "compute_left=NV compute_right=NV", "Tnn! -> Tn Tn Cnn Cnn I", real_geev, kIterative, two_matrices},
    {"", "geev", "compute_left=NV compute_right=NV", "Tnn! -> Tn Tnn Tnn I", complex_geev, kIterative, few_columns},
    {"gees", "", "mode=NV sort=N", "Tnn -> Tnn=0 Tnn Tn Tn I I", real_gees, kIterative},
    {"", "gees", "mode=NV sort=N", "Tnn -> Tnn=0 Tnn Tn I I", complex_gees, kIterative, few_columns},
    {"rot", "", "", "Tnn Tn -> Tnn=0 Tn=1", update_cholesky},
};
// clang-format on

}  // namespace

std::span<const LapackRoutine> lapack_routines() { return kRoutines; }

}  // namespace shoal::runtime
