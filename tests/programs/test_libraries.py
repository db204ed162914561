"""Sorts, FFTs, linear algebra and random numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import sparse
from jax.lax import linalg
from jax.scipy.signal import convolve2d
from oracle import Program, assert_close, check, integers, module, normal, refusal, run, shoal

BLAS_TYPES = ["float32", "float64", "complex64", "complex128"]
SORTABLE = [
    "float32",
    "float64",
    "bfloat16",
    "float16",
    "int8",
    "uint32",
    "int64",
    "uint64",
    "bool",
]


def with_ties_and_specials(shape, name):
    x = integers(shape, jnp.dtype(name), 40)
    if jnp.issubdtype(x.dtype, jnp.floating):
        x.flat[::7] = np.resize([np.nan, -0.0, np.inf, 0.0, -np.inf, -np.nan], x.flat[::7].size)
    return x * x.dtype.type(2**31 + 1) if name.endswith("int64") else x


@pytest.mark.parametrize("name", [*SORTABLE, "complex64"])
def test_sorts(name):
    def sorts(x, y):
        return [
            *(jnp.sort(x, axis) for axis in range(3)),
            jnp.argsort(x, 2, descending=True),
            jnp.argsort(x.ravel()),
            lax.sort((y, x, y[::-1]), 1, num_keys=2),
            lax.sort((x, y.astype(float), y[::-1], x), 2, num_keys=3),
        ]

    check(sorts, with_ties_and_specials((3, 21, 150), name), integers((3, 21, 150), np.int32, 2))


def test_a_long_sort():
    check(lambda x: (jnp.argsort(x), jnp.sort(x.round())), normal((200_001,)))


@pytest.mark.parametrize("name", SORTABLE[:-1])
def test_top_k(name):
    x = with_ties_and_specials((2, 3, 700), name)
    check(lambda x: [lax.top_k(x, k) for k in (0, 1, 5, 60, 700)], x)


@pytest.mark.parametrize("length", [15, 16, 33, 64, 255, 257])
def test_top_k_of_short_rows(length):
    x = np.concatenate([normal((40, length)), integers((40, length))])
    check(lambda x: [lax.top_k(x, k) for k in (1, 3, 4, 8, 9, 15, 33, 64) if k <= length], x)


def test_only_the_start_of_a_sort_is_read():
    def starts(x):
        by_rows = jnp.sort(x, 0)
        return jnp.argsort(x)[:, :5], by_rows[1:4], by_rows[:7:2, 1], jnp.sort(-x)[:2]

    check(starts, integers((70, 300)))


def test_top_k_of_ordered_rows():
    rows = np.stack([np.arange(5000), -np.arange(5000), np.zeros(5000)]).astype(np.float32)
    check(lambda x: (lax.top_k(x, 7), lax.approx_min_k(x[:2], 3)), rows)


def sort_with(comparator):
    less = f"less {{ a = s32[] parameter(0) b = s32[] parameter(1) {comparator} }}"
    body = "x = s32[301,2] parameter(0) ROOT y = sort(x), dimensions={0}, to_apply=less"
    return module(body, computations=less)


COMPARATORS = {
    "ROOT c = compare(b, a), direction=LT": True,
    "c = compare(a, b), direction=LE ROOT d = not(c)": True,
    "x = negate(a) y = negate(b) ROOT c = compare(x, y), direction=LT": True,
    "d = subtract(a, b) zero = s32[] constant(0) ROOT c = compare(d, zero), direction=GT": False,
}


@pytest.mark.parametrize("comparator", COMPARATORS)
def test_comparators_that_mean_descending(comparator, tmp_path):
    x = integers((301, 2), np.int32, 99)
    assert_close(run(sort_with(comparator), x)[0][0], -np.sort(-x, 0))
    (tmp_path / "sort.hlo").write_text(sort_with(comparator))
    optimized = shoal("inspect", tmp_path / "sort.hlo", "--stage", "optimized").stdout
    assert ("shoal.sort" in optimized) == COMPARATORS[comparator]


@pytest.mark.parametrize(
    "comparator", ["ROOT c = pred[] constant(true)", "ROOT c = compare(a, b), direction=NE"]
)
def test_a_comparator_that_is_no_order_still_permutes(comparator):
    x = integers((301, 2), np.int32, 99)
    assert_close(np.sort(run(sort_with(comparator), x)[0][0], 0), np.sort(x, 0))


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 4, 8), (5, 9, 15), (2, 101, 34), (40, 6, 1009)])
@pytest.mark.parametrize(("name", "tolerance"), [("complex64", 2e-6), ("complex128", 1e-14)])
def test_fft(shape, name, tolerance):
    def transforms(x):
        results = []
        for lengths in (shape[2:], shape[1:], shape):
            results += [lax.fft(x, kind, lengths) for kind in ("FFT", "IFFT")]
            results += [lax.fft(x.real, "RFFT", lengths)]
            results += [lax.fft(x[..., : shape[2] // 2 + 1], "IRFFT", lengths)]
        return results

    check(transforms, normal(shape, name), scaled=tolerance)


def adjoint(a):
    return a.mT.conj()


def definite(a):
    return adjoint(a) @ a + jnp.eye(a.shape[-1], dtype=a.dtype)


def solves(a):
    square = definite(a)
    return [
        linalg.triangular_solve(square, a.mT if left else a, left_side=left > 0, lower=lower > 0,
                                transpose_a=form > 0, conjugate_a=form > 1, unit_diagonal=unit > 0)
        for left, lower, form, unit in [(1, 1, 0, 0), (0, 1, 1, 0), (1, 0, 2, 0), (0, 0, 0, 1)]
    ]  # fmt: skip


def reflections(a):
    packed, taus = jnp.linalg.qr(a, mode="raw")
    factors = packed.mT
    return linalg.ormqr(factors, taus, a, transpose=True), linalg.ormqr(
        factors, taus, a.mT, left=False
    )


def singular_values(a):
    results = [linalg.svd(a, compute_uv=False)]
    for matrix in (a, a.mT):
        for algorithm in (linalg.SvdAlgorithm.DEFAULT, linalg.SvdAlgorithm.QR):
            for full in (False, True):
                u, s, vt = linalg.svd(matrix, full_matrices=full, algorithm=algorithm)
                k = s.shape[-1]
                results += [s, u[..., :k] * s[..., None, :] @ vt[..., :k, :], adjoint(u) @ u]
    return results


def eigenvalues(a):
    square = a[..., : a.shape[-1], :]
    vectors, values = linalg.eigh(definite(a), lower=False)
    w, left, right = linalg.eig(square)
    restored = right * w[..., None, :] @ jnp.linalg.inv(right)
    residual = adjoint(left) @ square - w[..., None] * adjoint(left)
    return values, vectors * values[..., None, :] @ adjoint(vectors), restored, residual + 1


def tridiagonal(a):
    lower, upper = a[..., 0].at[..., 0].set(0), a[..., 2].at[..., -1].set(0)
    return linalg.tridiagonal_solve(lower, a[..., 1] + 9, upper, a), linalg.tridiagonal(definite(a))


def schur(a):
    square = a[..., : a.shape[-1], :]
    form, vectors = linalg.schur(square)
    return vectors @ form @ adjoint(vectors), jnp.tril(form, -2), linalg.hessenberg(square)


# Where a factor is unique only up to signs or order, these return what is made from it.
DECOMPOSITIONS = [
    lambda a: (linalg.cholesky(definite(a)), linalg.cholesky(-definite(a))),
    lambda a: (linalg.lu(a), linalg.lu(a.mT), jnp.linalg.slogdet(definite(a))),
    lambda a: (linalg.qr(a), linalg.qr(a.mT, full_matrices=False), linalg.qr(a, pivoting=True)),
    solves,
    reflections,
    singular_values,
    eigenvalues,
    tridiagonal,
    schur,
]


@pytest.mark.parametrize("function", DECOMPOSITIONS)
@pytest.mark.parametrize("name", BLAS_TYPES)
def test_linear_algebra(function, name):
    shape = (2, 3, 7, 4) if name in ("float32", "complex128") else (45, 38)
    program = Program(function, normal(shape, name))
    if function is not schur:  # JAX has no lowering of it for GPUs.
        program.add_cuda_stage()
    program.check(scaled=2e-3 if name in ("float32", "complex64") else 1e-10)


def test_rank_one_and_symmetric_updates():
    def updates(a):
        factor = linalg.cholesky(definite(a)).T
        product = linalg.symmetric_product(
            a.T, definite(a), alpha=2, beta=3, symmetrize_output=True
        )
        return linalg.cholesky_update(factor, a[0]), product

    Program(updates, normal((7, 5))).add_cuda_stage().check(scaled=1e-5)


def test_decompositions_of_infinities_end():
    a = normal((2, 5, 5))
    a[0, 1, 2] = np.inf
    program = Program(lambda a: (jnp.linalg.svdvals(a), jnp.linalg.eigvalsh(a)), a * 0)
    for values in run(program.stages["cpu"], a):
        assert np.isnan(values[0, 0]).all()
        assert np.isfinite(values[0, 1]).all()


@pytest.mark.parametrize("lower", [True, False])
def test_hlos_own_cholesky_reads_one_triangle(lower):
    a = np.array(definite(normal((2, 9, 6), "complex64")))
    a[1] *= -1
    text = module(f"a = c64[2,6,6] parameter(0) ROOT l = cholesky(a), lower={str(lower).lower()}")
    got = run(text, np.tril(a) if lower else np.triu(a))[0][0]
    assert_close(got[0], np.linalg.cholesky(a[0], upper=not lower), scaled=1e-5)
    assert np.isnan(got[1].diagonal()).all()


@pytest.mark.parametrize(
    ("result", "config", "cause"),
    [
        ("(f32[3,4], s32[])", "{uplo = 76 : ui8}", "do not fit"),
        ("(f32[3,3], s32[2])", "{uplo = 76 : ui8}", "do not fit"),
        ("(f32[3,3], s32[])", "{uplo = 88 : ui8}", "uplo=UL"),
        ("(f32[3,3], s32[])", "{uplo = }", "backend_config"),
    ],
)
def test_a_lapack_call_that_does_not_fit_is_refused(result, config, cause):
    text = module(f"""a = f32[3,3] parameter(0)
        ROOT l = {result} custom-call(a), custom_call_target="lapack_spotrf_ffi",
            api_version=API_VERSION_TYPED_FFI, backend_config={config}""")
    message = refusal(text, np.eye(3))
    assert "program.hlo:5:" in message
    assert cause in message


@pytest.mark.parametrize("algorithm", list(lax.RandomAlgorithm))
def test_random_bits(algorithm):
    def draws(state):
        return [
            lax.rng_bit_generator(state, shape, dtype, algorithm)
            for shape in [(), (1,), (7,), (3, 4, 2), (3, 7, 5)]
            for dtype in (np.uint8, np.uint32, np.uint64)
        ]

    check(draws, np.array([0x0123456789ABCDEF, 2**64 - 3], np.uint64))


@pytest.mark.parametrize("implementation", ["threefry2x32", "rbg"])
def test_jax_random(implementation):
    def draws(seed):
        keys = jax.random.split(jax.random.key(seed, impl=implementation), 4)
        return [
            jax.random.normal(keys[0], (3, 33), "float32"),
            jax.random.bernoulli(keys[1], 0.3, (50,)),
            jax.random.permutation(keys[2], 100),
            jax.random.gamma(keys[3], 2.5, (5,)),
        ]

    Program(draws, np.uint32(7)).add_cuda_stage().check(scaled=1e-5)


def test_rng_has_the_right_distributions_and_a_stream_per_op_and_rank():
    text = module("""a = f32[] constant(2) b = f32[] constant(5)
        i = s8[] constant(-3) j = s8[] constant(4) c = bf16[] convert(a) d = bf16[] convert(b)
        u = f32[40000] rng(a, b), distribution=rng_uniform
        v = f32[40000] rng(a, b), distribution=rng_uniform
        n = f32[40000] rng(a, b), distribution=rng_normal
        k = s8[40000] rng(i, j), distribution=rng_uniform
        h = bf16[40000] rng(c, d), distribution=rng_uniform
        ROOT all = tuple(u, v, n, k, h)""")
    uniform, again, gaussian, whole, narrow = run(text, ranks=2)
    assert 2 <= min(uniform.min(), narrow.min()) <= max(uniform.max(), narrow.max()) < 5
    assert (uniform.mean(), uniform.var()) == pytest.approx((3.5, 0.75), abs=0.02)
    assert (gaussian.mean(), gaussian.std()) == pytest.approx((2, 5), abs=0.1)
    assert np.bincount(whole.ravel() + 3) / whole.size == pytest.approx([1 / 7] * 7, abs=0.01)
    assert np.corrcoef([*uniform, *again]) == pytest.approx(np.eye(4), abs=0.03)


def test_rng_moves_on_in_a_loop():
    def draws(low):
        return lax.map(lambda _: lax.rng_uniform(low, low + 1, (50,)), jnp.arange(4))

    for _, (rows,) in Program(draws, np.float64(0)).runs():
        assert np.unique(rows).size == 200


def test_sparse_products():
    def products(a, b):
        matrix = sparse.BCSR.fromdense(a * (a > 2), nse=60)
        return matrix @ b, matrix @ b[:, 0]

    check(products, integers((13, 9)), integers((9, 5)))


def test_filters_with_one_feature():
    check(lambda x: jnp.convolve(x, x[:33]), integers(3001))
    check(lambda x: convolve2d(x, x[:3, :5], "same"), integers((70, 75)))


def test_a_kernel_that_llvm_cannot_compile_for_wide_vectors():
    def pool(x):
        return lax.reduce_window(x, -jnp.inf, lax.max, (2, 2), (2, 2), "SAME")

    Program(lambda x: jax.jvp(pool, (x,), (x * 2,)), normal((12, 12))).add_cuda_stage().check()


@pytest.mark.parametrize("form", ["bmk,bkn->bmn", "bkm,bnk->bmn"])
def test_large_products_of_bf16_and_of_bytes(form):
    def products(a, b):
        pairs = [(jnp.bfloat16, jnp.float32), (jnp.int8, jnp.int32)]
        return [
            jnp.einsum(form, (a + 1).astype(narrow), b.astype(narrow), preferred_element_type=wide)
            for narrow, wide in pairs
        ]

    check(products, integers((2, 131, 131), bound=126), integers((2, 131, 131), bound=127, seed=1))


@pytest.mark.parametrize(("left", "right"), [(2.0**-130, 2.0**20), (2.0**-70, 2.0**-70)])
def test_products_of_bf16_keep_subnormals(left, right):
    body = """a = bf16[96,96] parameter(0) b = bf16[96,96] parameter(1)
      c = f32[96,96] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}"""
    (got,) = run(module(body), np.eye(96) * left, np.full((96, 96), right))
    assert (got == np.float32(left * right)).all()
