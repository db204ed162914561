"""Each element-wise op and each conversion, on the edge values of each type."""

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from oracle import Program, assert_close, check, module, normal, run, widened

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)]
FLOAT8S = [
    f"float8_{name}"
    for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e4m3b11fnuz", "e4m3", "e3m4")
]
FLOATS = ["float16", "bfloat16", "float32", "float64", *FLOAT8S]
COMPLEXES = ["complex64", "complex128"]
COMPARISONS = [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge]


def edge_values(name):
    """Without subnormals, which XLA flushes."""
    dtype = jnp.dtype(name)
    if name == "bool":
        return np.array([False, True])
    if name in INTEGERS:
        info = jnp.iinfo(dtype)
        near = [0, 1, 2, 3, 7, info.bits - 1, info.bits, info.bits + 1, 100, 2**24 + 1, 2**53 + 1]
        near += [-value for value in near] + [info.min, info.min + 1, info.max - 1, info.max]
        return np.array([dtype.type(v) for v in sorted({*near}) if info.min <= v <= info.max])
    if name in COMPLEXES:
        parts = [0.0, 0.5, -1.0, 1.0, 2.5, -7.0]
        return np.array([complex(a, b) for a in parts for b in parts], dtype)
    info = jnp.finfo(dtype)
    sizes = [0, info.tiny, info.eps, 1e-3, 0.3, 0.5, 1 - float(info.epsneg), 1, 1 + float(info.eps)]
    sizes += [1.5, 2, 2.5, 3, np.pi / 2, 7, 11.5, 60, 88.5, 255.5, 1e4, 2.0**31, 2.0**32, 2.0**63]
    sizes = np.array([*sizes, 2.0**64, 1e30, info.max, np.inf], np.float64)
    with np.errstate(over="ignore"):
        values = np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)
    return values[~is_subnormal(values, dtype)]


def is_subnormal(values, dtype):
    size = np.abs(values.astype(np.float64))
    return (size > 0) & (size < float(jnp.finfo(dtype).tiny))


def all_pairs(name):
    return [grid.ravel() for grid in np.meshgrid(edge_values(name), edge_values(name))]


def check_each(operations, *arguments, ulps=0):
    """Element by element. Results under the smallest normal number count as zero."""
    program = Program(lambda *given: [op(*given) for op in operations], *arguments)
    faults = []
    for stage, results in program.runs():
        for op, got, want in zip(operations, results, program.results, strict=True):
            info = jnp.finfo(want.dtype) if jnp.issubdtype(want.dtype, jnp.inexact) else None
            got, want = got[0], widened(want[0])
            assert got.dtype == want.dtype
            right = got == want
            if info:
                floor = float(info.tiny) + (ulps * float(info.eps) if got.dtype.kind == "c" else 0)
                rtol = float(info.eps) * (ulps if info.bits >= 32 else min(ulps, 1))
                with np.errstate(all="ignore"):
                    wide = np.promote_types(got.dtype, np.float64)
                    right = np.isclose(got.astype(wide), want, rtol, floor, equal_nan=True)
                if got.dtype.kind == "c":  # Which part of a pole is NaN has no agreed answer.
                    right |= ~np.isfinite(got) & ~np.isfinite(want)
                else:
                    right &= (got != 0) | (want != 0) | (np.signbit(got) == np.signbit(want))
            for at in np.flatnonzero(~right)[:4]:
                given = ", ".join(str(argument[at]) for argument in arguments)
                name = getattr(op, "__name__", op)
                faults.append(f"{stage}: {name}({given}) = {got[at]}, not {want[at]}")
    assert not faults, "\n".join(faults)


def clamp(x, y):
    return lax.clamp(x, y, x[::-1])


def round_to_even(x):
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_ops(name):
    wide_only = [] if name.endswith("int4") else [jnp.abs, lax.clz, lax.population_count]
    check_each([lax.neg, lax.sign, lax.bitwise_not, *wide_only], edge_values(name))
    bits = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor]
    shifts = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
    arithmetic = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.min, lax.max, clamp]
    check_each(arithmetic + bits + shifts + COMPARISONS, *all_pairs(name))


def test_pred_ops():
    ops = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.min, lax.max, *COMPARISONS]
    check_each([*ops, lambda x, y: lax.select(x, ~y, y)], *all_pairs("bool"))


@pytest.mark.parametrize("name", FLOATS)
def test_exact_float_ops(name):
    rounding = [lax.floor, lax.ceil, lax.round, round_to_even]
    check_each([lax.neg, lax.abs, lax.sign, lax.is_finite, lax.sqrt, *rounding], edge_values(name))
    arithmetic = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.min, lax.max, clamp]
    check_each(arithmetic + COMPARISONS, *all_pairs(name))


@pytest.mark.parametrize("name", FLOATS[:5])
def test_transcendental_ops(name):
    ops = [lax.exp, lax.expm1, lax.log, lax.log1p, lax.logistic, lax.rsqrt, lax.cbrt, lax.erf]
    ops += [lax.sin, lax.cos, lax.tan, lax.tanh, lax.sinh, lax.cosh]
    ops += [lax.asin, lax.acos, lax.atan, lax.asinh, lax.acosh, lax.atanh]
    sweep = np.concatenate([np.linspace(-12, 12, 501), np.geomspace(1e-4, 80, 200)])
    check_each(ops, np.concatenate([edge_values(name), sweep.astype(jnp.dtype(name))]), ulps=128)
    check_each([lax.pow, lax.atan2], *all_pairs(name), ulps=8)


@pytest.mark.parametrize("name", COMPLEXES)
def test_complex_ops(name):
    ops = [lax.neg, lax.abs, lax.sign, lax.real, lax.imag, lax.conj, lax.sqrt, lax.rsqrt, lax.exp]
    ops += [lax.expm1, lax.log, lax.log1p, lax.logistic, lax.sin, lax.cos, lax.tan, lax.tanh]
    check_each(ops, edge_values(name), ulps=32)
    check_each([lax.add, lax.sub, lax.mul, lax.div, lax.eq, lax.ne], *all_pairs(name), ulps=4)
    check_each([lax.pow], *all_pairs(name), ulps=256)


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("name", ["bool", *INTEGERS, *FLOATS, *COMPLEXES])
def test_convert(name):
    def to(target):
        def convert(x):
            return lax.convert_element_type(x, jnp.dtype(target))

        convert.__name__ = target
        return convert

    check_each([to(t) for t in ["bool", *INTEGERS, *FLOATS, *COMPLEXES]], edge_values(name))


@pytest.mark.parametrize("name", ["float16", "bfloat16", *FLOAT8S, "float4_e2m1fn"])
def test_narrowing_rounds_every_tie_to_even(name):
    dtype = jnp.dtype(name)
    every = np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)
    with np.errstate(invalid="ignore"):
        finite = np.unique(every.astype(np.float64))
    finite = finite[np.isfinite(finite)]
    ties = ((finite[1:] + finite[:-1]) / 2).astype(np.float32)
    values = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    hlo_name = name.replace("float", "f").replace("_", "")
    text = module(
        f"x = f32[{values.size}] parameter(0) ROOT y = {hlo_name}[{values.size}] convert(x)"
    )
    assert_close(run(text, values)[0][0], values.astype(dtype))


def test_subnormals_are_kept():
    text = module("x = f32[19] parameter(0) y = f32[19] multiply(x, x) ROOT z = f32[19] add(y, y)")
    x = np.geomspace(1e-22, 1e-19, 19, dtype=np.float32)
    assert_close(run(text, x)[0][0], 2 * (x * x), atol=1.5e-45)


def test_reduce_precision():
    formats = [(5, 10), (8, 7), (4, 3), (2, 0), (8, 23), (11, 2)]
    for name in ["float32", "float64", "bfloat16"]:
        check(lambda x: [lax.reduce_precision(x, *bits) for bits in formats], edge_values(name))


def test_bitcast_convert():
    def casts(x):
        bytes_ = lax.bitcast_convert_type(x, np.uint8)
        halves = lax.bitcast_convert_type(bytes_.reshape(-1, 2), np.int16)
        nibbles = lax.bitcast_convert_type(bytes_ + 1, jnp.uint4)
        return bytes_, halves, nibbles, lax.bitcast_convert_type(x.reshape(-1, 2), np.uint64)

    check(casts, np.linspace(-3, 1e9, 38, dtype=np.float32))


def test_a_comparison_may_name_its_order():
    body = "ROOT r = compare(f32[2] parameter(0), f32[2] parameter(1)), direction=LT, order="
    zeros_and_nan = np.array([[-0.0, 1], [0, np.nan]], "float32")
    for order, want in [("TOTAL", True), ("PARTIAL", False)]:
        assert_close(run(module(body + order), *zeros_and_nan)[0], np.full((1, 2), want))


@pytest.mark.parametrize("name", ["int8", "uint16", "int32", "uint32", "float32", "float64"])
def test_division_of_random_bits(name):
    """Vectors divide through floats, which must be exact also just beside a multiple."""
    generator = np.random.default_rng(0)
    x, y = np.frombuffer(generator.bytes(80_000), name).reshape(2, -1)
    if "int" in name:
        y = y >> generator.integers(0, 8 * y.itemsize, y.size).astype(name)
        return check(lambda x, y: (lax.div(x, y), lax.rem(x, y), lax.rem(x * y - 1, y)), x, y)
    near, by = normal((2, 5000), name)
    multiples = np.round(near * 2.0 ** np.linspace(0, 60, 5000)).astype(name) * by
    x, y = np.concatenate([x, multiples]), np.concatenate([y, by])
    kind = f"f{8 * x.itemsize}[{x.size}]"
    text = module(f"x = {kind} parameter(0) y = {kind} parameter(1) ROOT r = remainder(x, y)")
    with np.errstate(all="ignore"):
        assert_close(run(text, x, y)[0][0], np.fmod(x, y))
