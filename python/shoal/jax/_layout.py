"""How an array is cut among ranks."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from shoal import Communicator, _ranks
from shoal.jax import _internals


class Layout:
    """Made by `layout_of`, so that equal layouts are as a rule one object.

    Shards are held as a loaded program takes them: with a `world`, this rank's, and without one,
    those of all ranks along a first axis. Random keys are held as their data.
    """

    def __init__(self, spec: jax.ShapeDtypeStruct, world: Communicator | None) -> None:
        sharding = spec.sharding
        self.world = world
        self.sharding = sharding
        self.devices = _internals.devices_by_partition(sharding)
        by_device = sharding.devices_indices_map(spec.shape)
        self.indices = [(*by_device[device], ...) for device in self.devices]
        self.is_replicated = sharding.is_fully_replicated
        self.holds_keys = jax.dtypes.issubdtype(spec.dtype, jax.dtypes.prng_key)
        # Like JAX's own, an array on one device may go to a function on any.
        is_free = isinstance(sharding, jax.sharding.SingleDeviceSharding)
        self.spec = spec.update(sharding=None) if is_free else spec
        self.data = jax.typeof(
            jax.eval_shape(jax.random.key_data, self.spec) if self.holds_keys else spec
        )

    def cuts_like(self, other: "Layout") -> bool:
        return self.world is other.world and self.indices == other.indices

    def split(self, value: Any) -> Any:
        """The shards of a whole array. They are read-only, so no program overwrites them."""
        value = jax.random.key_data(value) if self.holds_keys else value
        whole = np.asarray(value, self.data.dtype).view()
        whole.flags.writeable = False
        if self.is_replicated:
            return whole
        if self.world is not None:
            return whole[self.indices[self.world.rank]]
        return [whole[index] for index in self.indices]

    def splitter_for(self, sample: Any) -> Callable[[Any], Any]:
        """`split`, or if JAX already holds such arrays in shards, a function that lends those."""
        if not isinstance(sample, jax.Array) or self.holds_keys:
            return self.split
        held = [(*shard.index, ...) for shard in sample.addressable_shards]
        wanted = self.indices if self.world is None else [self.indices[self.world.rank]]
        if any(index not in held for index in wanted):
            return self.split
        positions = [held.index(index) for index in wanted]
        if self.world is not None or self.is_replicated:
            return lambda array: np.asarray(array.addressable_data(positions[0]))
        return lambda array: [np.asarray(array.addressable_data(i)) for i in positions]

    def join(self, shards: list[np.ndarray]) -> np.ndarray:
        """The whole array, from the shards of all ranks."""
        whole = np.empty(self.data.shape, self.data.dtype)
        for index, shard in zip(self.indices, shards, strict=True):
            whole[index] = shard
        return whole


@functools.lru_cache(4096)
def _layout(shape: tuple[int, ...], dtype: Any, weak: bool, sharding: Any, world: Any) -> Layout:
    return Layout(jax.ShapeDtypeStruct(shape, dtype, sharding=sharding, weak_type=weak), world)


def layout_of(aval: Any, sharding: Any, world: Communicator | None) -> Layout:
    make: Callable[..., Layout] = _layout
    if (of_rank := _ranks.thread_caches()) is not None:
        make = of_rank.setdefault(Layout, functools.cache(_layout.__wrapped__))
    return make(aval.shape, aval.dtype, aval.weak_type, sharding, world)
