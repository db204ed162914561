"""`shoal run`, `inspect` and `bench program` as people use them."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from oracle import BUILD, LAUNCHES, ON_GPU, integers, module, refusal, run, shoal
from test_in_place import SUM

DEMO = Path(__file__).parents[2] / "examples/tensor_parallel_mlp.hlo"
TOTAL = module("x = f32[3] parameter(0)\nROOT s = all-reduce(negate(x)), to_apply=sum", "", SUM)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHOAL_CACHE_DIR", str(tmp_path / "cache"))
    Path("total.hlo").write_text(TOTAL)
    np.savez("in.npz", [[1, 2, 3], [10, 20, 30]])


def succeed(*arguments):
    done = shoal(*arguments)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("launch", LAUNCHES)
def test_prints_each_ranks_result_once(launch):
    lines = succeed("run", "total.hlo", "-n", 2, "--input", "in.npz", "--launch", launch).stdout
    assert lines.splitlines()[:-1] == [f"rank {r}: arr_0: f32[3] = -11, -22, -33" for r in (0, 1)]


def test_made_up_inputs_are_announced_and_repeat():
    first, second = (succeed("run", DEMO, "--launch", launch) for launch in LAUNCHES)
    assert "seeded random" in first.stderr
    assert first.stdout.splitlines()[:-1] == second.stdout.splitlines()[:-1]


def test_runs_as_one_rank_under_the_launcher():
    flags = ["--input", "in.npz", "--output", "out.npz"]
    succeed("launch", "-n", 2, "--", BUILD / "bin/shoal", "run", "total.hlo", *flags)
    assert np.load("out.npz")["arr_0"].tolist() == [[-11, -22, -33]] * 2


@pytest.mark.parametrize("launch", LAUNCHES)
def test_a_missed_expectation_has_its_own_status(launch):
    np.savez("want.npz", [-11, -22, -33.1])
    command = ["run", "total.hlo", "-n", 2, "--input", "in.npz", "--expect", "want.npz"]
    done = shoal(*command, "--launch", launch)
    assert done.returncode == 4
    assert "arr_0 differs from want.npz on rank 0, first in element 2: -33" in done.stderr
    succeed(*command, "--tolerance", 0.01)


@pytest.mark.parametrize(
    ("text", "ranks", "message"),
    [
        (module("x = f32[] constant(1)", ", num_partitions=4"), 2, "num_partitions=4"),
        (module("x = f32[] constant(1)", ", replica_count=4"), 2, "make 4 ranks, not 2"),
        (module("x = f32[9] constant({...})"), 1, "--fill-constants"),
        (module("x = f32[1000000,1000000] iota(), iota_dimension=0"), 1, "not enough memory"),
        (module("x = f32[2] iota(), iota_dimension=0, sharding={devices=[2]<=[2]}"), 2, "partit"),
        (
            TOTAL.replace("sum\n}", "sum, replica_groups={{0,2}}}"),
            2,
            "replica 2, but the job has 2",
        ),
        (TOTAL.replace("sum\n}", "sum, replica_groups={{1}}}"), 2, "names 1 of the 2 replicas"),
        (TOTAL, 2, "holds 0 arrays, but the program takes 1"),
    ],
    ids=range(8),
)
def test_refuses_with_one_message(text, ranks, message):
    said = refusal(text, ranks=ranks)
    assert message in said
    assert len(said.splitlines()) == 1


@pytest.mark.parametrize("launch", LAUNCHES)
def test_refuses_an_input_of_another_shape(launch):
    said = refusal(TOTAL, np.ones((3, 3)), ranks=2, flags=["--launch", launch])
    assert "arr_0" in said
    assert len(said.splitlines()) == 1


def test_refuses_paths_before_running():
    assert "cannot read absent.hlo" in shoal("run", "absent.hlo").stderr
    assert "cannot write no/out.npz" in shoal("run", "total.hlo", "--output", "no/out.npz").stderr


def test_calls_that_double_are_refused():
    calls = ["c0 { ROOT x = f32[] parameter(0) }"]
    for i in range(40):
        twice = f"call(call(f32[] parameter(0)), to_apply=c{i}), to_apply=c{i}"
        calls.append(f"c{i + 1} {{ ROOT x = {twice} }}")
    assert "with its calls inlined" in refusal("\n".join(calls))


def test_picks_the_sharded_module_of_a_dump():
    Path("dump").mkdir()
    assert "holds no" in shoal("run", "dump").stderr
    sharded = TOTAL.replace("test", "test, replica_count=2")
    Path("dump/module_1.jit_ones.cpu_after_optimizations.txt").write_text(TOTAL)
    Path("dump/module_2.jit_f.before_optimizations.txt").write_text("unrunnable")
    Path("dump/module_2.jit_f.cpu_after_optimizations.txt").write_text(sharded)
    assert "using dump/module_2.jit_f.cpu_after" in succeed("run", "dump").stderr
    Path("dump/module_3.jit_g.cpu_after_optimizations.txt").write_text(sharded)
    listed = shoal("run", "dump").stderr
    assert "jit_f" in listed
    assert "jit_g" in listed


def test_fills_constants_and_says_so():
    Path("left_out.hlo").write_text(module("x = f32[99] constant({...})"))
    assert "made up" in succeed("run", "left_out.hlo", "--fill-constants").stderr


def test_runs_one_rank_of_a_job_too_large_for_the_machine():
    body = """x = f32[2048,2048] broadcast(f32[] convert(partition-id())), dimensions={}
      s = all-reduce(x), channel_id=1, to_apply=sum
      row = slice(s), slice={[0:1],[0:1]}
      ROOT all = f32[60000,1] all-gather(row), channel_id=2, dimensions={0}"""
    Path("large.hlo").write_text(module(body, ", num_partitions=60000", SUM))
    assert "--solo" in shoal("run", "large.hlo").stderr
    done = succeed("run", "large.hlo", "--solo", 41)
    assert "made up" in done.stderr
    assert f"f32[60000,1] = {41 * 60000}, {41 * 60000}" in done.stdout


def test_a_rank_alone_sums_copies_of_its_own_data():
    body = "x = f32[] constant(3) y = all-reduce(x), to_apply=sum"
    Path("sum.hlo").write_text(module(body, ", replica_count=4", SUM))
    assert "f32[] = 12" in succeed("run", "sum.hlo", "--solo", 1).stdout


def test_names_the_first_nan():
    body = """x = f32[2] parameter(0)
      unused = f32[2] broadcast(f32[] constant(nan)), dimensions={}
      kept = select(compare(x, x), direction=EQ, x, unused)
      root = sqrt(kept), metadata={source_file="model.py" source_line=7}
      ROOT s = all-reduce(negate(root)), to_apply=sum"""
    said = refusal(module(body, "", SUM), [[1, 4], [4, -1]], ranks=2, flags=["--check-nan"])
    assert "sqrt %root: the first NaN is in element 1 of its result on rank 1 (model.py:7)" in said


def test_keeps_values_from_within_fusions_and_loops():
    computations = """more { x = f32[3] parameter(0)
        ROOT go = compare(f32[] reshape(slice(x), slice={[0:1]}), f32[] constant(5)), direction=LT }
      step { x = f32[3] parameter(0)  twice = add(x, x)  ROOT y = add(twice, x) }"""
    text = module(
        "x = f32[3] parameter(0)  y = while(x), condition=more, body=step", "", computations
    )
    x = np.float32([1, 2, 3])
    result, twice, given = run(text, x, flags=["--keep", "twice", "--keep", "main/x"])
    np.testing.assert_array_equal([result[0], twice[0], given[0]], [9 * x, 6 * x, x])
    assert "ask for main/y or step/y" in refusal(text, x, flags=["--keep", "y"])
    assert "no instruction %z" in refusal(text, x, flags=["--keep", "z"])


@pytest.mark.parametrize("launch", LAUNCHES)
@pytest.mark.skipif(ON_GPU, reason="a GPU has other ops, and waits inside its kernels")
def test_traces_work_and_waits_on_a_track_per_rank(launch):
    computations = f"""{SUM} idle {{ ROOT x = f32[900,900] parameter(0) }}
      busy {{ x = f32[900,900] parameter(0)
        ROOT y = dot(x, x), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}},
          metadata={{source_file="a\\"<b>\\377.py" source_line=3}} }}"""
    body = """x = f32[900,900] parameter(0)
      y = conditional(s32[] convert(replica-id()), x, x), branch_computations={idle, busy}
      ROOT s = all-reduce(slice(y), slice={[0:1],[0:1]}), to_apply=sum"""
    flags = ["--trace", Path("trace.json").absolute(), "--launch", launch]
    run(module(body, "", computations), integers((900, 900)), ranks=2, flags=flags)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [e["args"]["name"] for e in events if e["ph"] == "M"] == ["rank 0", "rank 1"]
    (dot,) = [e for e in events if e["name"] == "dot %y"]
    assert (dot["tid"], dot["args"]["source"]) == (1, 'a"<b>\ufffd.py:3')
    assert any(e["name"] == "wait" and e["tid"] == 0 for e in events)


def test_inspects_each_stage():
    def stage(name):
        return succeed("inspect", DEMO, "--stage", name).stdout

    Path("printed.hlo").write_text(stage("parsed"))
    assert succeed("inspect", "printed.hlo", "--stage", "parsed").stdout == stage("parsed")
    assert "kind=loop" in stage("optimized")
    assert "bytes per rank" in stage("buffers")
    assert "all-reduce %" in stage("thunks")
    assert "define void @kernel0" in stage("llvm")
    assert "12 B       1  all-reduce %s" in succeed("inspect", "total.hlo", "-n", 2).stdout


def test_benches_a_program_and_its_ops():
    figures = json.loads(succeed("bench", "program", "total.hlo", "-n", 2, "--json").stdout)
    assert figures["compile_ms"] > 0
    assert figures["median_ms"] > 0
    assert "all-reduce %s" in succeed("bench", "program", "total.hlo", "-n", 2).stdout


def cached():
    return sorted(Path("cache").glob("*"))


def total():
    return succeed("run", "total.hlo", "-n", 2, "--input", "in.npz").stdout.splitlines()[0]


def test_the_cache_is_private_reused_and_survives_damage():
    succeed("run", "total.hlo", "--no-cache")
    assert not cached()
    right = total()
    (entry,) = cached()
    whole, inode = entry.read_bytes(), entry.stat().st_ino
    assert Path("cache").stat().st_mode & 0o077 == entry.stat().st_mode & 0o077 == 0
    assert (total(), entry.stat().st_ino) == (right, inode)
    for damaged in [b"", whole[:9], whole[:-1], whole[:-99] + b"\xcc" * 99]:
        entry.write_bytes(damaged)
        assert (total(), entry.read_bytes()) == (right, whole)


def test_a_cache_that_others_can_write_is_not_used():
    Path("cache").mkdir()
    Path("cache").chmod(0o777)
    total()
    assert not cached()


def test_the_cache_is_bounded_and_shared_by_concurrent_jobs():
    command = [BUILD / "bin/shoal", "run", DEMO, "--output"]
    jobs = [subprocess.Popen([*command, f"{job}.npz"]) for job in range(6)]
    assert [job.wait() for job in jobs] == [0] * 6
    assert len({np.load(f"{job}.npz")["arr_0"].tobytes() for job in range(6)}) == 1
    (old,) = cached()
    os.truncate(old, 256 << 20)
    total()
    assert len(cached()) == 1
    assert not old.exists()
