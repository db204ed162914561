"""Seeded chains of exact ops, on arrays large enough to be cut into boxes and shared by threads.

Rows lie around the widths of vectors. SHOAL_CHAINS=FIRST:END runs other seeds.
"""

import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from oracle import ISAS, assert_close, integers, run

SEEDS = range(*map(int, os.environ.get("SHOAL_CHAINS", "0:90").split(":")))
TYPES = ["float32", "float32", "float64", "bfloat16", "int8", "int32", "int64", "bool", "complex64"]
LENGTHS = [1, 2, 3, 5, 7, 9, 12, 17, 24, 31, 33, 48, 49, 65, 100, 129, 139, 257, 395]


def draw_op(r, shape, dtype):
    """A function of an array of that shape and type, and of an index that is known at run time."""
    rank = len(shape)
    axis = r.randrange(rank)
    length = shape[axis]
    shift, step = r.randint(1, 9), r.randint(2, 5)
    order = r.sample(range(rank), rank)
    edges = (r.randrange(4), r.randrange(4), r.choice([0, 0, 1, 2, 4]))
    padding = [edges if d == axis else (0, 0, 0) for d in range(rank)]
    window = [step if d == axis else 1 for d in range(rank)]

    def at(index):
        return (*[slice(None)] * axis, index)

    def picks(i):
        return (jnp.arange(length) * 7 + i) % length

    ops = [
        lambda x, i: x.transpose(order),
        lambda x, i: x.reshape([shape[d] for d in order]),
        lambda x, i: jnp.flip(x, axis),
        lambda x, i: jnp.roll(x, shift, axis),
        lambda x, i: jnp.roll(x, i, axis),
        lambda x, i: lax.pad(x, x.ravel()[-1], padding),
        lambda x, i: jnp.concatenate([x[at(slice(-shift, None))], x, x[at(slice(1))]], axis),
        lambda x, i: jnp.repeat(x[at(slice(None, None, step))], step, axis),
        lambda x, i: jnp.stack([x, jnp.flip(x, -1)], axis).reshape(*shape[:-1], -1),
        lambda x, i: x.at[at(slice(None, None, step))].set(x.ravel()[1]),
        lambda x, i: x.at[at(slice(1, -1))].set(x[at(slice(2, None))]),
        lambda x, i: lax.dynamic_slice_in_dim(x, i, max(length - 2, 1), axis),
        lambda x, i: lax.dynamic_update_slice_in_dim(x, x[at(slice(-2, None))], i, axis),
        lambda x, i: jnp.take(x, picks(i), axis),
        lambda x, i: jnp.where(x == jnp.flip(x, axis), x.ravel()[0], x),
    ]
    if dtype != "complex64":
        lowest = np.array(dtype != "bool" and -100, dtype)
        ops += [
            lambda x, i: jnp.where(x == x.max(axis, keepdims=True), x.min(), x),
            lambda x, i: jnp.where(x.argmax(axis, keepdims=True) % 2 == 0, x, jnp.flip(x)),
            lambda x, i: lax.reduce_window(x, lowest, lax.max, window, [1] * rank, "SAME"),
        ]
    if dtype.startswith("int"):
        ops += [
            lambda x, i: x - x.sum(axis, x.dtype, keepdims=True),
            lambda x, i: jnp.cumsum(x, axis, x.dtype),
            lambda x, i: jnp.zeros_like(x).at[at(picks(i))].add(x),
        ]
        if max(shape[-2:]) < 400:
            ops += [lambda x, i: x @ x.mT @ x] * 2
    return r.choice(ops)


@pytest.mark.parametrize(("seed", "isa"), [(s, ISAS[s % 3]) for s in SEEDS], indirect=["isa"])
def test_agrees_with_xla(seed, isa):
    r = random.Random(seed)
    dtype = r.choice(TYPES)
    rows = r.sample(LENGTHS, r.choice([1, 1, 2]))
    shape = [max(r.choice([5_000, 30_000, 200_000]) // int(np.prod(rows)), 2), *rows]
    ops = []

    def chain(x, i):
        for op in ops:
            x = op(x, i)
        return x

    arguments = integers(shape, jnp.dtype(dtype)), jnp.int32(2)
    for _ in range(r.randint(2, 4)):
        result = jax.eval_shape(lambda x, i: chain(x, i), *arguments)  # Traced anew each time.
        ops.append(draw_op(r, result.shape, dtype))
    text = jax.jit(chain, keep_unused=True).lower(*arguments).as_text("hlo")
    # Op by op, since XLA's fusions may read what they have just updated.
    assert_close(run(text, *arguments)[0][0], chain(*map(jnp.asarray, arguments)))
