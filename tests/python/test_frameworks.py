"""PyTorch's and JAX's arrays in Shoal's own calls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shoal
import torch
from shoal.jax._internals import to_jax

DTYPES = ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8"]


def doubler(dtype):
    name = dtype.replace("bfloat", "bf").replace("float", "f").replace("int", "s").replace("_", "")
    text = f"HloModule m\nENTRY e {{ x = {name}[3] parameter(0)\nROOT y = {name}[3] add(x, x) }}"
    return shoal.Program(shoal.Module.parse(text))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("library", ["torch", "jax"])
def test_results_are_of_the_callers_library(library, dtype):
    if library == "torch":
        x = torch.tensor([1, 2, -3]).to(getattr(torch, dtype))
    else:
        x = jnp.array([1, 2, -3], dtype)
    program = doubler(dtype)
    results = shoal.run_ranks(2, lambda world: world.all_reduce(x))
    results += shoal.run_ranks(1, lambda world: program.load(world)(x)[0])
    for result in [*results, program.load()(x)[0][0]]:
        assert (type(result), result.dtype, result.tolist()) == (type(x), x.dtype, [2, 4, -6])


def test_tensors_are_written_in_place():
    def body(world):
        x = shoal.empty((5, 1000), torch.bfloat16).fill_(world.rank + 1)
        assert x.is_contiguous()
        assert world.all_reduce(x[1:3], x[1:3]).data_ptr() == x[1].data_ptr()
        assert x[:, 0].tolist() == [world.rank + 1, 3, 3, world.rank + 1, world.rank + 1]
        assert world.all_reduce(x.T).tolist()[0] == [3, 6, 6, 3, 3]
        assert world.all_reduce(torch.tensor([1 + 2j]).conj()).item() == 2 - 4j
        assert world.all_reduce(torch.ones(1, requires_grad=True)).item() == 2
        assert world.all_gather(shoal.empty((0, 2), torch.int32)).shape == (0, 2)
        for unwritable in (x.T, jnp.ones(5000, "bfloat16")):
            with pytest.raises(shoal.InputError, match="must be a writable array"):
                world.all_reduce(x, unwritable)
        for memoryless in (torch.ones(2, device="meta"), torch.ones(2).to_sparse()):
            with pytest.raises((RuntimeError, BufferError)):
                world.all_reduce(memoryless)

    shoal.run_ranks(2, body)


def test_jax_arrays_are_not_copied():
    x = jnp.arange(1000, dtype="bfloat16")
    assert np.asarray(x).ctypes.data == x.unsafe_buffer_pointer()
    heap = shoal.empty(1000, "bfloat16")
    assert to_jax(heap).unsafe_buffer_pointer() == heap.ctypes.data
    with jax.enable_x64(False):
        assert to_jax(np.array([1 << 40])).tolist() == [1 << 40]


def test_programs_leave_the_thread_count_of_pytorch_alone():
    before = torch.get_num_threads()
    torch.set_num_threads(7)
    try:
        a = np.eye(300, dtype="float32")
        text = jax.jit(lambda a: jax.numpy.linalg.cholesky(a)).lower(a).as_text("hlo")
        shoal.Program(shoal.Module.parse(text), 1).load()(a)
        assert torch.get_num_threads() == 7
    finally:
        torch.set_num_threads(before)


def test_tensors_that_are_not_what_their_memory_holds():
    world = shoal.join()
    assert world.all_reduce(torch.tensor(1 + 2j).conj().imag) == -2
    freed = torch.ones(8)
    freed.untyped_storage().resize_(0)
    with pytest.raises(shoal.InputError, match="has no memory of its own"):
        shoal.Graph(1).constant(freed)
