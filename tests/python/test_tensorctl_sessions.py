"""tensorctl with resident tensors, streams and large files."""

import re
import signal
import subprocess
import time

import numpy as np
import pytest


@pytest.fixture
def session(ctl, env):
    env["TENSORD_SESSION"] = ctl("open").strip()


def test_a_sessions_life(session, ctl, tmp_path):
    assert ctl("upload", "w", "float32:[1, 2]") == "@w: float32[2] on cpu, 8 bytes\n"
    assert ctl("run", "add", "@w", "1", "--store-as", "y", "--inline-limit", "1KiB").endswith(
        "[2, 3]\n"
    )
    (tmp_path / "g").write_text('inputs: "x" outputs: ["x", "x"]')
    printed = ctl("graph", "g", "x=@y", "--store-as", "", "--store-as", "@a b", "--release", "y")
    assert printed == "x: float32[2]\n[2, 3]\n@a b: float32[2] on cpu, 8 bytes\n"
    assert "output x: float32[2]" in ctl("explain", "g", "@w")
    assert [line.split(":")[0] for line in ctl("list").splitlines()] == ["@a b", "@w"]
    assert ctl("download", "@a b") == "float32[2]\n[2, 3]\n"
    ctl("release", "w", "unknown")
    assert 'no tensor "w"' in ctl("download", "w", "-o", "w.npy", fails=1)
    assert not (tmp_path / "w.npy").exists()
    ctl("close")
    assert "no session has this id" in ctl("list", fails=1)
    assert ctl("run", "add", "1", "1") == "int64[]\n2\n"


def test_mistakes(ctl, env):
    for command in ["list"], ["run", "sin", "@x"], ["run", "sin", "1", "--store-as", "y"]:
        assert "tensorctl open" in ctl(*command, fails=1)
    env["TENSORD_SESSION"] = ctl("open").strip()
    assert "1 operand" in ctl("upload", "w", fails=1)
    assert "no values" in ctl("upload", "w", "float32[2]", fails=1)
    assert "2 names for 1 result" in ctl("run", "sin", "1", "--store-as=a", "--store-as=b", fails=1)
    assert "not stored" in ctl("run", "sin", "1", "--store-as=a", "-o", "a.npy", fails=1)
    assert "no comma" in ctl("run", "sin", "1", "--release=a,b", fails=2)
    assert "@NAME" in ctl("run", "sin", "w", fails=1)
    assert '"uplaod" is no command' in ctl("uplaod", "w", fails=2)
    assert ctl("list") == ""


def test_a_lease_may_have_a_unit_and_says_when_it_is_cut(run):
    assert run("tensorctl", "open", "--lease=24h").stderr == b""
    assert b"only 86400 s" in run("tensorctl", "open", "--lease=2d").stderr


def test_nothing_is_released_for_a_result_that_could_not_be_delivered(serve, ctl, env, tmp_path):
    env["TENSORD_SERVER"] = serve("--max-message-size=64KiB", "--max-sessions=1").address
    env["TENSORD_SESSION"] = ctl("open").strip()
    ctl("run", "tile", "[1]", "-a", "repetitions=100000", "--store-as", "w")
    for path in "no/y.npy", ".":
        assert "cannot write" in ctl("run", "add", "@w", "1", "--release=w", "-o", path, fails=1)
    ctl("run", "add", "@w", "1", "--release=w", "-o", "y.npy")
    ctl("run", "add", "y.npy", "1", "-o", "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.full(100000, 3))
    assert ctl("list") == ""


def test_a_stream_does_not_read_a_file_that_it_has_yet_to_write(ctl):
    ctl("run", "sin", "1", "-o", "y.npy")
    lines = b"run cos 5 -o y.npy\nrun identity float64:./y.npy"
    assert "line 2" in ctl("stream", stdin=lines, fails=1)


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_stream_runs_its_lines_in_order(session, ctl, tmp_path, encoding, newline):
    lines = ["# counts", "run identity '[0, 1]' --store-as x", ""]
    lines += ["run add @x 1 --store-as x"] * 200 + ["  run multiply @x -1 --release x  # the end"]
    (tmp_path / "steps").write_text("\n".join(lines), encoding, newline=newline)
    assert ctl("stream", "steps").endswith("int64[2]\n[-200, -201]\n")
    assert ctl("list") == ""


def test_a_stream_stops_at_a_failure_unless_told_otherwise(session, ctl):
    lines = b"run sin @missing\nrun sin 1 --store-as y\n"
    assert "line 1: sin" in ctl("stream", stdin=lines, fails=1)
    assert "line 2: expected `run`" in ctl(
        "stream", stdin=b"run sin 1 --store-as y\nsin 1", fails=1
    )
    assert ctl("list") == ""
    assert "1 line failed" in ctl("stream", "--keep-going", stdin=lines, fails=1)
    assert ctl("list").startswith("@y")


def test_a_long_transfer_shows_its_progress(session, run, tmp_path):
    x = np.arange(2**26 + 1, dtype=np.uint32)
    np.save(tmp_path / "x.npy", x)
    for command in ["upload", "x", "x.npy"], ["download", "x", "-o", "y.npy"]:
        lines = run("tensorctl", *command).stderr.decode().splitlines()
        assert lines[0].startswith(f"{command[0]}: 2 MiB of 256 MiB (0%)") and "(100%)" in lines[-1]
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x)
    assert run("tensorctl", "upload", "x", "[1]").stderr == b""


@pytest.mark.parametrize("count, repetitions", [(2_000_000, 1), (30_000, 1), (10, 100_000)])
def test_run_takes_and_gives_more_than_a_message_holds(
    serve, ctl, env, tmp_path, count, repetitions
):
    env["TENSORD_SERVER"] = serve("--max-message-size=64KiB").address
    x = np.arange(count, dtype=np.int32)
    np.save(tmp_path / "x.npy", x)
    ctl("run", "tile", "x.npy", "-a", f"repetitions={repetitions}", "-o", "x.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), np.tile(x, repetitions))
    assert "; 0 bytes of" in ctl("info")


def test_the_lease_frees_what_a_killed_client_stored(serve, ctl, env, tmp_path):
    env["TENSORD_SERVER"] = serve().address
    env["TENSORD_SESSION"] = ctl("open", "--lease", "3").strip()
    nodes = (
        f"nodes {{ op: 'cos' inputs {{ name: '{i}' }} outputs: '{i + 1}' }}" for i in range(9999)
    )
    (tmp_path / "g").write_text(f"inputs: '0' outputs: '9999' {' '.join(nodes)}")
    lines = "run tile [1j] -a repetitions=4194304 --store-as x\ngraph g @x --store-as y"
    (tmp_path / "steps").write_text(lines)

    def wait_until_in_use(amount):
        for _ in range(1000):
            if re.search(f"; {amount}", ctl("info")):
                return
            time.sleep(0.02)
        pytest.fail(ctl("info"))

    with subprocess.Popen(["tensorctl", "stream", "steps"], cwd=tmp_path, env=env) as client:
        try:
            wait_until_in_use(r"1[3-9]\d")  # MiB: 64 each for x and y, and the graph.
        finally:
            client.send_signal(signal.SIGKILL)
    wait_until_in_use("0 bytes")
