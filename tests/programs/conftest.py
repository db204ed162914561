"""In a build with CUDA, ptxas must accept the kernels of each program that a test ran."""

import functools
import itertools
import re
import subprocess

import pytest
from oracle import BUILD, ON_GPU, RUN, shoal

ASSEMBLED = set()


@functools.cache
def ptxas():
    """None in a build for CPUs alone."""
    settings = dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M))
    has_cuda = settings["SHOAL_CUDA"].upper() in ("ON", "TRUE", "1")
    return settings["CUDAToolkit_BIN_DIR"] + "/ptxas" if has_cuda else None


def assemble(folder, text, ranks, flags):
    (folder / "program.hlo").write_text(text)
    compiling = [
        word
        for flag, value in itertools.pairwise(flags)
        if flag in ("--plugin", "--disable", "--partitions")
        for word in (flag, value)
    ]
    compiling += ["--fill-constants", "-n", ranks, "--device", "cuda", "--stage", "ptx"]
    printed = shoal("inspect", folder / "program.hlo", *compiling)
    assert printed.returncode == 0, printed.stderr
    if printed.stdout in ASSEMBLED:
        return
    ASSEMBLED.add(printed.stdout)
    (folder / "program.ptx").write_text(printed.stdout)
    command = [ptxas(), "-arch=sm_90", "-O0", "--warning-as-error", "program.ptx", "-o", "cubin"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def isa(request, monkeypatch):
    """Holds generated code to one of ISAS."""
    if request.param != "native":
        monkeypatch.setenv("SHOAL_MAX_ISA", request.param)


@pytest.fixture(autouse=True)
def assemble_for_gpus(tmp_path_factory):
    RUN.clear()
    yield
    if RUN and not ON_GPU and ptxas():  # On a GPU, the driver has assembled them.
        folder = tmp_path_factory.mktemp("ptx")
        for run in dict.fromkeys(RUN):
            assemble(folder, *run)
