import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from cluster import BUILD, RANK, ROOT, SHOAL, Loopback, error_of, hosts_in, job_on, shoal


def is_alive(pid):
    try:
        return ") Z" not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def assert_all_end(pids):
    deadline = time.monotonic() + 20
    while any(map(is_alive, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def job():
    with job_on(Loopback()) as started:
        yield started


def launch_forever(job):
    launcher = job.start(0, SHOAL, "launch", "-n", 3, "--", RANK, "forever")
    lines = sorted(launcher.stdout.readline() for _ in range(3))
    return launcher, [int(line.split()[-1]) for line in lines]


def test_lines_are_tagged_and_whole():
    script = 'printf "a $SHOAL_RANK"; sleep 0.1; echo " of $SHOAL_SIZE"; printf %s "$0" >&2; cat'
    done = shoal("launch", "-n", 2, "--", "sh", "-c", script, "-n; $(x)", input="typed\n")
    assert sorted(done.stdout.splitlines()) == ["[0] a 0 of 2", "[0] typed", "[1] a 1 of 2"]
    assert sorted(done.stderr.splitlines()) == ["[0] -n; $(x)", "[1] -n; $(x)"]
    assert shoal("launch", "-n", 2, "--no-tag", "echo", "x").stdout == "x\nx\n"


def test_ranks_get_cores_of_their_own():
    cores = len(json.loads(shoal("topology", "--json").stdout)["ranks"])
    masks = shoal("launch", "-n", cores, "--no-tag", "grep", "allowed_list", "/proc/self/status")
    assert len(set(re.findall(r"Cpus_allowed_list:\s*(.*)", masks.stdout))) == cores


def test_two_jobs_at_once_pass_the_conformance_suite(job):
    jobs = [job.start(0, SHOAL, "launch", "-n", n, "--", RANK, "conformance") for n in (2, 3)]
    assert [hosts_in(each) for each in jobs] == [[0] * 2, [0] * 3]


def test_the_first_failure_gives_the_status_and_ends_the_rest():
    script = "if [ $SHOAL_RANK = 1 ]; then sleep 0.2; exit 9; fi; sleep 100 & echo $!; wait"
    done = shoal("launch", "-n", 3, "--no-tag", "sh", "-c", script)
    assert (done.returncode, done.stderr) == (9, "shoal: rank 1 exited with status 9\n")
    assert_all_end(list(map(int, done.stdout.split())))


def test_a_missing_command():
    done = shoal("launch", "-n", 2, "--", "/no/such/program")
    assert done.returncode == 2
    assert done.stderr == "shoal: cannot run /no/such/program: No such file or directory\n"


def test_a_rank_that_never_joins():
    done = shoal("launch", "-n", 2, "sh", "-c", f"[ $SHOAL_RANK = 0 ] || exec {RANK}")
    assert done.returncode == 3
    assert "waits for rank 0, which has finished" in done.stderr


def test_a_killed_rank_comes_first(job):
    launcher, pids = launch_forever(job)
    os.kill(pids[1], signal.SIGKILL)
    lines = error_of(launcher).splitlines()
    assert lines[0] == "shoal: rank 1 was killed by signal 9 (Killed)"
    assert sorted(lines[1:]) == [f"[{r}] rank 1 was killed by signal 9 (Killed)" for r in (0, 2)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_launcher_leaves_nothing(job, number):
    before = set(os.listdir("/dev/shm"))
    launcher, pids = launch_forever(job)
    os.kill(pids[2], signal.SIGSTOP)
    launcher.send_signal(number)
    assert launcher.wait(60) == (-number if number == signal.SIGKILL else 128 + number)
    assert_all_end(pids)
    assert not [name for name in set(os.listdir("/dev/shm")) - before if "shoal" in name]


def test_bench_collectives_checks_and_reports_every_operation():
    ops = re.search(r"\{(barrier.*?)\}", shoal("bench", "collectives", "-h").stdout)[1]
    options = ["--ops", ops, "--bytes", "8,70001", "--seconds", 0, "--json", "-n", 3]
    for more in (["--launch", "processes", "--type", "bf16"], ["--buffers", "shoal"]):
        rows = json.loads(shoal("bench", "collectives", *options, *more).stdout)
        assert [(r["op"], r["bytes"]) for r in rows] == [
            (op, size) for op in ops.split(",") for size in (8, 70001)
        ]
        assert all(row["median_us"] > 0 for row in rows)


def test_missing_dependencies_are_named_with_their_packages(tmp_path):
    hidden = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    done = subprocess.run(["cmake", ROOT, "-B", tmp_path, *hidden], capture_output=True, text=True)
    assert "apt install libasio-dev libcli11-dev" in done.stderr
    listed = (ROOT / "apt-packages.txt").read_text().split()
    assert set(re.findall(r"\S+-dev", done.stderr)) <= set(listed)


def test_the_installed_library_serves_cmake_and_pkg_config(tmp_path):
    def run(*command, **variables):
        return subprocess.check_output(
            list(map(str, command)), env=os.environ | variables, text=True
        )

    prefix, examples = tmp_path / "prefix", ROOT / "examples/collectives"
    run("cmake", "--install", BUILD, "--prefix", prefix)
    run("cmake", "-S", examples, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    launch = [prefix / "bin/shoal", "launch", "-n", 4, "--no-tag"]
    for command in ([], launch):
        assert run(*command, tmp_path / "data_parallel") == "mean gradient 1.5, 64 samples a pair\n"

    flags = run("pkg-config", "--cflags", "--libs", next(prefix.rglob("shoal-comm.pc"))).split()
    run("cc", "-std=c99", examples / "all_reduce.c", *flags, "-o", tmp_path / "plain")
    for program in ("all_reduce", "plain"):
        assert run(*launch, tmp_path / program) == "the sum over 4 ranks is 10\n" * 4


def test_a_reader_that_stalls_holds_up_neither_the_ranks_end_nor_a_signal(job):
    script = "echo $$ >&2; [ $SHOAL_RANK = 0 ] && exec yes; sleep 0.3; exit 7"
    launcher = job.start(0, SHOAL, "launch", "-n", 2, "--no-tag", "--", "sh", "-c", script)
    assert_all_end([int(launcher.stderr.readline()) for _ in range(2)])
    assert "rank 1 exited with status 7" in launcher.stderr.readline()
    launcher.terminate()
    assert launcher.wait(30) == 128 + signal.SIGTERM


def test_a_failure_that_cannot_be_printed_keeps_its_status():
    with open("/dev/full", "w") as full:
        for words in (["run", "missing.hlo"], ["launch", "-n", "1", "--", "sh", "-c", "exit 2"]):
            assert subprocess.run([SHOAL, *words], stderr=full).returncode == 2
