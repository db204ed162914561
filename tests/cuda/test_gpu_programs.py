"""What is particular to programs on GPUs. SHOAL_FLAGS runs all of tests/programs there too."""

import json
import os
import socket
import subprocess
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from oracle import (
    BUILD,
    LAUNCHES,
    Program,
    assert_close,
    attempt,
    check,
    integers,
    mesh_of,
    module,
    normal,
    on_each_rank,
    refusal,
    run,
    sharded,
    shoal,
)

SUM = "sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = add(a, b) }\n"
FFI = "api_version=API_VERSION_TYPED_FFI"
PROCESSES = ["--launch", "processes"]


def on_ranks(function, ranks, *rows):
    mesh = mesh_of(x=ranks)
    return Program(on_each_rank(function, mesh), *[sharded(row, mesh, "x") for row in rows])


def thunks_of(text, *flags):
    Path("inspected.hlo").write_text(text)
    done = shoal("inspect", "inspected.hlo", "--device", "cuda", "--stage", "thunks", *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def loops_and_branches(x):
    def step(state):
        i, y = state
        turn = lambda y: lax.ppermute(y, "x", [(0, 1), (1, 2), (2, 0)])  # noqa: E731
        y = lax.switch(i % 4, [lambda y: y, turn, lambda y: lax.psum(y, "x") % 7], y)
        return i + 1, lax.fori_loop(0, i % 3, lambda _, z: lax.pmax(z, "x") - y, y) % 11

    count, y = lax.while_loop(lambda state: state[0] < lax.pmax(x[0], "x") + 3, step, (0, x))
    return count, y, lax.fori_loop(0, 5000, lambda i, z: (z + i) % 13, x[:2])


@pytest.mark.parametrize("flags", [[], PROCESSES], ids=LAUNCHES)
def test_loops_and_branches_are_right_on_every_replay(flags):
    program = on_ranks(loops_and_branches, 3, np.abs(integers((3, 9), np.int32)))
    Path("loops.hlo").write_text(program.stages["partitioned"])
    np.savez("in.npz", *program.inputs)
    np.savez("want.npz", *program.results)
    files = ["--input", "in.npz", "--expect", "want.npz", "--tolerance", 0]
    done = shoal("bench", "program", "loops.hlo", "--device", "cuda", "--json", *files, *flags)
    assert done.returncode == 0, done.stderr
    assert "the results match" in done.stderr


def layers(weights, x):
    def layer(x, w):
        y = lax.psum(x @ w, "x") % 3
        return y, y @ w

    return lax.scan(layer, x, weights)


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_products_and_collectives_on_slices(name):
    on_ranks(layers, 2, integers((2, 3, 48, 48), name, 1), integers((2, 33, 48), name, 1)).check()


def test_a_cublas_that_overlooks_lists_of_addresses_gets_copies(simulate):
    simulate("POINTER_ARRAYS", 0)
    on_ranks(layers, 2, integers((2, 3, 48, 48), bound=1), integers((2, 33, 48), bound=1)).check()


@pytest.mark.parametrize("name", ["float16", "float64", "complex64"])
def test_batched_and_transposed_products(name):
    def products(a, b):
        return [
            jnp.einsum(form, a, b) for form in ("bik,bjk->bij", "bki,bkj->bij", "aik,bjk->aibj")
        ]

    check(products, integers((2, 35, 37), name, 2), integers((2, 35, 37), name, 2, seed=1))


def test_every_kind_of_loop_nest():
    def nests(x, at):
        rows = x - x.max(1, keepdims=True)
        moved = jnp.concatenate([x.T, x.T[:5] + 1])
        return rows, x.sum(), x.sum(0), x.argmax(1), moved, x.cumsum(1), x.at[at].add(x[:9])

    check(nests, integers((37, 132)), np.abs(integers((9,), np.int32)))


def test_libraries():
    def calls(x, keys, a):
        spectrum = jnp.fft.rfftn(x) + 1j
        factor = jnp.linalg.cholesky(a @ a.mT + 9 * jnp.eye(5))
        return [
            *(spectrum, jnp.fft.irfftn(spectrum), jnp.fft.ifft(spectrum)),
            *(jnp.argsort(keys), *lax.top_k(x, 2), jnp.sort(x, 0)),
            *(
                factor,
                jnp.linalg.solve(factor, a),
                *jnp.linalg.qr(a),
                jnp.linalg.eigvalsh(a + a.mT),
            ),
        ]

    program = Program(
        calls, normal((3, 5, 6)), integers((4200,), np.int32, 50), normal((2, 5, 5), "float64")
    )
    program.check(scaled=1e-5)
    on_host = [
        line for line in thunks_of(program.stages["cpu"]).splitlines() if "on the host" in line
    ]
    assert len(on_host) == 1
    assert "syevd" in on_host[0]


@pytest.mark.parametrize("target", ["rotate", "rotate_in_graphs", "test$rotate"])
def test_handlers_get_the_stream(target):
    computations = f"""more {{ s = (s32[], f32[7]) parameter(0)
        ROOT go = compare(s#0, s32[] constant(3)), direction=LT }}
      step {{ s = (s32[], f32[7]) parameter(0)
        y = f32[7] custom-call(s#1), custom_call_target="{target}", {FFI}
        ROOT next = tuple(add(s#0, s32[] constant(1)), add(y, y)) }}"""
    body = """first = tuple(s32[] constant(0), f32[7] parameter(0))
      ROOT last = while(first), condition=more, body=step"""
    x = integers((2, 7))
    plugin = ["--plugin", BUILD / "lib/cuda_handlers.so"]
    _, got = run(module(body, "", computations), x, ranks=2, flags=plugin)
    assert_close(got, 8 * np.roll(x, -3, 1))


def test_a_handler_for_cpus_runs_on_copies():
    body = f"""x = f32[3] parameter(0)
      ROOT y = f32[3] custom-call(x), custom_call_target="reverse_buffers", {FFI}"""
    x = integers((3,))
    (got,) = run(module(body), x, flags=["--plugin", BUILD / "lib/test_handlers.so"])
    assert_close(got[0], x)


ONE_SIDED = 'backend_config={"collective_backend_config":{"backend":"NVSHMEM"}}'
PAIRS = 'frontend_attributes={_xla_send_recv_source_target_pairs="{{0,1},{1,0}}"}'
EXCHANGES = module(
    f"""x = f32[300] parameter(0) t = token[] after-all()
    plain = all-reduce(x), to_apply=sum
    marked = all-reduce(plain), to_apply=sum, {ONE_SIDED}
    r = (f32[300], u32[], token[]) recv(t), {PAIRS}, {ONE_SIDED}
    s = (f32[300], u32[], token[]) send(x, t), {PAIRS}, {ONE_SIDED}
    received = (f32[300], token[]) recv-done(r)
    sent = token[] send-done(s)
    ROOT all = tuple(marked, received#0)""",
    computations=SUM,
)


@pytest.mark.parametrize(
    ("flags", "plain", "marked"),
    [
        ([], "peer-kernels", "peer-kernels"),
        (PROCESSES, "peer-streams", "nvshmem"),
        ([*PROCESSES, "--nccl"], "nccl", "nvshmem"),
    ],
)
def test_the_trace_names_the_back_end(flags, plain, marked):
    x = integers((2, 300))
    for tracing in ([], ["--trace", Path("trace.json").absolute()]):
        total, received = run(EXCHANGES, x, ranks=2, flags=[*flags, *tracing])
        assert_close(total, np.stack([2 * x.sum(0)] * 2))
        assert_close(received, x[::-1])
    events = {
        e["name"]: json.dumps(e) for e in json.loads(Path("trace.json").read_text())["traceEvents"]
    }
    assert f"ran on {plain}" in events["all-reduce %plain"]
    assert f"ran on {marked}" in events["all-reduce %marked"]


def test_inspect_names_the_back_end():
    thunks = thunks_of(EXCHANGES, "-n", 2, "--nccl")
    assert (thunks.count("by NCCL"), thunks.count("one-sided")) == (1, 3)


@pytest.mark.parametrize("peer_access", [1, 0])
def test_ranks_go_round_several_gpus(simulate, peer_access):
    simulate("DEVICES", 2)
    simulate("PEER_ACCESS", peer_access)
    ranks = 2 + peer_access  # NCCL takes one thread for each GPU.
    on_ranks(layers, ranks, integers((ranks, 2, 8, 8)), integers((ranks, 3, 8))).check()


def test_a_rank_that_stays_in_a_loop_learns_that_its_peer_has_finished():
    computations = f"""{SUM} more {{ x = f32[] parameter(0)
        ROOT go = compare(x, f32[] constant(0)), direction=GT }}
      step {{ x = f32[] parameter(0) ROOT y = all-reduce(x), to_apply=sum }}"""
    body = "ROOT last = while(f32[] convert(replica-id())), condition=more, body=step"
    done, _ = attempt(module(body, "", computations), [], 2, [])
    assert done.returncode == 3
    assert "program.hlo:5:42: all-reduce %y: " in done.stderr
    assert "all_reduce #1 on rank 1 waits for rank 0, which has finished" in done.stderr


def test_says_why_it_cannot_start(simulate):
    x = integers((300,))
    assert "40 ranks are too many for one GPU" in refusal(module("x = f32[] constant(1)"), ranks=40)
    assert "run the ranks as processes" in refusal(EXCHANGES, x, ranks=2, flags=["--nccl"])
    simulate("DEVICES", 0)
    assert "CUDA is not available: no usable GPU" in refusal(EXCHANGES, x, ranks=2)


@pytest.mark.parametrize("flags", [[], [*PROCESSES, "--buffers", "shoal"]], ids=LAUNCHES)
def test_times_collectives(flags):
    cells = ["--ops", "all-reduce,send-recv", "--bytes", 24, "--seconds", 0]
    done = shoal("bench", "collectives", "--device", "cuda", "--json", *cells, *flags)
    assert done.returncode == 0, done.stderr
    assert [cell["op"] for cell in json.loads(done.stdout)] == ["all-reduce", "send-recv"]


def test_hosts_talk_through_nccl():
    Path("program.hlo").write_text(EXCHANGES.replace(f", {ONE_SIDED}", ""))
    np.savez("in.npz", x := integers((2, 300)))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        meeting = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [BUILD / "bin/shoal", "run", "program.hlo", "-n", "2", "--device", "cuda"]
    command += ["--input", "in.npz", "--output", "out.npz", "--trace", "trace.json"]
    ranks = [
        subprocess.Popen(
            [*command, "--timeout", "60", "--coordinator", meeting, "--rank", rank],
            env=os.environ
            | {"SHOAL_HOST": rank, "UCX_NET_DEVICES": "lo", "NCCL_SOCKET_IFNAME": "lo"},
        )
        for rank in "01"
    ]
    assert [rank.wait(120) for rank in ranks] == [0, 0]
    assert_close(np.load("out.npz")["arr_0"], np.stack([2 * x.sum(0)] * 2))
    assert "ran on nccl" in Path("trace.json").read_text()


def test_says_that_there_is_no_driver(simulate, monkeypatch):
    Path("libcuda.so.1").write_text("It is found first, and cannot be loaded.")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path.cwd()))
    assert "there is no NVIDIA driver" in refusal(module("x = f32[] constant(1)"))


def test_collectives_overlap_both_around_a_loop_and_within_it():
    def step(small, large):
        return lax.psum(small, "x"), large[::-1] + 1

    def function(small, large):
        state = step(small, large)
        return lax.while_loop(lambda s: s[0][0] < 20, lambda s: step(*s), state)

    program = on_ranks(function, 2, np.ones((2, 20_000), "f4"), integers((2, 70_000)))
    assert thunks_of(program.stages["partitioned"]).count("finish") == 2
    program.check()
