"""Making ranks, and memory for them."""

import operator
import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, SupportsIndex, TypeVar

from shoal import _comm, _exit
from shoal._comm import Communicator
from shoal._errors import InputError, InternalError, PeerError

ResultT = TypeVar("ResultT")

_this_thread = ContextVar[Communicator | None]("world", default=None)
thread_world = _this_thread.get  # Within run_ranks.
# Caches that hold that rank's communicator belong here, so that they end with it.
_this_thread_caches = ContextVar[dict[Any, Any] | None]("caches", default=None)
thread_caches = _this_thread_caches.get
_joined: dict[int, Communicator] = {}  # By process, as a fork inherits it.
_joining = threading.Lock()


def join(timeout: float | None = None) -> Communicator:
    """This process's rank of the job that a launcher started, or else of a job of one.

    The first call joins, with `timeout` in seconds, and later ones return the same communicator.
    Within `run_ranks` it is the calling thread's.
    """
    if world := thread_world():
        return world
    with _joining:
        if os.getpid() not in _joined:
            world = _joined[os.getpid()] = _comm.join(timeout)
            _exit.at_exit(world.abort, world.close)
    return _joined[os.getpid()]


def run_ranks(
    ranks: int, function: Callable[[Communicator], ResultT], *, timeout: float | None = None
) -> list[ResultT]:
    """Calls `function` on each of `ranks` new threads, and returns the results in rank order.

    The first exception fails the other ranks' calls, and is raised once they have all ended.
    """
    worlds = _comm.for_threads(ranks, timeout)
    failures: list[BaseException] = []
    results: dict[int, ResultT] = {}

    def run(world: Communicator) -> None:
        _this_thread.set(world)
        _this_thread_caches.set({})
        try:
            results[world.rank] = function(world)
        except BaseException as error:
            failures.append(error)
            world.abort(_exit.describe(error))
        world.close()

    threads = [threading.Thread(target=run, args=[world]) for world in worlds]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except BaseException as error:
        worlds[0].abort(_exit.describe(error))
        raise
    if failures:
        # The peers may hear of a fault, and raise, before the rank at fault does.
        faults = [error for error in failures if isinstance(error, InputError | InternalError)]
        raise faults[0] if faults and isinstance(failures[0], PeerError) else failures[0]
    return [results[rank] for rank in range(ranks)]


def empty(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: Any = "float32",
    world: Communicator | None = None,
) -> Any:
    """An uninitialised array in the symmetric heap, which peers read in place. Not collective.

    It is a PyTorch tensor if `dtype` is PyTorch's, and else a NumPy array. `world` is by default
    what `join` returns.
    """
    sizes = [operator.index(size) for size in (shape if isinstance(shape, Iterable) else [shape])]
    world = world or join()
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(dtype, torch.dtype):
        return _comm.allocate(world, sizes, dtype)
    octets = torch.from_numpy(_comm.allocate(world, [*sizes, dtype.itemsize], "uint8"))
    return octets.view(dtype)[..., 0] if octets.numel() else torch.empty(sizes, dtype=dtype)
