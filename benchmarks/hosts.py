"""Times collectives between two hosts over TCP, and prints the tables of docs/cluster-speed.md.

The hosts are network namespaces, so this needs root.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile

from collectives import MOVES, REDUCTIONS, SWEEP, Race, size_name, table
from mpi_peers import OPEN_MPI, installed
from namespaces import Hosts, make_hosts


def beside_open_mpi(hosts: Hosts, each: int, flags: argparse.Namespace) -> None:
    settings = {
        "plm_ssh_agent": hosts.remote_shell,
        "pml": "ob1",
        "btl": "self,sm,tcp",
        # It cannot know that the hosts share their cores.
        "mpi_yield_when_idle": int(2 * each > len(os.sched_getaffinity(0))),
    }
    options = [str(word) for setting in settings.items() for word in ("--mca", *setting)]
    options += ["--prefix", str(installed(OPEN_MPI.package)), "--bind-to", "none", "--host"]
    options += [",".join(f"{hosts.address(host)}:{each}" for host in (0, 1))]
    command = [*hosts.enter(0), *OPEN_MPI.command(2 * each, *options)]
    race = Race(flags.ops, flags.bytes).run({"Open MPI": command}, flags.rounds)
    for op in flags.ops if flags.all_times else flags.ops[:1]:
        race.print_times(f"{op}, 2 hosts of {each}", op)
    race.print_leads(f"2 hosts of {each}: Open MPI", flags.ops, ["user"])


def beside_gloo(hosts: Hosts, each: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, *sys.argv[1:], "--torch-rank", f"{folder}/store"]
        ranks = [
            subprocess.Popen([*hosts.enter(rank // each), *command, str(rank), str(2 * each)])
            for rank in range(2 * each)
        ]
        if any([rank.wait() for rank in ranks]):  # noqa: C419 - it waits for them all.
            sys.exit("a rank failed")


def torch_rank(store: str, rank: int, size: int, flags: argparse.Namespace) -> None:
    import torch
    import torch.distributed as dist
    from torch_backend import time_collective

    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    torch.set_num_threads(1)
    dist.init_process_group("shoal", f"file://{store}", rank=rank, world_size=size)
    groups = [dist.new_group(backend=backend) for backend in ("shoal", "gloo")]
    rows, every = {}, []
    for op in flags.ops:
        cells = [time_collective(op.replace("-", "_"), length, groups) for length in flags.bytes]
        leads = [gloo / own for own, gloo in cells]
        rows[op] = [f"{lead:.2f}" for lead in [*leads, statistics.geometric_mean(leads)]]
        every += leads
    rows["all"] = [*[""] * len(flags.bytes), f"**{statistics.geometric_mean(every):.2f}**"]
    if rank == 0:
        title = f"2 hosts of {size // 2}: Gloo / Shoal, in PyTorch"
        table(title, [*map(size_name, flags.bytes), "Mean"], rows)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", nargs="+", type=int, default=[1, 2], help="ranks per host")
    parser.add_argument("--peers", nargs="+", choices=["mpi", "gloo"], default=["mpi", "gloo"])
    parser.add_argument("--ops", nargs="+", choices=REDUCTIONS + MOVES, default=REDUCTIONS + MOVES)
    parser.add_argument("--bytes", nargs="+", type=int, default=SWEEP)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--all-times", action="store_true", help="of each op, not just the first")
    parser.add_argument("--torch-rank", nargs=3, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.torch_rank:
        store, rank, size = flags.torch_rank
        return torch_rank(store, int(rank), int(size), flags)
    with make_hosts(2) as hosts:
        for each in flags.each:
            if "mpi" in flags.peers:
                beside_open_mpi(hosts, each, flags)
            if "gloo" in flags.peers:
                beside_gloo(hosts, each)


if __name__ == "__main__":
    main()
