"""Collectives. JAX is the oracle for those it runs on CPUs, and NumPy for the other forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from oracle import (
    LAUNCHES,
    assert_close,
    check,
    integers,
    mesh_of,
    module,
    normal,
    on_each_rank,
    run,
    sharded,
)


def check_on_mesh(function, mesh, *rows):
    check(on_each_rank(function, mesh), *(sharded(row, mesh, mesh.axis_names) for row in rows))


def every_collective(x, axis):
    count = lax.axis_size(axis)
    return [
        lax.psum((x, x[0], x[0, 0, 0].astype(int)), axis),
        lax.pmax(x.real, axis),
        *(lax.all_gather(x, axis, axis=dim, tiled=dim < 2) for dim in range(3)),
        *(lax.psum_scatter(x, axis, scatter_dimension=dim, tiled=True) for dim in (0, 2)),
        *(lax.all_to_all(x, axis, *dims, tiled=True) for dims in [(0, 0), (2, 1), (0, 2)]),
        lax.ppermute(x, axis, [(i, (i + 1) % count) for i in range(count)]),
        lax.ppermute(x, axis, [(count - 1, 0)]),
    ]


@pytest.mark.parametrize("ranks", [2, 3, 5, 8])
@pytest.mark.parametrize("width", [1, 13, 3001])
def test_rank_counts_and_sizes(ranks, width):
    x = integers((ranks, ranks, width, 2 * ranks), bound=100)
    check_on_mesh(lambda x: every_collective(x, "x"), mesh_of(x=ranks), x)


@pytest.mark.parametrize(
    "name", ["float64", "bfloat16", "float16", "int8", "uint32", "int64", "complex64"]
)
def test_types(name):
    x = integers((3, 3, 37, 6), jnp.dtype(name), 40)
    check_on_mesh(lambda x: every_collective(x, "x"), mesh_of(x=3), x)


@pytest.mark.parametrize("axis", ["x", "y", "z", ("x", "z"), ("z", "y"), ("y", "z", "x")])
def test_groups_along_mesh_axes(axis):
    x = integers((8, 8, 3, 8), bound=100)
    check_on_mesh(lambda x: every_collective(x, axis), mesh_of(x=2, y=2, z=2), x)


def test_a_training_step_that_xla_partitions():
    def step(weights, x):
        def loss(weights):
            hidden = jax.nn.gelu(x @ weights[0])
            return jax.nn.logsumexp(hidden @ weights[1], 1).mean()

        return jax.tree.map(lambda w, gradient: w - gradient, weights, jax.grad(loss)(weights))

    mesh = mesh_of(data=2, model=3)
    up, down = (
        sharded(normal((34, 51)), mesh, "data", "model"),
        sharded(normal((51, 20)), mesh, "model"),
    )
    check(
        lambda x, *weights: step(weights, x),
        sharded(normal((14, 34)), mesh, "data"),
        up,
        down,
        scaled=1e-4,
    )


ADD = "add { a = s32[] parameter(0) b = s32[] parameter(1) ROOT c = add(a, b) }"
TWO_BY_THREE = ", replica_count=2, num_partitions=3"
BY_REPLICA = [[3, 0], [4, 1], [5, 2]]
# The attributes, and the groups of flat ids that they mean.
REDUCING_MODES = {
    "replica_groups={{1,0}}": BY_REPLICA,
    "replica_groups={}": [[0, 3], [1, 4], [2, 5]],
    "channel_id=1, replica_groups={{1,0}}": [[3, 4, 5, 0, 1, 2]],
    "channel_id=1, replica_groups={{0},{1}}": [[0, 1, 2], [3, 4, 5]],
    "channel_id=1, use_global_device_ids=true, replica_groups={{5,0,2},{1,4,3}}": [
        [5, 0, 2],
        [1, 4, 3],
    ],
    "channel_id=1, use_global_device_ids=true, replica_groups=[3,2]<=[2,3]T(1,0)": [
        [0, 3],
        [1, 4],
        [2, 5],
    ],
}
MOVING_MODES = {
    "replica_groups={{1,0}}": BY_REPLICA,
    "channel_id=1, replica_groups={{2,0,1}}": [[2, 0, 1], [5, 3, 4]],
}


def for_each_member(groups, x, function):
    """`function(the group's rows, a position)` for each rank."""
    results = {rank: function(x[group], at) for group in groups for at, rank in enumerate(group)}
    return np.stack([results[rank] for rank in range(len(x))]).astype(x.dtype)


def run_six(body, *inputs, launch, computations=ADD):
    return run(
        module(body, TWO_BY_THREE, computations), *inputs, ranks=6, flags=["--launch", launch]
    )


@pytest.mark.parametrize("mode", REDUCING_MODES)
@pytest.mark.parametrize("launch", LAUNCHES)
def test_group_modes_of_reductions_and_gathers(mode, launch):
    groups = REDUCING_MODES[mode]
    count = len(groups[0])
    x = integers((6, 5, 6), np.int32, 1000)
    total, gathered, scattered = run_six(
        f"""x = s32[5,6] parameter(0)
        a = s32[5,6] all-reduce(x), to_apply=add, {mode}
        start = (s32[5,6], s32[5,{6 * count}]) all-gather-start(x), dimensions={{1}}, {mode}
        c = s32[5,{6 // count}] reduce-scatter(x), dimensions={{1}}, to_apply=add, {mode}
        b = s32[5,{6 * count}] all-gather-done(start)
        ROOT all = tuple(a, b, c)""",
        x,
        launch=launch,
    )
    assert_close(total, for_each_member(groups, x, lambda rows, _: rows.sum(0)))
    assert_close(gathered, for_each_member(groups, x, lambda rows, _: np.hstack(rows)))
    assert_close(
        scattered, for_each_member(groups, x, lambda rows, at: np.hsplit(rows.sum(0), count)[at])
    )


@pytest.mark.parametrize("mode", MOVING_MODES)
@pytest.mark.parametrize("launch", LAUNCHES)
def test_group_modes_of_exchanges(mode, launch):
    groups = MOVING_MODES[mode]
    x = integers((6, 5, 6), np.int32, 1000)
    exchanged, broadcast = run_six(
        f"""x = s32[5,6] parameter(0)
        a = s32[5,6] all-to-all(x), dimensions={{1}}, {mode}
        b = s32[5,6] collective-broadcast(x), {mode}
        ROOT all = tuple(a, b)""",
        x,
        launch=launch,
    )
    blocks = lambda rows, at: np.hstack(np.split(rows, len(rows), 2)[at])  # noqa: E731
    assert_close(exchanged, for_each_member(groups, x, blocks))
    assert_close(broadcast, for_each_member(groups, x, lambda rows, _: rows[0]))


@pytest.mark.parametrize(
    ("channel", "sources"),
    [("", [3, 4, 5, None, None, None]), ("channel_id=1,", [1, None, None, 4, None, None])],
)
@pytest.mark.parametrize("launch", LAUNCHES)
def test_pairs_leave_other_ranks_with_zeros(channel, sources, launch):
    x = integers((6, 70_000), np.int32, 1000)
    pairs = 'frontend_attributes={_xla_send_recv_source_target_pairs="{{1,0}}"}'
    results = run_six(
        f"""x = s32[70000] parameter(0) t = token[] after-all()
        a = s32[70000] collective-permute(x), {channel} source_target_pairs={{{{1,0}}}}
        r = (s32[70000], u32[], token[]) recv(t), {channel} {pairs}
        s = (s32[70000], u32[], token[]) send(x, t), {channel} {pairs}
        received = (s32[70000], token[]) recv-done(r)
        sent = token[] send-done(s)
        b = s32[70000] get-tuple-element(received), index=0
        ROOT all = tuple(a, b)""",
        x,
        launch=launch,
    )
    for got in results:
        assert_close(
            got, np.stack([x[0] * 0 if source is None else x[source] for source in sources])
        )


@pytest.mark.parametrize("launch", LAUNCHES)
def test_groups_of_different_sizes_and_a_reducer_of_the_programs_own(launch):
    larger = """larger { a = s32[] parameter(0) b = s32[] parameter(1) x = abs(a) y = abs(b)
        ROOT c = maximum(x, y) }"""
    x = np.abs(integers((6, 999), np.int32, 1000))
    (got,) = run_six(
        """x = s32[999] parameter(0)
        ROOT a = s32[999] all-reduce(x), to_apply=larger, channel_id=1, use_global_device_ids=true,
            replica_groups={{4},{0,5},{3,1,2}}""",
        x,
        launch=launch,
        computations=larger,
    )
    assert_close(got, for_each_member([[4], [0, 5], [3, 1, 2]], x, lambda rows, _: rows.max(0)))


@pytest.mark.parametrize("launch", LAUNCHES)
@pytest.mark.parametrize(("ranks", "pieces"), [(2, 1), (3, 2), (5, 1)])
def test_ragged_all_to_all(launch, ranks, pieces):
    entries = ranks * pieces
    sizes = np.random.default_rng(ranks).integers(0, 4, (ranks, entries))  # By sender.
    received = sizes.reshape(ranks, ranks, pieces).swapaxes(0, 1).reshape(ranks, entries)
    sources = np.cumsum(sizes, 1) - sizes
    targets = 4 * (np.arange(ranks)[:, None] * pieces + np.arange(entries) % pieces)
    x, want = (integers((ranks, 4 * entries, 7), bound=99, seed=seed) for seed in (0, 1))
    rows = f"f32[{4 * entries},7]"
    lists = " ".join(f"p{i} = s32[{entries}] parameter({i})" for i in range(2, 6))
    text = module(f"""x = {rows} parameter(0) y = {rows} parameter(1) {lists}
        ROOT z = {rows} ragged-all-to-all(x, y, p2, p3, p4, p5), replica_groups={{}}""")
    (got,) = run(
        text, x, want, sources, sizes, targets, received, ranks=ranks, flags=["--launch", launch]
    )
    for (rank, entry), size in np.ndenumerate(sizes):
        want[entry // pieces, targets[rank, entry] :][:size] = x[rank, sources[rank, entry] :][
            :size
        ]
    assert_close(got, want)


@pytest.mark.parametrize("groups", [[[0, 1], [4, 2, 3]], [[2, 3, 4], [0], [1]]])
@pytest.mark.parametrize("dim", [0, 1])
def test_all_to_all_over_groups_of_different_sizes(groups, dim):
    listed = str(groups).replace("[", "{").replace("]", "}")
    attributes = f"dimensions={{{dim}}}, replica_groups={listed}"
    body = f"x = f32[6,12] parameter(0) y = all-to-all(x), {attributes}"
    x = normal((5, 6, 12))
    want = np.empty_like(x)
    for group in groups:
        for position, rank in enumerate(group):
            want[rank] = np.concatenate(
                [np.split(x[r], len(group), dim)[position] for r in group], dim
            )
    assert_close(run(module(body), x, ranks=5)[0], want)
