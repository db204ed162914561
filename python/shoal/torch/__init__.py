"""The `torch.distributed` backend "shoal". Importing this module registers it.

`python -m shoal.torch` compiles the backend ahead of its first use.
"""

from __future__ import annotations

import atexit
import functools
import os
import time
import uuid
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from shoal import _exit
from shoal.torch import _build

__all__ = ["register"]


def _fresh_namespace(store: dist.Store, rank: int, size: int, timeout: timedelta) -> dist.Store:
    """A part of `store` that no job has used, which a restart or a second group of one name needs.

    Rank 0 answers every ticket that was ever drawn, so what dead ranks left does no harm.
    """
    deadline = time.monotonic() + timeout.total_seconds()

    def pause(missing: list[int]) -> None:
        if time.monotonic() > deadline:
            late = ", ".join(f"rank {other}" for other in missing[:16])
            raise dist.DistStoreError(f"Shoal: timed out: {late} did not join within {timeout}")
        time.sleep(0.002)

    if rank == 0:
        name, answered, missing = uuid.uuid4().hex, 0, list(range(1, size))
        while missing := [other for other in missing if not store.check([f"{name}/{other}"])]:
            drawn = store.add("shoal/tickets", 0)
            for ticket in range(answered, drawn):
                store.set(f"shoal/answer/{ticket + 1}", name)
            answered = drawn
            pause(missing)
    else:
        key = f"shoal/answer/{store.add('shoal/tickets', 1)}"
        while not store.check([key]):
            pause([0])
        name = store.get(key).decode()
        store.set(f"{name}/{rank}", "here")
    return dist.PrefixStore(name, store)


@functools.cache
def _backend(process: int) -> Any:
    """By process, since each needs its own handler at exit."""
    module = _build.load()
    _exit.at_exit(module.abort_all, module.close_all)
    atexit.register(module.note_exit)  # It runs before the line above takes effect.
    return module


def _create(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Any:
    backend = _backend(os.getpid())
    return backend.create(_fresh_namespace(store, rank, size, timeout), rank, size, timeout)


def register() -> None:
    dist.Backend.register_backend("shoal", _create, devices=["cpu", "cuda"])


if dist.is_available():
    register()
