"""Times the collectives through each interface, and each reduction in each type, on 2 processes.

Prints the tables of docs/interface-speed.md.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import shoal
import timing
import torch
import torch.distributed as dist
from torch_backend import case_of

BIN = Path(__file__).parents[1] / "build/bin"
LAUNCH: list[str | Path] = [BIN / "shoal", "launch", "-n", "2", "--no-tag", "--"]
OPS = ["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast"]
SIZES = [104, 70_000, 3_000_000, 50_000_000]
TYPED_BYTES = 3_000_000
REDUCTIONS = ["sum", "product", "max", "average", "xor"]
TYPES = [
    *["bool", "uint4", "int8", "int16", "int32", "int64", "float4_e2m1fn", "float8_e4m3fn"],
    *["float8_e5m2", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"],
]


def row(*cells: str) -> None:
    if shoal.join().rank == 0:
        timing.row(*cells)


def median_us(call: Callable[[], object], source: Any) -> float:
    """By the method of docs/collective-speed.md. `source` is a NumPy view of the input."""
    world, times = shoal.join(), []
    batch = 64 if source.nbytes < 4096 else 1
    for _ in range(31):
        source.view("uint8").fill(1)
        world.barrier()
        start = time.perf_counter()
        for _ in range(batch):
            call()
        times.append((time.perf_counter() - start) / batch)
    return float(world.all_reduce(1e6 * statistics.median(times), op="max"))


def in_python(op: str, size_bytes: int) -> list[float]:
    call, source, result, _ = case_of(op, size_bytes)
    own = getattr(shoal.join(), op)
    x = source.numpy()
    y = x if op == "broadcast" else np.zeros_like(result.numpy())
    calls = [partial(own, x, y), partial(own, x), partial(own, source)]
    calls += [partial(own, jnp.from_dlpack(source)), partial(call, None)]
    return [median_us(each, x) for each in calls]


def by_interface() -> None:
    heads = ["C++", "C", "NumPy, `out=`", "New NumPy", "New PyTorch", "New JAX"]
    row("Call (us)", "Bytes", *heads, "`torch.distributed`")
    row("---", *["--:"] * 8)
    native = iter(sys.argv[2].splitlines())
    for size in SIZES:
        for op in OPS:
            times = [*map(float, next(native).split()), *in_python(op, size)]
            row(op, f"{size:,}", *[f"{us:,.{2 if us < 10 else 0}f}" for us in times])


def by_type() -> None:
    world = shoal.join()
    row(f"all_reduce of {TYPED_BYTES:,} bytes (us)", *REDUCTIONS)
    row("---", *["--:"] * len(REDUCTIONS))
    for name in TYPES:
        dtype = jnp.dtype(name)
        x, y = (np.zeros(TYPED_BYTES // dtype.itemsize, dtype) for _ in range(2))

        def cell(op: str, x: Any = x, y: Any = y) -> str:
            try:
                return f"{median_us(partial(world.all_reduce, x, y, op), x):,.0f}"
            except shoal.InputError:
                return ""

        row(name, *map(cell, REDUCTIONS))


def main() -> None:
    if len(sys.argv) == 1:
        ops = [op.replace("_", "-") for op in OPS]
        native = [
            subprocess.check_output([*LAUNCH, BIN / "c_calls", str(size), *ops], text=True)
            for size in SIZES
        ]
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*LAUNCH, sys.executable, __file__, folder, "".join(native)], check=True)
        return
    world = shoal.join()
    torch.set_num_threads(1)
    store = f"file://{os.path.join(sys.argv[1], 'store')}"
    dist.init_process_group("shoal", store, rank=world.rank, world_size=world.size)
    by_interface()
    if world.rank == 0:
        print()
    by_type()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
