"""The server among the other parts of a machine: pipes, descriptors, memory and signals."""

import fcntl
import os
import resource
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from urllib.error import HTTPError
from urllib.request import urlopen

import grpc
import numpy as np
import pytest
from client.checks import eventually, metric
from conftest import BIN, resident_bytes, sanitized
from test_security import BLUE, RED

import tensord as td


@contextmanager
def launched(*flags, **options):
    command = [BIN / "tensord", *flags]
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(command, env=env, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def mistype(client):
    with pytest.raises(ValueError, match="sine"):
        client.execute("sine", 1)


def connection_to(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host.strip("[]"), int(port)))


def health(server):
    try:
        return urlopen(f"http://{server.metrics}/healthz").status
    except HTTPError as error:
        return error.code


def test_it_serves_on_when_the_logs_reader_has_left():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with launched("--listen=127.0.0.1:0", **pipes) as server:
        address = next(x for x in server.stdout if x.startswith("listening on")).split()[-1]
        server.stdout.close()
        with td.connect(address, retries=0) as client:
            for _ in range(100):
                mistype(client)
            assert client.execute("add", 1, 2) == 3
        server.terminate()
        assert server.wait(60) == 0


def test_it_starts_serves_and_stops_although_its_pipe_is_full(tmp_path):
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)))
    with launched(f"--listen=unix:{tmp_path}/s", stdout=writer, stderr=writer) as server:
        eventually((tmp_path / "s").exists)
        with td.connect(f"unix:{tmp_path}/s") as client:
            for _ in range(2000):
                mistype(client)
        server.terminate()
        assert server.wait(60) == 0
    os.close(reader)
    os.close(writer)
    assert not (tmp_path / "s").exists()


def test_it_outlasts_more_connections_than_it_has_descriptors():
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    with launched("--listen=127.0.0.1:0", stdout=subprocess.PIPE, preexec_fn=limit) as server:
        address = server.stdout.readline().split()[-1].decode()
        with td.connect(address, retries=0) as earlier:
            x = td.ones(1000)
            with ExitStack() as stack:
                for _ in range(100):
                    stack.enter_context(connection_to(address))
                assert x.sum() == 1000 and earlier.execute("add", 1, 2) == 3
            with td.connect(address) as later:
                assert later.execute("add", 1, 2) == 3


def test_health_tells_while_no_descriptor_is_left(serve):
    server = serve()
    pid = server.process.pid
    before = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    with connection_to(server.metrics) as probe:
        assert health(server) == 200  # So the probe has been accepted.
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (8, before[1]))
        with connection_to(server.address):
            eventually(lambda: "connections wait" in server.log_file.read_text())
            probe.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
            assert probe.recv(100).startswith(b"HTTP/1.1 503")
    resource.prlimit(pid, resource.RLIMIT_NOFILE, before)
    eventually(lambda: health(server) == 200)
    with td.connect(server.address) as client:
        assert client.execute("add", 1, 2) == 3


def test_connections_that_never_call_give_way_to_those_that_do(serve):
    server = serve("--max-connections=4")
    with td.connect(server.address, retries=0), ExitStack() as stack:
        x = td.ones(1000)
        for _ in range(5):
            stack.enter_context(connection_to(server.address))
        with td.connect(server.address) as later:
            assert later.execute("add", 1, 2) == 3
        assert x.sum() == 1000
    assert "it was idle" in server.stop()


def test_a_tenant_cannot_keep_another_out_with_busy_connections(serve, tmp_path):
    (tmp_path / "tokens").write_text(f"red {RED}\nblue {BLUE}")
    server = serve("--max-connections=4", f"--tokens={tmp_path}/tokens")
    with ExitStack() as stack:
        for _ in range(4):
            own = [("grpc.use_local_subchannel_pool", 1)]
            channel = stack.enter_context(grpc.insecure_channel(server.address, own))
            requests = SimpleQueue()
            stack.callback(requests.put, None)
            requests.put(b"")
            replies = channel.stream_stream("/tensord.v1.TensorService/Stream")(
                iter(requests.get, None), metadata=[("authorization", f"Bearer {RED}")]
            )
            stack.callback(replies.cancel)
            next(replies)
        with td.connect(server.address, token=BLUE) as blue:
            assert blue.execute("add", 1, 2) == 3
    assert server.stop().count("its tenant has the most") == 1


@pytest.mark.parametrize("host, ip", [("localhost", "127.0.0.1"), ("[::1]", "[::1]")])
def test_it_listens_on_a_name_and_on_ipv6(serve, host, ip):
    interfaces = Path("/proc/net/if_inet6")
    if host == "[::1]" and not (interfaces.exists() and interfaces.read_text()):
        pytest.skip("needs IPv6")
    port = serve(f"--listen={host}:0").address.rpartition(":")[2]
    with td.connect(f"{ip}:{port}") as client:
        assert client.execute("add", 1, 2) == 3


def test_a_killed_servers_socket_is_taken_over_and_another_file_is_not(serve, tmp_path):
    with launched(f"--listen=unix:{tmp_path}/s", stdout=subprocess.PIPE) as killed:
        killed.stdout.readline()
    assert serve(f"--listen=unix:{tmp_path}/s").address
    (tmp_path / "file").write_text("precious")
    assert "in use" in serve(f"--listen=unix:{tmp_path}/file").stop()
    assert (tmp_path / "file").read_text() == "precious"


@pytest.mark.parametrize(
    "flag, value",
    [
        ("--threads", "9" * 100_000),
        ("--memory-limit", "1" + "k" * 100_000),
        ("--max-lease", "1" * 100_000),
        ("--listen", "x" * 100_000 + ":1"),
        ("--metrics-listen", "x" * 100_000),
        ("--listen", "unix:"),
        ("--listen", "unix:" + "x" * 200),
    ],
    ids=lambda x: x[:16],
)
def test_a_bad_flag_is_refused_by_name(run, flag, value):
    refused = run("tensord", flag, value)
    assert refused.returncode == 2 and refused.stderr.startswith(flag.encode())
    assert len(refused.stderr) < 300


def test_no_client_waits_for_ever_on_a_silent_server(serve, ctl, env):
    server = serve()
    env["TENSORD_SERVER"] = server.address
    env["TENSORD_SESSION"] = ctl("open").strip()
    ctl("upload", "x", "[0.5, 1.5]")
    ctl("run", "broadcast_to", "@x", "-a", "shape=1000000000000,2", "--store-as=x")
    with td.connect(server.address), ThreadPoolExecutor() as pool:
        huge = td.broadcast_to(td.asarray([0.5, 1.5]), (10**12, 2))
        from_python = pool.submit(float, td.var(huge))
        from_cpp = pool.submit(ctl, "run", "var", "@x", fails=1)
        eventually(lambda: metric(server, "tensord_running_calls") == 2)
        server.process.send_signal(signal.SIGSTOP)
        try:
            newcomer = pool.submit(ctl, "info", fails=1)
            assert isinstance(from_python.exception(120), ConnectionError)
            assert server.address in from_cpp.result(120) + newcomer.result(120)
        finally:
            server.process.send_signal(signal.SIGCONT)


@sanitized
@pytest.mark.parametrize("size", [2**24 + 4, 2**21 + 4, 2**18 + 4])
def test_tensors_take_what_they_are_charged(serve, size):
    budget = 256 << 20
    server = serve(f"--memory-limit={budget}")
    with td.connect(server.address, eager=True):
        assert np.sum(td.ones(2**20)) == 2**20
        idle = resident_bytes(server)
        arrays = []
        with suppress(MemoryError):
            while True:
                arrays.append(td.ones(size // 4, dtype=td.float32))
        assert len(arrays) == budget // size
        assert resident_bytes(server) - idle < 1.02 * budget
