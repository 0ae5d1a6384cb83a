"""tensorctl and the files that NumPy itself writes and reads."""

import io

import ml_dtypes
import numpy as np
import pytest

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asarray(array), version)
    return file.getvalue()


def sample(dtype, shape):
    random = np.random.default_rng(0)
    values = random.integers(0, 3, shape) * random.uniform(1, 60, shape)
    return np.asarray(values * (1 - 2j) if dtype.startswith("c") else values).astype(dtype)


@pytest.fixture
def round_trip(ctl, tmp_path):
    def call(content, operand="x.npy"):
        (tmp_path / "x.npy").write_bytes(content)
        assert ctl("run", "identity", operand, "-o", "y.npy") == ""
        return np.load(tmp_path / "y.npy")

    return call


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_byte_order_and_memory_order(round_trip, dtype):
    x = sample(dtype, (2, 3, 5))
    for byte_order in "<>":
        for memory_order in "CF":
            stored = x.astype(x.dtype.newbyteorder(byte_order), order=memory_order)
            np.testing.assert_array_equal(round_trip(npy(stored)), x, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("shape", [(), (1,), (7,), (0,), (3, 0, 2), (1,) * 32])
def test_every_version_and_odd_shapes(round_trip, version, shape):
    x = sample("f4", shape)
    np.testing.assert_array_equal(round_trip(npy(x, version)), x, strict=True)


def test_a_header_from_python_2(round_trip):
    x = sample("i4", (2, 3))
    content = npy(x).replace(b"(2, 3), }  ", b"(2L, 3L), }")
    assert b"2L" in content
    np.testing.assert_array_equal(round_trip(content), x, strict=True)


def test_bfloat16_has_to_be_named(round_trip, ctl):
    x = np.array([1.5, -3e38], ml_dtypes.bfloat16)
    np.testing.assert_array_equal(round_trip(npy(x), "bfloat16:x.npy").view(x.dtype), x)
    assert "bfloat16:" in ctl("run", "sin", "x.npy", fails=1)


def test_pipes(run):
    x = sample("f8", (4,))
    result = run("tensorctl", "run", "add", "-", "1", "-o", "-", stdin=npy(x))
    np.testing.assert_array_equal(np.load(io.BytesIO(result.stdout)), x + 1)


def npz():
    file = io.BytesIO()
    np.savez(file, x=np.zeros(2))
    return file.getvalue()


GOOD = npy(np.zeros(4, "f4"))
BAD_FILES = {
    "not a .npy file": b"1,2,3\n",
    "ends inside its header": GOOD[:40],
    "needs 16 bytes, but 15 came": GOOD[:-1],
    "needs 16 bytes, but 17 came": GOOD + b"\n",
    "several arrays": GOOD + GOOD,
    "format version is 9": GOOD[:6] + b"\x09" + GOOD[7:],
    "negative extent": GOOD.replace(b"(4,), ", b"(-4,),"),
    "no valid 'shape'": GOOD.replace(b"shape", b"shope"),
    "no valid 'descr'": b"\x93NUMPY\1\0\x10\x27" + b"{'descr': '".ljust(10_000, b"f"),
    ".npz": npz(),
    "structured": npy(np.zeros(2, [("a", "f4"), ("shape", "i4")])),
    "<U1": npy(np.array(["a"])),
    "|O": npy(np.array([{}])),
    "<M8": npy(np.array(["2020-01-01"], "M8[D]")),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause_and_nothing_is_lost(ctl, tmp_path, cause):
    (tmp_path / "x.npy").write_bytes(BAD_FILES[cause])
    (tmp_path / "y.npy").write_bytes(GOOD)
    error = ctl("run", "sin", "x.npy", "-o", "y.npy", fails=1)
    assert "x.npy" in error and cause in error
    assert (tmp_path / "y.npy").read_bytes() == GOOD


def test_files_that_cannot_be_opened(ctl):
    assert "cannot read x.npy: No such file" in ctl("run", "sin", "x.npy", fails=1)
    assert "cannot write no/y.npy" in ctl("run", "sin", "1", "-o", "no/y.npy", fails=1)
    assert "No space" in ctl("run", "sin", "1", "-o", "/dev/full", fails=1)


def test_a_file_that_no_server_could_hold_is_not_read(ctl, tmp_path):
    with open(tmp_path / "x.npy", "wb") as sparse:
        header = {"descr": "|u1", "fortran_order": False, "shape": (1 << 38,)}
        np.lib.format.write_array_header_1_0(sparse, header)
        sparse.truncate(sparse.tell() + (1 << 38))
    assert "256 GiB on cpu, whose memory-limit" in ctl("run", "sin", "x.npy", fails=1)
    assert "2 GiB" in ctl("graph", "x.npy", fails=1)
