"""Seeded random sharded programs, each run by XLA and by Shoal at two stages of XLA's compiler.

    .venv/bin/python tests/programs/random_programs.py --seeds 2000

Most values are whole numbers that are small enough for every sum and product to be exact, so their
results must be equal in any order and under any fusion. A value that has been through a
transcendental function carries a bound on its error, which is then its tolerance.
"""

import argparse
import itertools
import math
import multiprocessing
import random
import sys
import traceback
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from oracle import Program, assert_close, integers, mesh_of, on_each_rank, sharded
from random_ops import OPS, Value

MESHES = [(1, 1), (1, 1), (2, 1), (2, 1), (3, 1), (4, 1), (2, 2), (2, 2), (5, 1), (3, 2), (2, 4)]
SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 100, 128, 257]
MOST_ELEMENTS = 40_000
LARGEST_ERROR = 0.01
# Up to these, each type holds every whole number.
LIMITS = {"float32": 2**24, "float64": 2**40, "bfloat16": 256, "float16": 2048}
LIMITS |= {"int8": 127, "int32": 2**30, "int64": 2**40}
TYPES = ["float32"] * 8 + ["int32"] * 2 + list(LIMITS)


@dataclass
class Parameter:
    shape: tuple
    dtype: str
    bound: int
    axes: tuple


class Generator:
    """Draws ops while JAX traces. One trace finds the parameters, and a second is given them."""

    def __init__(self, seed, arguments=None):
        self.random = random.Random(seed)
        self.mesh = mesh_of(**dict(zip("xy", self.random.choice(MESHES), strict=True)))
        # Either the program calls collectives itself, or XLA's partitioner puts them in.
        self.manual = self.mesh.size > 1 and self.random.random() < 0.65
        self.in_step = True  # Whether all ranks reach this point together.
        self.sizes = self.random.choices(SIZES, k=3)
        self.usual_type = self.random.choice(TYPES)
        self.arguments = arguments
        self.parameters = []
        self.pool = []
        self.used = set()
        self.depth = 0

    def chance(self, probability):
        return self.random.random() < probability

    def choice(self, *options):
        return self.random.choice(options)

    def size(self):
        return self.random.choice(self.sizes if self.chance(0.8) else SIZES[:12])

    def shape(self, least_rank=0):
        shape = [self.size() for _ in range(max(least_rank, self.choice(0, 1, 2, 2, 2, 3, 3, 4)))]
        while math.prod(shape) > MOST_ELEMENTS:
            shape[self.random.randrange(len(shape))] = self.choice(1, 2, 3)
        return tuple(shape)

    def dtype(self):
        return self.usual_type if self.chance(0.8) else self.random.choice(TYPES)

    def limit(self, dtype):
        return LIMITS[str(dtype)]

    def axes_for(self, shape, evenly):
        axes = [None] * len(shape)
        for name, count in self.mesh.shape.items():
            free = [
                d for d, size in enumerate(shape) if not axes[d] and not (evenly and size % count)
            ]
            if free and self.chance(0.8):
                axes[self.random.choice(free)] = name
        return tuple(axes)

    def parameter(self, shape, dtype, bound):
        self.parameters.append(Parameter(shape, str(dtype), bound, self.axes_for(shape, True)))
        given = self.arguments
        return Value(
            jnp.zeros(shape, dtype) if given is None else given[len(self.parameters) - 1], bound
        )

    def reshaped(self, x, shape):
        """Any way of getting from one shape to another."""
        if x.ndim == len(shape) and self.chance(0.7):
            x = x.transpose(self.random.sample(range(x.ndim), x.ndim)) if x.shape != shape else x
            x = x[tuple(slice(size) for size in shape)]
            if all(have in (1, want) for have, want in zip(x.shape, shape, strict=True)):
                return jnp.broadcast_to(x, shape)
            return jnp.pad(
                x, [(0, want - have) for have, want in zip(x.shape, shape, strict=True)], "wrap"
            )
        if x.size != math.prod(shape) and len(shape) > 1 and self.chance(0.5):
            kept = sorted(self.random.sample(range(len(shape)), len(shape) - 1))
            return lax.broadcast_in_dim(
                self.reshaped(x, tuple(shape[d] for d in kept)), shape, kept
            )
        return jnp.resize(x, shape)

    def fitted(self, value, shape, dtype, bound):
        x = value.array
        if value.bound > bound:
            x = (
                jnp.clip(x, -bound, bound)
                if value.error
                else lax.rem(x, jnp.array(bound + 1, x.dtype))
            )
        x = x if x.shape == shape else self.reshaped(x, shape)
        return Value(x.astype(dtype), min(value.bound, bound), value.error)

    def take(self, shape=None, dtype=None, bound=None, *, least_rank=0, exact=True):
        """A value with these properties: mostly a recent one, made to fit, or else a parameter.

        `bound` is a number, or a function of the type's limit.
        """
        exact = exact or dtype not in (None, "float32")
        pool = [v for v in self.pool if not (exact and v.error) and v.array.ndim >= least_rank]
        fitting = [v for v in pool if v.array.shape == shape]
        pool = fitting if fitting and self.chance(0.7) else pool
        reuse = pool and self.chance(0.9 if shape is None or pool is fitting else 0.4)
        value = pool[-1 - min(int(self.random.expovariate(0.5)), len(pool) - 1)] if reuse else None
        if shape is None:
            shape = value.array.shape if value else self.shape(least_rank)
        dtype = dtype or (value.array.dtype if value else self.dtype())
        limit = self.limit(dtype)
        bound = max(1, int(min(limit, bound(limit) if callable(bound) else bound or limit)))
        if value is None:
            return self.parameter(tuple(shape), dtype, min(bound, 9))
        self.used.add(value)
        return self.fitted(value, tuple(shape), dtype, bound)

    def index(self, size):
        """A run-time offset, which may be out of range at either end."""
        counters = [v for v in self.pool if v.is_counter]
        if counters and self.chance(0.8):
            counter = self.random.choice(counters).array
            return self.choice(counter, counter, counter * 2, size - 1 - counter, counter - 1)
        return self.take((), "int32", size + 1).array

    def grow(self, steps):
        for _ in range(steps):
            (op,) = self.random.choices(list(OPS), OPS.values())
            for value in op(self):
                assert value.bound <= self.limit(value.array.dtype), op
                if 0 < value.array.size <= 4 * MOST_ELEMENTS and value.error <= LARGEST_ERROR:
                    self.pool.append(value)

    def nested(self, given, wanted, in_step=True):
        """The body of a loop or a branch: from `given` values to arrays like those of `wanted`."""
        outer = self.pool, self.in_step
        self.pool, self.in_step = [*self.pool, *given], self.in_step and in_step
        self.depth += 1
        self.grow(self.random.randint(1, 4))
        results = [self.take(v.array.shape, v.array.dtype, v.bound).array for v in wanted]
        self.depth -= 1
        self.pool, self.in_step = outer
        return results

    def program(self):
        self.take()
        self.grow(self.random.randint(4, 16))
        self.pool.append(self.take())
        self.results = [v for v in self.pool if v not in self.used or self.chance(0.1)]
        return [value.array for value in self.results]


def build(seed):
    """The program, and a tolerance for each of its results."""
    traces = [Generator(seed)]
    mesh, manual = traces[0].mesh, traces[0].manual

    def function(*arguments):
        traces.append(Generator(seed, arguments or None))
        return traces[-1].program()

    whole = on_each_rank(function, mesh) if manual else function
    jax.eval_shape(whole)
    arguments = []
    for index, p in enumerate(traces[-1].parameters):
        shape, axes = ((mesh.size, *p.shape), [mesh.axis_names]) if manual else (p.shape, p.axes)
        values = integers(shape, jnp.dtype(p.dtype), p.bound, seed * 1000 + index)
        arguments.append(sharded(values, mesh, *axes) if mesh.size > 1 else values)
    program = Program(whole, *arguments)
    return program, [2 * value.error for value in traces[-1].results]  # Both sides may be off.


def compare(program, tolerances, flags=()):
    def expect(stage, results, wanted):
        for index, (got, want, atol) in enumerate(zip(results, wanted, tolerances, strict=True)):
            assert_close(got, want, atol=atol, what=f"result {index} at stage {stage}")

    for stage, results in program.runs(flags):
        try:
            expect(stage, results, program.results)
        except AssertionError:
            # XLA's simplifier clamps a slice of a slice wrongly, and its fusions may read what they
            # have just updated.
            expect(stage, results, program.results_without("algsimp", "fusion"))
            print(f"at stage {stage}, Shoal agrees only with XLA's unoptimised results")


def save(program, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for stage, text in program.stages.items():
        (folder / f"{stage}.hlo").write_text(text)
    np.savez(folder / "inputs.npz", *program.inputs)
    np.savez(folder / "expected.npz", *program.results)


def try_seed(seed, flags, folder):
    """What is wrong, or None."""
    program, tolerances = build(seed)
    if seed % 50 == 0:
        jax.clear_caches()
    try:
        compare(program, tolerances, flags)
    except Exception as error:
        if folder:
            save(program, folder / str(seed))
        return "".join(traceback.format_exception_only(error))
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=100, help="how many programs to compare")
    parser.add_argument("--save", type=Path, help="a folder for the programs that fail")
    options, flags = parser.parse_known_args()
    seeds = itertools.count(options.first)
    passed = failed = 0
    while passed + failed < options.seeds:
        # XLA aborts on a few programs, so it runs in a process that can be replaced.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            try:
                for seed in itertools.islice(seeds, options.seeds - passed - failed):
                    fault = worker.submit(try_seed, seed, flags, options.save).result()
                    passed, failed = passed + (not fault), failed + bool(fault)
                    if fault:
                        print(f"seed {seed}: {fault}", flush=True)
            except (BrokenProcessPool, jax.errors.JaxRuntimeError):
                print(f"seed {seed}: XLA failed, so another seed takes its place", flush=True)
    print(f"{passed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
