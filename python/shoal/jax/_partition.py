"""Has jaxlib partition a function, and takes the HLO that each rank is to run."""

import re
import tempfile
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from shoal import InputError
from shoal.jax import _internals


@dataclass
class Partitioned:
    """Inputs and outputs are leaves, each as an abstract value and a sharding."""

    name: str
    hlo: str
    inputs: list[tuple[Any, Any]]
    outputs: list[tuple[Any, Any]]
    donated: list[int]
    output_tree: Any


def _compile(lowered: Any) -> tuple[Any, str]:
    """XLA hands out the module after partitioning only as a dump, on its way to an executable.

    That executable never runs, but it knows the shardings that XLA has chosen.
    """
    # For one device, the last two.
    passes = ["spmd-partitioning", "shardy-xla", "sharding-remover"]
    with tempfile.TemporaryDirectory() as folder, _internals.without_persistent_cache():
        compiled = lowered.compile(
            {
                "xla_dump_to": folder,
                "xla_dump_hlo_as_text": True,
                "xla_dump_hlo_pass_re": "|".join(passes),
                "xla_dump_large_constants": True,
                "xla_backend_optimization_level": 0,
            }
        )
        dumps = [dump for name in passes for dump in Path(folder).glob(f"*.after_{name}.*.txt")]
        return compiled, dumps[0].read_text()


def _with_aliases(hlo: str, inputs: list[Any], outputs: list[Any], donated: list[int]) -> str:
    """Gives each output the next donated input whose shards are like its own."""

    def kind(aval: Any, sharding: Any) -> object:
        return aval.dtype, sharding.shard_shape(aval.shape)

    spare = defaultdict[object, deque[int]](deque)
    for parameter in donated:
        spare[kind(*inputs[parameter])].append(parameter)
    header, body = hlo.split("\n", 1)
    returns_tuple = ")->(" in header
    aliases = [
        f"{{{result if returns_tuple else ''}}}: ({queue.popleft()}, {{}}, may-alias)"
        for result, output in enumerate(outputs)
        if (queue := spare[kind(*output)])
    ]
    header = re.sub(r", (input_output_alias|buffer_donor)=\{ .*? \}(?=,|$)", "", header)
    if aliases:
        header += f", input_output_alias={{ {', '.join(aliases)} }}"
    return f"{header}\n{body}"


def partition(traced: Any) -> Partitioned:
    """Of a `jax.jit` function that keeps its unused arguments."""
    compiled, hlo = _compile(traced.lower(lowering_platforms=("cpu",)))
    if re.search(r'custom_call_target="xla_\w+_callback"', hlo):
        raise InputError(f"{traced.fun_name}: Shoal runs no Python callback, nor jax.debug.print")
    in_shardings = jax.tree.leaves(compiled.input_shardings)
    out_shardings = jax.tree.leaves(compiled.output_shardings)
    inputs = list(zip(traced.jaxpr.in_avals, in_shardings, strict=True))
    outputs = list(zip(traced.jaxpr.out_avals, out_shardings, strict=True))
    donated = [i for i, info in enumerate(jax.tree.leaves(compiled.args_info)) if info.donated]
    hlo = _with_aliases(hlo, inputs, outputs, donated)
    return Partitioned(traced.fun_name, hlo, inputs, outputs, donated, compiled.out_tree)
