"""Times every kind of op in every kind of type beside XLA:CPU, small and large, on one rank.

Prints the tables of docs/operation-speed.md. Each cell goes to standard error as it is timed.
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict
from functools import partial
from itertools import chain, product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import shoal
from operation_cases import CLASSES, SIZES, Case
from timing import medians_us, row

TYPES = {
    "bool": "p",
    "int8": "i",
    "int32": "i",
    "uint64": "i",
    "float8_e4m3fn": "n",
    "bfloat16": "n",
    "float16": "n",
    "float32": "f",
    "float64": "f",
    "complex64": "c",
    "complex128": "c",
}
SCALES = ["small", "large"]
LISTED_BELOW = 0.7


def operands(case: Case, dtype: str, scale: int) -> list[jax.Array]:
    generator = np.random.default_rng(0)

    def make(word: str) -> Any:
        bound, _, letters = word.rpartition(":")
        shape = [SIZES[letter][scale] for letter in letters]
        if bound:
            return generator.integers(0, SIZES[bound][scale], shape, "int32")
        if TYPES[dtype] in "pi":
            return generator.integers(0, 2 if dtype == "bool" else 100, shape).astype(dtype)
        real, imaginary = generator.uniform(0.01, 0.95, [2, *shape])
        return (real + 1j * imaginary if TYPES[dtype] == "c" else real).astype(jnp.dtype(dtype))

    return [jnp.asarray(make(word)) for word in case.shapes.split()]


def check(got: np.ndarray, want: np.ndarray) -> None:
    """Narrow floats are left to the tests, since XLA rounds them at other points."""
    if want.dtype.kind in "fc" and want.dtype.itemsize >= 4:
        np.testing.assert_allclose(got, want, atol=1e-3 * np.abs(want).max())
    elif want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)


def measure(case: Case, dtype: str, scale: int) -> list[float]:
    """Shoal's time and XLA's, for whole calls from Python."""
    arrays = operands(case, dtype, scale)
    lowered = jax.jit(lambda *xs: jax.tree.leaves(case.function(*xs))).lower(*arrays)
    xla = lowered.compile()
    own = shoal.Program(shoal.Module.parse(lowered.as_text("hlo")), 1).load()
    call = partial(own, *map(np.asarray, arrays))
    # XLA goes first, since OpenMP's threads spin for a while after each of Shoal's calls.
    timed = partial(medians_us, batch_s=0.002, rounds=5)
    xla_us = timed(lambda: xla(*arrays)[0].block_until_ready())
    wanted = [np.asarray(want) for want in xla(*arrays)]
    time.sleep(0.15 if "lapack" in lowered.as_text() else 0)  # So do those of SciPy's OpenBLAS.
    for got, want in zip(call(), wanted, strict=True):
        check(got[0], want)
    return timed(call) + xla_us


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="classes or cases with these words")
    parser.add_argument("--types", nargs="+", choices=TYPES, default=list(TYPES))
    parser.add_argument("--scales", nargs="+", choices=SCALES, default=SCALES)
    flags = parser.parse_args()
    jax.config.update("jax_enable_x64", True)

    leads = defaultdict(list)
    losses = []
    for title, cases in CLASSES.items():
        for case, dtype, scale in product(cases, flags.types, flags.scales):
            if TYPES[dtype] in case.kinds and any(w in f"{title} {case.name}" for w in flags.only):
                own, xla = measure(case, dtype, SCALES.index(scale))
                leads[title, scale, dtype].append(xla / own)
                cells = case.name, dtype, scale, f"{own:,.1f}", f"{xla:,.1f}", f"{xla / own:.2f}x"
                print(*cells, sep="\t", file=sys.stderr, flush=True)
                losses += [cells] * (xla / own < LISTED_BELOW)

    row("XLA / Shoal", *flags.types)
    row("---", *["--:"] * len(flags.types))
    for title, scale in dict.fromkeys(key[:2] for key in leads):
        means = [leads.get((title, scale, dtype)) for dtype in flags.types]
        row(
            f"{title}, {scale}",
            *[f"{statistics.geometric_mean(m):.1f}" if m else "" for m in means],
        )
    every = list(chain(*leads.values()))
    print()
    row("Cells", "Geometric mean", "Under 0.95x", "Under 0.5x")
    row(*["--:"] * 4)
    under = [str(sum(lead < limit for lead in every)) for limit in (0.95, 0.5)]
    row(f"{len(every):,}", f"{statistics.geometric_mean(every):.1f}x", *under)
    print()
    row("Op", "Type", "Size", "Shoal (us)", "XLA (us)", "XLA / Shoal")
    row(*["---"] * 3, *["--:"] * 3)
    for cells in losses:
        row(*cells)


if __name__ == "__main__":
    main()
