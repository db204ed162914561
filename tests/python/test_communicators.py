"""Shoal's own collectives, compared with NumPy."""

import time

import ml_dtypes
import numpy as np
import pytest
import shoal

RANKS = [1, 2, 3, 5]


def data(rank, shape, dtype="float32"):
    return np.random.default_rng(rank).integers(0, 3, shape).astype(dtype)


def assert_same(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


class Waiting:
    """Starts each call and waits for it."""

    def __init__(self, group):
        self.group = group

    def __getattr__(self, name):
        return lambda *args, **kwargs: getattr(self.group.start, name)(*args, **kwargs).wait()


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("rows", [0, 1, 7001])
@pytest.mark.parametrize("form", [lambda group: group, Waiting], ids=["blocking", "started"])
def test_collectives(ranks, rows, form):
    every = [data(rank, (ranks * rows, 3)) for rank in range(ranks)]
    total, root = sum(every), ranks - 1

    def body(world):
        me, calls = world.rank, form(world)
        x, mine = every[me], slice(me * rows, (me + 1) * rows)
        assert calls.barrier() is None
        assert_same(calls.all_reduce(x), total)
        assert_same(calls.all_reduce(x, op="max"), np.max(every, 0))
        assert_same(calls.reduce(x, root=root), total if me == root else None)
        assert_same(calls.broadcast(x, root=root), every[root])
        assert_same(calls.gather(x, root=root), np.concatenate(every) if me == root else None)
        assert_same(calls.scatter(x, root=root), every[root][mine])
        part = np.empty((rows, 3), "float32")
        assert calls.scatter(x if me == root else None, part, root=root) is part
        assert_same(part, every[root][mine])
        assert_same(calls.all_gather(x), np.concatenate(every))
        assert_same(calls.reduce_scatter(x), total[mine])
        assert_same(calls.all_to_all(x), np.concatenate([y[mine] for y in every]))
        source, target = (me - 1 if me else None), (me + 1 if me < root else None)
        assert_same(calls.permute(x, source=source, target=target), every[me - 1] if me else None)
        own = x.copy()
        assert calls.all_reduce(own, own) is own
        assert_same(own, total)

    shoal.run_ranks(ranks, body)


@pytest.mark.parametrize("ranks", RANKS)
def test_uneven_collectives(ranks):
    counts = list(range(ranks))

    def body(world):
        me = world.rank
        gathered = world.all_gather(np.full((me, 2), me), counts=counts)
        assert_same(gathered, np.repeat(counts, counts)[:, None] * [1, 1])
        assert_same(world.reduce_scatter(gathered, counts=counts), np.full((me, 2), me * ranks))
        got = world.all_to_all(gathered + 10 * me, send_counts=counts, recv_counts=[me] * ranks)
        assert_same(got, np.repeat(np.arange(ranks) * 10 + me, me)[:, None] * [1, 1])

    shoal.run_ranks(ranks, body)


def test_messages_and_groups():
    def body(world):
        half = world.split(world.rank % 2, key=-world.rank, name="half")
        assert (half.name, half.size, half.ranks) == (
            "half",
            2,
            [world.rank % 2 + 2, world.rank % 2],
        )
        assert world.split(-1) is None
        assert world.group([world.rank]).all_reduce(5) == 5
        sends = [half.start.send(np.arange(9000 + tag), 1 - half.rank, tag) for tag in (1, 2)]
        for tag in (2, 1):
            found = half.probe(tag=tag)
            assert found.source == 1 - half.rank
            got = half.recv(np.empty(found.count, found.dtype), tag=tag)
            assert_same(got, np.arange(9000 + tag))
        while not all(send.test() for send in sends):
            pass

    shoal.run_ranks(4, body)


@pytest.mark.parametrize(
    "dtype",
    ["bool", "int8", "uint64", "float16", "complex64", ">f4"]
    + [getattr(ml_dtypes, name) for name in ["bfloat16", "float8_e4m3fn", "float8_e5m2", "uint4"]],
)
def test_element_types(dtype):
    got, _ = shoal.run_ranks(2, lambda world: world.all_reduce(data(world.rank, 37, dtype)))
    assert_same(got, data(0, 37, dtype) + data(1, 37, dtype))


def test_narrow_integers_keep_their_sign():
    def body(world):
        return world.all_reduce(np.array([-3 + 4 * world.rank], ml_dtypes.int4), op="min")

    assert shoal.run_ranks(2, body)[0].astype(int) == -3


def test_inputs_need_not_be_dense_arrays():
    def body(world):
        x = np.arange(12.0).reshape(3, 4)
        for view in (x.T, x[::-1, ::2], np.broadcast_to(x, (2, 3, 4))):
            assert_same(world.all_reduce(view), 2 * view)
        assert_same(world.all_gather(world.rank), np.array([0, 1]))
        assert_same(world.all_reduce([1.5, 2]), np.array([3.0, 4]))

    shoal.run_ranks(2, body)


def test_any_exporter_of_dlpack_is_read_and_written_in_place():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__ = array.__dlpack__

        def __dlpack__(self, **options):
            return self.__dict__["__dlpack__"](**options)

    def body(world):
        x = np.ones(4)
        world.all_reduce(Foreign(x), Foreign(x))
        return x

    assert_same(shoal.run_ranks(2, body)[0], np.full(4, 2.0))


def test_heap_arrays_outlive_their_job():
    def body(world):
        x = shoal.empty((300, 1001), "bfloat16")
        x[:] = world.rank + 1
        return world.all_reduce(x, x)

    for x in shoal.run_ranks(2, body):
        assert_same(x, np.full((300, 1001), 3, ml_dtypes.bfloat16))


X = np.zeros((3, 2), "float32")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: w.all_reduce(X, op="mean"), "no reduction 'mean'; there are sum, product"),
        (lambda w: w.all_reduce(X, op="xor"), "xor is not defined on f32"),
        (lambda w: w.all_reduce(X, X.astype(float)), r"is f64\[3,2\], but .* gives f32\[3,2\]"),
        (lambda w: w.all_gather(X, X.copy()), r"is f32\[3,2\], but .* gives f32\[6,2\]"),
        (lambda w: w.all_reduce(X, np.zeros((2, 3), "f").T), "must be a writable array"),
        (lambda w: w.all_reduce(1.0, [0.0]), "must be a writable array"),
        (lambda w: w.reduce_scatter(X), r"f32\[3,2\] does not divide among 2 ranks"),
        (lambda w: w.all_gather(X, counts=[3]), "for each of the 2 ranks"),
        (lambda w: w.reduce_scatter(X, counts=[1, 1]), r"send 2 rows, but the input is f32\[3,2\]"),
        (lambda w: w.all_to_all(X, send_counts=[1, 2]), "for each of the 2 ranks"),
        (lambda w: w.broadcast(X, root=2), "the root is 2"),
        (lambda w: w.broadcast(None), "the input is None"),
        (lambda w: w.all_reduce("text"), "no element type str"),
        (lambda w: shoal.empty((2, -1)), r"no array is f32\[2,-1\]"),
        (lambda w: shoal.empty(1 << 50), "out of memory"),
    ],
)
def test_a_bad_argument_leaves_the_job_usable(call, message):
    def body(world):
        with pytest.raises(shoal.InputError, match=message):
            call(world)
        return world.all_reduce(1)

    assert shoal.run_ranks(2, body) == [2, 2]


def test_a_mismatch_raises_on_every_rank():
    def body(world):
        with pytest.raises(shoal.PeerError, match=r"(?s)(?=.*1000)(?=.*1001)"):
            world.all_reduce(np.zeros(1000 + (world.rank == 2)))

    shoal.run_ranks(3, body)


def test_an_exception_reaches_the_peers_and_the_caller():
    seen = []

    def body(world):
        if world.rank == 1:
            raise KeyError("lost")
        with pytest.raises(shoal.PeerError) as caught:
            world.start.barrier().wait()
        seen.append(str(caught.value))

    with pytest.raises(KeyError):
        shoal.run_ranks(3, body)
    assert ["KeyError: 'lost'" in text for text in seen] == [True, True]


def test_a_deadlock_times_out():
    with pytest.raises(shoal.PeerError, match="timed out"):
        shoal.run_ranks(2, lambda world: world.recv(np.empty(1), 1 - world.rank), timeout=0.2)


def test_an_exception_that_drops_a_request_is_the_first_cause():
    def body(world):
        if world.rank == 0:
            return [world.start.recv(np.zeros(size), 1) for size in (1, -1)]
        return world.barrier()

    with pytest.raises(ValueError, match="negative dimensions"):
        shoal.run_ranks(2, body, timeout=60)


def test_an_exception_with_text_that_is_not_unicode():
    def body(world):
        if world.rank == 0:
            raise OSError("\udcff")
        with pytest.raises(shoal.PeerError, match=r"rank 0 failed: OSError: \\udcff"):
            world.barrier()
        heard.append(True)

    heard = []
    with pytest.raises(OSError, match="\udcff"):
        shoal.run_ranks(2, body)
    assert heard


def test_testing_a_receive_between_other_calls_is_no_wait():
    def body(world):
        request = world.start.recv(np.zeros(1), 1 - world.rank)
        for _ in range(15):
            assert not request.test()
            time.sleep(0.1)
            world.barrier()
        world.barrier()
        world.send(np.ones(1), 1 - world.rank)
        return request.wait()[0]

    assert shoal.run_ranks(2, body, timeout=1) == [1, 1]
