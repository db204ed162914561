"""Times single ops, mostly those of libraries, beside XLA:CPU, on one rank with all of the cores.

Prints a Markdown table. Words on the command line choose the cases whose names hold them.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SHOAL = Path(__file__).parents[1] / "build/bin/shoal"
SECONDS_EACH = 0.3


def normal(*shape: int, dtype: str = "float32") -> np.ndarray:
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def definite(*shape: int) -> np.ndarray:
    a = normal(*shape)
    return a @ a.mT + shape[-1] * np.eye(shape[-1], dtype=a.dtype)


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    labels = ("NHWC", "HWIO", "NHWC")
    groups = x.shape[3] // kernel.shape[2]
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, labels, groups)


def convolution_gradients(x: jax.Array, kernel: jax.Array) -> Any:
    return jax.grad(lambda *both: (convolve(*both) ** 2).sum(), (0, 1))(x, kernel)


def wide_matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(a, b, preferred_element_type="int32" if a.dtype == "int8" else "float32")


def scalar_loop(x: jax.Array) -> Any:
    return lax.fori_loop(0, 100_000, lambda i, y: 0.999 * y + i, x)


def moving_average(mean: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return 0.9 * mean + x, mean


def sliding_sum(x: jax.Array) -> jax.Array:
    return lax.reduce_window(x, 0.0, lax.add, (1, 201), (1, 1), "SAME")


CASES: list[tuple[str, Callable[..., Any], list[np.ndarray]]] = [
    ("sort", jnp.sort, [normal(1 << 20)]),
    ("sort", jnp.sort, [normal(4096, 16)]),
    ("argsort", jnp.argsort, [normal(256, 1024)]),
    ("argsort", jnp.argsort, [normal(1 << 18, dtype="float64")]),
    ("top 40", lambda x: lax.top_k(x, 40), [normal(32, 50_000)]),
    ("top 2", lambda x: lax.top_k(x, 2), [normal(8192, 16)]),
    ("top 8", lambda x: lax.top_k(x, 8), [normal(4096, 128)]),
    ("fft", jnp.fft.fft, [normal(256, 1024, dtype="complex64")]),
    ("fft", jnp.fft.fft, [normal(64, 1009, dtype="complex64")]),
    ("fft", jnp.fft.fft, [normal(1 << 18, dtype="complex64")]),
    ("fft2", jnp.fft.fft2, [normal(512, 512, dtype="complex64")]),
    ("rfftn", jnp.fft.rfftn, [normal(64, 64, 64, dtype="float64")]),
    ("cholesky", jnp.linalg.cholesky, [definite(512, 512)]),
    ("cholesky", jnp.linalg.cholesky, [definite(1024, 8, 8)]),
    ("solve", jnp.linalg.solve, [definite(256, 256), normal(256, 64)]),
    ("qr", jnp.linalg.qr, [normal(512, 128)]),
    ("eigh", jnp.linalg.eigh, [definite(128, 128)]),
    ("svd", jnp.linalg.svd, [normal(16, 32, 32)]),
    ("matmul", jnp.matmul, [normal(512, 512, dtype="float64")] * 2),
    ("matmul", jnp.matmul, [normal(256, 256, dtype="complex64")] * 2),
    ("matmul to f32", wide_matmul, [normal(768, 768, dtype="bfloat16")] * 2),
    ("matmul to s32", wide_matmul, [normal(768, 768, dtype="int8")] * 2),
    ("loop of 100,000 steps", scalar_loop, [normal()]),
    ("scan of scalars", lambda x: lax.scan(moving_average, x[0], x)[1], [normal(100_000)]),
    ("scan of 4 floats", lambda x: lax.scan(moving_average, x[0], x)[1], [normal(25_000, 4)]),
    ("sums of 201 in a row", sliding_sum, [normal(500, 1000)]),
    ("convolution", convolve, [normal(8, 32, 32, 64), normal(3, 3, 64, 64)]),
    ("convolution", convolve, [normal(8, 64, 64, 3), normal(5, 5, 3, 16)]),
    ("depthwise convolution", convolve, [normal(8, 32, 32, 64), normal(3, 3, 1, 64)]),
    ("convolution gradients", convolution_gradients, [normal(8, 32, 32, 32), normal(3, 3, 32, 32)]),
    ("convolution gradients", convolution_gradients, [normal(8, 28, 28, 1), normal(3, 3, 1, 8)]),
    ("depthwise gradients", convolution_gradients, [normal(8, 16, 16, 32), normal(3, 3, 1, 32)]),
]


def xla_ms(compiled: Callable[..., Any], arrays: list[np.ndarray]) -> float:
    arguments = jax.device_put(arrays)
    times: list[float] = []
    while sum(times) < SECONDS_EACH or len(times) < 5:
        start = time.perf_counter()
        jax.block_until_ready(compiled(*arguments))
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def shoal_ms(text: str, arrays: list[np.ndarray]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        program, inputs = Path(folder, "program.hlo"), Path(folder, "inputs.npz")
        program.write_text(text)
        np.savez(inputs, *arrays)
        command: list[str | Path] = [
            SHOAL,
            "bench",
            "program",
            program,
            "--input",
            inputs,
            "--json",
        ]
        return float(json.loads(subprocess.check_output(command))["median_ms"])


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    print("| Op | First operand | XLA (ms) | Shoal (ms) | Speed-up |\n|---|---|---|---|---|")
    for name, function, arrays in CASES:
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        lowered = jax.jit(function).lower(*arrays)
        ours, theirs = shoal_ms(lowered.as_text("hlo"), arrays), xla_ms(lowered.compile(), arrays)
        operand = f"{arrays[0].dtype}{list(arrays[0].shape)}"
        print(
            f"| {name} | {operand} | {theirs:.3g} | {ours:.3g} | {theirs / ours:.2f}x |", flush=True
        )


if __name__ == "__main__":
    main()
