"""Each call of torch.distributed, compared with what one process computes."""

import functools
import itertools
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch_ranks import assert_same, on_ranks

RANKS = 3
CALLS = 1000
LAYOUTS = {
    "dense": lambda x: x.clone(),
    "gaps": lambda x: torch.stack([x, x], -1)[..., 0],
    "transposed": lambda x: x.mT.contiguous().mT.clone(),
}


def data(rank, rows, dtype=torch.float32):
    return torch.randint(1, 4, (rows, 2), generator=torch.Generator().manual_seed(rank)).to(dtype)


def check_collectives(rows, lay, call):
    me, n = dist.get_rank(), dist.get_world_size()
    every = [data(rank, n * rows) for rank in range(n)]
    total, root, own = sum(every), n - 1, slice(me * rows, (me + 1) * rows)
    parts = [lay(part) for part in every[me].tensor_split(n)]

    def blank(blocks=1):
        return lay(torch.full((blocks * rows, 2), -1.0))

    call(dist.all_reduce, x := lay(every[me]))
    assert_same(x, total)
    call(dist.reduce, x := lay(every[me]), root)
    assert_same(x, total if me == root else every[me])
    call(dist.broadcast, x := lay(every[me]), root)
    assert_same(x, every[root])
    call(dist.all_gather_into_tensor, x := blank(n * n), lay(every[me]))
    assert_same(x, torch.cat(every))
    call(dist.all_gather, xs := [blank(n) for _ in every], lay(every[me]))
    assert_same(xs, every)
    call(dist.gather, lay(every[me]), xs := [blank(n) for _ in every] if me == root else None, root)
    assert_same(xs, every if me == root else None)
    call(dist.scatter, x := blank(), parts if me == root else None, root)
    assert_same(x, every[root][own])
    call(dist.reduce_scatter_tensor, x := blank(), lay(every[me]))
    assert_same(x, total[own])
    call(dist.reduce_scatter, x := blank(), parts)
    assert_same(x, total[own])
    call(dist.all_to_all_single, x := blank(n), lay(every[me]))
    assert_same(x, torch.cat([y[own] for y in every]))
    call(dist.all_to_all, xs := [blank() for _ in every], parts)
    assert_same(xs, [y[own] for y in every])
    call(dist.all_reduce_coalesced, xs := [lay(every[me]), lay(every[me][:1])])
    assert_same(xs, [total, total[:1]])
    call(
        dist.all_gather_coalesced,
        lists := [[blank(n), blank()] for _ in every],
        [every[me], parts[0]],
    )
    assert_same(lists, [[y, y[:rows]] for y in every])
    call(dist.barrier)


def check_all_forms():
    calls = [
        lambda function, *arguments: function(*arguments),
        lambda function, *arguments: function(*arguments, async_op=True).wait(),
    ]
    for rows, lay, call in itertools.product([0, 1, 20011], LAYOUTS.values(), calls):
        check_collectives(rows, lay, call)


@on_ranks(RANKS)
def test_collectives():
    check_all_forms()


@on_ranks(RANKS)
def test_collectives_between_hosts():
    rank, store = dist.get_rank(), dist.distributed_c10d._get_default_store()
    dist.destroy_process_group()
    os.environ.update(SHOAL_HOST=str(rank // 2), UCX_NET_DEVICES="lo")
    dist.init_process_group("shoal", store=store, rank=rank, world_size=RANKS)
    check_all_forms()


@on_ranks(1)
def test_collectives_of_one_rank():
    check_all_forms()


@on_ranks(2)
def test_inference_mode_and_futures():
    def through_future(function, *arguments):
        work = function(*arguments, async_op=True)
        (work if isinstance(work, torch._C.Future) else work.get_future()).wait()

    with torch.inference_mode():
        check_collectives(20011, LAYOUTS["gaps"], through_future)
    leaf = torch.ones(4, 4).T.requires_grad_()
    dist.all_reduce(leaf)
    assert_same(leaf.detach(), torch.full((4, 4), 2.0))


@on_ranks(RANKS)
def test_reductions_and_types():
    me = dist.get_rank()
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float8_e4m3fn]
    integers = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
    arithmetic = {
        ReduceOp.SUM: torch.add,
        ReduceOp.PRODUCT: torch.mul,
        ReduceOp.MIN: torch.minimum,
        ReduceOp.MAX: torch.maximum,
    }
    bitwise = {
        ReduceOp.BAND: torch.bitwise_and,
        ReduceOp.BOR: torch.bitwise_or,
        ReduceOp.BXOR: torch.bitwise_xor,
    }
    every = [data(rank, 50, torch.int64) for rank in range(RANKS)]
    for dtype in floats + integers:
        for op, function in (arithmetic | bitwise if dtype in integers else arithmetic).items():
            dist.all_reduce(x := every[me].to(dtype, copy=True), op)
            assert_same(x.double(), functools.reduce(function, every).to(dtype).double())
        dist.all_reduce(x := every[me].to(dtype, copy=True), ReduceOp.AVG)
        assert_same(x.double(), (sum(every).double() / RANKS).to(dtype).double())
    dist.all_reduce(x := every[me].float(), dist._make_nccl_premul_sum(0.5))
    assert_same(x, sum(every) / 2)
    dist.all_reduce(x := every[me] > 2)
    assert_same(x, torch.stack(every).amax(0) > 2)
    dist.all_reduce(x := every[me] * (1 + 2j))
    assert_same(x, sum(every) * (1 + 2j))
    dist.broadcast(bits := every[me].short().view(torch.bits16), 1)
    assert_same(bits.view(torch.int16), every[1].short())


@on_ranks(RANKS)
def test_uneven_splits():
    me = dist.get_rank()
    rows = [0, 3, 9001]
    every = [data(rank, rows[rank]) for rank in range(RANKS)]
    dist.all_gather(xs := [torch.empty_like(y) for y in every], every[me])
    assert_same(xs, every)
    dist.reduce_scatter(x := torch.empty_like(every[me]), [y * (me + 1) for y in every])
    assert_same(x, every[me] * 6)
    wanted = torch.cat([every[me] + rank for rank in range(RANKS)])
    dist.all_to_all_single(
        x := torch.empty_like(wanted), torch.cat(every) + me, [rows[me]] * RANKS, rows
    )
    assert_same(x, wanted)


@on_ranks(RANKS)
def test_in_place_forms_and_coalescing():
    me = dist.get_rank()
    x = torch.zeros(RANKS, 5000)
    dist.all_gather_into_tensor(x.view(-1), x[me].fill_(me))
    assert_same(x[:, 0], torch.arange(3.0))
    dist.reduce_scatter_tensor(x[me], x.view(-1))
    assert_same(x[me], torch.full((5000,), 3.0 * me))
    inputs = [torch.full((RANKS * size,), me + 1.0) for size in (1, 0, 7000)]
    gathered = [torch.empty(RANKS * len(y)) for y in inputs]
    with dist._coalescing_manager():
        for output, y in zip(gathered, inputs, strict=True):
            dist.all_gather_into_tensor(output, y)
    assert_same(gathered, [torch.arange(1.0, 4).repeat_interleave(len(y)) for y in inputs])
    with dist._coalescing_manager(async_ops=True) as manager:
        for output, y in zip(inputs, gathered, strict=True):
            dist.reduce_scatter_tensor(output, y, ReduceOp.AVG)
    manager.wait()
    assert_same(inputs, [torch.full_like(y, me + 1.0) for y in inputs])


@on_ranks(RANKS)
def test_lists_that_hold_the_input():
    me = dist.get_rank()
    every = [data(rank, 20011) for rank in range(RANKS)]
    dist.all_gather(xs := [every[me].clone() for _ in every], xs[0])
    assert_same(xs, every)
    dist.scatter(x := every[me].clone(), [x] * RANKS if me == 1 else None, 1)
    assert_same(x, every[1])
    dist.reduce_scatter(x := every[me].clone(), [x] * RANKS)
    assert_same(x, sum(every))
    dist.all_to_all(xs := [every[me] + rank for rank in range(RANKS)], xs[::-1])
    assert_same(xs, [y + RANKS - 1 - me for y in every])


@on_ranks(2)
def test_allocated_tensors():
    me = dist.get_rank()
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    x = backend.allocate_tensor(300001, dtype=torch.float32, device=torch.device("cpu")).fill_(
        me + 1
    )
    dist.all_reduce(x)
    # Shoal's memory and the caller's in one list, whichever lies lower.
    for other in (torch.ones(300001), torch.ones(3000)):
        inputs = [x[: len(other)], other][:: 1 - 2 * me]
        dist.all_to_all(outputs := [torch.empty_like(y) for y in inputs], inputs[::-1])
        assert_same(outputs[1 - me], x[: len(other)])
    dist.destroy_process_group()
    assert_same(x, torch.full((300001,), 3.0))


@on_ranks(2)
def test_work_goes_on_while_nobody_waits(tmp_path):
    x, sign = torch.ones(1 << 20), tmp_path / "returned"
    while dist.get_rank() == 1 and not sign.exists():
        time.sleep(0.01)
    work = dist.all_reduce(x, async_op=True)
    if dist.get_rank() == 0:
        assert not work.is_completed()
        with pytest.raises(dist.DistBackendError, match="all_reduce timed out"):
            work.wait(timedelta(milliseconds=20))
        sign.touch()
    while x[-1] != 2:
        time.sleep(0.01)
    assert work.wait(timedelta(seconds=100))
    assert_same(work.get_future().value(), [torch.full_like(x, 2)])


@on_ranks(2)
def test_a_callback_may_wait_for_a_collective():
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    for turn in range(4):
        time.sleep(0.02 * (dist.get_rank() == turn % 2))
        future = dist.all_reduce(torch.ones(9), async_op=True).get_future().then(again)
        assert_same(future.wait(), torch.full((9,), 4.0))


def hammer(group, seed):
    """Calls that all ranks agree on, each waited for in its own way and order."""
    me, shared, own = (
        dist.get_rank(),
        random.Random(seed),
        random.Random(f"{seed} {dist.get_rank()}"),
    )
    pending = []
    for turn in range(CALLS):
        x = LAYOUTS[own.choice(["dense", "gaps"])](
            torch.full((shared.choice([0, 17, 30000]),), me + 1.0)
        )
        kind, left = shared.randrange(3), (me - 1) % RANKS
        if kind == 0:
            works, want = [dist.all_reduce(x, group=group, async_op=True)], 6
        elif kind == 1:
            works, want = [dist.barrier(group, async_op=True)], me + 1
        else:
            sent = dist.isend(x.clone(), (me + 1) % RANKS, group, turn % 3)
            works, want = [sent, dist.irecv(x, left, group, turn % 3)], left + 1
        if own.random() < 0.5:
            futures = [work.get_future().then(lambda future: future.value()) for work in works]
            works = own.choice([works, futures])
        pending.append((works, x, want))
        while len(pending) > (own.randrange(8) if turn < CALLS - 1 else 0):
            works, x, want = pending.pop(own.randrange(len(pending)))
            for work in works:
                work.wait()
            assert (x == want).all()


@on_ranks(RANKS)
def test_calls_from_two_threads_end_in_any_order():
    with ThreadPoolExecutor() as pool:
        list(pool.map(hammer, [dist.new_group(), dist.new_group()], [1, 2]))


@on_ranks(2)
def test_dropped_work_ends_by_the_next_barrier():
    xs = [torch.ones(100, 300).T for _ in range(20)]
    for x in xs:
        dist.all_reduce(x, async_op=True)
    dist.barrier()
    assert_same(xs, [torch.full((300, 100), 2.0)] * 20)
    if dist.get_rank() == 0:
        dist.isend(torch.arange(1 << 20), 1)
    else:
        dist.recv(x := torch.empty(1 << 20, dtype=torch.int64), 0)
        assert_same(x, torch.arange(1 << 20))


@on_ranks(RANKS)
def test_messages():
    me = dist.get_rank()
    right, left = (me + 1) % RANKS, (me - 1) % RANKS
    for rows, lay in itertools.product([0, 1, 90001], LAYOUTS.values()):
        got = lay(torch.empty(rows, 2))
        ops = [
            dist.P2POp(dist.isend, lay(data(me, rows)), right),
            dist.P2POp(dist.irecv, got, left),
        ]
        for work in dist.batch_isend_irecv(ops):
            work.wait()
        assert_same(got, data(left, rows))

    first, second = (dist.irecv(torch.empty(2), left, tag=tag).get_future() for tag in (1, 2))
    dist.send(torch.full((2,), 2.0), right, tag=2)
    assert second.wait()[0][0] == 2
    dist.send(torch.full((2,), 1.0), right, tag=1)
    assert first.wait()[0][0] == 1

    if me == 0:
        x = torch.empty(3)
        assert sorted((dist.recv(x), x[0].item()) for _ in range(2)) == [(1, 1), (2, 2)]
    else:
        dist.send(torch.full((3,), float(me)), 0)


@on_ranks(RANKS)
def test_objects():
    me = dist.get_rank()
    every = [{"rank": "x" * 1000 * rank} for rank in range(RANKS)]
    dist.all_gather_object(got := [None] * RANKS, every[me])
    assert got == every
    dist.gather_object(every[me], got := [None] * RANKS if me == 1 else None, 1)
    assert got == (every if me == 1 else None)
    dist.scatter_object_list(got := [None], every if me == 2 else None, 2)
    assert got == [every[me]]
    dist.broadcast_object_list(got, 2)
    assert got == [every[2]]
    if me == 0:
        dist.send_object_list(every, 1)
    elif me == 1:
        dist.recv_object_list(got := [None] * RANKS, 0)
        assert got == every


@on_ranks(RANKS)
def test_sparse_tensors():
    every = [(data(rank, 20) > 2) * float(rank) for rank in range(RANKS)]
    for sparse_axes, op in [(1, ReduceOp.SUM), (2, ReduceOp.AVG)]:
        dist.all_reduce(x := every[dist.get_rank()].to_sparse(sparse_axes), op)
        assert_same(x.to_dense(), sum(every) / (RANKS if op == ReduceOp.AVG else 1))


@on_ranks(4)
def test_subgroups():
    me = dist.get_rank()
    pair, _ = dist.new_subgroups(2)
    odd = dist.new_group([1, 3])
    dist.all_reduce(x := torch.tensor(me), group=pair)
    assert x == (1 if me < 2 else 5)
    if me % 2:
        dist.broadcast(x, 3, odd)
        assert x == 5
        dist.destroy_process_group(odd)
    dist.all_reduce(x)
    assert x == 16


@on_ranks(2, init=False)
def test_a_store_may_be_used_again(tmp_path):
    store = dist.FileStore(str(tmp_path / "store"))
    rank = int(os.environ["RANK"])
    for turn, backend in enumerate(["shoal", "shoal", "cpu:shoal"]):
        time.sleep(0.05 * (rank == turn % 2))
        dist.init_process_group(backend, store=store, rank=rank, world_size=2)
        dist.all_reduce(x := torch.ones(1))
        assert x == 2
        dist.destroy_process_group()


@on_ranks(2)
def test_the_profiler_sees_calls():
    with torch.profiler.profile() as profile:
        dist.all_reduce(torch.ones(3))
    assert "shoal:all_reduce" in [event.name for event in profile.events()]
