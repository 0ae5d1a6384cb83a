"""Full and read-only disks, damaged files, and a folder of each stored format."""

import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import BIN, Server
from remote import BFLOAT16, RefusedError, node

from .folders import file_of, folder_of, join, tensor_files

X = np.arange(100_000.0)


def test_a_write_that_fails_keeps_the_old_value(restartable, state):
    server = restartable()
    remote = join(server)
    remote.store("x", "identity", X, durable=True)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (100_000, -1))
    with pytest.raises(RefusedError, match="STORAGE: the server cannot write to its state-dir"):
        remote.store("x", "add", "x", 1, durable=True)
    options = {"store_as": ["y"], "release": ["x"], "durable": True}
    with pytest.raises(RefusedError, match="STORAGE"):
        remote.call("Execute", **node("add", ["x", 1], {}), options=options)
    assert (remote.download("x") == X).all() and len(tensor_files(state)) == 1
    server.kill()
    assert (join(restartable()).download("x") == X).all()


def test_a_folder_that_cannot_be_made_fails_only_durable_stores(serve, tmp_path):
    (tmp_path / "file").touch()
    server = serve(f"--state-dir={tmp_path}/file/state")
    remote = join(server)
    remote.store("x", "identity", X)
    with pytest.raises(RefusedError, match=r"STORAGE: .*Not a directory") as refusal:
        remote.store("x", "add", "x", 1, durable=True)
    assert str(tmp_path) not in str(refusal.value) and (remote.download("x") == X).all()
    assert "session not saved" in server.stop()


@pytest.fixture
def small_disk(state):
    """Runs commands where `state` is a disk of 2 MiB."""
    state.mkdir()
    script = 'mount -t tmpfs -o size=2m none "$0" && echo mounted && cat'
    command = "unshare", "--map-root-user", "--mount", "sh", "-c", script, state
    if not shutil.which("nsenter"):
        pytest.skip("needs namespaces")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs namespaces")
        yield "nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"


def test_on_a_full_and_then_a_read_only_disk(small_disk, state, tmp_path):
    def run(work):
        command = *small_disk, BIN / "tensord", "--listen=127.0.0.1:0", f"--state-dir={state}"
        with subprocess.Popen([*command, "--state-limit=1GiB"], stdout=subprocess.PIPE) as process:
            try:
                address = process.stdout.readline().split()[-1].decode()
                work(join(Server(process, tmp_path, address, "")))
            finally:
                process.kill()

    def fill(remote):
        for name in "xy":
            remote.store(name, "identity", X, durable=True)
        subprocess.run([*small_disk, "cp", "/dev/zero", state / "filler"], capture_output=True)

    def when_full(remote):
        with pytest.raises(RefusedError, match=r"STORAGE: .*No space left"):
            remote.store("x", "add", "x", 1, durable=True)
        assert (remote.download("x") == X).all()
        remote.call("Release", names=["y"])
        remote.store("x", "add", "x", 1, durable=True)

    def when_read_only(remote):
        with pytest.raises(RefusedError, match=r"STORAGE: .*Read-only"):
            remote.store("x", "add", "x", 1, durable=True)
        for change in (
            lambda: remote.store("x", "add", "x", 1),
            lambda: remote.call("Release", names=["x"]),
            lambda: remote.call("CloseSession"),
        ):
            with pytest.raises(RefusedError, match="STORAGE"):
                change()
        assert remote.names() == ["x"] and (remote.download("x") == X + 1).all()

    run(fill)
    run(when_full)
    subprocess.run([*small_disk, "mount", "-o", "remount,ro,bind", state], check=True)
    run(when_read_only)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


DAMAGES = {
    "an element": lambda data: flipped(data, -5),
    "the header's length": lambda data: flipped(data, 1),
    "the dtype": lambda data: data.replace(b"float64", b"int64  "),
    "the name": lambda data: data.replace(b'"name":"x"', b'"name":"y"'),
    "cut short": lambda data: data[:-1],
    "longer": lambda data: data + b"\0",
    "empty": lambda data: b"",
    "zeros": lambda data: bytes(len(data)),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_fails_only_its_own_tensor(restartable, state, damage):
    server = restartable()
    for name in "xy":
        join(server).store(name, "identity", X, durable=True)
    server.kill()
    file = file_of(state, "x")
    file.write_bytes(DAMAGES[damage](file.read_bytes()))
    server = restartable()
    remote = join(server)
    for _ in range(2):
        with pytest.raises(RefusedError, match=r'DAMAGED: .*"x": its file .* is damaged'):
            remote.one("add", "y", "x")
    assert (remote.download("y") == X).all()
    remote.store("x", "add", "y", 1, durable=True)
    server.kill()
    assert (join(restartable()).download("x") == X + 1).all()


def test_a_damaged_tensor_can_be_released(restartable, state):
    server = restartable()
    join(server).store("x", "identity", X, durable=True)
    server.kill()
    file_of(state, "x").write_text("nonsense")
    join(restartable()).call("Release", names=["x"])
    assert not tensor_files(state)


def test_damage_to_the_other_files_costs_no_durable_tensor(restartable, state):
    server = restartable()
    remote = join(server)
    remote.metadata.append(("tensord-client", "me"))
    options = {"store_as": ["x"], "durable": True, "sequence": 1}
    remote.call("Execute", **node("identity", [X], {}), options=options)
    remote.store("passing", "flip", "x")
    server.stop()
    for name in "lease", "requests.json", "../../clock":
        (folder_of(state) / name).write_bytes(b"\xff" * 50)
    manifest = folder_of(state) / "handover.json"
    manifest.write_text(manifest.read_text().replace('"strides":[-1]', '"strides":[-9]'))
    remote = join(restartable())
    assert remote.names() == ["x"] and (remote.download("x") == X).all()


def test_stores_go_on_after_the_folder_has_been_deleted(restartable, state):
    server = restartable()
    remote = join(server)
    remote.store("x", "identity", X, durable=True)
    shutil.rmtree(state)
    remote.store("y", "add", "x", 1, durable=True)
    server.kill()
    assert (join(restartable()).download("y") == X + 1).all()


def test_a_folder_of_format_1_opens_whole(restartable, state):
    """Never write the fixture anew: it stands for what users have stored."""
    shutil.copytree(Path(__file__).with_name("format-1"), state)
    remote = join(restartable())
    expected = {
        "table": np.arange(6, dtype=np.float32).reshape(2, 3),
        "complex/é": np.array([1 + 2j, -0.5j]),
        "half": np.array(1.5, BFLOAT16),
        "mask": np.array([True, False]),
        "empty": np.zeros((0, 2), np.uint16),
        "alias": np.arange(6, dtype=np.float32).reshape(2, 3),
        "passing": np.arange(5000).astype(np.int8),
        "view": np.arange(5000).astype(np.int8)[::-1],
    }
    assert remote.names() == sorted(expected)
    for name, x in expected.items():
        np.testing.assert_array_equal(remote.download(name), x, strict=True)
    remote.metadata.append(("tensord-client", "writer"))
    with pytest.raises(RefusedError, match="ALREADY_DONE"):
        remote.call("Execute", **node("identity", [1], {}), options={"sequence": 1})
    assert remote.opened.lease.seconds == 8 * 3600
