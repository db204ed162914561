"""What the benchmarks that time calls in their own process share."""

import statistics
import timeit
from collections.abc import Callable


def medians_us(*calls: Callable[[], object], batch_s: float = 0.02, rounds: int = 9) -> list[float]:
    """The calls take turns, in batches."""
    sizes = [max(int(batch_s / min(timeit.repeat(call, number=1, repeat=2))), 1) for call in calls]
    times = [
        [timeit.timeit(call, number=size) / size for call, size in zip(calls, sizes, strict=True)]
        for _ in range(rounds)
    ]
    return [1e6 * statistics.median(each) for each in zip(*times, strict=True)]


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
