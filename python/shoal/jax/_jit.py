"""`jit`: finds or makes the executable for a call's arguments, and feeds it."""

import functools
import inspect
import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, overload

import jax
import numpy as np

import shoal
from shoal import _ranks
from shoal.jax import _internals
from shoal.jax._array import Array
from shoal.jax._layout import Layout, layout_of
from shoal.jax._partition import Partitioned, partition

_flatten = jax.tree_util.default_registry.flatten


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    """A static argument, as a tree without leaves. Its type tells 1 from True."""

    value: Any
    kind: type


def _signature(leaf: Any) -> object:
    """Equal for leaves, other than Shoal's, that one executable can take in one way."""
    if isinstance(leaf, jax.core.Tracer):
        return jax.core.Tracer
    if isinstance(leaf, jax.Array):
        return leaf.aval, leaf.sharding, leaf.committed
    return (leaf.shape, leaf.dtype) if isinstance(leaf, np.ndarray) else type(leaf)


def _feeder(sample: Any, wanted: Layout) -> Callable[[Any], Any]:
    if type(sample) is not Array:
        return wanted.splitter_for(sample)
    if sample._layout.cuts_like(wanted):
        return Array._live_shards
    return lambda array: wanted.split(array.gather())


def _load(function: Partitioned, world: shoal.Communicator | None) -> "shoal.LoadedProgram":
    registered = _internals.ffi_handlers()
    for target in set(re.findall(r'custom_call_target="([^"]+)"', function.hlo)):
        # jaxlib's LAPACK would run on every core in each rank, so Shoal keeps its own.
        stages = None if target.startswith("lapack_") else registered.get(target)
        for stage, handler in stages.items() if isinstance(stages, dict) else []:
            shoal.register_handler(target, handler, stage)
    return shoal.Program(shoal.Module.parse(function.hlo, f"jit({function.name})")).load(world)


class _Executable:
    """A loaded program, with how to pass it the leaves of one signature."""

    def __init__(self, function: Partitioned, leaves: list[Any], programs: dict[Any, Any]) -> None:
        ranks = max((len(s.device_set) for _, s in function.inputs + function.outputs), default=1)
        world = job if ranks > 1 and (job := shoal.join()).size > 1 else None
        if (function.hlo, world) not in programs:
            programs[function.hlo, world] = _load(function, world)
        self.run = programs[function.hlo, world].run
        self.feeders = [
            _feeder(leaf, layout_of(*wanted, world))
            for leaf, wanted in zip(leaves, function.inputs, strict=True)
        ]
        self.donated = [i for i in function.donated if type(leaves[i]) is Array]
        self.outputs = [layout_of(*output, world) for output in function.outputs]
        self.unflatten = function.output_tree.unflatten

    def __call__(self, leaves: list[Any]) -> Any:
        arguments = list(map(operator.call, self.feeders, leaves))
        for i in self.donated:
            leaves[i]._shards = None
        return self.unflatten(map(Array, self.outputs, self.run(arguments, bool(self.donated))))


# Executables by signature, and loaded programs by their text.
_Caches = tuple[dict[Any, _Executable], dict[Any, Any]]


def _as_tuple(items: Any) -> tuple[Any, ...]:
    return tuple(items) if isinstance(items, Iterable) and not isinstance(items, str) else (items,)


class Jitted:
    """What `jit` returns."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self._jax = jax.jit(function, **{**options, "keep_unused": True})
        self._caches: _Caches = ({}, {})

        numbers, names = options.get("static_argnums"), options.get("static_argnames")
        self._static = {
            key for keys in (numbers, names) if keys is not None for key in _as_tuple(keys)
        }
        if self._static and (numbers is None or names is None):  # JAX infers one from the other.
            for number, parameter in enumerate(inspect.signature(function).parameters.values()):
                is_both = parameter.kind == parameter.POSITIONAL_OR_KEYWORD
                if is_both and self._static & {number, parameter.name}:
                    self._static |= {number, parameter.name}

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, tree = _flatten(self._hide_static(args, kwargs) if self._static else (args, kwargs))
        kinds = [leaf._layout if type(leaf) is Array else _signature(leaf) for leaf in leaves]
        key = (tree, _internals.trace_context(), *kinds)
        of_rank = _ranks.thread_caches()
        executables, programs = (
            self._caches if of_rank is None else of_rank.setdefault(self, ({}, {}))
        )
        executable = executables.get(key)
        if executable is None:
            if jax.core.Tracer in kinds or _internals.is_tracing():  # It is then plain jax.jit.
                return self._jax(*args, **kwargs)
            function = self._partition(args, kwargs)[0]
            executable = executables[key] = _Executable(function, leaves, programs)
        return executable(leaves)

    def _hide_static(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def hide(value: Any, *keys: object) -> Any:
            return value if self._static.isdisjoint(keys) else _Static(value, type(value))

        positional = [hide(value, i, i - len(args)) for i, value in enumerate(args)]
        return positional, {name: hide(value, name) for name, value in kwargs.items()}

    def _partition(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Partitioned, list[Any]]:
        """Also returns the leaves of the arguments that are not static."""

        def for_jax(node: Any) -> Any:
            if type(node) is _Static:
                return node.value
            return node._layout.spec if type(node) is Array else node

        hidden = self._hide_static(args, kwargs)
        specs, named = jax.tree.map(for_jax, hidden, is_leaf=lambda node: type(node) is _Static)
        return partition(self._jax.trace(*specs, **named)), jax.tree.leaves(hidden)


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Like `jax.jit`, whose options it takes, but Shoal runs the function.

    Each device of the function's mesh is a rank: a thread, or under a launcher one of the job's
    processes. The results are `shoal.jax.Array`s.
    """
    return functools.partial(Jitted, **options) if function is None else Jitted(function, **options)
