"""What outlives a crash and what outlives an orderly stop, through the protocol alone."""

import json
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
from client.checks import eventually, metric
from conftest import BUILD
from remote import DTYPES, Graph, RefusedError, node

from .folders import SESSION, file_of, folder_of, join, tensor_files

X = np.arange(12.0).reshape(3, 4)


def same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


def keep(remote, name, x):
    remote.store(name, "identity", x, durable=True)


def test_every_dtype_and_shape_outlives_a_crash(restartable):
    server, rng = restartable(), np.random.default_rng(0)
    arrays = {str(dtype): rng.integers(0, 9, (2, 3)).astype(dtype) for dtype in DTYPES}
    arrays |= {"scalar": np.array(1j), "empty": np.ones((0, 3)), "large": rng.random(700_001)}
    arrays |= {"deep": np.ones((1,) * 32, complex), "\x01" * 256: X, "../../é\n": X, "lease": X}
    remote = join(server)
    for name, x in arrays.items():
        keep(remote, name, x)
    remote.store("passing", "identity", X)
    server.kill()

    server = restartable()
    remote = join(server)
    assert not remote.opened.created and remote.names() == sorted(arrays, key=str.encode)
    assert metric(server, "tensord_memory_used_bytes", "resident") == 0
    for name, x in arrays.items():
        same(remote.download(name), x)
    with pytest.raises(RefusedError, match=r'TENSOR_NOT_FOUND: .*"passing".*server crashed'):
        remote.one("sin", "passing")


def test_what_is_released_or_replaced_does_not_come_back(restartable, state):
    server = restartable()
    remote = join(server)
    for name in "abcde":
        keep(remote, name, X)
    remote.call("Release", names=["a"])
    remote.call("Execute", **node("sin", ["b"], {}), options={"release": ["b"]})
    remote.store("c", "add", "c", 1)
    remote.store("d", "add", "d", 1, durable=True)
    options = {"store_as": ["view"], "release": ["e"], "durable": True}
    remote.call("Execute", **node("flip", ["e"], {}), options=options)
    server.kill()
    remote = join(restartable())
    assert remote.names() == ["d", "view"] and len(tensor_files(state)) == 2
    same(remote.download("d"), X + 1)
    same(remote.download("view"), np.flip(X))
    remote.call("CloseSession")
    assert not folder_of(state).exists()


def test_a_durable_view_takes_no_memory_and_repeats_nothing_on_disk(restartable, state):
    server, x = restartable(), np.arange(900_000.0).reshape(3, 500, 600)
    remote = join(server)
    remote.store("x", "identity", x)
    remote.store("turned", "permute_dims", "x", axes=[2, 0, 1], durable=True)
    remote.store("part", "slice", "x", axes=[2], starts=[-1], stops=[0], steps=[-7], durable=True)
    remote.store("vast", "broadcast_to", "part", shape=[10**9, 3, 500, 86], durable=True)
    assert metric(server, "tensord_memory_used_bytes", "resident") == x.nbytes
    for end in "stop", "kill":
        getattr(server, end)()
        remote = join(server := restartable())
        same(remote.download("turned"), x.transpose(2, 0, 1))
        same(remote.download("part"), x[:, :, -1:0:-7])
        same(remote.one("take", "vast", np.array(10**9 - 1), axis=0), x[:, :, -1:0:-7])
    assert file_of(state, "vast").stat().st_size < x.nbytes / 6


def test_only_what_is_durable_touches_the_disk(restartable, state):
    remote = join(restartable())
    remote.store("x", "identity", X)
    keep(remote, "~mine.0", X)
    assert not state.exists()
    keep(remote, "y", X)
    assert [x.durable for x in remote.call("GetSession").tensors] == [False, True, False]


def test_the_files_are_private_and_any_tool_reads_them(serve, tmp_path):
    keep(join(serve(XDG_STATE_HOME="", HOME=str(tmp_path))), "x", X)
    state = tmp_path / ".local/state/tensord"
    assert not any(x.stat().st_mode & ~stat.S_IRWXU & 0o777 for x in [state, *state.rglob("*")])
    same(safetensors.numpy.load_file(file_of(state, "x"))["tensor"], X)


def test_memory_only_is_told_to_clients(serve, ctl, tmp_path):
    server = serve("--state-dir=none", XDG_STATE_HOME=str(tmp_path / "state"))
    remote = join(server)
    keep(remote, "x", X)
    assert not remote.opened.durable and not remote.call("GetServerInfo").durable
    assert not remote.call("GetSession").tensors[0].durable
    assert "in memory only" in ctl("info", "--server", server.address)
    server.stop()
    assert not (tmp_path / "state").exists() and not (tmp_path / "none").exists()


def test_tensorctl_stores_durably(restartable, ctl, env):
    server = restartable()
    env |= {"TENSORD_SERVER": server.address}
    env["TENSORD_SESSION"] = ctl("open").strip()
    ctl("upload", "x", "[1, 2]")
    ctl("run", "add", "@x", "1", "--store-as", "y")
    ctl("stream", stdin=b"run add @y 1 --store-as z\n")
    server.kill()
    restartable()
    assert [ctl("download", name).split("\n")[1] for name in "xyz"] == [
        "[1, 2]",
        "[2, 3]",
        "[3, 4]",
    ]


def test_a_stop_keeps_the_other_tensors_once(restartable, state):
    server, large = restartable(), np.arange(1e6)
    remote = join(server)
    keep(remote, "kept", large)
    remote.store("alias", "identity", "kept")
    remote.store("x", "add", "kept", 1)
    remote.store("flipped", "flip", "x")
    remote.store("vast", "broadcast_to", "x", shape=[10**9, 10**6])
    for _ in range(2):  # The second server reads none of them.
        server.stop()
        server = restartable()
        remote = join(server)
    assert len({x.stat().st_ino for x in tensor_files(state)}) == 2
    same(remote.download("flipped"), large[::-1] + 1)
    same(remote.download("alias"), large)
    same(remote.download("kept"), large)
    assert remote.one("slice", "vast", axes=[0, 1], starts=[5, 5], stops=[6, 6]) == 6
    assert metric(server, "tensord_memory_used_bytes", "resident") == 2 * large.nbytes
    assert tensor_files(state) == [file_of(state, "kept")]

    remote.store("x", "add", "x", 1)
    server.kill()
    assert join(restartable()).names() == ["kept"]


def test_a_tensor_that_nearly_fills_the_memory_comes_back(restartable):
    server = restartable("--memory-limit=64MiB")
    join(server).store("x", "ones", shape=[7 << 20], durable=True)
    server.kill()
    server = restartable("--memory-limit=64MiB")
    with ThreadPoolExecutor() as pool:
        totals = pool.map(lambda _: join(server).one("sum", "x"), range(4))
        assert list(totals) == [7 << 20] * 4
    server.stop()
    remote = join(restartable("--memory-limit=32MiB"))
    with pytest.raises(RefusedError, match="OUT_OF_MEMORY"):
        remote.one("sum", "x")
    assert remote.names() == ["x"]


def test_a_preloaded_tensor_is_not_saved_with_the_sessions_that_name_it(
    restartable, state, tmp_path
):
    (weights := tmp_path / "weights").mkdir()
    for name in "ab":
        np.save(weights / name, X)
    server = restartable(f"--preload={weights}")
    for name in "ab":
        join(server).store(name, "identity", f"shared/{name}")
    server.stop()
    assert not tensor_files(state)
    np.save(weights / "b", X + 1)
    remote = join(restartable(f"--preload={weights}"))
    same(remote.download("a"), X)
    with pytest.raises(RefusedError, match='other elements in "shared/b"'):
        remote.download("b")


@pytest.mark.parametrize(
    "flag, cause", [("--drain-time=0", "drain-time"), ("--state-limit=1MiB", "state-limit")]
)
def test_what_a_stop_cannot_save_is_logged_and_fails_clearly(restartable, flag, cause):
    server = restartable(flag)
    remote = join(server)
    keep(remote, "kept", X)
    remote.store("large", "ones", shape=[1 << 24])
    (line,) = (json.loads(x) for x in server.stop().splitlines() if "not saved" in x)
    assert (line["names"], line["bytes"]) == ("large", 8 << 24) and cause in line["cause"]
    remote = join(restartable())
    same(remote.download("kept"), X)
    with pytest.raises(RefusedError, match=r'"large": it was lost when the server restarted'):
        remote.one("sum", "large")


def test_endless_work_does_not_cost_its_session(restartable):
    server = restartable("--drain-time=4s")
    remote = join(server)
    remote.store("row", "arange", stop=1000.0)
    remote.store("many", "broadcast_to", "row", shape=[10**9, 1000])
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(remote.one, "var", "many")
        eventually(lambda: metric(server, "tensord_running_calls") == 1)
        server.stop()
        with pytest.raises(RefusedError, match="DRAINING"):
            endless.result()
    same(join(restartable()).download("row"), np.arange(1000.0))


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_numbered_request_runs_once(restartable, end):
    def increment(remote, number):
        remote.metadata[1:] = [("tensord-client", "me")]
        options = {"store_as": ["x"], "durable": end == "kill", "sequence": number}
        remote.call("Execute", **node("add", ["x", 1], {}), options=options)

    server = restartable()
    keep(remote := join(server), "x", np.array(0))
    for is_first in True, False:
        for number in 1, 2, 4:
            if is_first:
                increment(remote, number)
            with pytest.raises(RefusedError, match="ALREADY_DONE"):
                increment(remote, number)
        getattr(server, end)()
        remote = join(server := restartable())
    if end == "kill":
        with pytest.raises(RefusedError, match="SKIPPED"):
            increment(remote, 3)
    increment(remote, 5 if end == "kill" else 3)
    assert remote.download("x") == 4


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_files_go_with_the_lease_which_runs_only_while_a_server_does(restartable, state, end):
    server = restartable()
    keep(join(server, lease=2), "x", X)
    keep(join(server, session=SESSION + "2", lease=2), "x", X)
    join(server, session=SESSION + "2", lease=3600)
    getattr(server, end)()
    time.sleep(2.5)
    server = restartable("--default-lease=1s")
    same(join(server).download("x"), X)
    getattr(server, end)()
    restartable()
    eventually(lambda: not folder_of(state).exists())
    assert len(tensor_files(state)) == 1


def test_files_go_when_a_running_server_ends_the_lease(restartable, state):
    keep(join(restartable(), lease=1), "x", X)
    eventually(lambda: not folder_of(state).exists())


def test_one_server_at_a_time_holds_a_session(serve, state):
    first, second = (serve(f"--state-dir={state}") for _ in range(2))
    keep(remote := join(first), "x", X)
    remote.store("y", "add", "x", 1)
    with pytest.raises(RefusedError, match="SESSION_HELD"):
        join(second)

    def moved():
        try:
            return join(second)
        except RefusedError:
            return None

    same(eventually(moved).download("y"), X + 1)
    with pytest.raises(RefusedError, match="SESSION_HELD"):
        remote.download("x")
    second.kill()
    same(remote.download("x"), X)


def test_a_forgotten_copy_of_a_session_does_not_replace_the_saved_one(serve, state):
    first, second = (serve(f"--state-dir={state}") for _ in range(2))
    join(first, lease=1000).store("x", "identity", X)
    keep(join(second), "x", X + 1)
    second.stop()
    assert "another server has saved" in first.stop()
    same(join(serve(f"--state-dir={state}")).download("x"), X + 1)


def test_a_tenant_finds_only_its_own_and_fills_only_its_share(restartable, tmp_path):
    tokens = {"red": "r" * 20, "blue": "b" * 20}
    (tmp_path / "tokens").write_text("".join(f"{a} {b}\n" for a, b in tokens.items()))
    flags = f"--tokens={tmp_path}/tokens", "--state-limit=5MiB"
    server, mebibyte = restartable(*flags), np.ones(1 << 17)
    for _ in range(2):
        red = join(server, token=tokens["red"])
        for name in "a", "b", "a":
            keep(red, name, mebibyte)
        with pytest.raises(RefusedError, match=r"LIMIT: .*tenant-state-limit of 2\.5 MiB"):
            keep(red, "c", mebibyte)
        server.kill()
        server = restartable(*flags)
    blue = join(server, token=tokens["blue"])
    assert blue.opened.created and not blue.names()
    keep(blue, "a", 2 * mebibyte)
    red = join(server, token=tokens["red"])
    red.call("Release", names=["b"])
    keep(red, "c", mebibyte)
    same(red.download("a"), mebibyte)


def test_a_gpus_tensors_come_back_to_it_or_else_to_the_cpu(restartable):
    if not (BUILD / "emulator").exists():
        pytest.skip("built without the CUDA emulator")
    emulated = {"CUDA_VISIBLE_DEVICES": "0", "LD_LIBRARY_PATH": str(BUILD / "emulator")}
    server, x = restartable(**emulated), np.arange(300_000.0)
    keep(remote := join(server, "cuda"), "x", x)
    remote.store("y", "identity", x + 1)
    for variables, device in (emulated, "cuda:0"), ({}, "cpu"):
        server.stop()
        remote = join(server := restartable(**variables))
        assert {tensor.device for tensor in remote.call("GetSession").tensors} == {device}
        same(remote.download("x"), x)
        same(remote.download("y"), x + 1)


def test_many_saved_operands_are_read_for_one_graph(restartable):
    server, graph = restartable(), Graph()
    remote = join(server)
    for i in range(200):
        remote.store(f"x{i}", "identity", np.array([i]))
    server.stop()
    joined = graph.add("concat", *(graph.input(f"x{i}") for i in range(200)))
    same(join(restartable()).run(graph, [joined])[0], np.arange(200))
