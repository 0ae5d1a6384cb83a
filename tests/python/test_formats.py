"""tensorctl reads and writes what a file's name says, as other programs do, and loses nothing."""

import io
import json
import os
import pty
import resource
import signal
import subprocess
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from remote import BFLOAT16, DTYPES
from test_npy import npy

FORMATS = ["npy", "npz", "safetensors", "json", "csv", "tsv"]


def any_bits(dtype, shape=(40, 50)):
    """Random bits and the edges of the range. A NaN has no payload, since text cannot keep one."""
    if dtype.kind == "b":
        return np.random.default_rng(0).random(shape) < 0.5
    if dtype.kind == "c":
        return any_bits(np.finfo(dtype).dtype, (shape[0], 2 * shape[1])).view(dtype)
    bits = np.random.default_rng(0).bytes(np.prod(shape) * dtype.itemsize)
    x = np.frombuffer(bits, dtype).reshape(shape).copy()
    if dtype.kind in "iu":
        x.flat[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
        return x
    with np.errstate(invalid="ignore"):
        x[x != x] = np.nan
    x.flat[:6] = 0, -0.0, np.inf, -np.inf, np.nan, -np.nan
    x.view(f"u{dtype.itemsize}").flat[6] = 1
    return x


def load(path, dtype):
    """With no code of ours."""
    if path.suffix == ".safetensors":
        return safetensors.numpy.load_file(path)["y"]
    if path.suffix in (".npy", ".npz"):
        return (np.load(path)["y"] if path.suffix == ".npz" else np.load(path)).view(dtype)
    if path.suffix == ".json":
        rows = json.loads(path.read_text(), parse_constant=pytest.fail)
    else:
        separator = "," if path.suffix == ".csv" else "\t"
        rows = [line.split(separator) for line in path.read_text().splitlines()]
    number = {"b": lambda x: x in (True, "true"), "i": int, "u": int, "c": complex}
    return np.array([[number.get(dtype.kind, float)(x) for x in row] for row in rows], dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_format_keeps_every_bit(ctl, tmp_path, dtype):
    x = any_bits(dtype)
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "g").write_text('inputs: "y" outputs: "y"')
    files = [f"y.{name}" for name in FORMATS if (name, dtype) != ("safetensors", np.complex128)]
    ctl("stream", stdin="\n".join(f"graph g {dtype}:x.npy -o {name}" for name in files).encode())
    for name in files:
        theirs = load(tmp_path / name, dtype)
        assert (theirs.shape, theirs.tobytes()) == (x.shape, x.tobytes()), name

    (tmp_path / "printed").write_text(ctl("graph", "g", f"{dtype}:x.npy"))
    operands = [f"{dtype}:{name}" for name in files] + ["printed"]
    lines = [f"run identity {operand} -o {i}.npy" for i, operand in enumerate(operands)]
    ctl("stream", stdin="\n".join(lines).encode())
    for i, operand in enumerate(operands):
        ours = np.load(tmp_path / f"{i}.npy")
        assert (ours.shape, ours.tobytes()) == (x.shape, x.tobytes()), operand


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BFLOAT16], ids=str)
def test_every_half_survives_being_printed(ctl, tmp_path, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        x = x[x == x]
    np.save(tmp_path / "x.npy", x)
    printed = ctl("run", "identity", f"{dtype}:x.npy")
    ctl("run", "identity", "-", "-o", "y.npy", stdin=printed.encode())
    assert np.load(tmp_path / "y.npy").tobytes() == x.tobytes()


def test_text_is_rounded_once(ctl):
    # As a float64 it is halfway between two float32, and would then round down.
    assert ctl("run", "identity", "float32:[1.00000005960464477539062500001]").endswith(
        "[1.0000001]\n"
    )


@pytest.mark.parametrize("name", FORMATS)
def test_any_format_goes_through_a_pipe(run, ctl, name):
    piped = run("tensorctl", "run", "identity", "[[1.5, 2], [3, 4]]", "--format", name).stdout
    assert (
        ctl("run", "negative", "-", stdin=piped)
        == "float64[2, 2]\n[[-1.5,   -2],\n [  -3,   -4]]\n"
    )


@pytest.mark.parametrize(
    "text, printed",
    [
        ("1\n2\n3\n", "int64[3]\n[1, 2, 3]\n"),
        ("1 2\n  3   4", "int64[2, 2]\n[[1, 2],\n [3, 4]]\n"),
        ("\ufeff[\r\n  1,\r\n  2.5\r\n]\r\n", "float64[2]\n[1, 2.5]\n"),
        ("float16[]\n0.5\n", "float16[]\n0.5\n"),
        ("int8[0, 3]\n[]\n", "int8[0, 3]\n[]\n"),
    ],
)
def test_text_on_standard_input(ctl, text, printed):
    assert ctl("run", "identity", "-", stdin=text.encode()) == printed


def test_only_a_terminal_gets_a_shortened_tensor(ctl, env):
    command = ["tensorctl", "run", "tile", "[1, 2]", "-a", "repetitions=2500"]
    assert json.loads(ctl(*command[1:]).partition("\n")[2]) == [1, 2] * 2500
    screen, terminal = pty.openpty()
    subprocess.run(command, env=env, stdout=terminal, check=True, timeout=60)
    os.close(terminal)
    shown = b""
    while shown.count(b"\n") < 2:
        shown += os.read(screen, 1000)
    os.close(screen)
    assert shown == b"int64[5000]\r\n[1, 2, 1, ..., 2, 1, 2]\r\n"
    assert "shortened" in ctl("run", "sin", "-", stdin=shown, fails=1)


@pytest.mark.parametrize(
    "name, save",
    [
        ("m.npz", lambda path, tensors: np.savez(path, **tensors)),
        ("m.npz", lambda path, tensors: np.savez_compressed(path, **tensors)),
        ("m.safetensors", lambda path, tensors: safetensors.numpy.save_file(tensors, path)),
    ],
)
def test_a_tensor_of_an_archive_is_chosen_by_name(ctl, tmp_path, name, save):
    save(tmp_path / name, {"w": np.array([1, 2], "i1"), "größe:1/b": np.array(0.5, "f4")})
    assert ctl("run", "add", f"{name}:w", f"{name}:größe:1/b") == "float32[2]\n[1.5, 2.5]\n"
    assert "FILE:NAME" in ctl("run", "sin", name, fails=1)
    assert 'no tensor "v"; it has' in ctl("run", "sin", f"{name}:v", fails=1)
    assert "holds int8, not float32" in ctl("run", "sin", f"float32:{name}:w", fails=1)


@pytest.mark.parametrize(
    "name, read", [("y.npz", np.load), ("y.safetensors", safetensors.numpy.load_file)]
)
def test_one_archive_takes_all_results(ctl, tmp_path, name, read):
    def saved(*arguments):
        ctl("run", *arguments, "-o", name)
        return {key: x.tolist() for key, x in read(tmp_path / name).items()}

    assert saved("top_k", "int8:[5, 9, 7]", "-a", "k=1") == {"values": [9], "indices": [1]}
    assert list(saved("unstack", "[[1], [2], [3]]").values()) == [[1], [2], [3]]
    assert list(saved("identity", "[]").values()) == [[]]


def zipped(members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


LONG = zipped({"x.npy": npy(np.append(np.zeros(30_000, "u1"), np.frombuffer(b"last", "u1")))})


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("x.npz", LONG[:-30], "not a whole .npz file"),
        ("x.npz", LONG.replace(b"last", b"lost"), "CRC"),
        ("x.npz", zipped({"x.npy": npy(np.ones(2))[:-1]}), "needs 16 bytes, but 15 came"),
        ("x.npz", zipped({"x.npy": npy(np.array([{}]))}), "|O"),
        ("x.npz", zipped({"x.npy": npy(1)}, zipfile.ZIP_BZIP2), "compressed otherwise"),
        ("x.npz", npy(1), "is a .npy file"),
        ("x.xlsx", zipped({"xl/workbook.xml": ""}), "no .npy file"),
        ("x.csv", zipped({"xl/workbook.xml": ""}), "workbook"),
        ("x.safetensors", b"1,2\n", "not a .safetensors file"),
        ("x.json", b" \n", "it is empty"),
        ("x.json", b'{"x": [1]}', "not an object"),
        ("x.json", b"[[1, 2],\n [3]]", "line 2, column 5: the array is ragged"),
        ("x.json", b"[1]\n[2]\n", "line 2, column 1: expected one array"),
        ("x.json", b"[[1, 2], [3,", "ends inside an array"),
        ("x.json", b"[1e999]", "does not fit in float64"),
        ("x.json", b"[9007199254740993, 0.5]", "cannot hold the integer 9007199254740993"),
        ("x.json", b"[" * 1_000_000, "nested at most"),
        ("x.txt", b"int8[3]\n[1, 2]\n", "line 1 says int8[3]"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(ctl, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    error = ctl("run", "sin", name, fails=1)
    assert name in error and cause in error


@pytest.mark.parametrize(
    "operand, output, cause",
    [
        ("[1]", ["-o", "y.txt"], "says no format"),
        ("[1]", ["-o", "y"], "says no format"),
        ("[1]", ["-o", "y.csv", "--format", "json"], "another format"),
        ("[[[1]]]", ["-o", "y.csv"], "at most 2 axes"),
        ("[1j]", ["-o", "y.safetensors"], "no complex128"),
    ],
)
def test_an_output_that_cannot_be_is_refused_before_anything_runs(
    ctl, env, tmp_path, operand, output, cause
):
    env["TENSORD_SESSION"] = ctl("open").strip()
    stored = ctl("upload", "x", operand)
    (tmp_path / output[1]).write_text("old")
    assert cause in ctl("run", "negative", "@x", "--release", "x", *output, fails=1)
    assert ctl("list") == stored and (tmp_path / output[1]).read_text() == "old"


@pytest.mark.parametrize("name", FORMATS)
def test_a_write_that_fails_midway_leaves_every_file_as_it_was(env, tmp_path, name):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    before = {"g": 'inputs: ["a", "b"] outputs: ["a", "b"]', "a.npy": "old", f"b.{name}": "older"}
    for file, text in before.items():
        (tmp_path / file).write_text(text)
    command = ["tensorctl", "graph", "g", "[1]", str([1] * 1000), "-o", "a.npy", "-o", f"b.{name}"]
    result = subprocess.run(
        command, cwd=tmp_path, env=env, capture_output=True, preexec_fn=limit_files
    )
    assert result.returncode == 1 and f"cannot write b.{name}".encode() in result.stderr
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == before


def test_a_file_keeps_its_permissions_and_its_links(ctl, tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "y.CSV").symlink_to("private")
    ctl("run", "identity", "[1, 2]", "-o", "y.CSV")
    assert (tmp_path / "y.CSV").is_symlink() and (tmp_path / "private").read_text() == "1\n2\n"
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("redirection", ["> /dev/full", ">&-"])
def test_output_that_is_lost_is_a_failure(run, redirection):
    result = run("bash", "-c", f"tensorctl run sin 1 {redirection}")
    assert result.returncode == 1 and b"cannot write standard output" in result.stderr


def test_standard_output_by_name_keeps_its_place(run, tmp_path):
    run("bash", "-c", "{ echo a; tensorctl run add 1 2 -o /dev/stdout --format csv; echo b; } > y")
    assert (tmp_path / "y").read_text() == "a\n3\nb\n"


def test_json_for_scripts(ctl, env, tmp_path):
    def parsed(*arguments):
        return json.loads(ctl(*arguments, "--json"), parse_constant=pytest.fail)

    best = parsed("run", "top_k", "float32:[0.1, inf, -1]", "-a", "k=2", "--stats")
    assert best["stats"]["device"] == "cpu"
    assert best["tensors"] == [
        {
            "name": "values",
            "dtype": "float32",
            "shape": [2],
            "values": ["Infinity", float(np.float32(0.1))],
        },
        {"name": "indices", "dtype": "int64", "shape": [2], "values": [1, 0]},
    ]
    assert parsed("run", "sin", "1", "-o", "y.npy")["tensors"][0]["file"] == "y.npy"
    assert "share standard output" in ctl("run", "sin", "1", "-o", "-", "--json", fails=1)

    env["TENSORD_SESSION"] = parsed("open")["session"]
    name = 'a "b"\n'
    described = {"name": name, "dtype": "int64", "shape": [1]}
    stored = {"tensors": [described | {"stored_as": name, "device": "cpu"}]}
    assert parsed("upload", name, "[7]") == parsed("list") == stored
    assert parsed("download", name) == {"tensors": [described | {"values": [7]}]}

    lines = ctl("--json", "stream", stdin=b"run add 1 2\n\nrun negative 5").splitlines()
    assert [(x["line"], x["tensors"][0]["values"]) for x in map(json.loads, lines)] == [
        (1, 3),
        (3, -5),
    ]
    (tmp_path / "g").write_text(
        "inputs: 'x' nodes { op: 'sin' inputs { name: 'x' } outputs: 'y' } outputs: 'y'"
    )
    assert parsed("explain", "g", "float32[1024]") == {
        "steps": [{"primitive": "map", "ops": ["sin"]}],
        "tensors": [{"name": "y", "dtype": "float32", "shape": [1024]}],
        "peak_bytes": 4096,
        "partial": False,
    }
    assert parsed("ops", "sin")["ops"][0]["signature"] == "sin(x)"
    assert parsed("info")["limits"]["max-message-size"] == 256 << 20
    assert parsed("health") == {"status": "SERVING"}
