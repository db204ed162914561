"""Times torch.distributed on Shoal beside Gloo, and prints the tables of docs/pytorch.md."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import shoal  # noqa: F401
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook

SWEEP = [8, 256, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 128 << 20]
BATCHED_BELOW_BYTES = 4 << 10
CELL_S = 0.5
# Layers, their width, and each rank's batch.
MODELS = [(8, 1024, 4), (32, 256, 4), (8, 1024, 256)]

# A call, the tensor that it reads, the one that it writes, and what the last rank finds there if
# each rank has filled its input with its rank + 1.
Case = tuple[Callable[[Any], object], Tensor, Tensor, float]


def case_of(name: str, size_bytes: int) -> Case:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    part, last = torch.zeros(max(size_bytes // 4 // ranks, 1)), ranks - 1
    x, y = part.repeat(ranks), part.repeat(ranks)
    total = ranks * (ranks + 1) / 2

    def round_trip(group: Any) -> None:
        if rank == 0:
            dist.send(x, last, group)
            dist.recv(y, last, group)
        elif rank == last:
            dist.recv(y, 0, group)
            dist.send(x, 0, group)

    cases: dict[str, Case] = {
        "all_reduce": (lambda g: dist.all_reduce(x, group=g), x, x, total),
        "reduce_scatter": (lambda g: dist.reduce_scatter_single(part, x, group=g), x, part, total),
        "reduce": (lambda g: dist.reduce(x, last, group=g), x, x, total),
        "all_gather": (lambda g: dist.all_gather_single(y, part, g), part, y, 1),
        "all_to_all": (lambda g: dist.all_to_all_single(y, x, group=g), x, y, 1),
        "broadcast": (lambda g: dist.broadcast(x, 0, g), x, x, 1),
        "send_recv": (round_trip, x, y, 1),
    }
    return cases[name]


def slowest(values: list[list[float]]) -> Tensor:
    times = torch.tensor(values, dtype=torch.float64)
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return times


def medians(turn: Callable[[int], float], rivals: range, budget_s: float) -> list[float]:
    """Of `turn(i)` for each rival, on the slowest rank. The rivals take turns, in three blocks."""
    round_s = slowest([[turn(i) for i in rivals] for _ in range(3)]).sum(1).min().item()
    length = min(max(int(budget_s / round_s / 3), 2), 200)
    blocks = [[[turn(i) for _ in range(length + 1)][1:] for i in rivals] for _ in range(3)]
    times = slowest([[t for block in blocks for t in block[i]] for i in rivals])
    return times.median(1).values.tolist()


def time_collective(name: str, size_bytes: int, groups: list[Any]) -> list[float]:
    call, source, result, wanted = case_of(name, size_bytes)
    batch = 20 if size_bytes < BATCHED_BELOW_BYTES else 1
    for group in groups:
        result.zero_()
        source.fill_(dist.get_rank() + 1)
        call(group)
        assert dist.get_rank() < dist.get_world_size() - 1 or result[0] == wanted, name

    def turn(backend: int) -> float:
        source.fill_(1e-9)
        dist.barrier()
        start = time.perf_counter()
        for _ in range(batch):
            call(groups[backend])
        return time.perf_counter() - start

    return [seconds / batch for seconds in medians(turn, range(2), CELL_S)]


def time_ddp(layers: int, width: int, batch: int, views: bool, groups: list[Any]) -> list[float]:
    def replica(group: Any) -> nn.Module:
        torch.manual_seed(0)
        blocks = [nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(layers)]
        return nn.parallel.DistributedDataParallel(
            nn.Sequential(*blocks), process_group=group, gradient_as_bucket_view=views
        )

    models: list[Any] = [replica(group) for group in [*groups, groups[1]]]
    models[2].register_comm_hook(None, noop_hook)  # What no backend can beat.
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.01) for model in models]
    x = torch.randn(batch, width) + dist.get_rank()

    def turn(backend: int) -> float:
        dist.barrier()
        start = time.perf_counter()
        optimizers[backend].zero_grad()
        models[backend](x).square().mean().backward()
        optimizers[backend].step()
        return time.perf_counter() - start

    times = medians(turn, range(3), 8 * CELL_S)
    torch.testing.assert_close(*(list(model.parameters()) for model in models[:2]))
    return times


def row(*cells: object) -> None:
    if dist.get_rank() == 0:
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def size_name(size_bytes: int) -> str:
    shift, unit = next(u for u in [(20, "MiB"), (10, "KiB"), (0, "B")] if size_bytes >> u[0])
    return f"{size_bytes / (1 << shift):.4g} {unit}"


def rank_main(rank: int, flags: argparse.Namespace, store: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("shoal", f"file://{store}", rank=rank, world_size=flags.ranks)
    groups = [dist.new_group(backend=backend) for backend in ("shoal", "gloo")]
    ratios = []
    if flags.ops:
        row("us, and times faster than Gloo", *map(size_name, flags.bytes))
        row("---", *["--:"] * len(flags.bytes))
    for name in flags.ops:
        cells = [time_collective(name, size, groups) for size in flags.bytes]
        ratios += [gloo / own for own, gloo in cells]
        row(name, *[f"{own * 1e6:,.{int(own < 1e-4)}f} ({gloo / own:.1f}x)" for own, gloo in cells])
    if ratios and rank == 0:
        mean = statistics.geometric_mean(ratios)
        print(f"\n| Geometric mean | Least |\n|--:|--:|\n| {mean:.1f}x | {min(ratios):.1f}x |\n")
    if flags.ddp:
        row(
            "Layers x width",
            "Batch",
            "Bucket views",
            "Shoal (ms)",
            "Gloo (ms)",
            "Ratio",
            "No all-reduce (ms)",
        )
        row("---", "--:", "---", *["--:"] * 4)
    for layers, width, batch in MODELS if flags.ddp else []:
        for views in (False, True):
            own, gloo, bare = time_ddp(layers, width, batch, views, groups)
            figures = (
                f"{own * 1e3:.1f}",
                f"{gloo * 1e3:.1f}",
                f"{gloo / own:.2f}x",
                f"{bare * 1e3:.1f}",
            )
            row(f"{layers} x {width}", batch, "yes" if views else "no", *figures)
    dist.destroy_process_group()


def main() -> None:
    names = [
        "all_reduce",
        "reduce_scatter",
        "reduce",
        "all_gather",
        "all_to_all",
        "broadcast",
        "send_recv",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", "--ranks", type=int, default=2)
    parser.add_argument("--ops", nargs="*", choices=names, default=names)
    parser.add_argument("--bytes", nargs="+", type=int, default=SWEEP)
    parser.add_argument("--ddp", action=argparse.BooleanOptionalAction, default=True)
    flags = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(
            rank_main, (flags, f"{folder}/store"), flags.ranks, start_method="fork"
        )


if __name__ == "__main__":
    main()
