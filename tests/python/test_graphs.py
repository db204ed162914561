"""The communication operators of built graphs, against NumPy."""

import re
import subprocess
import sys
from pathlib import Path

import every_operator
import numpy as np
import pytest
import shoal
from numpy.testing import assert_array_equal

ROOT = Path(__file__).parents[2]
REDUCTIONS = {"sum": np.sum, "prod": np.prod, "min": np.min, "max": np.max}
at_each_size = pytest.mark.parametrize("ranks", [1, 2, 3, 8])


def numbers(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def load(graph, results, **options):
    """By way of its text, so that each test also shows that the graph can be read back."""
    module = shoal.Module.parse(str(graph.build(results)))
    return shoal.Program(module, cache=False, **options).load(timeout=20)


def assert_each_equal(got, want):
    assert len(got) == len(want)
    for one, other in zip(got, want, strict=True):
        assert_array_equal(one, other, strict=True)


def counts_to_try(*shape):
    """With none, some and all of them zero."""
    random = np.random.default_rng(shape)
    return [random.integers(low, high, shape) for low, high in [(1, 5), (0, 3), (0, 5), (0, 1)]]


def starts_of(counts, gap=0):
    return np.cumsum(counts + gap, -1) - counts


@at_each_size
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_reductions(ranks, reduction):
    g = shoal.Graph(ranks)
    a, b = g.parameter(f"f32[{2 * ranks},5]"), g.parameter("s64[]")
    root = ranks - 1
    results = [
        *g.all_reduce([a, b], reduction),
        g.reduce_to_root(a, root, reduction),
        g.reduce_scatter(a, reduction, group="hccl_world_group"),
    ]
    x, y = numbers(ranks, 2 * ranks, 5), numbers(ranks, dtype="int64")
    total, scalar, rooted, scattered = load(g, results)(x, y)
    want = REDUCTIONS[reduction](x, 0)
    assert_each_equal(total, [want] * ranks)
    assert_each_equal(scalar, [REDUCTIONS[reduction](y)] * ranks)
    assert_array_equal(rooted[root], want)
    assert_each_equal(scattered, np.split(want, ranks))


@at_each_size
def test_moves(ranks):
    g = shoal.Graph(ranks)
    a, b, c = (g.parameter(t) for t in [f"f32[{ranks},3]", "s8[7]", "f32[0,3]"])
    results = [*g.broadcast([a, b, c], ranks // 2), g.all_gather(a), g.all_to_all(a)]
    inputs = numbers(ranks, ranks, 3), numbers(ranks, 7, dtype="int8"), numbers(ranks, 0, 3)
    *copies, gathered, swapped = load(g, results)(*inputs)
    for copy, x in zip(copies, inputs, strict=True):
        assert_each_equal(copy, [x[ranks // 2]] * ranks)
    assert_each_equal(gathered, [np.concatenate(inputs[0])] * ranks)
    assert_array_equal(swapped, inputs[0].swapaxes(0, 1))


@at_each_size
def test_all_gather_v(ranks):
    g = shoal.Graph(ranks)
    x, counts, starts = (g.parameter(t) for t in ["f32[<=4,3]", f"s64[{ranks}]", f"s64[{ranks}]"])
    spaced = g.all_gather_v(x, counts, starts, bound=5 * ranks)
    run = load(g, [g.all_gather_v(x, counts), g.all_gather(x), spaced])
    for sizes in counts_to_try(ranks):
        rows = [numbers(size, 3, seed=rank) for rank, size in enumerate(sizes)]
        places = starts_of(sizes[::-1], 1)[::-1]
        dense, implied, gapped = run(rows, sizes, places)
        assert_each_equal(dense, [np.concatenate(rows)] * ranks)
        assert_each_equal(implied, dense)
        want = np.zeros(((places + sizes)[sizes > 0].max(initial=0), 3), "float32")
        for place, block in zip(places, rows, strict=True):
            want[place : place + len(block)] = block
        assert_each_equal(gapped, [want] * ranks)


@at_each_size
def test_reduce_scatter_v(ranks):
    g = shoal.Graph(ranks)
    x = g.parameter(f"f32[{5 * ranks},2]")
    counts, starts = g.parameter(f"s64[{ranks}]"), g.parameter(f"s64[{ranks}]")
    run = load(g, [g.reduce_scatter_v(x, counts), g.reduce_scatter_v(x, counts, starts, "max")])
    values = numbers(ranks, 5 * ranks, 2)
    for sizes in counts_to_try(ranks):
        results = run(values, sizes, starts_of(sizes, 1))
        for got, whole, gap in zip(results, [values.sum(0), values.max(0)], [0, 1], strict=True):
            blocks = zip(starts_of(sizes, gap), sizes, strict=True)
            assert_each_equal(got, [whole[start : start + size] for start, size in blocks])


@at_each_size
def test_all_to_all_v_and_vc(ranks):
    g = shoal.Graph(ranks)
    x, matrix = g.parameter(f"s32[{ranks},5]"), g.parameter(f"s64[{ranks},{ranks}]")
    lists = [g.parameter(f"s64[{ranks}]") for _ in range(4)]
    run = load(g, [g.all_to_all_vc(x, matrix), g.all_to_all_v(x, *lists)])
    values = numbers(ranks, ranks, 5, dtype="int32")
    for sizes in counts_to_try(ranks, ranks):
        results = run(values, sizes, sizes, starts_of(sizes, 1), sizes.T, starts_of(sizes.T))
        for got, gap in zip(results, [0, 1], strict=True):
            starts = starts_of(sizes, gap)
            blocks = [
                [values[i].ravel()[starts[i, j] :][: sizes[i, j]] for i in range(ranks)]
                for j in range(ranks)
            ]
            assert_each_equal(got, [np.concatenate(column) for column in blocks])


@at_each_size
def test_receives_learn_their_shapes_and_match_by_tag(ranks):
    g = shoal.Graph(ranks)
    types = ["f32[<=70000,2]", "f64[]", "s8[<=3,2,<=4]"]
    after, before = (g.rank() + 1) % ranks, (g.rank() + ranks - 1) % ranks
    for tag, name in enumerate(types):
        g.send(g.parameter(name), after, tag)
    received = [g.receive(types[tag], before, tag) for tag in (2, 1, 0)]
    run = load(g, [*received[::-1], g.receive("f32[<=4]", -1)])
    for rows in (60000, 0, 3):
        sent = [
            [numbers(rows + rank, 2) for rank in range(ranks)],
            [np.float64(rank + rows) for rank in range(ranks)],
            [numbers(rank % 4, 2, 3, dtype="int8") for rank in range(ranks)],
        ]
        *got, nothing = run(*sent)
        for arrays, originals in zip(got, sent, strict=True):
            assert_each_equal(arrays, originals[-1:] + originals[:-1])
        assert_each_equal(nothing, [numbers(0)] * ranks)


@at_each_size
def test_fixed_collectives_of_varying_rows(ranks):
    g = shoal.Graph(ranks)
    a, b = g.parameter(f"f32[<={4 * ranks},3]"), g.parameter("f32[<=3,<=4]")
    own = g.resize(a, g.rank() + 1)
    results = [*g.all_reduce([a, b]), g.reduce_scatter(a), g.broadcast(own, ranks - 1)]
    run = load(g, [*results, g.reduce_to_root(a), g.broadcast(b)])
    x, y = numbers(ranks, 2 * ranks, 3), numbers(ranks, 2, 3)
    total, other, scattered, copy, rooted, padded = run(x, y)
    assert_each_equal(total, [x.sum(0)] * ranks)
    assert_each_equal(other, [y.sum(0)] * ranks)
    assert_each_equal(scattered, np.split(x.sum(0), ranks))
    assert_each_equal(copy, [x[-1, :ranks]] * ranks)
    assert_array_equal(rooted[0], x.sum(0))
    assert_each_equal(padded, [y[0]] * ranks)


@at_each_size
def test_a_thousand_inputs_in_one_node(ranks):
    inputs = [numbers(ranks, i % 9, dtype=["float32", "int16"][i % 2], seed=i) for i in range(1000)]
    g = shoal.Graph(ranks)
    xs = [g.parameter(f"{['f32', 's16'][i % 2]}[{i % 9}]") for i in range(1000)]
    results = load(g, [*g.all_reduce(xs), *g.broadcast(xs, ranks - 1)])(*inputs)
    wanted = [x.sum(0, dtype=x.dtype) for x in inputs] + [x[-1] for x in inputs]
    for got, want in zip(results, wanted, strict=True):
        assert_each_equal(got, [want] * ranks)


@pytest.mark.parametrize("operator", ["all_reduce", "broadcast", "all_gather_v", "send"])
@at_each_size
def test_an_input_of_300_mib(ranks, operator):
    count = 300 << 20
    g = shoal.Graph(ranks)
    x, small = g.parameter(f"u8[{count}]"), g.parameter("u8[3]")
    if operator == "all_gather_v":
        y = g.all_gather_v(x, g.constant([0] * (ranks - 1) + [count]), bound=count)
    elif operator == "send":
        g.send(x, g.apply("select", g.rank() < 1, g.fill("s32[]", ranks - 1), g.fill("s32[]", -1)))
        y = g.receive(f"u8[<={count}]", g.convert(g.rank().equals(ranks - 1), "int32") - 1)
    else:
        y = getattr(g, operator)([small, x])[1]
    wrong = y.equals(x * (ranks if operator == "all_reduce" else 1)).equals(0)
    run = load(g, [g.size(y), g.reduce(wrong, [0], "max")])
    sizes, faults = run(
        np.tile(np.arange(251, dtype="uint8"), count // 250)[:count], numbers(3, dtype="uint8")
    )
    assert sizes.tolist() == [0 if operator == "send" else count] * (ranks - 1) + [count]
    assert not faults.any()


def test_ranks_that_build_different_graphs():
    """One holds f32[0,2], one does not use its result, and only two of them talk."""

    def body(world):
        g = shoal.Graph(3)
        x = g.parameter(f"f32[{world.rank},2]")
        gathered = g.all_gather_v(x, g.constant([0, 1, 2]), bound=3)
        total = g.reduce_to_root(g.reduce(x, [0]), 2)
        results = [gathered, total] if world.rank == 2 else [gathered]
        if world.rank == 1:
            g.send(x, 0, tag=7)
        if world.rank == 0:
            results.append(g.receive("f32[<=9,<=9]", 1, tag=7))
        return shoal.Program(g.build(results)).load(world)(numbers(world.rank, 2))

    rows = np.concatenate([numbers(1, 2), numbers(2, 2)])
    wanted = [[rows, rows[:1]], [rows], [rows, rows.sum(0)]]
    for got, want in zip(shoal.run_ranks(3, body), wanted, strict=True):
        assert_each_equal(got, want)


def pairs_graph(members):
    g = shoal.Graph(4)
    g.declare_group("pair", members)
    x = g.reshape(g.rank() + 10, [1])
    g.send(x, 1, group="pair")  # The second member takes both.
    peer = g.apply(
        "select",
        g.broadcast(x, 1, group="pair").equals(x),
        g.fill("s32[1]", 0),
        g.fill("s32[1]", -1),
    )
    peer = g.reshape(peer, [])
    first, own = (g.receive("s32[1]", peer + turn * (peer + 1), group="pair") for turn in (0, 1))
    return g.build([g.all_gather(x, group="pair"), first + own])


PAIRS = [[[12, 10], [11, 13], [12, 10], [11, 13]], [[22], [0], [0], [24]]]


def test_groups_get_their_members_at_load():
    program = shoal.Program(pairs_graph(2))

    def body(world):
        pair = world.group([1, 3] if world.rank % 2 else [2, 0], "pair")
        return [result.tolist() for result in program.load(world, groups=[pair])()]

    assert shoal.run_ranks(4, body) == [list(own) for own in zip(*PAIRS, strict=True)]
    with pytest.raises(shoal.InputError, match="the group 'pair' has no members"):
        program.load()
    with pytest.raises(shoal.InputError, match="the group 'pair' has 1 members, not 2"):
        shoal.run_ranks(4, lambda w: program.load(w, groups=[w.group([w.rank], "pair")]))


def test_a_rank_outside_a_declared_group_gets_zeros():
    gathered, _ = shoal.Program(pairs_graph([[3, 1]])).load()()
    assert gathered.tolist() == [[0, 0], [13, 11], [0, 0], [13, 11]]


def command(*words):
    done = subprocess.run([ROOT / "build/bin/shoal", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("launch", ["threads", "processes"])
def test_the_command_runs_a_printed_graph(launch, tmp_path):
    text, out = tmp_path / "pairs.hlo", tmp_path / "out.npz"
    text.write_text(str(pairs_graph(2)))
    groups = ["--group", "pair=2,0", "--group", "pair=1,3"]
    command("run", text, *groups, "--launch", launch, "--output", out)
    assert [array.tolist() for array in np.load(out).values()] == PAIRS


def test_processes_give_what_threads_give(tmp_path):
    command("run", *every_operator.save(tmp_path), "--launch", "processes")


def test_nodes_with_one_fusion_id_go_out_together(tmp_path):
    g = shoal.Graph(3)
    xs = [g.parameter(f"f32[{size}]") for size in (2, 5000, 1)]
    results = [g.all_reduce(x + 1, fusion_id=4) * 2 for x in xs]
    results += g.all_reduce(results[:2], "max", fusion_id=5)
    results.append(g.all_reduce(xs[0], "max", fusion_id=5))
    inputs = [numbers(3, size) for size in (2, 5000, 1)]
    sums = [2 * (x + 1).sum(0) for x in inputs]
    assert_each_equal(
        [y[1] for y in load(g, results)(*inputs)], [*sums, *sums[:2], inputs[0].max(0)]
    )
    (tmp_path / "fused.hlo").write_text(str(g.build(results)))
    assert command("inspect", tmp_path / "fused.hlo", "--stage", "thunks").count("all-reduce") == 2


def test_a_loop_passes_ever_more_rows_round_a_ring():
    g = shoal.Graph(3)
    x, steps = g.parameter("s32[<=9]"), g.parameter("s32[]")
    after, before = (g.rank() + 1) % 3, (g.rank() + 2) % 3

    def step(i, rows):
        longer = g.slice(g.concatenate([rows, g.reshape(g.rank(), [1])]), 0, 9)
        g.send(longer, after)
        return i + 1, g.receive("s32[<=9]", before)

    _, rows = g.while_loop([steps * 0, x], lambda i, _: i < steps, step)
    got = load(g, rows)(np.array([7], "int32"), np.int32(4))[0]
    assert [own.tolist() for own in got] == [[7, 2, 0, 1, 2], [7, 0, 1, 2, 0], [7, 1, 2, 0, 1]]


MISTAKES = {
    "the square matrix of counts must be integers of shape [3,3]": lambda g, x: g.all_to_all_vc(
        x, g.fill("s32[3,2]", 0)
    ),
    "counts must be integers of shape [3]": lambda g, x: g.all_gather_v(x, g.fill("f32[3]", 0)),
    "4 rows do not divide among a group of 3": lambda g, x: g.reduce_scatter(x),
    "the root is 3, but the group has ranks 0 to 2": lambda g, x: g.broadcast(x, 3),
    "the group 'rows' has not been declared": lambda g, x: g.all_reduce(x, group="rows"),
    "the group 'rows' names rank 1 twice": lambda g, x: g.declare_group("rows", [[0, 1], [1, 2]]),
    "the reduction is 'mean'": lambda g, x: g.all_reduce(x, "mean"),
    "contracting sizes differ: f32[4,2] has 2, f32[4,2] has 4": lambda g, x: x @ x,
    "operand 1 is f32[3], expected f32[4,2]": lambda g, x: x + g.fill("f32[3]", 0),
    "belongs to another graph": lambda g, x: x + shoal.Graph(3).parameter("f32[]"),
    "the body gives (f32[2]), not (f32[4,2])": lambda g, x: g.while_loop(
        [x], lambda _: g.rank() < 0, lambda y: g.reduce(y, [0])
    ),
    "needs a bound": lambda g, x: g.parameter("f32[?]"),
    "known only at run time": lambda g, x: bool(x > 0),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused_at_its_call_and_the_graph_goes_on(message):
    g = shoal.Graph(3)
    x = g.parameter("f32[4,2]")
    with pytest.raises(shoal.InputError, match=re.escape(message)):
        MISTAKES[message](g, x)
    assert_array_equal(load(g, g.all_reduce(x))(numbers(4, 2))[0][0], 3 * numbers(4, 2))


def test_a_value_cannot_leave_its_body():
    g = shoal.Graph(1)
    escaped = []
    g.conditional(g.rank(), [lambda: escaped.append(g.rank())])
    with pytest.raises(shoal.InputError, match="was made within a body"):
        g.build(escaped)


def test_fused_nodes_must_be_independent_and_alike():
    g = shoal.Graph(2)
    x = g.all_reduce(g.parameter("f32[2]"), fusion_id=1)
    with pytest.raises(shoal.InputError, match="fusion_id 1 cannot go out as one"):
        load(g, g.all_reduce(x + 1, fusion_id=1))
    with pytest.raises(shoal.InputError, match="shares fusion_id 1"):
        load(g, g.broadcast(x, fusion_id=1))


FAULTS = {
    "would get 3 rows from position 2 on, but the result's bound is 4": lambda g, x, n: (
        g.all_gather_v(x, n, bound=4)
    ),
    "two blocks overlap": lambda g, x, n: g.all_gather_v(x, n, n * 0),
    "is negative": lambda g, x, n: g.all_gather_v(x, -n),
    "out of the range of its 3 rows": lambda g, x, n: g.reduce_scatter_v(x, n),
    "is 4, but must be from 0 to 3": lambda g, x, n: g.all_reduce(g.resize(x, g.rank() + 3)),
    "shape [3,2], which does not fit f32[<=2,2]": lambda g, x, n: [
        g.send(x, 1 - g.rank()),
        g.receive("f32[<=2,2]", 1 - g.rank()),
    ][1],
    "the peer is 2, but the group has ranks 0 to 1": lambda g, x, n: g.receive(
        "f32[]", g.rank() + 1
    ),
    "which the ranks share": lambda g, x, n: g.all_reduce(
        g.resize(g.resize(x, g.rank(), 1), g.rank() * 0)
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_size_fails_every_rank(message):
    g = shoal.Graph(2)
    y = FAULTS[message](g, g.parameter("f32[3,2]"), g.parameter("s64[2]"))
    program = shoal.Program(g.build([y, g.all_reduce(g.rank())]), cache=False)

    def body(world):
        with pytest.raises(shoal.Error) as failure:
            program.load(world)(numbers(3, 2), np.array([2, 3]))
        return str(failure.value)

    texts = shoal.run_ranks(2, body, timeout=20)
    assert any(message in text for text in texts), texts
    assert any("test_graphs.py:" in text for text in texts)


def test_the_example():
    output = subprocess.check_output([sys.executable, ROOT / "examples/moe_dispatch.py"], text=True)
    batches = re.findall(r"took (\[.*\]) tokens, and NumPy agrees", output)
    assert len(set(batches)) == 6


def computed(function, x, type=None):
    g = shoal.Graph(1)
    name = {"i": "s", "u": "u", "f": "f"}[x.dtype.kind] + str(8 * x.itemsize)
    result = function(g, g.parameter(type or f"{name}[{x.size}]"))
    return shoal.Program(g.build(result)).load()(x)[0][0]


def test_numbers_are_exact_or_refused():
    x = np.array([1, 2**60 + 1])
    assert_array_equal(computed(lambda g, x: x * 6364136223846793005, x), x * 6364136223846793005)
    assert_array_equal(computed(lambda g, x: x.equals(2**60 + 1), x), [False, True])
    assert_array_equal(computed(lambda g, x: x & (2**64 - 2), x.astype("u8")), x - 1)
    assert_array_equal(computed(lambda g, x: x * np.float32(1.5), np.ones(1)), [1.5])
    for dtype, number in [("u1", -1), ("u1", 256), ("i4", 2**31), ("i8", 0.5)]:
        with pytest.raises(shoal.InputError, match=f"{number} is no value of"):
            computed(lambda g, x, number=number: x < number, x.astype(dtype))


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_remainders_have_the_sign_of_the_divisor(dtype):
    x = np.array([-7, -3, -1, 2, 6, 7], dtype)
    for function in (lambda g, x: x % 3, lambda g, x: x % -3, lambda g, x: -5 % x):
        assert_array_equal(computed(function, x), function(None, x))


def test_argsort_puts_every_nan_last():
    x = np.array([-np.nan, 0.0, 3, -0.0, np.nan, -np.inf], "float32")
    assert_array_equal(computed(lambda g, x: g.argsort(x), x), np.argsort(x, kind="stable"))
    assert_array_equal(
        computed(lambda g, x: g.argsort(x), x, "f32[<=9]"), np.argsort(x, kind="stable")
    )


def test_taking_from_no_rows_gives_zeros():
    g = shoal.Graph(1)
    program = shoal.Program(g.build(g.take(g.parameter("f32[<=4]"), g.constant([0])))).load()
    assert [program(np.full(size, 7, "f"))[0].item() for size in (3, 0)] == [7, 0]
