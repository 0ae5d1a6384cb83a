"""--preload, with files that NumPy and the safetensors library have written."""

import json
import os
import signal
import struct
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from zipfile import ZIP_DEFLATED

import numpy as np
import pytest
import safetensors.numpy
from client.checks import eventually, metric
from conftest import BIN
from remote import BFLOAT16, DTYPES, Graph, RefusedError, Remote
from test_docs import block, transcript
from test_formats import LONG, zipped
from test_npy import npy
from test_security import BLUE, RED

import tensord as td


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "weights").mkdir()
    return tmp_path / "weights"


def reload(server):
    """Returns what it logs."""

    def outcomes():
        lines = server.log_file.read_text().splitlines()
        return [x for x in lines if '"preloaded"' in x or '"reload failed"' in x]

    before = len(eventually(outcomes))
    server.process.send_signal(signal.SIGHUP)
    return eventually(lambda: outcomes()[before:])[0]


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
def test_every_tensor_is_there_as_it_was_saved(serve, folder, device):
    emulator = BIN.parent / "emulator"
    if device != "cpu" and not emulator.exists():
        pytest.skip("built without the CUDA emulator")
    numbers = np.random.default_rng(0).integers(0, 100, (2, 3, 5))
    packed = {f"layer.0/{x.name}": numbers.astype(x) for x in DTYPES if x != np.complex128}
    packed |= {"empty": np.zeros((0, 3), "f4"), "scalar": np.array(7, "i1"), "größe": np.ones(1)}
    safetensors.numpy.save_file(packed, folder / "model-1.safetensors", {"format": "np"})
    large = np.arange(3_000_001, dtype=">f4")
    single = {"a b.c": numbers * 1j, "fortran": numbers.T.astype(">c8"), "large": large}
    for name, x in single.items():
        np.save(folder / f"{name}.npy", x)
    plain = {"z/fortran": single["fortran"], "z/empty": np.zeros((2, 0)), "z/bool": numbers > 50}
    compressed = {"z/large": large, "z/größe": np.array(3, "u2")}
    np.savez(folder / "plain.npz", **plain)
    np.savez_compressed(folder / "compressed.npz", **compressed)
    packed |= plain | compressed
    (folder / "large.npy").rename(folder.parent / "elsewhere")
    (folder / "large.NPY").symlink_to(folder.parent / "elsewhere")
    for other in "README.md", "._fortran.npy", "config.json", "old.npy/x.npy":
        (folder / other).parent.mkdir(exist_ok=True)
        (folder / other).write_text("not a tensor")

    gpus = {"CUDA_VISIBLE_DEVICES": "0,1", "LD_LIBRARY_PATH": str(emulator)}
    server = serve(
        f"--preload={folder}", f"--preload-device={device}", **gpus if emulator.exists() else {}
    )
    with td.connect(server.address) as client:
        assert client.shared_names() == sorted(f"shared/{name}" for name in packed | single)
        for name, x in (packed | single).items():
            got = client.execute("identity", f"shared/{name}")
            assert (got.dtype, got.shape) == (
                x.dtype.newbyteorder("=") if x.dtype != BFLOAT16 else x.dtype,
                x.shape,
            )
            assert got.tobytes() == x.astype(got.dtype).tobytes(), name
        assert metric(server, "tensord_sessions") == 0
        assert client.load("shared/scalar").device == device


def test_tensorctl_needs_no_session(serve, folder, env, ctl):
    np.save(folder / "w.npy", np.array([1, 2], np.int8))
    env["TENSORD_SERVER"] = serve(f"--preload={folder}").address
    assert ctl("list", "--shared") == "@shared/w: int8[2] on cpu, 2 bytes\n"
    assert ctl("run", "multiply", "@shared/w", "3") == "int8[2]\n[3, 6]\n"
    assert ctl("download", "shared/w") == "int8[2]\n[1, 2]\n"
    assert 'no shared tensor "shared/v"' in ctl("run", "sin", "@shared/v", fails=1)


def test_the_page_shows_what_is_printed(serve, folder, env, run):
    np.save(folder / "w.npy", np.array([[1, 2], [3, 4]], np.float32))
    env["TENSORD_SERVER"] = serve(f"--preload={folder}").address
    commands, printed = transcript(block("docs/deployment.md", "$ tensorctl"))
    assert run("bash", "-ec", commands).stdout.decode() == printed


def test_they_are_read_only_and_count_once_and_against_no_tenant(serve, folder):
    np.save(folder / "w.npy", np.ones(5 << 20, np.float32))
    (folder / "tokens").write_text(f"red {RED}\nblue {BLUE}")
    limits = "--memory-limit=64MiB", "--tenant-memory-limit=8MiB"
    server = serve(f"--preload={folder}", f"--tokens={folder}/tokens", *limits)
    for token in RED, BLUE:
        with td.connect(server.address, token=token, eager=True) as client:
            w, again = client.load("shared/w"), client.load("shared/w")[::-1]
            assert td.ones(1 << 20, dtype=td.float32).sum() + w.sum() + again[0] == (6 << 20) + 1
            with pytest.raises(MemoryError, match="tenant-memory-limit"):
                w[0] = 2  # Which takes a copy.
            for change in lambda: client.store("shared/w", 1), lambda: client.release("shared/w"):
                with pytest.raises(PermissionError, match="read-only"):
                    change()
            assert client.execute("max", "shared/w") == 1
            eventually(lambda: metric(server, "tensord_memory_used_bytes", "resident") == 20 << 20)


def safetensors_file(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def one(data=b"1234", **changes):
    entry = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]} | changes
    return safetensors_file({"x": entry}, data)


BYTE = {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("x.npy", b"", "not a .npy file"),
        ("x.npy", b"PK\3\4" + bytes(20), "zip archive"),
        ("x.npy", npy(np.ones(4))[:-1], "31"),
        ("x.npy", npy(np.array(["a"])), "its dtype is"),
        ("x.npy", npy(np.ones(2, BFLOAT16)), "as .safetensors"),
        ("x.npy", npy(np.ones(3 << 20)), "memory-limit is 16 MiB"),
        ("x" * 251 + ".npy", npy(np.ones(1)), "1 to 256 bytes"),
        (os.fsdecode(b"\xe9.npy"), npy(np.ones(1)), "not UTF-8"),
        ("x.npz", LONG[:-30], "not a whole .npz file"),
        ("x.npz", LONG.replace(b"last", b"lost"), "CRC"),
        ("x.npz", zipped({"x.npy": npy(np.ones(2, BFLOAT16))}), "as .safetensors"),
        ("x.npz", zipped({"x.npy": npy(np.ones(3 << 20))}, ZIP_DEFLATED), "memory-limit is 16 MiB"),
        ("x.npz", zipped({"good.npy": npy(1)}), "good.npy and"),
        ("x.safetensors", b"", "not a .safetensors file"),
        ("x.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("x.safetensors", one()[:20], "ends inside its header"),
        ("x.safetensors", one(b"123"), "its header describes"),
        ("x.safetensors", one(b"12345"), "its header describes"),
        ("x.safetensors", safetensors_file(b"[" * 200_000), "not a JSON object"),
        ("x.safetensors", safetensors_file({"x": 1}), "dtype"),
        ("x.safetensors", one(dtype="F8_E4M3"), "F8_E4M3"),
        ("x.safetensors", one(shape=[-1]), "shape"),
        ("x.safetensors", one(shape=[2**40, 2**40]), "elements"),
        ("x.safetensors", one(shape=[2]), "8 bytes"),
        ("x.safetensors", one(data_offsets=[4, 0]), "data_offsets"),
        ("x.safetensors", safetensors_file({"x": BYTE, "y": BYTE}, b"12"), "does not begin"),
        ("x.safetensors", safetensors_file({"good": BYTE}, b"1"), "good.npy and"),
    ],
    ids=lambda x: ascii(x)[:24] if isinstance(x, str) else "",
)
def test_a_bad_file_stops_the_start_and_leaves_a_running_server_its_old_set(
    serve, folder, name, content, cause
):
    flags = f"--preload={folder}", "--memory-limit=16MiB"
    np.save(folder / "good.npy", 1)
    running = serve(*flags)
    np.save(folder / "good.npy", 2)
    (folder / name).write_bytes(content)
    refused = serve(*flags)
    assert not refused.address
    for log in refused.stop(), reload(running):
        assert cause in log and name[1:] in log
    with td.connect(running.address) as client:
        assert client.shared_names() == ["shared/good"] and client.load("shared/good") == 1
    assert (
        metric(running, "tensord_reload_failed") == metric(running, "tensord_shared_tensors") == 1
    )
    assert metric(running, "tensord_memory_used_bytes", "resident") == 8


def test_a_wrong_folder_or_device_stops_the_start(serve, folder):
    assert "has no .npy, .npz or .safetensors file" in serve(f"--preload={folder}").stop()
    assert "No such file" in serve(f"--preload={folder}/missing").stop()
    (folder / "x.npy").symlink_to("missing")
    assert "x.npy: No such file" in serve(f"--preload={folder}").stop()
    assert "no device" in serve(f"--preload={folder}", "--preload-device=cuda").stop()


def test_a_reload_swaps_the_set_whole_while_calls_go_on(serve, tmp_path):
    def publish(version):
        (tmp_path / f"v{version}").mkdir()
        for name in ["a", "b", f"only-{version}"]:
            np.save(tmp_path / f"v{version}/{name}.npy", np.full(10_000, version))
        (tmp_path / "next").symlink_to(f"v{version}")
        (tmp_path / "next").rename(tmp_path / "current")

    publish(0)
    server = serve(f"--preload={tmp_path}/current")
    remote, graph = Remote(server.address, "cpu"), Graph()
    remote.store("old", "identity", "shared/a")
    # Many lookups, so that a swap is likely to fall among them.
    both = graph.add("stack", *(graph.input(f"shared/{name}") for name in "ab" * 200))
    extremes = [graph.add("min", both), graph.add("max", both)]

    def watch():
        seen = [0]
        while seen[-1] < 10 and len(seen) < 100_000:
            least, most = remote.run(graph, extremes)
            assert least == most
            seen.append(int(least))
        return seen

    with ThreadPoolExecutor() as pool:
        watching = pool.submit(watch)
        for version in range(1, 11):
            publish(version)
            assert '"tensors":3' in reload(server)
        assert all(a <= b for a, b in pairwise(watching.result()))
    with pytest.raises(RefusedError, match="TENSOR_NOT_FOUND"):
        remote.one("sum", "shared/only-9")
    assert not remote.download("old").any()
    eventually(lambda: metric(server, "tensord_memory_used_bytes", "resident") == 4 * 80_000)
    remote.call("CloseSession")
    assert metric(server, "tensord_memory_used_bytes", "resident") == 3 * 80_000


def test_a_replaced_tensor_counts_against_the_tenant_that_keeps_it(serve, folder, tmp_path):
    def held_by(tenant):
        return metric(server, "tensord_tenant_memory_bytes", tenant) // size

    size = 4 << 20
    np.save(folder / "w.npy", np.zeros(size, np.uint8))
    (tmp_path / "tokens").write_text(f"red {RED}\nblue {BLUE}")
    flags = f"--tokens={tmp_path}/tokens", "--tenant-memory-limit=6MiB"
    server = serve(f"--preload={folder}", *flags)
    with td.connect(server.address, token=RED, eager=True) as red:
        kept = []
        for count in 1, 2:
            kept.append(red.load("shared/w"))
            assert held_by("red") == count - 1
            reload(server)
            assert held_by("red") == count and held_by("blue") == 0
        assert metric(server, "tensord_memory_used_bytes", "resident") == 3 * size
        with pytest.raises(MemoryError, match="before a reload"):
            red.load("shared/w")
        kept.clear()
        eventually(lambda: held_by("red") == 0)
        assert metric(server, "tensord_memory_used_bytes", "resident") == size
        red.load("shared/w")


def test_a_reload_fails_if_what_a_tenant_keeps_would_take_anothers_share(serve, folder, tmp_path):
    np.save(folder / "w.npy", np.zeros(40 << 20, np.uint8))
    (tmp_path / "tokens").write_text(f"red {RED}\nblue {BLUE}")
    server = serve(f"--preload={folder}", f"--tokens={tmp_path}/tokens", "--memory-limit=100MiB")
    with td.connect(server.address, token=RED, eager=True) as red:
        held = [td.ones(14 << 20, dtype=td.uint8), red.load("shared/w")]
        assert "another tenant's share" in reload(server)
        with td.connect(server.address, token=BLUE):
            eventually(lambda: metric(server, "tensord_memory_share_bytes") == 15 << 20)
            assert td.ones(14 << 20, dtype=td.uint8).all()
        held.pop()
        eventually(lambda: metric(server, "tensord_resident_tensors") == 1)
        assert '"preloaded"' in reload(server)


def test_sighup_without_a_folder_does_no_harm(serve):
    server = serve()
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "SIGHUP does nothing" in server.log_file.read_text())
    assert Remote(server.address, "cpu").one("add", 1, 2) == 3
