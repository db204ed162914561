"""Inputs as NumPy saves them."""

import io
import subprocess
import zipfile

import ml_dtypes
import numpy as np
import pytest
from oracle import BUILD, assert_close, integers, module, refusal, run, shoal


def identity(*shapes):
    lines = [f"p{i} = {shape} parameter({i})" for i, shape in enumerate(shapes)]
    return module(
        f"{' '.join(lines)} ROOT all = tuple({', '.join(f'p{i}' for i in range(len(shapes)))})"
    )


@pytest.fixture
def run_file(tmp_path):
    """Runs the identity on tmp_path/in.npz."""

    def run_identity(*shapes):
        (tmp_path / "program.hlo").write_text(identity(*shapes))
        files = ["--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz"]
        return shoal("run", tmp_path / "program.hlo", "--no-cache", *files)

    return run_identity


@pytest.mark.parametrize(
    "save",
    [
        lambda file, arrays: np.savez_compressed(file, *arrays),
        lambda file, arrays: np.savez(file, *map(np.asfortranarray, arrays)),
        lambda file, arrays: np.savez(file, *(a.astype(">c16") for a in arrays)),
        lambda file, arrays: np.savez(file, *arrays[:-2], weights=arrays[-2], bias=arrays[-1]),
        lambda file, arrays: np.savez(
            file, **dict(sorted((f"arr_{i}", a) for i, a in enumerate(arrays)))
        ),
    ],
)
def test_ways_of_saving(save, run_file, tmp_path):
    arrays = [integers((2, 3, 4), np.complex64, seed=seed) for seed in range(12)]
    save(tmp_path / "in.npz", arrays)
    assert run_file(*["c64[2,3,4]"] * 12).returncode == 0
    got = np.load(tmp_path / "out.npz")
    for index, array in enumerate(arrays):
        assert_close(got[f"arr_{index}"][0], array)


@pytest.mark.parametrize(
    ("shape", "name"),
    [
        ("bf16", "bfloat16"),
        ("f8e4m3fn", "float8_e4m3fn"),
        ("f8e5m2", "float8_e5m2"),
        ("s4", "int4"),
    ],
)
def test_raw_and_widened_values_of_types_that_numpy_lacks(shape, name):
    wide = integers((2, 9), int, 7)
    raw = wide.astype(getattr(ml_dtypes, name))
    for got in run(identity(f"{shape}[9]", f"{shape}[9]"), raw, wide, ranks=2):
        assert_close(got, raw)


@pytest.mark.parametrize("shape", [(67, 131), (3, 1, 41, 2, 19), (2,) * 12, (1, 2050), (0, 3)])
def test_fortran_and_big_endian_arrays_of_each_size(shape):
    types = {"s8": "i1", "u16": ">u2", "f32": ">f4", "s64": ">i8", "c128": ">c16"}
    values = np.arange(np.prod(shape)).reshape(shape) % 127
    arrays = [values.astype(dtype, order="F") for dtype in types.values()]
    for got in run(identity(*[f"{name}{list(shape)}" for name in types]), *arrays):
        np.testing.assert_array_equal(got[0], values)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ("f16", np.float16),
        ("bf16", ml_dtypes.bfloat16),
        ("f8e4m3fn", ml_dtypes.float8_e4m3fn),
        ("f8e5m2fnuz", ml_dtypes.float8_e5m2fnuz),
        ("f8e8m0fnu", ml_dtypes.float8_e8m0fnu),
        ("f4e2m1fn", ml_dtypes.float4_e2m1fn),
        ("c64", np.complex64),
    ],
)
def test_floats_are_rounded_as_numpy_does(shape, dtype):
    """Every f32 with 11 bits of mantissa, which holds each tie and the values beside it."""
    values = (np.arange(1 << 20, dtype="u4") << 12).view("f4")
    values = values[(abs(values) >= 2.0**-126) | (values == 0) | np.isnan(values)]
    with np.errstate(all="ignore"):
        assert_close(run(identity(f"{shape}[{values.size}]"), values)[0][0], values.astype(dtype))


@pytest.mark.parametrize(
    ("shape", "array", "cause"),
    [
        ("s32[2]", np.array([1, 2**31]), "holds 2147483648 at position 1, which does not fit s32"),
        ("u8[3000]", np.arange(3000) // 10, "holds 256 at position 2560, which does not fit u8"),
        ("s8[1]", np.array([2**64 - 1], "u8"), "does not fit s8"),
        ("u64[1]", np.array([-1.0]), "does not fit u64"),
        ("pred[1]", np.array([2]), "does not fit pred"),
        ("s32[1]", np.array([np.nan]), "does not fit s32"),
        ("f32[1]", np.array([1j]), "is complex"),
        ("f32[2,3]", np.zeros((3, 2)), "has shape [3,2], but the program needs [2,3], or [1,2,3]"),
        ("f16[1]", np.zeros(1, ml_dtypes.bfloat16), "cannot be read as f16"),
        ("f32[1]", np.array([None]), "pickled"),
        ("f32[1]", np.array(["one"]), "dtype '<U3'"),
        ("f32[1]", np.zeros(1, [("a", "f4")]), "structured"),
    ],
)
def test_arrays_that_do_not_fit(shape, array, cause):
    message = refusal(identity(shape), array)
    assert "in.npz: array 'arr_0'" in message
    assert cause in message


def archive_of(shape, data):
    member, archive = io.BytesIO(), io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(member, header)
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("x.npy", member.getvalue() + data)
    return archive.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"1,2,3", "numpy.savez"),
        (archive_of((2,), b"datadata")[:-30], "numpy.savez"),
        (archive_of((2,), b"datadata").replace(b"datadata", b"dataDATA"), "damaged"),
        (archive_of((2,), b"data"), "4 bytes of data"),
        (archive_of((2**40, 2**40), b""), "0 bytes of data"),
        (archive_of((-2,), b""), "damaged header"),
    ],
    ids=range(6),
)
def test_damaged_files(content, cause, run_file, tmp_path):
    (tmp_path / "in.npz").write_bytes(content)
    done = run_file("f32[2]")
    assert done.returncode == 2
    assert cause in done.stderr
    assert not (tmp_path / "out.npz").exists()


def test_a_full_disk_leaves_the_old_output(tmp_path):
    program, output = tmp_path / "program.hlo", tmp_path / "out.npz"
    program.write_text(identity("f32[1000000]"))
    output.write_text("old")
    output.chmod(0o600)
    command = [BUILD / "bin/shoal", "run", program, "--no-cache", "--output", output]
    limited = ["env", "--ignore-signal=XFSZ", "prlimit", f"--fsize={1 << 21}"]
    done = subprocess.run([*limited, *command], capture_output=True, text=True)
    assert done.returncode == 2
    assert "out.npz: cannot write: File too large" in done.stderr
    assert output.read_text() == "old"
    assert sorted(tmp_path.iterdir()) == [output, program]
    subprocess.run(command, check=True)
    assert output.stat().st_mode & 0o777 == 0o600
