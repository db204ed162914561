"""All that Shoal uses of JAX beyond its public API."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import config, core, dtypes
from jax._src.interpreters import pxla
from jaxlib import _jax

# The settings that change what tracing a function gives, such as the mesh in use.
trace_context: Callable[[], object] = config.trace_context


def is_tracing() -> bool:
    """Whether a transformation, such as `grad` or another `jit`, is under way."""
    return not core.trace_state_clean()


def devices_by_partition(sharding: Any) -> Sequence[Any]:
    return sharding._device_assignment


@functools.cache
def key_class() -> type:
    with jax.ensure_compile_time_eval():
        return type(jax.random.key(0))


def wrap_keys(data: jax.Array, dtype: Any) -> jax.Array:
    return jax.random.wrap_key_data(data, impl=dtype._impl)


def assemble(aval: Any, sharding: Any, shards: list[np.ndarray], committed: bool) -> Any:
    """A jax.Array of NumPy's shards, which shares those that are aligned and keeps 64-bit types.

    `jax.device_put` takes ten times as long.
    """
    devices = sharding._device_assignment
    return _jax.batched_device_put(aval, sharding, shards, devices, committed, enable_x64=True)


@functools.lru_cache(1024)
def _on_first_cpu(shape: tuple[int, ...], dtype: Any) -> tuple[Any, Any]:
    device = jax.local_devices(backend="cpu")[0]
    return core.ShapedArray(shape, dtype), jax.sharding.SingleDeviceSharding(device)


def to_jax(array: np.ndarray) -> Any:
    return assemble(*_on_first_cpu(array.shape, array.dtype), [array], False)


def without_persistent_cache() -> Any:
    """A context in which JAX stores no executable. Finding one there would skip XLA's dump."""
    return config.persistent_cache_min_compile_time_secs(float("inf"))


def ffi_handlers() -> dict[str, Any]:
    """For each target that jaxlib can call on a CPU, its handlers by stage."""
    return _jax.custom_call_targets("cpu")


def admit_array_type(kind: type, spec: Callable[[Any], Any], convert: Callable[[Any], Any]) -> None:
    """Lets JAX's own functions take objects of `kind`, as the arrays that `convert` makes."""
    core.pytype_aval_mappings[kind] = lambda array: jax.typeof(spec(array))
    dtypes.register_canonicalize_value_handler(kind, convert)
    pxla.shard_arg_handlers[kind] = lambda arrays, shardings, layouts, copies: pxla.shard_args(
        shardings, layouts, copies, [convert(array) for array in arrays]
    )
