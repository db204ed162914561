"""The single ops that operations.py times, as JAX functions of arrays of any type and size."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

# Kinds of type: predicates, integers, narrow floats, f32 and f64, and complex numbers.
ANY, NUMBERS, REALS, INEXACT, FLOATS, INTEGERS, BITS = (
    "pinfc",
    "infc",
    "inf",
    "nfc",
    "nf",
    "i",
    "pi",
)


@dataclass
class Case:
    """`shapes` has a word for each operand and a letter for each of its dimensions (see SIZES).
    In `a:rc`, the operand holds indices below `a`."""

    name: str
    kinds: str
    shapes: str
    function: Callable[..., Any]


# Small and large. None is a power of two, and `v`, `s` and `t` are the same in both.
SIZES = {
    "r": (37, 1201),
    "c": (53, 907),
    "n": (1999, 1_000_003),
    "m": (301, 100_003),
    "k": (43, 331),
    "j": (29, 277),
    "h": (11, 57),
    "b": (2, 13),
    "s": (3, 3),
    "t": (5, 5),
    "v": (24, 24),
}


def same(kinds: str, operands: int, names: str) -> list[Case]:
    return [Case(name, kinds, "n " * operands, getattr(lax, name)) for name in names.split()]


def convert(dtype: str) -> Case:
    return Case(f"convert to {dtype}", "pinf", "n", lambda x: x.astype(dtype))


def pool(x: jax.Array, start: float, combine: Any) -> Any:
    return lax.reduce_window(x, start, combine, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


max_pool = partial(pool, start=-jnp.inf, combine=lax.max)


def convolve(x: jax.Array, kernel: jax.Array, labels: str, **options: Any) -> jax.Array:
    image, weights = labels.split()
    options = {"window_strides": [1] * (x.ndim - 2), "padding": "SAME"} | options
    return lax.conv_general_dilated(x, kernel, dimension_numbers=(image, weights, image), **options)


def definite(x: jax.Array) -> jax.Array:
    return x + x.mT.conj() + 8 * x.shape[-1] * jnp.eye(x.shape[-1], dtype=x.dtype)


def layer_norm(x: jax.Array) -> jax.Array:
    return (x - x.mean(1, keepdims=True)) * lax.rsqrt(x.var(1, keepdims=True) + 1)


def random(draw: Callable[..., jax.Array], generator: str = "threefry2x32") -> Callable[..., Any]:
    return lambda x: draw(jax.random.key(x[0].astype(int), impl=generator), x.shape, x.dtype)


def einsum(spec: str) -> Case:
    return Case(spec, NUMBERS, spec.split("->")[0].replace(",", " "), partial(jnp.einsum, spec))


CLASSES: dict[str, list[Case]] = {
    "Arithmetic": [
        *same(NUMBERS, 2, "add mul div"),
        *same(REALS, 2, "max rem lt"),
        *same(NUMBERS, 1, "neg sign"),
        *same(INEXACT, 1, "abs"),
        *same(FLOATS, 1, "floor round is_finite"),
        *same(BITS, 2, "bitwise_xor"),
        *same(INTEGERS, 2, "shift_left shift_right_arithmetic"),
        *same(INTEGERS, 1, "clz population_count"),
        Case("divide by 7", NUMBERS, "n", lambda x: lax.div(x, jnp.full_like(x, 7))),
        Case("integer power", INTEGERS, "n n", jnp.power),
        Case("clamp", REALS, "n n n", lax.clamp),
        Case("select", ANY, "n n", lambda x, y: jnp.where(x == y, x, y)),
        Case("reduce precision", FLOATS, "n", lambda x: lax.reduce_precision(x, 4, 3)),
        *map(
            convert, ["int8", "int32", "uint64", "float8_e4m3fn", "bfloat16", "float16", "float32"]
        ),
    ],
    "Functions": [
        *same(INEXACT, 1, "exp expm1 log log1p logistic sqrt rsqrt sin cos tan tanh"),
        *same(FLOATS, 1, "acos asinh atanh cbrt cosh sinh erf erf_inv lgamma"),
        *same(INEXACT, 2, "pow atan2"),
        Case("uniform", FLOATS, "n", random(jax.random.uniform)),
        Case("normal", FLOATS, "n", random(jax.random.normal)),
        Case("uniform by rbg", FLOATS, "n", random(jax.random.uniform, "rbg")),
    ],
    "Moves": [
        Case("transpose", ANY, "rc", jnp.transpose),
        Case("transpose to 3 rows", ANY, "ms", jnp.transpose),
        Case("transpose to 3 columns", ANY, "sm", jnp.transpose),
        Case("channels first", ANY, "bhhv", lambda x: x.transpose(0, 3, 1, 2)),
        Case("swap outer axes", ANY, "kjt", lambda x: x.transpose(1, 0, 2)),
        Case("reverse", ANY, "rc", jnp.flip),
        Case("broadcast columns", ANY, "m", lambda x: jnp.repeat(x[:, None], 5, 1)),
        Case("repeat", ANY, "m", lambda x: jnp.repeat(x, 6)),
        Case("tile", ANY, "c", lambda x: jnp.tile(x, 700)),
        Case("strided slice", ANY, "rc", lambda x: x[1::2, ::3]),
        Case("concatenate", ANY, "rc rk rj", lambda *xs: jnp.concatenate(xs, 1)),
        Case("interleave", ANY, "m m m", lambda *xs: jnp.stack(xs, 1)),
        Case("roll", ANY, "rc", lambda x: jnp.roll(x, (5, 7), (0, 1))),
        Case("pad", ANY, "bhhv", lambda x: jnp.pad(x, [(0, 0), (1, 2), (2, 1), (0, 0)])),
        Case("interior pad", ANY, "kj", lambda x: lax.pad(x, x[0, 0], [(0, 0, 1), (1, 1, 2)])),
        Case("lower triangle", ANY, "rc", jnp.tril),
        Case("dynamic slice", ANY, "rc t:", lambda x, i: lax.dynamic_slice_in_dim(x, i, 33, 1)),
        Case(
            "update slice",
            ANY,
            "rc kj t:",
            lambda x, y, i: lax.dynamic_update_slice(x, y[:9], (i, i)),
        ),
        Case("bitcast to bytes", "inf", "n", lambda x: lax.bitcast_convert_type(x, jnp.uint8)),
        Case("gather rows", ANY, "rc r:k", lambda x, i: x[i]),
        Case("gather columns", ANY, "rc c:k", lambda x, i: x[:, i]),
        Case("gather elements", ANY, "m m:m", lambda x, i: x[i]),
        Case("scatter rows", NUMBERS, "rc r:k kc", lambda x, i, y: x.at[i].add(y)),
        Case("scatter columns", NUMBERS, "rc c:k rk", lambda x, i, y: x.at[:, i].add(y)),
        Case("scatter elements", NUMBERS, "c c:m m", lambda x, i, y: x.at[i].add(y)),
    ],
    "Reductions": [
        Case("sum", NUMBERS, "n", jnp.sum),
        Case("sum of rows", NUMBERS, "rc", lambda x: x.sum(1)),
        Case("sum of columns", NUMBERS, "rc", lambda x: x.sum(0)),
        Case("sum of short rows", NUMBERS, "mt", lambda x: x.sum(1)),
        Case("sum of 5 columns", NUMBERS, "mt", lambda x: x.sum(0)),
        Case("sum of outer axes", NUMBERS, "kjt", lambda x: x.sum((0, 2))),
        Case("max", "pinf", "n", jnp.max),
        Case("max of columns", "pinf", "rc", lambda x: x.max(0)),
        Case("argmax", REALS, "n", jnp.argmax),
        Case("argmax of rows", REALS, "rc", lambda x: x.argmax(1)),
        Case("argmax of columns", REALS, "rc", lambda x: x.argmax(0)),
        Case("cumulative sum", NUMBERS, "m", jnp.cumsum),
        Case("cumulative sum of rows", NUMBERS, "rc", lambda x: x.cumsum(1)),
        Case("cumulative max of columns", REALS, "rc", lax.cummax),
        Case("max pool", FLOATS, "bhhv", max_pool),
        Case("sum pool", FLOATS, "bhhs", partial(pool, start=0.0, combine=lax.add)),
        Case("max pool gradient", FLOATS, "bhhv", jax.grad(lambda x: max_pool(x).sum())),
        Case("softmax", FLOATS, "rc", jax.nn.softmax),
        Case("softmax of short rows", FLOATS, "mt", jax.nn.softmax),
        Case("layer norm", FLOATS, "rc", layer_norm),
    ],
    "Products": [
        *map(einsum, ["rk,kj->rj", "rk,jk->rj", "rk,rj->kj", "rc,c->r", "r,rc->c", "n,n->"]),
        *map(einsum, ["tr,rc->tc", "rc,ct->rt", "mt,ms->ts", "mt,ts->ms", "r,c->rc"]),
        *map(einsum, ["bkv,bjv->bkj", "rts,rsv->rtv", "kbv,jbv->bkj"]),
        Case("convolution", NUMBERS, "bhhv ssvv", partial(convolve, labels="NHWC HWIO")),
        Case(
            "channels-first convolution",
            NUMBERS,
            "bvhh vvss",
            partial(convolve, labels="NCHW OIHW"),
        ),
        Case(
            "strided convolution",
            NUMBERS,
            "bhhs ttsv",
            partial(convolve, labels="NHWC HWIO", window_strides=(2, 2)),
        ),
        Case(
            "transposed convolution",
            NUMBERS,
            "bhhv ssvt",
            partial(convolve, labels="NHWC HWIO", lhs_dilation=(2, 2), padding=[(1, 1)] * 2),
        ),
        Case(
            "convolution in one dimension", NUMBERS, "brv tvv", partial(convolve, labels="NWC WIO")
        ),
        Case(
            "convolution in three dimensions",
            NUMBERS,
            "sbhht ssstt",
            partial(convolve, labels="NDHWC DHWIO"),
        ),
        Case("filter", INEXACT, "m h", jnp.convolve),
    ],
    "Sorts": [
        Case("sort", REALS, "m", jnp.sort),
        Case("sort of columns", REALS, "kj", lambda x: jnp.sort(x, 0)),
        Case("sort of short rows", REALS, "mt", jnp.sort),
        Case("argsort", REALS, "m", jnp.argsort),
        Case("sort by two keys", REALS, "m m", lambda *xs: lax.sort(xs, num_keys=2)),
        Case("top 7", REALS, "rc", lambda x: lax.top_k(x, 7)[0]),
        Case("search", REALS, "r m", lambda x, y: jnp.searchsorted(jnp.sort(x), y)),
    ],
    "Transforms and solvers": [
        Case("fft", "c", "hc", jnp.fft.fft),
        Case("fft2", "c", "kj", jnp.fft.fft2),
        Case("rfft", "f", "kv", jnp.fft.rfft),
        Case("irfft", "c", "hk", jnp.fft.irfft),
        Case("cholesky", "fc", "kk", lambda x: jnp.linalg.cholesky(definite(x))),
        Case("many cholesky", "fc", "rtt", lambda x: jnp.linalg.cholesky(definite(x))),
        Case("solve", "fc", "jj jt", lambda a, b: jnp.linalg.solve(definite(a), b)),
        Case("many inverses", "fc", "rss", lambda x: jnp.linalg.inv(definite(x))),
        Case(
            "triangular solve",
            "fc",
            "jj kj",
            lambda a, b: lax.linalg.triangular_solve(definite(a), b),
        ),
        Case("qr", "fc", "kh", lambda x: abs(jnp.linalg.qr(x)[1])),
        Case("eigenvalues", "fc", "hh", lambda x: jnp.linalg.eigvalsh(definite(x))),
        Case("singular values", "fc", "kh", jnp.linalg.svdvals),
    ],
}
