"""Python processes as the ranks of a job."""

import os
import re
import signal
import subprocess
import sys
import uuid

import pytest

HEAD = "import os, signal, sys, time, numpy as np, shoal\nworld = shoal.join()\n"


def launch(ranks, body):
    command = ["-m", "shoal", "launch", "-n", str(ranks), "--", sys.executable, "-c", HEAD + body]
    return subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=120)


def test_a_fork_leaves_its_parents_rank_alone():
    done = launch(
        2,
        """
x = shoal.empty(1 << 20)
x[:] = 1
world.start.all_reduce(x, x).wait()
if os.fork() == 0:
    del x
    try:
        world.barrier()
    except shoal.InputError as error:
        print(error)
    sys.exit()
assert os.wait()[1] == 0
print(world.all_reduce(x).min(), shoal.join() is world)
""",
    )
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("is a fork of rank"), done.stdout.count("4.0 True")) == (2, 2)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("os.kill(os.getpid(), 9)", "rank 1 has died"),
        ("raise OSError('disk full')", "OSError: disk full"),
    ],
)
def test_a_failed_rank_raises_on_the_others(fault, cause):
    body = f"world.barrier()\nif world.rank == 1: time.sleep(0.1); {fault}\nworld.all_reduce(1)"
    # As torchrun starts the ranks of one host, but with nobody to kill the survivors.
    job = {"MASTER_PORT": "1", "TORCHELASTIC_RUN_ID": uuid.uuid4().hex}
    job |= {"WORLD_SIZE": "3", "LOCAL_WORLD_SIZE": "3"}
    command = [sys.executable, "-c", HEAD + body]
    ranks = [
        subprocess.Popen(
            command, env=os.environ | job | {"RANK": rank}, stderr=subprocess.PIPE, text=True
        )
        for rank in "012"
    ]
    errors = [rank.communicate(timeout=120)[1] for rank in ranks]
    for survivor in (0, 2):
        assert re.search(f"shoal.PeerError: .*{cause}", errors[survivor]), errors


@pytest.mark.parametrize(
    "wait", ["world.recv(np.empty(1))", "shoal.run_ranks(2, lambda w: w.recv(np.empty(1)))"]
)
def test_ctrl_c_interrupts_a_wait(wait):
    alarm = "signal.signal(signal.SIGALRM, signal.default_int_handler)\nsignal.setitimer(0, 0.3)\n"
    command = [sys.executable, "-c", HEAD + alarm + wait]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == -signal.SIGINT
    assert done.stderr.endswith("KeyboardInterrupt\n")


DAEMONS = {
    "receives": ("", "world.recv(np.zeros(1))"),
    "runs a program": (
        "g = shoal.Graph(1); step = shoal.Program(g.build(g.parameter('f32[2]') + 1)).load()",
        "any(step(np.ones(2, 'f')) is None for _ in iter(int, 1))",
    ),
    "receives through PyTorch": (
        "import torch, torch.distributed as d\n"
        "d.init_process_group('shoal', store=d.HashStore(), rank=0, world_size=1)",
        "d.recv(torch.zeros(1))",
    ),
}


@pytest.mark.parametrize("case", DAEMONS)
def test_a_daemon_thread_is_inside_at_the_exit(case):
    before, work = DAEMONS[case]
    start = f"import threading; threading.Thread(target=lambda: {work}, daemon=True).start()"
    script = "\n".join([HEAD, before, start, "time.sleep(0.2)"])
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_a_child_of_a_process_with_a_team_of_threads():
    done = launch(
        1,
        """
g = shoal.Graph(1)
program = shoal.Program(g.build(g.parameter("f32[3000000]") + 1)).load()
x = np.ones(3_000_000, "f")
program(x)
if os.fork() == 0:
    signal.alarm(30)
    os._exit(int(program(x)[0].min() != 2))
assert os.wait()[1] == 0 and program(x)[0].min() == 2
""",
    )
    assert done.returncode == 0, done.stderr
