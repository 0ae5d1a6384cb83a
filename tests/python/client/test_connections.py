"""Connecting, sessions, memory, threads and signals."""

import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from time import sleep

import numpy as np
import pytest
from test_security import RED, pki, tls  # noqa: F401

import tensord as td

from .checks import assert_same, calls, eventually, metric

SESSION = "an-experiment-of-mine"


def tensors(server):
    return metric(server, "tensord_resident_tensors")


def test_the_first_use_connects_and_the_exit_cleans_up(python, env, serve):
    server = serve()
    env["TENSORD_SERVER"] = server.address
    assert python("-c", "import tensord as td; x = td.arange(3); print(x + 1)") == "[1 2 3]\n"
    assert metric(server, "tensord_sessions") == 0


@pytest.mark.parametrize("listens", [False, True])
def test_with_no_server_the_error_says_how_to_start_one(python, env, listens):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        env["TENSORD_SERVER"] = address = f"127.0.0.1:{mute.getsockname()[1]}"
        if not listens:
            mute.close()
        error = python("-c", "import tensord as td; td.zeros(3)", fails=True)
    assert f"ConnectionError: no tensord server answers at {address}" in error
    assert "./dev serve" in error


def test_tokens_and_tls(serve, pki, tmp_path, monkeypatch):  # noqa: F811
    (tmp_path / "tokens").write_text(f"red {RED}")
    address = serve(f"--tokens={tmp_path}/tokens", *tls(pki)).address
    with td.connect(address, token=f"{RED}\r\n", tls=pki / "ca.pem"):
        assert td.ones(100_000).tolist() == [1] * 100_000
    for options, kind, words in [
        ({"tls": pki / "ca.pem"}, PermissionError, "token"),
        ({"token": RED}, ConnectionError, "tls="),
        ({"token": RED, "tls": True}, ConnectionError, "(?i)handshake"),
        ({"token": RED, "tls": tmp_path / "tokens"}, ValueError, "not a PEM file"),
        ({"token": f"{RED}\nx"}, ValueError, "one word"),
    ]:
        with pytest.raises(kind, match=words) as error:
            td.connect(address, **options)
        assert RED not in str(error.value)
    monkeypatch.setenv("TENSORD_TOKEN", RED)
    monkeypatch.setenv("TENSORD_TLS_CA", str(pki / "ca.pem"))
    td.connect(address).close()


def test_a_client_certificate(serve, pki):  # noqa: F811
    address = serve(*tls(pki), f"--tls-client-ca={pki}/ca.pem").address
    with td.connect(address, tls=td.Tls(pki / "ca.pem", pki / "red.pem", pki / "red.key")):
        assert td.ones(()) == 1
    with pytest.raises(ConnectionError):
        td.connect(address, tls=pki / "ca.pem")


@pytest.mark.parametrize("eager", [False, True])
def test_arrays_are_released_when_collected(serve, eager):
    server = serve("--memory-limit=64MiB", "--max-tensors=1500")
    with td.connect(server.address, eager=eager):
        x = td.zeros(2 << 20)
        for _ in range(20):  # Faster than any sweep, and only three fit.
            x = td.asarray(np.asarray(x + 1))
        for _ in range(2):
            many = td.unstack(x[:1200])
            td.synchronize()
            assert many[-1] == 20 and tensors(server) > 1200
            del many
        eventually(lambda: tensors(server) == 1)
        with pytest.raises(MemoryError):
            np.asarray(td.zeros(8 << 20))
        del x
        eventually(lambda: tensors(server) == 0)


def test_the_lease_renews_itself(address):
    with td.connect(address, lease=timedelta(seconds=1)):
        x = td.ones(1000)
        sleep(2.5)
        assert x.sum() == 1000


def test_small_results_cost_no_further_call(serve):
    server = serve()
    with td.connect(server.address):
        x = td.arange(4) * 2
        x[0] = 7
        td.synchronize()
        server.stop()
        assert x.tolist() == [7, 2, 4, 6] and str(x) == "[7 2 4 6]"


@pytest.mark.parametrize("layout", [lambda x: x, np.transpose, lambda x: x[::-2, 1:].astype(">f4")])
def test_arrays_larger_than_a_message(serve, layout):
    x = layout(np.random.default_rng(0).random((1501, 2000), np.float32))
    with td.connect(serve("--max-message-size=1MiB").address):
        assert_same(td.asarray(x) + x, x + x)


def test_threads_share_a_client(client):
    shared, counter = td.arange(2000), td.zeros(8, dtype=td.int64)
    f = td.compile(lambda x, n: x * n + shared)

    def work(thread):
        for n in range(30):
            assert_same(f(td.full(2000, thread), n % 3), thread * (n % 3) + np.arange(2000))
            assert (counter + 0)[thread] >= 0
        assert td.zeros(1).device is client.device

    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(work, thread) for thread in range(8)]
        while not all(future.done() for future in futures):
            counter += 1
        for future in futures:
            future.result()


def test_threads_update_one_array(client):
    for _ in range(10):
        count, grid = td.zeros(()), td.zeros((8, 8))

        def update(column, count=count, grid=grid):
            count += 1
            grid[0:8, [column]] = 1

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(update, range(8)))
        assert (float(count), np.asarray(grid).sum(), float(grid.sum())) == (8, 64, 64)


def test_a_lease_that_is_cut_short_is_told(serve):
    with pytest.warns(UserWarning, match="only 60 s"):
        td.connect(serve("--max-lease=1m").address, lease=3600).close()


INTERRUPTED = """
import os, signal, sys, threading, time, urllib.request
import numpy as np, tensord as td

def interrupt():
    busy_for = 0
    while busy_for < 20:  # Longer than any call but the endless one.
        is_busy = {busy} in urllib.request.urlopen(sys.argv[1]).read().decode()
        busy_for = busy_for + 1 if is_busy else 0
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
x = td.arange(1000.0)
assert x[1] == 1
threading.Thread(target=interrupt).start()
try:
    x += 1
    endless = td.var(td.broadcast_to(x, (10**9, 1000)))
    {wait}
except KeyboardInterrupt:
    print(x.sum())
"""


@pytest.mark.parametrize("wait", ["float(endless)", "td.synchronize()", "pass"])
def test_ctrl_c_cancels_the_work_and_spoils_nothing(serve, env, python, wait):
    server = serve("--workers=1")
    env["TENSORD_SERVER"], env["TENSORD_EAGER"] = server.address, str(wait == "pass")
    script = INTERRUPTED.format(busy=repr("tensord_running_calls 1"), wait=wait)
    assert python("-c", script, f"http://{server.metrics}/metrics") == "500500.0\n"
    eventually(lambda: metric(server, "tensord_calls_total", "StreamRequest", "CANCELLED") == 1)
    assert metric(server, "tensord_running_calls") == 0


@pytest.mark.parametrize(
    "method, call", [("Upload", "td.asarray(x)"), ("Download", "np.asarray(y)")]
)
def test_ctrl_c_cancels_a_transfer(serve, env, python, method, call):
    server = serve()
    env["TENSORD_SERVER"] = server.address
    script = f"""
import os, re, signal, sys, threading, urllib.request, numpy as np, tensord as td

def interrupt():
    page = lambda: urllib.request.urlopen(sys.argv[1]).read().decode()
    while max(map(float, re.findall(r"^tensord_\\w+_bytes_total (.+)", page(), re.M))) < 1 << 22:
        pass
    os.kill(os.getpid(), signal.SIGINT)

x = np.broadcast_to(0.0, 1 << 27)
y = td.zeros(1 << 27) + td.asarray(0.0)
td.synchronize()
td._session._DISTANT_SECONDS = 60  # A busy machine must not turn it into many uploads.
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt).start()
try:
    {call}
except KeyboardInterrupt:
    print(y[0] + 1)
"""
    assert python("-c", script, f"http://{server.metrics}/metrics") == "1.0\n"
    eventually(lambda: metric(server, "tensord_calls_total", method, "CANCELLED") == 1)


def test_stored_arrays_are_found_again(serve, env, python, ctl):
    server = serve()
    env["TENSORD_SERVER"] = server.address
    python(
        "-c",
        f"import tensord as td; c = td.connect(session='{SESSION}', lease=3600)\n"
        "x = td.arange(2000); c.store('x', x); c.store('small', [1.5]); x[0] = 9",
    )
    assert tensors(server) == 2 and "@x: int64[2000]" in ctl("list", "--session", SESSION)
    with td.connect(server.address, session=SESSION) as client:
        x = client.load("x")
        x[1] = 9
        assert client.names() == ["small", "x"] and client.load("small").tolist() == [1.5]
        assert_same(client.load("x"), np.arange(2000))
        client.release("x", "unknown")
        assert x[1] == 9
        with pytest.raises(KeyError, match="no array named 'x'"):
            client.load("x")
    assert tensors(server) == 1
    td.connect(server.address, session=SESSION).close(discard=True)
    assert metric(server, "tensord_sessions") == 0
    with pytest.raises(ValueError, match="16 to 128"):
        td.connect(server.address, session="short")


def test_a_session_in_which_something_is_stored_outlives_its_client(address):
    with td.connect(address) as first:
        first.store("x", 3)
    with td.connect(address, session=first.session) as second:
        assert second.load("x") == 3


def test_after_a_restart_old_arrays_fail_clearly_and_new_ones_work(serve, tmp_path):
    listen = f"unix:{tmp_path}/s"
    server = serve(f"--listen={listen}", "--state-dir=none")
    with td.connect(server.address) as client:
        assert not client.durable
        old, f = (
            td.ones(1000),
            td.compile(lambda x: x + np.ones(100_000)[:1000] * td.max(np.ones(100_000))),
        )
        f(old).tolist()
        server.stop()
        with pytest.raises(ConnectionError, match=listen):
            np.asarray(old + 1)
        serve(f"--listen={listen}")

        def answers():
            try:
                return client.execute("add", 1, 1) == 2
            except ConnectionError:
                return False

        eventually(answers)
        for use in lambda x: x, f, td.sin:
            with pytest.raises(RuntimeError, match="the server has restarted"):
                np.asarray(use(old))
        assert f(td.ones(1000)).sum() == 2000


def test_execute_keeps_nothing(serve):
    server = serve("--max-message-size=1MiB")
    with td.connect(server.address) as client:
        x = np.array([3, 1, 2], np.float32)
        np.testing.assert_allclose(client.execute("sin", x), np.sin(x), rtol=1e-6, strict=True)
        values, indices = client.execute("Top_K", x, k=1)
        assert (values, indices) == (3, 0) and len(client.execute("nonzero", x)) == 1
        assert client.execute("clip", [1, 5], None, 2).tolist() == [1, 2]
        with pytest.raises(ValueError, match="sine"):
            client.execute("sine", x)
        with pytest.raises(ValueError, match="max-message-size"):
            client.execute("sin", np.zeros(1 << 20), timeout=60)
        with pytest.raises(TimeoutError):
            client.execute("diff", np.ones(120_000), n=1000, timeout=0.002)
    assert calls(server, "OpenSession") == 0


def test_execute_takes_and_returns_more_than_a_message(serve):
    with td.connect(serve("--max-message-size=1MiB").address) as client:
        x = np.arange(1 << 20)
        assert client.execute("sum", x) == x.sum()
        np.testing.assert_array_equal(client.execute("arange", stop=x.size), x)


def test_two_clients(address, serve):
    with td.connect(address) as first:
        x = td.arange(3)
        with td.connect(serve().address) as second:
            y = td.arange(3)
            assert td.current_client() == second and y.device is second.device != x.device
            assert td.ones_like(x).device is (x + 1).device is first.device
            with pytest.raises(ValueError, match="different clients"):
                x + y
            total = x + y.to_device(x.device)
        assert td.current_client() == first and total.tolist() == [0, 2, 4]
        with pytest.raises(ValueError, match="closed"):
            y + 1
        assert "is closed" not in repr(y)


def test_a_forked_child_leaves_its_parents_arrays_alone(python):
    script = """
import os, sys, tensord as td
x = td.ones(1000)
if os.fork() == 0:
    del x
    sys.exit()
os.wait()
print(x.sum())
"""
    assert python("-W", "ignore", "-c", script) == "1000.0\n"


def test_devices(serve, env):
    emulator = Path(env["PATH"].partition(":")[0]).parent / "emulator"
    if not emulator.exists():
        pytest.skip("built without the CUDA emulator")
    address = serve(CUDA_VISIBLE_DEVICES="0,1", LD_LIBRARY_PATH=str(emulator)).address
    with td.connect(address, device="cuda:1") as client:
        assert client.devices == ("cpu", "cuda:0", "cuda:1")
        x = td.asarray(np.arange(10_000.0))
        on_cpu = x.to_device("cpu")
        assert (x.device, on_cpu.device, td.zeros_like(on_cpu).device) == ("cuda:1", "cpu", "cpu")
        assert td.asarray(on_cpu, device="cuda").device == "cuda:0" and x.to_device(x.device) is x
        with pytest.raises(ValueError, match="to_device"):
            x + on_cpu
        f = td.compile(lambda a: a + td.ones(1))
        for each in x, on_cpu:
            assert f(each).device == each.device
            assert_same(f(each), np.arange(10_000.0) + 1)
        client.store("x", on_cpu)
        assert client.load("x").device == "cpu"
