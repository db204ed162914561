"""Loops and branches, above all where they tempt the compiler to reuse a buffer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from oracle import Program, check, integers, mesh_of, module, normal, run, sharded, shoal

BODIES = {
    "swap": lambda i, x, y: (y, x),
    "both from one": lambda i, x, y: (x + y, x + y),
    "one passes through": lambda i, x, y: (x, x),
    "constant": lambda i, x, y: (jnp.ones_like(x), x + y),
    "fibonacci": lambda i, x, y: (y, x + y),
    "transpose": lambda i, x, y: (x.T + 1, y[::-1]),
    "shift": lambda i, x, y: (x.at[1:].set(x[:-1]), y.at[:, :-1].add(y[:, 1:])),
    "read after update": lambda i, x, y: (x.at[i].set(y[i]), y + x),
    "two updates of one": lambda i, x, y: (x.at[i].add(1), x.at[i + 1].set(y[0])),
    "row from rows": lambda i, x, y: (x.at[i].set(x[i + 1] + x[i, ::-1]), y),
    "product in place": lambda i, x, y: ((x @ y) % 5, y.at[i].set(y[i] @ x % 3)),
    "scatter": lambda i, x, y: (x.at[y[i].astype(int)].add(x) % 7, y),
}


@pytest.mark.parametrize("size", [6, 37])  # Loops over the small ones are inlined.
@pytest.mark.parametrize("body", BODIES)
def test_loop_state(body, size):
    def loops(x, y, steps):
        step = lambda i, state: BODIES[body](i, *state)  # noqa: E731
        return [lax.fori_loop(0, count, step, (x, y)) for count in (5, steps, steps - 4)], x

    check(loops, integers((size, size)), integers((size, size), seed=1), np.int32(4))


@pytest.mark.parametrize("index", [-1, 0, 1, 2, 7])
def test_branches(index):
    def branches(x, index):
        chosen = lax.switch(index, [lambda: (x, x), lambda: (x.T, x @ x), lambda: (x * 0, -x)])
        return chosen, lax.cond(index > 0, lambda x: x.at[index].set(9), lambda x: x, x), x

    check(branches, integers((9, 9)), np.int32(index))


def test_nested_loops_and_branches():
    def collatz(n):
        def step(state):
            n, count = state
            return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

        return lax.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]

    check(lambda x: (lax.map(collatz, x), jax.vmap(collatz)(x)), np.arange(1, 30))


def test_gradient_of_a_scan():
    def loss(weights, inputs):
        def step(state, layer):
            state = jnp.tanh(state @ layer[0] / 6 + layer[1])
            return state, state.sum(0)

        return (lax.scan(jax.checkpoint(step), inputs[0], (weights, inputs))[1] ** 2).mean()

    check(jax.value_and_grad(loss, (0, 1)), normal((5, 33, 33)), normal((5, 7, 33)), scaled=1e-4)


@pytest.mark.parametrize("steps", [0, 1, 50])
def test_a_loop_of_scalars_is_one_kernel(steps, tmp_path):
    def loop(steps, z):
        def step(state):
            i, z, flag, small = state
            z = lax.switch(i % 4 - 1, [lambda: z * 1j, lambda: z + 1, lambda: -z])
            return i + 1, z, ~flag, lax.cond(flag, lambda: small + 1, lambda: small)

        return lax.while_loop(lambda s: s[0] < steps, step, (0, z, True, jnp.bfloat16(0)))

    program = Program(loop, np.int64(steps), np.complex64(2 + 1j))
    program.check()
    (tmp_path / "loop.hlo").write_text(program.stages["partitioned"])
    assert "1 thunks" in shoal("inspect", tmp_path / "loop.hlo").stdout


def insertion_sort(x):
    def insert(i, x):
        def shift(state):
            return state[0] - 1, state[1].at[state[0]].set(state[1][state[0] - 1])

        at, moved = lax.while_loop(lambda s: (s[0] > 0) & (s[1][s[0] - 1] > x[i]), shift, (i, x))
        return moved.at[at].set(x[i])

    return lax.fori_loop(1, len(x), insert, x)


def counts_by_case(x):
    def step(counts, a):
        cases = [lambda: counts.at[0].add(a), lambda: counts[::-1], lambda: counts - 1]
        counts = lax.switch(a.astype(int), cases)
        return lax.cond(a > 0, lambda: counts.at[a.astype(int)].add(1), lambda: counts), counts

    return lax.scan(step, x[:5], x, reverse=True)


@pytest.mark.parametrize("loop", [insertion_sort, counts_by_case])
def test_a_loop_of_small_steps_is_inlined(loop, tmp_path):
    program = Program(loop, integers((301,)))
    program.check()
    assert thunks_of(program.stages["partitioned"], tmp_path).count(" as kernel") == 1


def test_each_call_of_a_computation_draws_other_numbers():
    draw = """draw { a = f32[] constant(0) b = f32[] constant(1)
                     ROOT r = f32[9] rng(a, b), distribution=rng_uniform }"""
    calls = "x = f32[9] call(), to_apply=draw y = f32[9] call(), to_apply=draw ROOT t = tuple(x, y)"
    assert len(np.unique(run(module(calls, computations=draw)))) == 18


def thunks_of(text, tmp_path):
    (tmp_path / "loop.hlo").write_text(text)
    return shoal("inspect", tmp_path / "loop.hlo", "--stage", "thunks").stdout


def thunks_in_loops(text, tmp_path):
    thunks = thunks_of(text, tmp_path)
    assert "while %" in thunks
    return "\n".join(line for line in thunks.splitlines() if line.startswith(" "))


INVARIANTS = {
    "dot": lambda x: x @ x.T,
    "sort": lambda x: lax.sort_key_val(x, x[::-1], is_stable=True)[1],
    "reduce": lambda x: x - x.argmax(0) + x.sum(),
    "all-gather": lambda x: x,
}


@pytest.mark.parametrize("trips", [None, 0, 5])
@pytest.mark.parametrize("name", INVARIANTS)
def test_invariants_are_computed_before_the_loop(name, trips, tmp_path):
    def loops(x, limit):
        def inner(i, sums):
            def step(j, sums):
                same = INVARIANTS[name](x)
                return sums + same[i + j].at[j].add(i) + same[j]

            return lax.fori_loop(0, 3, step, sums)

        return lax.fori_loop(0, 4 if trips is None else limit, inner, jnp.zeros(12, x.dtype))

    mesh = mesh_of(x=3 if name == "all-gather" else 1)
    x = sharded(integers((12, 12), np.int64), mesh, "x")
    program = Program(loops, x, sharded(np.int64(trips or 0), mesh))
    program.check()
    assert f" {name} %" not in thunks_in_loops(program.stages["partitioned"], tmp_path)


@pytest.mark.parametrize(
    ("matrix", "op", "stays"),
    [
        (lambda w: jnp.tril(w).T, "select", False),
        (lambda w: jnp.concatenate([w[:, 9:], w[:, :9]], 1), "concatenate", False),
        (lambda w: jnp.abs(w[0] - w[:, :1]), "abs", True),  # It would grow.
    ],
)
def test_a_compact_factor_is_made_before_the_loop(matrix, op, stays, tmp_path):
    def loop(x, w):
        return lax.fori_loop(0, 4, lambda _, x: x @ matrix(w) % 7, x)

    program = Program(loop, integers((3, 90)), integers((90, 90)))
    program.check()
    text = program.stages["partitioned"]
    assert (f"\n{op} %" in "\n" + thunks_of(text, tmp_path)) != stays


def test_a_loop_does_not_hold_all_the_weights_that_it_gathers(tmp_path):
    def step(x, weights):
        for weight in weights:
            x = x @ jax.lax.with_sharding_constraint(weight, whole)
        return x

    mesh = mesh_of(x=2)
    whole, rows = (jax.NamedSharding(mesh, jax.P(*axes)) for axes in ([], ["x"]))
    x, weight = (jax.ShapeDtypeStruct((n, 3000), "float32", sharding=rows) for n in (2, 3000))
    train = jax.jit(lambda x, ws: lax.fori_loop(0, 9, lambda _, x: step(x, ws), x))
    options = {"xla_dump_to": str(tmp_path), "xla_dump_hlo_pass_re": "spmd-partitioning"}
    train.lower(x, [weight] * 5).compile(options)
    text = next(tmp_path.glob("*after_spmd-partitioning*.txt")).read_text()
    assert thunks_in_loops(text, tmp_path).count("all-gather %") == 4


def test_state_that_nothing_reads_is_not_computed(tmp_path):
    def loop(x, limit):
        def step(state):
            i, unread, feeds, read, bound = state
            moved, square = lax.cond(i % 2 == 0, lambda: (feeds[::-1], x @ x), lambda: (feeds, x))
            return i + 1, unread @ x + square, moved + 1, read + feeds, bound - 1

        return lax.while_loop(lambda s: s[0] < s[4], step, (0, x, x[0], x[1], limit))[3]

    program = Program(loop, integers((30, 30)), np.int64(9))
    program.check()
    assert " dot %" not in thunks_in_loops(program.stages["partitioned"], tmp_path)


UPDATES = {
    "the gradient of a row": lambda x, i: x + jax.grad(lambda y: (y[i] ** 2).sum() / 2)(x),
    "the gradient of rows": lambda x, i: jax.grad(lambda y: y[i // jnp.arange(1, 4)].sum())(x) + x,
    "a slice, or not": lambda x, i: jnp.where(
        i % 3 == 0, lax.dynamic_update_slice(x, jnp.full((2, 5), i, x.dtype), (i * 9, i)), x
    ),
    "not, or a scatter": lambda x, i: jnp.where(i % 3 == 0, x, x.at[i // jnp.arange(1, 4)].add(i)),
}


@pytest.mark.parametrize("name", UPDATES)
def test_a_small_change_of_a_loops_array_is_made_in_place(name, tmp_path):
    def loop(x):
        return lax.fori_loop(0, 9, lambda i, x: UPDATES[name](x, i), x)

    program = Program(loop, integers((50, 37), np.float64))
    program.check()
    thunks = thunks_in_loops(program.stages["partitioned"], tmp_path)
    [whole] = [line for line in thunks.splitlines() if "[50,37]" in line or "copy" in line]
    assert whole.split()[0] in ("dynamic-update-slice", "scatter")


def test_a_sum_of_rows_gradients_fills_one_array(tmp_path):
    def loss(x, rows):
        return sum((x[row] ** 2).sum() for row in rows)

    program = Program(jax.grad(loss), integers((50, 37)), np.array([3, 49, 3, 70, -1]))
    program.check()
    thunks = thunks_of(program.stages["partitioned"], tmp_path).splitlines()
    whole = [line.split()[0] for line in thunks if "[50,37]" in line or "copy" in line]
    assert whole == ["broadcast"] + ["dynamic-update-slice"] * 5
