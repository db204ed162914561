"""Input at and past the stated limits, under a cap on memory and processor time."""

import json
import subprocess
import zipfile

import numpy as np
import pytest
from oracle import BUILD, module

MANY = 1_000_000
SUM = "sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }"


def capped(*arguments):
    command = ["prlimit", f"--data={1 << 30}", "--cpu=30", BUILD / "bin/shoal", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def assert_refused(done, cause):
    assert done.returncode == 2, done.stderr
    assert cause in done.stderr
    assert len(done.stderr) < 20_000


def calls(depth, each):
    """Computations of which every one calls the one before, `each` times."""
    steps = " ".join(f"x{i + 1} = f32[] call(x{i}), to_apply=c{{0}}" for i in range(each))
    callers = (f"c{i + 1} {{ x0 = f32[] parameter(0) {steps.format(i)} }}" for i in range(depth))
    return module(
        f"x = f32[] parameter(0) y = f32[] call(x), to_apply=c{depth}",
        computations="c0 { p = f32[] parameter(0) }" + "\n".join(callers),
    )


MODULES = {
    "nested more than 200 deep": lambda: module("x = " + "(" * MANY),
    "calls nest more than 200 deep": lambda: calls(10_000, 1),
    "over 4000000 instructions": lambda: calls(60, 2),
    "the tuple is too deep or too large": lambda: module(
        "t0 = f32[] parameter(0) " + " ".join(f"t{i + 1} = tuple(t{i}, t{i})" for i in range(60))
    ),
    "more than 32 dimensions": lambda: module(f"x = f32[{'1,' * MANY}1] parameter(0)"),
    "larger than any memory": lambda: module(f"x = f32[{2**32},{2**32}] parameter(0)"),
    "not enough memory": lambda: module(f"x = f32[{MANY},{MANY}] parameter(0)"),
    "between 1 and 65536": lambda: module("x = f32[] parameter(0)", f", num_partitions={MANY}"),
    "bogus": lambda: module("x" * MANY + " = f32[] bogus(0)"),
}


@pytest.mark.parametrize("cause", MODULES)
def test_modules(cause, tmp_path):
    (tmp_path / "m.hlo").write_text(MODULES[cause]())
    assert_refused(capped("run", tmp_path / "m.hlo", "--no-cache"), cause)


def test_collectives_of_the_largest_job_share_their_groups(tmp_path):
    groups = "replica_groups=[256,256]<=[65536], to_apply=sum"
    steps = " ".join(f"x{i + 1} = all-reduce(x{i}), {groups}" for i in range(2200))
    (tmp_path / "m.hlo").write_text(module(f"x0 = f32[] parameter(0) {steps}", computations=SUM))
    done = capped("inspect", tmp_path / "m.hlo", "-n", "65536")
    assert done.returncode == 0, done.stderr


def table(host, ranks):
    devices = [{"rank_id": rank} for rank in range(ranks)]
    return json.dumps({"server_list": [{"server_id": host, "device": devices}]})


TABLES = {
    "more than 100000 objects and lists": lambda: '{"server_list": [' + "{}," * MANY + "{}]}",
    "is too long": lambda: '{"server_list": [' + "0," * MANY + "0]}",
    "deeper than 32 levels": lambda: "[" * MANY,
    "at most 16 MiB": lambda: " " * 17 * MANY,
    "longer than 1024 bytes": lambda: table("a" * MANY, 4096),
    "lists 90000 ranks, but a job has 1 to 4096": lambda: table("a", 90_000),
}


@pytest.mark.parametrize("cause", TABLES)
def test_rank_tables(cause, tmp_path):
    (tmp_path / "table.json").write_text(TABLES[cause]())
    assert_refused(capped("topology", tmp_path / "table.json"), cause)


@pytest.mark.parametrize("option", ["--input", "--expect"])
def test_arrays_far_larger_than_the_program(option, tmp_path):
    (tmp_path / "m.hlo").write_text(module("x = f32[2] parameter(0)"))
    with (
        zipfile.ZipFile(
            tmp_path / "big.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as archive,
        archive.open("x.npy", "w") as member,
    ):
        np.save(member, np.broadcast_to(np.float32(0), 70 * MANY))
    done = capped("run", tmp_path / "m.hlo", "--no-cache", option, tmp_path / "big.npz")
    assert_refused(done, "has shape [70000000], which is more than the program can use")
