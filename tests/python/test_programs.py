"""Compiled programs, called from Python."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import shoal

HLO = """HloModule step, input_output_alias={ {0}: (0, {}, may-alias) }
add {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}
ENTRY main {
  state = f32[5] parameter(0)
  x = f32[5] parameter(1)
  total = f32[5] all-reduce(x), replica_groups={}, to_apply=add
  next = f32[5] add(state, total)
  rank = u32[] replica-id()
  ROOT results = (f32[5], u32[], f32[5]) tuple(next, rank, x)
}"""
RANKS = 3
X = np.arange(RANKS * 5, dtype="float32").reshape(RANKS, 5)
STEP = np.tile(X.sum(0), (RANKS, 1))


@pytest.fixture(scope="module")
def program():
    return shoal.Program(shoal.Module.parse(HLO), RANKS)


def test_a_program_describes_itself(program):
    assert program.ranks == RANKS
    assert [(p.shape, p.dtype) for p in program.parameters] == [((5,), "float32")] * 2
    assert str(program.results) == "[f32[5], u32[], f32[5]]"


@pytest.mark.parametrize(
    "x", [X, list(X), np.asfortranarray(X)], ids=["stacked", "list", "strided"]
)
def test_threads_take_shared_and_separate_arguments(program, x):
    state = np.ones(5, "float32")
    after, ranks, same = program.load()(state, x)
    np.testing.assert_array_equal(after, 1 + STEP, strict=True)
    assert (ranks.tolist(), same.tolist(), state.tolist()) == ([0, 1, 2], X.tolist(), [1] * 5)


def test_each_rank_of_a_job_runs_its_part(program):
    results = shoal.run_ranks(RANKS, lambda w: program.load(w)(X[0], X[w.rank]))
    for rank, (after, its_rank, _) in enumerate(results):
        assert (after.tolist(), its_rank) == ((X[0] + STEP[0]).tolist(), rank)


def test_results_stay_as_they_are(program):
    step, states = program.load(), [np.zeros_like(X)]
    for _ in range(6):
        states.append(step(states[-1], X)[0])
    del step
    np.testing.assert_array_equal(states, [i * STEP for i in range(7)])


def test_donation_overwrites_only_what_it_may(program):
    step, state = program.load(), np.zeros_like(X)
    assert step.run([state, X], donate=True)[0] is state
    np.testing.assert_array_equal(state, STEP)
    twice = X.copy()
    np.testing.assert_array_equal(step.run([twice, twice], donate=True)[0], X + STEP)
    twice.flags.writeable = False
    step.run([twice, X], donate=True)
    np.testing.assert_array_equal(twice, X)


def test_callers_take_turns(program):
    steps = [program.load(), program.load()]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: steps[i % 2](0 * X, i * X)[0], range(200)))
    np.testing.assert_array_equal(results, [i * STEP for i in range(200)])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_on_threads_of_its_own(program):
    step = program.load()
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if (step(0 * X, X)[0] == STEP).all() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert (step(0 * X, X)[0] == STEP).all()


def test_a_failed_run_does_not_spoil_the_next():
    text = """HloModule stuck
    sum { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }
    talk { x = s32[] parameter(0)  ROOT y = s32[] all-reduce(x), replica_groups={}, to_apply=sum }
    skip { ROOT x = s32[] parameter(0) }
    ENTRY main {
      p = pred[] parameter(0)
      one = s32[] constant(1)
      ROOT c = s32[] conditional(p, one, one), true_computation=talk, false_computation=skip
    }"""
    run = shoal.Program(shoal.Module.parse(text, "stuck.hlo"), 2).load(timeout=20)
    for absent in (0, 1):
        with pytest.raises(shoal.PeerError, match=rf"stuck.hlo:3:.*{absent}, which has finished"):
            run(np.arange(2) != absent)
    assert run(True)[0].tolist() == [2, 2]


def test_a_rank_that_ends_early_is_waited_for_in_the_next_run():
    text = """HloModule uneven
    sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
        go {
      x = f32[] parameter(0)  z = f32[] constant(0)  ROOT p = pred[] compare(x, z), direction=GT
    }
    step { x = f32[] parameter(0)  one = f32[] constant(1)  ROOT y = f32[] subtract(x, one) }
    ENTRY main {
      before = f32[] parameter(0)
      after = f32[] parameter(1)
      zero = f32[] while(before), condition=go, body=step
      total = f32[] all-reduce(zero), replica_groups={}, to_apply=sum
      steps = f32[] add(total, after)
      ROOT end = f32[] while(steps), condition=go, body=step
    }"""
    run = shoal.Program(shoal.Module.parse(text), 2).load()
    for long in np.float32([[0, 5e6], [5e6, 0]] * 2):
        assert run(long, long)[0].tolist() == [0, 0]
        assert run(long[::-1], long)[0].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([X], "takes 2 arguments, not 1"),
        ([X, X.astype(float)], r"argument 1 is f64\[3,5\], but the parameter is f32\[5\]"),
        ([X[:2], X], r"argument 0 is f32\[2,5\]"),
        ([X, [X[0]]], "argument 1 lists 1 arrays for 3 ranks"),
    ],
)
def test_bad_arguments(program, arguments, message):
    with pytest.raises(shoal.InputError, match=message):
        program.load()(*arguments)


def test_bad_programs(program):
    with pytest.raises(shoal.InputError, match=r"mine.hlo:11:"):
        shoal.Module.parse(HLO.replace("add(state", "add(lost"), "mine.hlo")
    with pytest.raises(shoal.InputError, match="compiled for 3 ranks, but the job has 2"):
        shoal.run_ranks(2, program.load)


def test_a_file_is_read():
    module = shoal.Module.read(Path(__file__).parents[2] / "examples/tensor_parallel_mlp.hlo")
    assert shoal.Program(shoal.Module.parse(str(module))).ranks == 4


SIMULATOR = Path(__file__).parents[2] / "build/tests/cuda_simulator"


@pytest.mark.skipif(not SIMULATOR.exists(), reason="this build has no CUDA")
def test_a_program_runs_on_simulated_gpus():
    script = f"""import numpy, shoal
step = shoal.Program(shoal.Module.parse({HLO!r}), {RANKS}, device="cuda").load()
x = numpy.array({X.tolist()}, "float32")
print(step.run([step(x, x)[0], x], donate=True)[0].tolist())
del step"""
    variables = os.environ | {"LD_LIBRARY_PATH": str(SIMULATOR)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=variables, timeout=120)
    assert json.loads(printed) == (X + 2 * STEP).tolist()
