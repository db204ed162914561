"""Ops that move elements: slices, pads, gathers and scatters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from oracle import ISAS, check, integers, module, run

TYPES = ["float32", "float64", "bfloat16", "int8", "bool", "complex64", "complex128"]


@pytest.mark.parametrize("name", TYPES)
def test_static_moves(name):
    def moves(x):
        zero = x[0, 0, 1]
        return [
            *(x.transpose(order) for order in [(0, 2, 1), (2, 1, 0), (1, 2, 0), (1, 0, 2)]),
            x.transpose(2, 0, 1).reshape(5, -1)[:, 3::7].T,
            x[::-1, 2:31:3, ::-1],
            lax.pad(x, zero, [(1, 2, 0), (-3, 1, 1), (2, -40, 2)]),
            jnp.concatenate([x[:, :, :1], x, x[:, :, 5:22]], 2),
            jnp.concatenate([x[:0], x, x[1:]], 0).reshape(-1, 7),
            lax.broadcast_in_dim(x[1], (2, 35, 3, 37), (1, 3)),
            jnp.roll(x, (1, -5), (1, 2)),
            jnp.tril(x, 2),
        ]

    check(moves, integers((5, 35, 37), jnp.dtype(name), 100))


@pytest.mark.parametrize("name", ["float32", "int8", "complex128"])
def test_rows_that_are_joined_or_read_often(name):
    def moves(x):
        joined = x.transpose(1, 0, 2).reshape(35, -1)
        halo = jnp.concatenate([x.reshape(-1, 5), x[0, :3, :5]]).reshape(-1)[3:-2]
        return [
            joined + jnp.tile(x[0], (1, 5)),
            jnp.zeros((40, 400), x.dtype).at[3:38, 7:377].set(joined),
            x[:, :, 1:].ravel(),
            lax.dynamic_slice(halo, [x[0, 0, 0].real.astype(int)], [12_950])[::2],
            joined[:, :35] * x[1, :, 3],
            jnp.roll(x.reshape(70, 37, 5), x[0, 0, 1].real.astype(int), 1),
        ]

    check(moves, integers((5, 35, 74), name))


@pytest.mark.parametrize("shape", [(1, 1), (16, 16), (17, 300), (255, 129), (1024, 3), (512, 512)])
def test_transposes(shape):
    check(lambda x: [x.T, x.T.astype(jnp.int8), x.T.astype(float) + 1], integers(shape, bound=100))


@pytest.mark.parametrize("index_type", ["int8", "int32", "uint32", "int64", "uint64"])
def test_dynamic_slices_clamp_their_offsets(index_type):
    def slices(x, offsets):
        starts = [(i, j) for i in offsets for j in offsets[::2]]
        options = {"allow_negative_indices": False}
        reads = [lax.dynamic_slice(x, at, (3, 18), **options) for at in starts]
        return reads, [lax.dynamic_update_slice(x, -reads[0], at, **options) for at in starts]

    limits = np.iinfo(index_type)
    offsets = np.array([2, limits.min, limits.max, 5, max(limits.min, -1)], index_type)
    check(slices, integers((7, 33), bound=100), offsets)


@pytest.mark.parametrize("name", ["float32", "int8", "complex64"])
@pytest.mark.parametrize("mode", ["clip", "fill"])
def test_gathers(name, mode):
    def gathers(x, i, j):
        return [
            x.at[i].get(mode=mode),
            x.at[:, i[0]].get(mode=mode),
            x.at[..., i].get(mode=mode),
            x.at[i, :, j].get(mode=mode),
            x.at[i, j, i].get(mode=mode),
            x.at[i[0, 0]].get(mode=mode),
            jnp.take_along_axis(x[:3], i[:, None], 2, mode=mode),
            jax.vmap(lambda a, at: lax.dynamic_slice(a, (at, at), (2, 5)))(x[:3], i[:, 0]),
            jax.vmap(lambda at: lax.dynamic_slice(x, (at, at, -at), (2, 1, 17)))(j[0]),
        ]

    indices = [integers((3, 19), np.int32, 25, seed) for seed in (1, 2)]
    check(gathers, integers((9, 6, 21), name, 100), *indices)


@pytest.mark.parametrize("name", ["float32", "float64", "bfloat16", "int32", "uint8"])
def test_scatters(name):
    def scatters(x, updates, i, order):
        return [
            x.at[i].add(updates),
            x.at[i].max(updates),
            x.at[i, i[::-1]].min(updates[:, 0], mode="clip"),
            x.at[:, i].add(updates[:, :9].T),
            x.at[order].set(updates[:9]),
            x.at[order[:4], 3:8].multiply(updates[:4, :5]),
            x.at[i[0]].set(updates[1]),
            jax.vmap(lambda row, at: row.at[at].add(1))(x, i[:18].reshape(9, 2)),
            jax.ops.segment_sum(updates, i, 4),
        ]

    x, updates = (integers((rows, 21), jnp.dtype(name)) for rows in (9, 23))
    order = np.random.default_rng(0).permutation(9)
    check(scatters, x, updates, integers(23, np.int32, 12), order)


def test_a_scatter_skips_a_window_that_sticks_out():
    numbers = lax.ScatterDimensionNumbers((1, 2), (), (1, 0))
    starts = np.array([[0, 0], [4, 3], [5, 0], [0, 4], [-1, 1], [2, 2]], np.int32)
    check(
        lambda x, at, updates: lax.scatter_add(x, at, updates, numbers, mode="promise_in_bounds"),
        integers((5, 7)),
        starts,
        integers((6, 2, 3)),
    )


def test_arrays_without_elements():
    def empty(x, y):
        none = jnp.zeros(0, int)
        return [x + 1, x.sum(0), x.T @ x, jnp.concatenate([x, y]), y[none], y.at[none].add(x),
                jnp.sort(x, 0), jnp.cumsum(x, 1), jnp.pad(x, 1)]  # fmt: skip

    check(empty, integers((0, 3)), integers((2, 3)))


@pytest.mark.parametrize("row", [0, 2, 3, -1])
def test_scatters_of_one_large_window(row):
    def scatters(x, row):
        inner = x[1:-1, 1:-1]
        numbers = lax.ScatterDimensionNumbers((0, 1), (), (0,))
        return [
            x.at[1:-1, 1:-1].set(x[2:, 1:-1] + x[:-2, 1:-1] - x[1:-1, 2:]),
            x.at[2:, :-2].add(inner),
            jnp.stack([x, x]).at[row].multiply(x),
            lax.scatter_max(x, row[None], x[2:], numbers, mode="promise_in_bounds"),
        ]

    check(scatters, integers((41, 37)), np.int32(row))


def test_concatenates_of_many_short_rows():
    check(lambda x: jnp.concatenate([x, x[..., :2], -x] * 3, -1), integers((50, 3, 5)))


def test_a_concatenate_of_hundreds():
    rows = "".join(f"r{i} = slice(x), slice={{[{299 - i}:{300 - i}], [0:3]}}\n" for i in range(300))
    names = ", ".join(f"r{i}" for i in range(300))
    text = module(f"x = f32[300,3] parameter(0) {rows} y = concatenate({names}), dimensions={{0}}")
    x = integers((300, 3), bound=100)
    np.testing.assert_array_equal(run(text, x)[0][0], x[::-1])


@pytest.mark.parametrize("isa", ISAS, indirect=True)
@pytest.mark.parametrize("row", [5, 9, 17, 33, 49])
def test_padded_rows_of_one_more_than_whole_vectors(row, isa):
    check(lambda x: jnp.pad(x, [(2, 1), (0, 0)]).sum(0), integers((40, row)))


@pytest.mark.parametrize("name", ["float32", "int8", "complex128"])
def test_pads_between_the_elements_of_long_rows(name):
    def pads(x):
        return [lax.pad(x, x[0, 1], [(0, 0, 1), (low, 1, gap)]) for low, gap in [(1, 2), (-3, 4)]]

    check(pads, integers((31, 277), name))


def test_an_update_of_an_array_that_threads_copy():
    check(lambda x, i: x.at[i].set(x[0]), integers((1001, 401)), np.int32(500))
