"""Reductions, windows, dots and convolutions. Whole numbers make every order of summing exact."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view
from oracle import (
    Program,
    assert_close,
    check,
    integers,
    mesh_of,
    module,
    normal,
    run,
    sharded,
    shoal,
)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 7), (2, 33, 130), (70, 2, 17), (3, 40000, 2)])
@pytest.mark.parametrize("name", ["float32", "int32", "float64"])
def test_reduce_over_every_set_of_axes(shape, name):
    sets = [axes for count in (1, 2, 3) for axes in itertools.combinations(range(3), count)]

    def reductions(x):
        return [(x.sum(a, x.dtype), x.max(a), (x > 3).any(a), x.argmin(a[0])) for a in sets]

    check(reductions, integers(shape, name))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "int8", "uint16", "bool", "complex64"])
def test_reduce_other_types(name):
    def reductions(x):
        return [(x.sum(a, x.dtype), x[:4, :4].prod(a, x.dtype), x.max(a), x.min(a)) for a in (0, 1)]

    check(reductions, integers((19, 37), jnp.dtype(name), 2))


def test_reductions_of_nans_and_infinities():
    x = normal((6, 45))
    x[0, 44] = x[1, 0] = x[1, 20] = np.nan
    x[2, 17], x[3], x[4, 3:5] = np.inf, -np.inf, (np.inf, -np.inf)
    ops = [jnp.max, jnp.min, jnp.sum, jnp.argmax, jnp.argmin]
    check(lambda x: [op(x, axis) for op in ops for axis in (0, 1)], x, scaled=1e-6)


def test_a_reducer_of_the_programs_own():
    def reduce(x, y):
        start = (np.int32(0), np.float32(-np.inf))
        return lax.reduce((x, y), start, lambda a, b: (a[0] ^ b[0], jnp.maximum(a[1], b[1])), (1,))

    check(reduce, integers((5, 77), np.int32, 1000), normal((5, 77)))


def test_a_long_sum_keeps_its_precision():
    check(lambda x: (x.sum(), x.reshape(-1, 2).sum(0)), np.full(1 << 22, 0.1, "f4"), scaled=1e-4)


@pytest.mark.parametrize("name", ["float32", "int32"])
def test_windows(name):
    def windows(x):
        lowest = x.dtype.type(-100)
        pool = lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 3, 2), (1, 2, 1), "SAME")  # noqa: E731
        return [
            lax.reduce_window(x, x.dtype.type(0), lax.add, (2, 3, 3), (1, 1, 2), "SAME"),
            lax.reduce_window(
                x,
                lowest,
                lax.max,
                (1, 2, 4),
                (2, 3, 1),
                [(0, 1), (2, 0), (1, 5)],
                (1, 2, 2),
                (1, 3, 2),
            ),
            jax.grad(lambda x: (pool(x) ** 2).sum())(x.astype("float32")),
            *(jnp.cumsum(x, axis) for axis in range(3)),
            lax.cummax(x, 2, reverse=True),
            jnp.cumsum(x.ravel()),
        ]

    check(windows, integers((3, 11, 41), name))


@pytest.mark.parametrize("name", ["float32", "int32", "bfloat16"])
def test_wide_windows(name):
    def windows(x):
        kinds = [(0, lax.add), (-3, lax.max), (1, lax.mul)]
        shapes = [
            ((1, 100), (1, 1), "VALID"),
            ((13, 1), (1, 1), "SAME"),
            ((30, 140), (2, 2), [(31, -2), (0, 77)]),
            ((5, 7), (1, 1), "SAME"),
        ]
        return [
            lax.reduce_window(x | 1 if op is lax.mul else x, x.dtype.type(start), op, *shape)
            for (start, op), shape in itertools.product(kinds[: 2 + (name == "int32")], shapes)
        ]

    x = integers((53, 301), name)
    check(windows, x * (np.arange(301) % 50 == 0) if name == "bfloat16" else x)


def test_a_row_is_reduced_once_before_a_scan_down_columns(tmp_path):
    program = Program(lambda x: jnp.cumsum(x - x.max(1, keepdims=True), 0), integers((3, 999)))
    program.check()
    (tmp_path / "scan.hlo").write_text(program.stages["partitioned"])
    assert "2 distinct kernels" in shoal("inspect", tmp_path / "scan.hlo").stdout


def test_scans_along_a_sharded_axis():
    def scans(x):
        return jnp.cumsum(x, 0), lax.cummin(x.T, 1, reverse=True), lax.cumlogsumexp(x, 0)

    check(scans, sharded(integers((3 * 211, 5)), mesh_of(x=3), "x"), scaled=1e-5)


def test_a_wide_window_with_a_start_that_counts():
    x = integers((40, 9))
    add = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }"
    body = """x = f32[40,9] parameter(0)  one = f32[] constant(1)
              ROOT y = reduce-window(x, one), window={size=20x1}, to_apply=sum"""
    text = module(body, computations=add)
    np.testing.assert_array_equal(run(text, x)[0][0], 1 + sliding_window_view(x, 20, 0).sum(-1))


SIZES = [(1, 1, 1), (1, 300, 77), (77, 300, 1), (3, 5, 7), (4, 129, 65), (17, 33, 9), (70, 1, 70)]


@pytest.mark.parametrize(("m", "k", "n"), [*SIZES, (64, 64, 64), (131, 259, 97)])
def test_dots_in_each_layout(m, k, n):
    def dots(a, b, at, bt):
        return [a @ b, at.T @ b, a @ bt.T, at.T @ bt.T, (a @ b).T, jnp.maximum(a @ b + 1, 0)]

    check(dots, *(integers(shape) for shape in [(m, k), (k, n), (k, m), (n, k)]))


@pytest.mark.parametrize(
    ("operand", "result"),
    [
        (name, name)
        for name in ["float64", "bfloat16", "float16", "complex64", "complex128", "int32"]
    ]
    + [
        ("int8", "int8"),
        ("int8", "int32"),
        ("uint8", "int32"),
        ("int64", "int64"),
        ("bool", "bool"),
    ]
    + [("bfloat16", "float32"), ("float8_e4m3fn", "float32"), ("float32", "float64")],
)
def test_dot_types(operand, result):
    def dots(a, b):
        pairs = [(a, b), (a[:, :1], b), (a[:, :5, :9], b[:, :9, :3]), (b.mT, a.mT)]
        return [jnp.matmul(x, y, preferred_element_type=jnp.dtype(result)) for x, y in pairs]

    check(dots, *(integers(s, jnp.dtype(operand), 2) for s in [(3, 40, 50), (3, 50, 45)]))


@pytest.mark.parametrize(
    "formula",
    ["bik,bkj->bij", "ibk,jkb->jbi", "ijkl,lkm->mji", "abik,abjk->abij", "i,j->ij", "ijk,ijk->"],
)
def test_einsum(formula):
    sizes = {"a": 2, "b": 3, "i": 37, "j": 29, "k": 33, "l": 5, "m": 31}
    shapes = [[sizes[letter] for letter in term] for term in formula.split("->")[0].split(",")]
    check(lambda x, y: jnp.einsum(formula, x, y), *map(integers, shapes))


def test_ragged_dot():
    def products(x, weights, sizes):
        y, backward = jax.vjp(lambda x, w: lax.ragged_dot(x, w, sizes), x, weights)
        return y, backward(y)

    sizes = np.array([3, 0, 9, 5], np.int32)
    program = Program(products, integers((19, 6)), integers((4, 6, 5)), sizes).add_cuda_stage()
    assert "ragged-dot(" in program.stages["cuda"]
    program.check()


CONVOLUTIONS = {
    "plain": {},
    "strided": {"window_strides": (2, 3), "padding": [(1, 0), (2, 2)]},
    "dilated": {"rhs_dilation": (2, 3)},
    "transposed": {"lhs_dilation": (2, 3), "padding": [(2, 1), (0, 3)]},
    "cropped": {"padding": [(-1, 4), (5, -2)]},
    "grouped": {"feature_group_count": 2},
    "depthwise": {"feature_group_count": 4, "window_strides": (2, 1)},
    "batch groups": {"batch_group_count": 2},
}


def with_gradients(options):
    def convolve(x, w):
        y, backward = jax.vjp(lambda x, w: lax.conv_general_dilated(x, w, **options), x, w)
        return y, backward(jnp.sign(y.real).astype(y.dtype))

    return convolve


@pytest.mark.parametrize("case", CONVOLUTIONS)
@pytest.mark.parametrize(
    ("size", "labels", "name"),
    [
        (8, "NCHW OIHW NCHW", "float32"),
        (37, "NHWC HWIO NHWC", "float32"),
        (37, "NCHW HWOI NHWC", "float64"),
    ],
)
def test_convolutions_and_their_gradients(case, size, labels, name):
    """The larger ones go to oneDNN, or in f64 are tiled like a dot."""
    labels = tuple(labels.split())
    options = {"window_strides": (1, 1), "padding": "SAME", **CONVOLUTIONS[case]}
    sizes = {"N": 2, "C": 4, "O": 8, "I": 4 // options.get("feature_group_count", 1)}
    x = integers([{**sizes, "H": size, "W": size + 1}[letter] for letter in labels[0]], name)
    w = integers([{**sizes, "H": 3, "W": 2}[letter] for letter in labels[1]], name)
    check(with_gradients({**options, "dimension_numbers": labels}), x, w)


@pytest.mark.parametrize("spatial", [(300,), (9, 10, 11)])
@pytest.mark.parametrize("name", ["float32", "float64", "float16", "complex64"])
def test_convolution_ranks_and_types(spatial, name):
    x = integers((2, 6, *spatial), name, 1)
    w = integers((17, 6, *[3] * len(spatial)), name, 1)
    check(with_gradients({"window_strides": [1] * len(spatial), "padding": "VALID"}), x, w)


@pytest.mark.parametrize(
    ("dilation", "taps", "padding"),
    [
        (2, 4, (2, 2)),
        (3, 2, (0, 5)),
        (4, 7, (-3, 1)),
        (5, 1, (7, -6)),
        (2, 3, (-1, -1)),
        (40, 100, (99, 99)),
    ],
)
def test_transposed_convolutions_skip_the_zeros(dilation, taps, padding):
    def convolve(x, w):
        return lax.conv_general_dilated(x, w, (1,), [padding], (dilation,))

    program = Program(convolve, integers((3, 9, 301)), integers((11, 9, taps)))
    program.check()
    x, w = (array[0] for array in program.inputs)
    mirrored = program.stages["partitioned"].replace("window={", "window={rhs_reversal=1 ")
    assert_close(run(mirrored, x, w[..., ::-1])[0], program.results[0])


def test_integer_convolution():
    def convolve(x, w):
        return lax.conv(x, w, (1, 2), "SAME", preferred_element_type=np.int32)

    check(convolve, integers((2, 3, 9, 20), np.int8, 127), integers((5, 3, 3, 3), np.int8, 127))


@pytest.mark.parametrize("axis", [0, 1])
def test_scans_with_any_reducer(axis):
    scans = lambda x: [lax.cumlogsumexp(x, axis, reverse) for reverse in (False, True)]  # noqa: E731
    check(scans, normal((21, 70)), scaled=1e-5)


@pytest.mark.parametrize("name", ["float32", "int8", "bfloat16"])
def test_sums_of_copies(name):
    def sums(x):
        copies = lax.broadcast_in_dim(x, (3, 5, 4, 2), (1, 3))
        axes = [(0,), (0, 1), (2, 3), (1,), (0, 2), (0, 1, 2, 3)]
        return [lax.reduce(copies, np.zeros((), x.dtype), lax.add, some) for some in axes]

    check(sums, integers((5, 2), jnp.dtype(name), 100 if name == "int8" else 2))
