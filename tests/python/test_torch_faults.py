"""A fault under the PyTorch backend raises, on every rank, an error that names the cause."""

import os
import shutil
import signal
import time
from datetime import timedelta
from pathlib import Path

import pytest
import shoal
import torch
import torch.distributed as dist
from shoal.torch import _build
from torch_ranks import assert_same, on_ranks

MISMATCHES = {
    "count": (lambda odd: dist.all_reduce(torch.ones(1000 + odd)), "1000", "1001"),
    "type": (
        lambda odd: dist.all_reduce(torch.ones(4, dtype=[torch.float, torch.int][odd])),
        "f32",
        "s32",
    ),
    "reduction": (
        lambda odd: dist.all_reduce(torch.ones(4), [dist.ReduceOp.SUM, dist.ReduceOp.MAX][odd]),
        "sum",
        "max",
    ),
    "operation": (
        lambda odd: dist.barrier() if odd else dist.all_reduce(torch.ones(4)),
        "barrier",
        "all_reduce",
    ),
    "future": (
        lambda odd: dist.all_reduce(torch.ones(7 + odd), async_op=True).get_future().wait(),
        r"\b7\b",
        r"\b8\b",
    ),
    "splits": (
        lambda odd: dist.all_to_all_single(
            torch.ones(3 + odd), torch.ones(3), [1 + odd, 1, 1], [1, 1, 1]
        ),
        "rank 0 sends 1",
        "rank 2, which expects 2",
    ),
    "sparse": (lambda odd: dist.all_reduce(torch.ones(4 + odd).to_sparse()), r"\[4\]", r"\[5\]"),
}


@pytest.mark.parametrize("kind", MISMATCHES)
@on_ranks(3)
def test_mismatched_calls(kind):
    call, first, second = MISMATCHES[kind]
    with pytest.raises(RuntimeError, match=f"(?s)(?=.*{first})(?=.*{second})"):
        call(int(dist.get_rank() == 2))


@pytest.mark.parametrize("source", [0, None])
@on_ranks(2)
def test_a_short_message(source):
    def exchange():
        dist.recv(torch.ones(5), source) if dist.get_rank() else dist.send(torch.ones(4), 1)
        dist.barrier()

    with pytest.raises(dist.DistBackendError, match=r"(?=.*\b4\b)(?=.*\b5\b)"):
        exchange()


@on_ranks(3, killed=[1])
def test_a_killed_rank():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    loss = model(torch.ones(4)).sum()
    if dist.get_rank() == 1:
        time.sleep(0.1)
        if os.fork() == 0:  # Like a DataLoader's worker, it lives on.
            time.sleep(3)
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(RuntimeError, match="rank 1 has died"):
        loss.backward()


@on_ranks(3)
def test_a_rank_that_has_left():
    if dist.get_rank() != 1:
        with pytest.raises(dist.DistBackendError, match="rank 1, which has finished"):
            dist.all_reduce(torch.ones(4))


@on_ranks(3)
def test_time_outs():
    brief = timedelta(milliseconds=200)
    groups = [dist.new_group(), dist.new_group()]
    groups[0].set_timeout(brief)
    if dist.get_rank() != 2:
        with pytest.raises(dist.DistBackendError, match=r"rank 2 has not arrived after 0.2 s"):
            dist.all_reduce(torch.ones(4), group=groups[0])
        with pytest.raises(dist.DistBackendError, match=r"rank 2 has not arrived after 0.2 s"):
            groups[1].monitored_barrier(brief)
        with pytest.raises(dist.DistStoreError, match=r"rank . did not join"):
            dist.new_group([dist.get_rank(), 2], brief, use_local_synchronization=True)
    dist.barrier()  # Other groups go on.


@on_ranks(3)
def test_abort():
    work = dist.irecv(torch.ones(4), (dist.get_rank() + 1) % 3, group := dist.new_group())
    dist.barrier()
    if dist.get_rank() == 0:
        dist.distributed_c10d._abort_process_group(group)
    with pytest.raises(dist.DistBackendError, match="aborted the process group"):
        work.wait()


@on_ranks(2)
def test_ctrl_c():
    group = dist.new_group()
    if dist.get_rank() == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            dist.barrier(group)
    else:
        with pytest.raises(dist.DistBackendError, match="interrupted"):
            dist.recv(torch.ones(1), 0, group)


class Talkative(torch.utils.data.Dataset):
    def __getitem__(self, index):
        with pytest.raises(dist.DistBackendError, match="is a fork of rank"):
            dist.barrier()
        dist.destroy_process_group()
        return index


@on_ranks(2)
def test_forked_workers_leave_the_job_alone():
    dist.all_reduce(torch.ones(1 << 18), async_op=True).get_future().wait()
    loader = torch.utils.data.DataLoader(
        Talkative(), sampler=[5], num_workers=1, multiprocessing_context="fork"
    )
    for _ in range(2):
        (x,) = loader
        dist.all_reduce(x)
        assert x == 10


@on_ranks(2)
def test_bad_arguments_leave_the_group_usable():
    x = torch.ones(4)
    for call, message in [
        (lambda: dist.all_gather_into_tensor(torch.ones(7), x), "4 elements and the output 7"),
        (lambda: dist.all_gather_into_tensor(torch.ones(8).int(), x), "Float and Int"),
        (lambda: dist.all_gather([x], x), "a list has 1 tensors, not 2"),
        (lambda: dist.all_reduce(x, dist.ReduceOp.BAND), "and is not defined on f32"),
        (lambda: dist.all_reduce(torch.ones(1).expand(4)), "single memory location"),
        (lambda: dist.all_to_all_single(x, x, [1, 2], [2, 2]), r"\[1, 2\] do not divide 4 rows"),
        (lambda: dist.broadcast(x.to_sparse(), 0), "(?i)sparse"),
        (lambda: dist.broadcast(x, group_src=2), "the root is 2"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()
    dist.all_reduce(x)
    assert_same(x, torch.full((4,), 2.0))


def test_a_damaged_backend_is_compiled_again(tmp_path, monkeypatch):
    built = Path(_build.load().__file__)
    shutil.copy(built.with_suffix(".lock"), tmp_path)
    (tmp_path / built.name).write_bytes(built.read_bytes()[:-1000])
    monkeypatch.setenv("SHOAL_CACHE_DIR", str(tmp_path))
    for compiler, message in [("absent", "needs a C..20 compiler"), ("false", "does not compile")]:
        monkeypatch.setenv("CXX", compiler)
        with pytest.raises(shoal.InputError, match=message):
            _build.load()
    tmp_path.chmod(0o777)
    with pytest.raises(shoal.InputError, match="others can write"):
        _build.load()


@on_ranks(2)
def test_a_callback_waits_for_a_later_future():
    time.sleep(0.2 * dist.get_rank())
    first, second = (dist.all_reduce(torch.ones(1), async_op=True).get_future() for _ in "12")
    assert first.then(lambda _: second.wait()).wait()[0] == 2


@on_ranks(2)
def test_a_tensor_twice_in_one_call():
    x = torch.ones(3)
    with pytest.raises(RuntimeError, match="a tensor is listed twice"):
        dist.group.WORLD.allreduce_coalesced([x, x])
