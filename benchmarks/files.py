"""Times `shoal run` from start to end on .npz files of each kind, beside NumPy's work on the same.

The program copies its parameter. Prints the last tables of docs/interface-speed.md.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from timing import row

SHOAL = Path(__file__).parents[1] / "build/bin/shoal"
SHAPE = (6007, 5003)
HLO_TYPES = {
    "f32": np.float32,
    "s32": np.int32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8e4m3fn": ml_dtypes.float8_e4m3fn,
}

# What is done, the parameter's type, and the input file's type with any peculiarity.
CASES = [
    ("--output", "f32", "float32"),
    ("--output", "bf16", "float32"),
    ("--output", "f16", "float32"),
    ("--output", "f8e4m3fn", "float32"),
    ("--output", "f32", "float64"),
    ("--output", "s32", "int64"),
    ("--output", "f32", ">f4"),
    ("--output", "f32", "float32 Fortran-ordered"),
    ("--output", "f32", "float32 compressed"),
    ("--expect", "f32", "float32"),
    ("--expect", "bf16", "float32"),
    ("--expect", "s32", "int32"),
    ("summary", "f32", "float32"),
    ("summary", "f32", ""),
    ("summary", "bf16", ""),
]


def least_ms(call: Callable[[], object], output: Path | None = None) -> float:
    def once() -> float:
        if output:
            output.unlink(missing_ok=True)
        start = time.perf_counter()
        call()
        return 1e3 * (time.perf_counter() - start)

    return min(once() for _ in range(3))


def with_numpy(action: str, dtype: Any, given: Path | None, output: Path) -> object:
    def read() -> Any:
        x = np.load(given)["arr_0"] if given else np.random.default_rng(0).random(SHAPE, "float32")
        return x.astype(dtype, order="C", copy=False)

    def widened(x: Any) -> Any:
        return x if dtype.__module__ == "numpy" else x.astype("float32")

    x = widened(read().copy())
    if action == "--output":
        np.savez(output, x)
        return None
    return np.allclose(x, widened(read())) if action == "--expect" else (x.min(), x.max())


def start_up() -> None:
    run = [SHOAL, "run", SHOAL.parents[2] / "examples/tensor_parallel_mlp.hlo", "-n", "4"]
    launch = [SHOAL, "launch", "-n", "4", "--", SHOAL.with_name("all_reduce")]
    commands: dict[str, list[Any]] = {
        "`shoal run` of the demo on 4 threads": run,
        "The same on processes": [*run, "--launch", "processes"],
        "The same on threads, without the cache": [*run, "--no-cache"],
        "`shoal launch` of a C program on 4 processes": launch,
        "`import numpy`": [sys.executable, "-c", "import numpy"],
        "`import shoal`, which imports NumPy": [sys.executable, "-c", "import shoal"],
    }
    row("Whole command", "ms")
    row("---", "--:")
    for name, command in commands.items():
        row(
            name,
            f"{least_ms(partial(subprocess.run, command, check=True, capture_output=True)):.0f}",
        )


def files() -> None:
    row("Run", "Parameter", "Input", "Shoal (ms)", "NumPy (ms)", "Ratio")
    row(*["---"] * 3, *["--:"] * 3)
    values = np.random.default_rng(0).normal(0, 9, SHAPE)
    with tempfile.TemporaryDirectory() as folder:
        program, given, output = (Path(folder, name) for name in ("p.hlo", "in.npz", "out.npz"))
        for action, hlo_type, form in CASES:
            dims = ",".join(map(str, SHAPE))
            program.write_text(f"HloModule m\nENTRY e {{ x = {hlo_type}[{dims}] parameter(0) }}")
            command: list[Any] = [SHOAL, "run", program]
            if form:
                array = values.astype(form.split()[0], order="F" if "Fortran" in form else "C")
                (np.savez_compressed if "compressed" in form else np.savez)(given, array)
                command += ["--input", given]
            command += {"--output": [action, output], "--expect": [action, given]}.get(action, [])
            own = least_ms(
                partial(subprocess.run, command, check=True, capture_output=True), output
            )
            peer = least_ms(
                partial(with_numpy, action, HLO_TYPES[hlo_type], given if form else None, output),
                output,
            )
            row(
                action,
                hlo_type,
                form or "random",
                f"{own:.0f}",
                f"{peer:.0f}",
                f"{peer / own:.1f}x",
            )


if __name__ == "__main__":
    files()
    print()
    start_up()
