"""Runs programs through the `shoal` command and compares the results with XLA's."""

import os
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib import _hlo

MOST_RANKS = 8
jax.config.update("jax_num_cpu_devices", MOST_RANKS)
jax.config.update("jax_enable_x64", True)

BUILD = Path(os.environ.get("SHOAL_BUILD", Path(__file__).parents[2] / "build"))
EXACT = {"xla_allow_excess_precision": False, "xla_backend_optimization_level": 0}
# Added to every run, as in SHOAL_FLAGS="--device cuda".
FLAGS = os.environ.get("SHOAL_FLAGS", "").split()
ON_GPU = "cuda" in FLAGS
LAUNCHES = ["threads", "processes"]
ISAS = ["native", "avx2", "sse4"]


def shoal(*arguments):
    command = [BUILD / "bin/shoal", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


# The programs that have run, each with its ranks and flags.
RUN = []


def attempt(text, inputs, ranks, flags):
    with tempfile.TemporaryDirectory() as name:
        program, given, results = (Path(name, f) for f in ("program.hlo", "in.npz", "out.npz"))
        program.write_text(text)
        np.savez(given, *inputs)
        files = ["--input", given, "--output", results]
        done = shoal("run", program, "-n", ranks, "--no-cache", *files, *FLAGS, *flags)
        return done, list(np.load(results).values()) if results.exists() else None


def run(text, *inputs, ranks=1, flags=()):
    """The results of HLO text, each with a leading axis of ranks."""
    done, results = attempt(text, inputs, ranks, flags)
    assert done.returncode == 0, f"exit status {done.returncode}: {done.stderr}"
    RUN.append((text, ranks, tuple(flags)))
    return results


def refusal(text, *inputs, ranks=1, flags=()):
    """The message with which Shoal turns a program down as bad input."""
    done, results = attempt(text, inputs, ranks, flags)
    assert done.returncode == 2, f"exit status {done.returncode}: {done.stderr}"
    assert results is None
    return done.stderr


def module(body, header="", computations=""):
    return f"HloModule test{header}\n{computations}\nENTRY main {{\n{body}\n}}\n"


def widened(array):
    """As Shoal saves it."""
    array = np.asarray(array)
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)


def assert_close(got, want, *, scaled=0.0, atol=0.0, what="the result"):
    """`scaled` is a tolerance as a share of the largest value. Integers must be equal."""
    want = widened(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype), what
    if want.dtype.kind in "fc":
        atol += scaled * float(np.abs(want[np.isfinite(want)]).max(initial=0))
        np.testing.assert_allclose(got, want, rtol=0, atol=atol, err_msg=what)
    else:
        np.testing.assert_array_equal(got, want, err_msg=what)


def by_rank(array, devices):
    shards = {shard.device: shard.data for shard in array.addressable_shards}
    return np.stack([shards[device] for device in devices])


class Program:
    """A function as XLA compiles it: its HLO at two stages, and each rank's inputs and results."""

    def __init__(self, function, *arguments):
        arguments = [jax.device_put(argument) for argument in arguments]
        self.traced = jax.jit(function, keep_unused=True).trace(*arguments)
        self.ranks = len(arguments[0].devices())
        first_stage = "after_spmd-partitioning*" if self.ranks > 1 else "before_optimizations"
        with tempfile.TemporaryDirectory() as dump:
            compiled = self.traced.lower().compile(
                EXACT
                | {
                    "xla_dump_to": dump,
                    "xla_dump_hlo_as_text": True,
                    "xla_dump_large_constants": True,
                    "xla_dump_hlo_pass_re": "spmd-partitioning",
                }
            )
            self.stages = {
                stage: next(Path(dump).glob(f"*{pattern}.txt")).read_text()
                for stage, pattern in [("partitioned", first_stage), ("cpu", "after_optimizations")]
            }
        self.arguments = arguments
        self.inputs = self.by_rank(arguments)
        self.results = self.by_rank(compiled(*arguments))

    def by_rank(self, arrays):
        return [by_rank(leaf, jax.devices()[: self.ranks]) for leaf in jax.tree.leaves(arrays)]

    def results_without(self, *passes):
        """What XLA computes with some of its passes off."""
        options = EXACT | {"xla_disable_hlo_passes": ",".join(passes)}
        return self.by_rank(self.traced.lower().compile(options)(*self.arguments))

    def add_cuda_stage(self):
        """What JAX hands to XLA on a GPU, with its calls of cuSOLVER. For one rank."""
        options = _hlo.HloPrintOptions()
        options.print_large_constants = True
        computation = self.traced.lower(lowering_platforms=("cuda",)).compiler_ir("hlo")
        self.stages["cuda"] = computation.as_hlo_module().to_string(options)
        return self

    def runs(self, flags=()):
        """Shoal's results at each stage. The ranks are threads and processes in turn."""
        for turn, (stage, text) in enumerate(self.stages.items()):
            launch = ["--launch", LAUNCHES[(turn + self.ranks) % 2]] if self.ranks > 1 else []
            results = run(text, *self.inputs, ranks=self.ranks, flags=[*launch, *flags])
            assert len(results) == len(self.results)
            yield stage, results

    def check(self, scaled=0.0, flags=()):
        for stage, results in self.runs(flags):
            for index, (got, want) in enumerate(zip(results, self.results, strict=True)):
                assert_close(got, want, scaled=scaled, what=f"result {index} at stage {stage}")


def check(function, *arguments, scaled=0.0):
    Program(function, *arguments).check(scaled)


def mesh_of(**sizes):
    devices = jax.devices()[: int(np.prod(list(sizes.values())))]
    return Mesh(np.reshape(devices, tuple(sizes.values())), tuple(sizes))


def sharded(array, mesh, *axes):
    return jax.device_put(array, NamedSharding(mesh, P(*axes)))


def on_each_rank(function, mesh):
    """`function` of one rank's arrays, as a function of arrays with a leading axis of ranks."""

    def one(*rows):
        return jax.tree.map(lambda result: result[None], function(*(row[0] for row in rows)))

    everywhere = P(mesh.axis_names)
    return jax.shard_map(one, mesh=mesh, in_specs=everywhere, out_specs=everywhere, check_vma=False)


def integers(shape, dtype="float32", bound=4, seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    generator = np.random.default_rng([seed, *np.atleast_1d(shape).astype(int)])
    values = generator.integers(-bound, bound + 1, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * generator.integers(-bound, bound + 1, shape)
    return np.asarray(values > 0 if np.dtype(dtype).kind == "b" else values).astype(dtype)


def normal(shape, dtype="float32", seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)
