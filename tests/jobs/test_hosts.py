"""Jobs on several hosts: network namespaces, or loopback without the right to make those."""

import os
import signal
import socket
import struct
import sys
import time

import every_operator
import numpy as np
import pytest
from cluster import RANK, ROOT, SHOAL, TOKEN, Loopback, error_of, hosts_in, job_on, output_of, shoal
from namespaces import make_hosts, may_make_namespaces


@pytest.fixture(scope="module")
def hosts():
    if may_make_namespaces():
        with make_hosts(8) as made:
            yield made
    else:
        yield Loopback()


@pytest.fixture
def job(hosts):
    with job_on(hosts) as started:
        yield started


@pytest.fixture
def local_job():
    with job_on(Loopback()) as started:
        yield started


def run_forever(job, placement, *words, **variables):
    ranks = job.start_all(placement, RANK, "forever", *words, **variables)
    for rank in ranks:
        assert "on host" in rank.stdout.readline(), rank.stderr.read()
    return ranks


@pytest.mark.parametrize("placement", [[0, 0, 1, 1], [0, 1, 2, 1, 1]])
def test_conformance_from_a_rank_table(job, placement, tmp_path):
    table = tmp_path / "table.json"
    table.write_text(job.table(placement))
    ranks = [
        job.start(host, RANK, "conformance", RANK_TABLE_FILE=table, RANK_ID=rank)
        for rank, host in enumerate(placement)
    ]
    assert hosts_in(*ranks) == placement


@pytest.mark.parametrize("slots", [[1, 2], [1, 1, 2]])
def test_conformance_under_mpirun(job, slots):
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    if isinstance(job.hosts, Loopback):
        for host, count in enumerate(slots):
            command += ["-n", count, *job.hosts.enter(host), RANK, "conformance", ":"]
        command.pop()
    else:
        names = ",".join(f"{job.hosts.address(host)}:{n}" for host, n in enumerate(slots))
        command += ["--mca", "plm_rsh_agent", job.hosts.remote_shell, "--host", names]
        command += ["-n", sum(slots), RANK, "conformance"]
    placement = [host for host, count in enumerate(slots) for _ in range(count)]
    assert hosts_in(job.start(0, *command, SHOAL_TOKEN="")) == placement


def test_pytorch_under_torchrun(job):
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes", 2, "--master-addr"]
    command += [job.hosts.address(0), "--master-port", job.port, "--nproc-per-node"]
    script = ROOT / "tests/jobs/torch_rank.py"
    nodes = [job.start(host, *command, host + 1, "--node-rank", host, script) for host in (0, 1)]
    assert "".join(map(output_of, nodes)).count("sums agree") == 3


def test_the_variables_of_torchrun_and_srun(job):
    torchrun = {"MASTER_ADDR": job.hosts.address(0), "MASTER_PORT": job.port - 1, "WORLD_SIZE": 2}
    ranks = [job.start(r, RANK, RANK=r, LOCAL_WORLD_SIZE=1, **torchrun) for r in (0, 1)]
    assert hosts_in(*ranks) == [0, 1]

    srun = {"SLURM_JOB_ID": os.getpid(), "SLURM_STEP_NUM_TASKS": 2}
    ranks = [
        job.start(0, RANK, SLURM_PROCID=r, SLURM_STEP_TASKS_PER_NODE=2, **srun) for r in (0, 1)
    ]
    assert hosts_in(*ranks) == [0, 0]
    spread = job.start(0, RANK, SLURM_PROCID=0, SLURM_STEP_TASKS_PER_NODE="1(x2)", **srun)
    assert "set SHOAL_COORDINATOR to rank 0's HOST:PORT, or use srun --mpi" in error_of(spread, 2)


def test_a_program_gives_what_it_gives_on_one_host(job, tmp_path):
    run = ["run", ROOT / "examples/tensor_parallel_mlp.hlo", "--output"]
    assert shoal(*run, tmp_path / "one.npz").returncode == 0
    placement = [0, 0, 1, 1]
    for name, *options in (["table", "--rank-table", job.table(placement)],
                           ["address", "--coordinator", job.coordinator]):  # fmt: skip
        ranks = [
            job.start(host, SHOAL, *run, tmp_path / f"{name}.npz", "--rank", rank, *options)
            for rank, host in enumerate(placement)
        ]
        list(map(output_of, ranks))
        got, want = (np.load(tmp_path / f"{each}.npz")["arr_0"] for each in (name, "one"))
        np.testing.assert_array_equal(got, want)


def test_a_graph_gives_what_it_gives_on_one_host(job, tmp_path):
    arguments = every_operator.save(tmp_path)
    list(map(output_of, job.start_all([0, 0, 1, 1], SHOAL, "run", *arguments)))


def test_64_ranks_on_8_hosts(job):
    placement = [rank // 8 for rank in range(64)]
    assert hosts_in(*job.start_all(placement, RANK)) == placement


def test_a_killed_host_is_named(job):
    ranks = run_forever(job, [0, 0, 1, 1, 2, 2])
    for rank in ranks[4:]:
        rank.send_signal(signal.SIGSTOP)
    for rank in ranks[4:]:
        rank.kill()
    for rank in ranks[:4]:
        assert "the host of rank 4, rank 5" in error_of(rank)


def test_a_killed_rank_is_named_on_every_host(job):
    ranks = run_forever(job, [0, 0, 1, 1, 2])
    ranks.pop(3).kill()
    for rank in ranks:
        assert "rank 3" in error_of(rank)


def test_a_lone_rank_is_killed_while_its_child_lives(job):
    ranks = run_forever(job, [0, 1], "fork")
    try:
        ranks[1].kill()
        assert ranks[0].wait(30) == 3
    finally:
        for rank in ranks:
            os.killpg(rank.pid, signal.SIGKILL)
    assert "rank 0 has lost rank 1" in error_of(ranks[0])


def test_a_cut_link_is_named(job):
    ranks = run_forever(job, [0, 0, 1, 1], SHOAL_TIMEOUT=3)
    if isinstance(job.hosts, Loopback):
        for rank in ranks[2:]:
            rank.send_signal(signal.SIGSTOP)
    else:
        job.hosts.unplug(1)
    try:
        for rank in ranks[:2]:
            assert "after 3 s; the host of rank 2, rank 3 does not answer" in error_of(rank)
    finally:
        if not isinstance(job.hosts, Loopback):
            job.hosts.plug(1)


def test_a_stopped_rank_may_go_on(job):
    ranks = run_forever(job, [0, 1, 1])
    ranks[1].send_signal(signal.SIGSTOP)
    time.sleep(1)
    ranks[1].send_signal(signal.SIGCONT)
    time.sleep(0.5)
    assert [rank.poll() for rank in ranks] == [None] * 3


def test_start_up_lists_the_missing_ranks(job):
    placement = [0, 0, 1, 1, 2]
    ranks = [job.start_rank(r, placement, RANK, SHOAL_TIMEOUT=2) for r in (0, 2, 3)]
    for rank in ranks:
        assert "timed out: rank 1, rank 4 have not arrived after 2 s" in error_of(rank)
    assert "rank 0 has not arrived" in error_of(
        job.start_rank(1, placement, RANK, SHOAL_TIMEOUT=0.2)
    )


def test_an_exposed_coordinator_needs_a_secret(job):
    # The refusal comes before any socket is opened.
    rank = job.start_rank(0, [0, 1], RANK, SHOAL_TOKEN="", SHOAL_COORDINATOR=f"0.0.0.0:{job.port}")
    assert "SHOAL_TOKEN, such as one from `openssl rand -hex 32`" in error_of(rank, 2)


def connect(port, host="127.0.0.1"):
    for _ in range(500):
        try:
            return socket.create_connection((host, port), timeout=10)
        except ConnectionRefusedError:
            time.sleep(0.02)
    raise TimeoutError


def test_strangers_are_turned_away_and_the_job_goes_on(local_job):
    first = local_job.start_rank(0, [0, 1], RANK)
    idle = [connect(local_job.port) for _ in range(200)]
    for data in [b"GET / HTTP/1.1\r\n\r\n" * 9, struct.pack("<Ii", 5, 2**31 - 1) * 8, bytes(64)]:
        with connect(local_job.port) as stranger:
            assert len(stranger.recv(100)) == 32
            stranger.sendall(data[:64])
            assert stranger.recv(100) == b""
    assert len(idle[0].recv(100)) == 32
    assert idle[0].recv(100) == b""
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", local_job.port))
    for other in ({"SHOAL_TOKEN": "another"}, {"SHOAL_SIZE": 3}):
        assert "belongs to another job" in error_of(local_job.start_rank(1, [0, 1], RANK, **other))
    assert hosts_in(first, local_job.start_rank(1, [0, 1], RANK)) == [0, 1]
    for stranger in idle:
        stranger.close()


def test_the_secret_stays_off_the_wire_and_an_impostor_is_refused(local_job):
    with socket.create_server(("127.0.0.1", local_job.port)) as impostor:
        rank = local_job.start_rank(1, [0, 1], RANK)
        with impostor.accept()[0] as guest:
            guest.sendall(bytes(32))
            hello = guest.recv(1000)
            guest.sendall(hello[32:])
            assert "belongs to another job" in error_of(rank)
    assert len(hello) == 64
    assert TOKEN.encode() not in hello


def test_a_job_on_one_host_opens_no_port(local_job):
    table = local_job.table([0, 0])
    ranks = [local_job.start(0, RANK, "forever", RANK_TABLE_FILE=table, RANK_ID=r) for r in (0, 1)]
    for rank in ranks:
        assert "on host 0" in rank.stdout.readline()
        folder = f"/proc/{rank.pid}/fd"
        assert not [fd for fd in os.listdir(folder) if "socket" in os.readlink(f"{folder}/{fd}")]
