"""shoal.jax, compared with jax.jit."""

import copy
import ctypes
import json
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shoal
import shoal.jax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 8)
ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/jax/train.py"
SHOAL = [sys.executable, "-m", "shoal"]


@pytest.fixture(autouse=True)
def narrow_types():
    with jax.enable_x64(False):
        yield


def mesh_of(*shape):
    """Its devices are out of order, so that a rank is not a device's number."""
    return Mesh(np.reshape(jax.devices()[: np.prod(shape)][::-1], shape), ("x", "y")[: len(shape)])


def sharded(mesh, *axes, shape=(6, 4), dtype="float32"):
    values = (np.arange(np.prod(shape)).reshape(shape) % 7 - 3).astype(dtype)
    return jax.device_put(values, NamedSharding(mesh, P(*axes)))


def check(function, *args, **options):
    want, got = jax.jit(function, **options)(*args), shoal.jax.jit(function, **options)(*args)
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for own, other in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert own.sharding == other.sharding
        assert jax.typeof(own) == jax.typeof(own.to_jax()) == jax.typeof(other)
        if jax.dtypes.issubdtype(other.dtype, jax.dtypes.prng_key):
            own, other = jax.random.key_data(own.to_jax()), jax.random.key_data(other)
        for values in (np.asarray(own), np.asarray(jnp.asarray(own))):
            exact, tolerance = np.asarray(other, float), 1e-5 * (other.dtype == "float32")
            np.testing.assert_allclose(
                values.astype(float), exact, tolerance, tolerance, strict=True
            )
    return got


def test_automatic_sharding_with_trees():
    mesh = mesh_of(3, 2)
    tree = {"a": sharded(mesh, "x", "y"), "b": [sharded(mesh, "y", shape=(4, 5)), None, 2.5]}
    constant = np.arange(30.0).reshape(6, 5)

    def function(tree, unused, host):
        product = tree["a"] @ tree["b"][0] * tree["b"][2] + constant
        return {
            "product": product,
            "rest": (product.sum(), host, tree["a"], product, 1.5, host[:0]),
        }

    check(function, tree, 7, np.arange(6))


def test_shard_map():
    mesh = mesh_of(3)

    @jax.shard_map(mesh=mesh, in_specs=P("x"), out_specs=(P("x"), P()))
    def function(x):
        shifted = jax.lax.ppermute(x, "x", [(0, 1), (1, 2), (2, 0)])
        return shifted * jax.lax.axis_index("x"), jax.lax.psum(x, "x")

    check(function, sharded(mesh, "x"))
    check(function, np.ones((6, 4)))


def test_explicit_axes_and_the_mesh_in_use():
    function = shoal.jax.jit(lambda: jnp.arange(6.0, out_sharding=P("x")) * 2)
    for ranks in (2, 3, 1):
        with jax.set_mesh(jax.make_mesh((ranks,), ("x",), (AxisType.Explicit,))):
            result = function()
            assert len(result.sharding.device_set) == ranks
            check(jnp.sum, result)
            assert result.tolist() == [0, 2, 4, 6, 8, 10]


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "int4", "bool", "uint8"])
def test_element_types(dtype):
    x = sharded(mesh_of(2), "x", dtype=jnp.dtype(dtype))
    check(lambda x: (x[::-1], x.astype("float32")), x)


def test_random_keys():
    mesh = mesh_of(2)
    keys = jax.device_put(jax.random.split(jax.random.key(0), 4), NamedSharding(mesh, P("x")))
    advance = jax.vmap(lambda key: (jax.random.fold_in(key, 1), jax.random.uniform(key, (3,))))
    check(advance, check(advance, keys)[0])
    check(jax.random.split, jax.random.key(1))


def test_handlers_of_jaxlib():
    matrix = np.eye(4, dtype="float32") * 3 + 1
    check(
        lambda a: (jnp.linalg.cholesky(a), jnp.linalg.solve(a, a[0]), jnp.linalg.eigvalsh(a)),
        matrix,
    )
    # Shoal has no routine of its own for this target.
    ones = np.ones(4, "float32")
    solve = partial(jax.lax.linalg.tridiagonal_solve, perturb_singular=True)
    assert "perturbed" in jax.jit(solve).lower(ones, 4 * ones, ones, matrix).as_text()
    check(solve, ones, 4 * ones, ones, matrix)


def test_a_handler_that_is_registered_with_jax():
    library = ctypes.CDLL(ROOT / "build/lib/rms_norm.so")
    jax.ffi.register_ffi_target("norm_of_python", jax.ffi.pycapsule(library.RmsNorm))
    mesh = mesh_of(2)

    @jax.shard_map(mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False)
    def norm(x):
        call = jax.ffi.ffi_call("norm_of_python", jax.ShapeDtypeStruct(x.shape, x.dtype))
        return call(x, epsilon=np.float32(1e-5))

    check(norm, sharded(mesh, "x"))


def test_static_arguments_and_tracing_once():
    traces = []

    @shoal.jax.jit(static_argnames="power")
    def function(x, power, *, shift):
        traces.append(power)
        return x**power + shift

    x = sharded(mesh_of(2), "x")
    for power in (2, 3, 2):
        result = function(x, power, shift=1)
        np.testing.assert_array_equal(result, np.asarray(x) ** power + 1)
    np.testing.assert_array_equal(function(x, power=2, shift=5), np.asarray(x) ** 2 + 5)
    assert traces[:2] == [2, 3]
    assert len(function._caches[0]) == 3


def address(array):
    return array._shards.ctypes.data


def test_shards_stay_and_donation_reuses_them():
    step = shoal.jax.jit(lambda state, x: state + x, donate_argnums=0)
    x = sharded(mesh_of(2), "x")
    first = step(np.zeros((6, 4), "float32"), x)
    place, second = address(first), step(first, x)
    assert address(second) == place
    with pytest.raises(shoal.InputError, match="has been donated"):
        step(first, x)

    seen = second.to_jax()
    third = step(second, second)
    np.testing.assert_array_equal([seen, third], [2 * x, 4 * x])
    np.testing.assert_array_equal(step(third, third), 8 * x)


def test_results_move_to_other_meshes_and_to_jax():
    start = shoal.jax.jit(lambda: jnp.arange(24.0).reshape(6, 4))()
    spread = shoal.jax.jit(lambda x: x + 1, in_shardings=NamedSharding(mesh_of(2), P(None, "x")))
    x, want = spread(start), np.arange(24.0).reshape(6, 4) + 1
    assert (x.shape, x.ndim, x.size, len(x), x.dtype) == ((6, 4), 2, 24, 6, "float32")
    closed = shoal.jax.jit(lambda: x * 1)
    for same in (
        jax.jit(abs)(x),
        jnp.maximum(x, 0),
        -(0 - x),
        x.T.T,
        x[:],
        copy.deepcopy(x),
        closed(),
        jax.device_get(x),
        jax.device_put(x, jax.devices()[0]),
    ):
        np.testing.assert_array_equal(same, want)
    total = shoal.jax.jit(jnp.sum)
    assert f"{total(x):.1f}" == "300.0"
    np.testing.assert_array_equal(jax.grad(total)(want), np.ones((6, 4)))


def test_callbacks_are_refused():
    with pytest.raises(shoal.InputError, match="no Python callback"):
        shoal.jax.jit(lambda x: jax.debug.print("{}", x))(1.0)


def test_a_job_holds_one_shard_on_each_rank():
    x = np.arange(24.0, dtype="float32").reshape(6, 4)
    rows = NamedSharding(mesh_of(3), P("x"))
    step = shoal.jax.jit(lambda x: (x - x.mean(0), x.sum()), in_shardings=rows, donate_argnums=0)

    def body(world):
        centred, total = step(x)
        centred, zero = step(centred)
        with pytest.raises(shoal.InputError, match=r"call its gather\(\) on every rank"):
            np.asarray(centred)
        assert (float(total), float(zero), x[5, 3]) == (276, 0, 23)
        np.testing.assert_array_equal(centred.gather(), x - x.mean(0))

    shoal.run_ranks(3, body)
    with pytest.raises(shoal.InputError, match="compiled for 3 ranks, but the job has 2"):
        shoal.run_ranks(2, body)


def test_export(tmp_path):
    mesh = mesh_of(2)
    x, w = sharded(mesh, None, "x", dtype=jnp.bfloat16), sharded(mesh, "x", shape=(4, 3))
    shoal.jax.export(tmp_path, lambda x, w, *, scale: x @ w * scale, x, w, scale=2)
    files = ["program.hlo", "--input", "inputs.npz", "--output", "out.npz"]
    subprocess.run([*SHOAL, "run", *files], cwd=tmp_path, check=True, timeout=120)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["arr_0"], [x @ w * 2] * 2)


def test_a_transformer_trains_to_the_same_losses():
    train = runpy.run_path(EXAMPLE)["train"]
    want = train(jax.jit)
    assert want[-1] < want[0] / 2
    np.testing.assert_allclose(train(shoal.jax.jit), want, rtol=1e-4)
    command = [*SHOAL, "launch", "-n", "4", "--", sys.executable, EXAMPLE]
    printed = subprocess.check_output(command, text=True, timeout=240)
    np.testing.assert_allclose(json.loads(printed.split("losses:")[1]), want, rtol=1e-4)


def test_results_serve_as_keys_and_indices():
    def make():
        return jax.random.key(3), jnp.array([1, 2]), jnp.array([True, False, True])

    def use(key, indices, mask):
        table = jnp.arange(3)
        drawn = jax.random.normal(
            jax.random.fold_in(jax.random.split(key)[0], 1)
        ) + jax.random.uniform(key)
        return drawn, table[indices], table.at[indices].set(0), table[mask], *divmod(indices, 2)

    for got, want in zip(use(*shoal.jax.jit(make)()), use(*make()), strict=True):
        np.testing.assert_array_equal(got, want)
    indices = shoal.jax.jit(make)()[1]
    assert (str(indices), indices.devices()) == ("[1 2]", {jax.devices()[0]})


def test_a_function_that_closes_over_a_tracer():
    assert jax.grad(lambda a: shoal.jax.jit(lambda y: y * a)(3.0))(2.0) == 3
