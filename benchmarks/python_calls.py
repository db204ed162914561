"""Times Shoal's Python calls on tiny arrays, and prints the tables of docs/python.md and jax.md."""

import runpy
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import shoal
import shoal.jax
import torch
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from timing import medians_us, row
from workloads import AXIS, RANKS, WORKLOADS

ADD = """HloModule add
ENTRY main { a = f32[2] parameter(0) b = f32[2] parameter(1) ROOT c = f32[2] add(a, b) }"""


def own_calls() -> None:
    """In a job of one rank, so that the whole time is a bound on what Python adds."""
    world = shoal.join()
    add, add_on_two = (shoal.Program(shoal.Module.parse(ADD), ranks) for ranks in (1, 2))
    here, threads = add.load(world), add_on_two.load()
    arrays = [np.zeros(2, "float32"), torch.zeros(2), jnp.zeros(2)]
    outputs = [np.zeros(2, "float32"), torch.zeros(2), np.zeros(2, "float32")]
    calls: dict[str, Callable[[Any, Any], Callable[[], object]]] = {
        "`all_reduce(x, out)`": lambda x, out: partial(world.all_reduce, x, out),
        "`all_reduce(x)`": lambda x, _: partial(world.all_reduce, x),
        "`start.all_reduce(x, out).wait()`": lambda x, y: (
            lambda: world.start.all_reduce(x, y).wait()
        ),
        "A program of one addition": lambda x, _: partial(here, x, x),
        "The same on 2 threads": lambda x, _: partial(threads, x, x),
    }
    row("Whole call (us)", "NumPy", "PyTorch", "JAX")
    row("---", *["--:"] * 3)
    for name, call in calls.items():
        row(name, *[f"{us:.2f}" for us in medians_us(*map(call, arrays, outputs))])


def compare(
    name: str, function: Callable[..., Any], arguments: list[Any], feeds_back: bool
) -> None:
    def loop(jit: Callable[..., Any]) -> Callable[[], None]:
        compiled, state = jit(function), list(arguments)

        def call() -> None:
            result = compiled(*state)
            if feeds_back:
                state[0] = result
            jax.tree.leaves(result)[-1].block_until_ready()

        return call

    calls, firsts = [loop(shoal.jax.jit), loop(jax.jit)], []
    for call in calls:
        jax.clear_caches()
        start = time.perf_counter()
        call()
        firsts.append(time.perf_counter() - start)
    own, xla = medians_us(*calls)
    row(name, f"{own:,.1f}", f"{xla:,.1f}", f"{xla / own:.1f}x", *[f"{s:.2f}" for s in firsts])


def jax_calls() -> None:
    row("Call", "Shoal (us)", "`jax.jit` (us)", "Ratio", "First, Shoal (s)", "First, JAX (s)")
    row("---", *["--:"] * 5)
    mesh = Mesh(np.array(jax.devices()), (AXIS,))
    x = jax.device_put(np.zeros(RANKS, "float32"), NamedSharding(mesh, P(AXIS)))
    compare("`x + 1`", lambda x: x + 1, [x], feeds_back=True)
    compare("The same on 100 leaves", lambda xs: [x + 1 for x in xs], [[x] * 100], feeds_back=True)

    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/jax/train.py"))
    weights = example["initial_weights"](
        Mesh(np.reshape(jax.devices(), (1, -1)), ("data", "model"))
    )
    state, tokens = (weights, weights), np.ones((example["BATCH"], example["TOKENS"]), "int32")
    compare(
        "The example's training step",
        lambda s, t: example["step"](*s, t)[:2],
        [state, tokens],
        True,
    )

    for name in list(WORKLOADS)[::2][:4]:
        work = WORKLOADS[name]()
        specs = tuple(spec for _, spec in work.arguments)
        arrays = [jax.device_put(x, NamedSharding(mesh, spec)) for x, spec in work.arguments]
        sharded = jax.shard_map(
            work.per_rank, mesh=mesh, in_specs=specs, out_specs=work.results, check_vma=False
        )
        compare(name, sharded, arrays, feeds_back=False)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", RANKS)
    own_calls()
    print()
    jax_calls()
