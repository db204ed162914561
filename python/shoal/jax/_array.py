"""Results that stay where their ranks wrote them."""

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from shoal import InputError
from shoal.jax import _internals
from shoal.jax._layout import Layout


class Array:
    """A result of `shoal.jax.jit`, which the next such call takes without moving it.

    JAX's functions and operators, and the attributes of `jax.Array`, work on it through `to_jax`.
    """

    __slots__ = ("__weakref__", "_layout", "_shards")
    __array_priority__ = 100

    def __init__(self, layout: Layout, shards: np.ndarray) -> None:
        self._layout = layout
        self._shards: np.ndarray | None = shards

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.spec.shape

    @property
    def dtype(self) -> Any:
        return self._layout.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sharding(self) -> jax.sharding.Sharding:
        return self._layout.sharding

    @property
    def is_fully_addressable(self) -> bool:
        return self._layout.world is None or self._layout.is_replicated

    def block_until_ready(self) -> "Array":
        return self

    def is_deleted(self) -> bool:
        return self._shards is None

    def delete(self) -> None:
        self._shards = None

    def gather(self) -> jax.Array:
        """The whole array. If other processes hold parts of it, every rank must call this."""
        world = self._layout.world
        if world is None or self._layout.is_replicated:
            return self.to_jax()
        return self._as_jax(list(world.all_gather(self._live_shards()[None])))

    def to_jax(self) -> jax.Array:
        """A `jax.Array` with the same sharding, which shares the memory of aligned shards."""
        return self._as_jax(self._all_shards())

    def _live_shards(self) -> np.ndarray:
        if self._shards is None:
            raise InputError(f"{self!r} has been donated or deleted")
        return self._shards

    def _all_shards(self) -> list[np.ndarray]:
        shards = self._live_shards()
        if not self.is_fully_addressable:
            raise InputError(f"other ranks hold parts of {self!r}: call its gather() on every rank")
        shards.flags.writeable = False  # Others now see the memory, so donating it makes a copy.
        if self._layout.world is not None:
            return [shards[...]] * len(self._layout.devices)
        return [shards[rank, ...] for rank in range(len(shards))]

    def _as_jax(self, shards: list[np.ndarray]) -> jax.Array:
        layout = self._layout
        array = _internals.assemble(
            layout.data, layout.sharding, shards, layout.spec.sharding is not None
        )
        return _internals.wrap_keys(array, self.dtype) if layout.holds_keys else array

    __jax_array__ = to_jax

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        shards = self._all_shards()
        whole = shards[0] if self._layout.is_replicated else self._layout.join(shards)
        return np.array(whole, dtype, copy=copy)

    def __repr__(self) -> str:
        if self.is_deleted() or not self.is_fully_addressable:
            return f"Array({self.dtype}{list(self.shape)})"
        return repr(self.to_jax())

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """JAX takes as a key or an index only what `isinstance` says is one of its arrays."""
        return _internals.key_class() if self._layout.holds_keys else jax.Array

    def __str__(self) -> str:
        is_here = not self.is_deleted() and self.is_fully_addressable
        return str(self.to_jax()) if is_here else repr(self)

    def __getattr__(self, name: str) -> Any:
        is_hidden = name.startswith("__" if self._layout.holds_keys else "_")
        is_here = not self.is_deleted() and self.is_fully_addressable
        if is_hidden or not (is_here or hasattr(jax.Array, name)):
            raise AttributeError(f"'shoal.jax.Array' object has no attribute {name!r}")
        return getattr(self.to_jax(), name)

    def __reduce__(self) -> Any:
        return jax.device_put, (self.to_jax(),)

    def __float__(self) -> float:
        return float(np.asarray(self))


def _forward(name: str, convert: Callable[[Array], Any]) -> None:
    def method(self: Array, *arguments: Any, **options: Any) -> Any:
        return getattr(convert(self), name)(*arguments, **options)

    setattr(Array, name, method)


_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift divmod"
_OTHERS = "lt le eq ne gt ge neg pos abs invert getitem iter len round dlpack dlpack_device"
for _name in [*_BINARY.split(), *(f"r{name}" for name in _BINARY.split()), *_OTHERS.split()]:
    _forward(f"__{_name}__", Array.to_jax)
for _name in ["__bool__", "__int__", "__complex__", "__index__", "__format__", "item", "tolist"]:
    _forward(_name, np.asarray)
Array.__hash__ = None  # type: ignore[assignment]

_internals.admit_array_type(Array, operator.attrgetter("_layout.spec"), Array.to_jax)
