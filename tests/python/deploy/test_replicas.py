"""Real replicas behind a real HAProxy, with the configuration that Compose and the chart use."""

import secrets
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import chain
from threading import Event

import grpc
import numpy as np
import pytest
from inference_support import affine, curl, infer, tensor, triton_grpc
from onnx_models import save
from remote import Remote

import tensord as td

from .cluster import (
    HTTP_PORT,
    PORT,
    PROXIES,
    Cluster,
    haproxy_is_at_least,
    metric,
    needs_haproxy,
    wait_for,
)

pytestmark = needs_haproxy

# Of the proxy's metrics that leave out REST.
GRPC = 'proxy="tensord"'

# Small integers, so that products are exact.
WEIGHTS = np.random.default_rng(0).integers(-9, 9, (64, 64)).astype(np.float32)


@pytest.fixture
def cluster(request, deploy, tmp_path):
    """Three replicas, and as yet no proxy."""
    (tmp_path / "weights").mkdir()
    np.save(tmp_path / "weights/w.npy", WEIGHTS)
    save(affine(), tmp_path / "models/affine.onnx")
    with ExitStack() as stack:
        flags = f"--preload={tmp_path}/weights", f"--models={tmp_path}/models", "--threads=1"
        cluster = Cluster(stack, deploy, tmp_path, *flags, tls=getattr(request, "param", True))
        for number in 1, 2, 3:
            cluster.add_replica(number)
        yield cluster


@pytest.fixture
def proxy(cluster, env):
    """Its host. tensorctl connects to it."""
    host = cluster.add_proxy(101)
    cluster.settle()
    env |= {"TENSORD_SERVER": f"{host}:{PORT}", "TENSORD_TOKEN": cluster.token}
    if cluster.ca:
        env["TENSORD_TLS_CA"] = str(cluster.ca)
    return host


def executed(host):
    return metric(host, "tensord_call_duration_seconds_count", '"Execute"')


def open_sessions(cluster, proxy, count=30):
    """Returns their ids. Each holds its own number, as `n`."""
    ids = [secrets.token_hex(16) for _ in range(count)]
    for n, id in enumerate(ids):
        with cluster.connect(proxy, session=id) as client:
            client.store("n", td.asarray(n))
    return ids


def assert_intact(cluster, proxy, ids):
    for n, id in enumerate(ids):
        with cluster.connect(proxy, session=id, retries=0) as client:
            assert client.load("n") + 0 == n


@pytest.mark.parametrize("cluster", [True, False], ids=["tls", "plain"], indirect=True)
def test_both_forms_of_inference_spread(cluster, proxy):
    def inferred():
        return [metric(host, "tensord_calls_total", '"ModelInfer"') for host in cluster.hosts]

    x = np.ones((1, 2), np.float32)
    tls = {"ssl": True, "root_certificates": cluster.ca} if cluster.ca else {}
    with triton_grpc.InferenceServerClient(f"{proxy}:{PORT}", **tls) as client:
        headers = {"authorization": f"Bearer {cluster.token}"}
        for _ in range(12):
            assert infer(client, "affine", {"x": x}, headers=headers)["y"].tolist() == [[3, 3]]
    wait_for(lambda: sum(inferred()) == 12)
    by_grpc = inferred()
    assert all(by_grpc)

    url = f"{'https' if cluster.ca else 'http'}://{proxy}:{HTTP_PORT}/v2/models/affine/infer"
    options = ["--cacert", cluster.ca] if cluster.ca else []
    body = {"inputs": [tensor("x", x)]}
    for _ in range(12):
        reply = curl(url, *options, "--oauth2-bearer", cluster.token, body=body)
        assert reply.json["outputs"][0]["data"] == [3, 3]
    wait_for(lambda: sum(inferred()) == 24)
    assert all(now > before for now, before in zip(inferred(), by_grpc, strict=True))
    assert curl(url, *options, body=body).status == 401


@pytest.mark.parametrize("cluster", [True, False], ids=["tls", "plain"], indirect=True)
def test_the_calls_of_one_connection_spread(cluster, proxy):
    with cluster.connect(proxy, retries=0) as client:
        for n in range(150):
            assert client.execute("add", np.array(n), 1) == n + 1
    assert min(map(executed, cluster.replicas)) >= 20


def test_a_stranger_is_refused_and_leaves_no_trace(cluster, proxy, ctl, env):
    entries = "haproxy_sticktable_used"
    ctl("open")
    assert metric(proxy, entries) == 1
    env["TENSORD_TOKEN"] = "not-the-token-at-all"
    assert "not one of this server's" in ctl("open", fails=1)
    assert ctl("health", "--session", secrets.token_hex(16)) == "SERVING\n"
    assert metric(proxy, entries) == 1


def test_the_proxy_checks_the_replicas_certificates(cluster):
    proxy = cluster.add_proxy(101, TLS_NAME="another.test")
    cluster.settle()
    with pytest.raises(ConnectionError, match="status: 50[23]"):
        cluster.connect(proxy, retries=0)


def test_sessions_stay_put_as_replicas_and_proxies_come_and_go(cluster):
    first = cluster.add_proxy(101, PROXIES)
    second = cluster.add_proxy(102, PROXIES, order=reversed)
    cluster.settle()
    ids = open_sessions(cluster, first, 60)
    assert all(metric(host, "tensord_sessions") for host in cluster.replicas)

    # By the hash alone, the new replicas would get two in five.
    newcomers = [cluster.add_replica(number) for number in (4, 5)]
    cluster.settle()
    wait_for(lambda: metric(second, "haproxy_sticktable_used") == len(ids))
    assert_intact(cluster, second, ids)
    assert_intact(cluster, first, ids)

    cluster.stop(newcomers[0])
    cluster.hosts.remove(newcomers[0])
    cluster.proxies.pop(first).kill()
    third = cluster.add_proxy(103, PROXIES, order=lambda hosts: hosts[1:] + hosts[:1])
    cluster.settle()
    wait_for(lambda: metric(third, "haproxy_sticktable_used") == len(ids))
    assert_intact(cluster, third, ids)
    open_sessions(cluster, third, 60)
    assert metric(newcomers[1], "tensord_sessions")


@pytest.mark.skipif(not haproxy_is_at_least("3.0"), reason="needs HAProxy 3.0")
def test_a_proxy_with_no_table_finds_sessions_by_the_hash(cluster, proxy):
    ids = open_sessions(cluster, proxy)
    other = cluster.add_proxy(102, order=reversed)
    cluster.settle()
    assert_intact(cluster, other, ids)


def test_no_call_fails_while_one_replica_dies_and_another_restarts(cluster, proxy, ctl, tmp_path):
    done = Event()

    def python():
        with cluster.connect(proxy) as client:
            for n in range(100_000):
                x = np.full((256, 64), n % 1000, np.float32)
                assert (client.execute("matmul", x, "shared/w") == x @ WEIGHTS).all()
                if done.wait(0.002):
                    return

    def tensorctl():
        for n in range(5000):
            np.save(tmp_path / "x.npy", x := np.full((256, 64), n, np.float32))
            ctl("run", "matmul", "x.npy", "@shared/w", "-o", "y.npy")
            assert (np.load(tmp_path / "y.npy") == x @ WEIGHTS).all()
            if done.is_set():
                return

    def serves(host):
        goal = executed(host) + 50
        wait_for(lambda: executed(host) >= goal or any(load.done() for load in loads))

    killed, restarted, spared = cluster.replicas
    with ThreadPoolExecutor(4) as pool:
        loads = [pool.submit(load) for load in (python, python, python, tensorctl)]
        try:
            serves(killed)
            # Calls pile up on it first, so that its death is sure to break some.
            cluster.replicas[killed].send_signal(signal.SIGSTOP)
            wait_for(lambda: metric(proxy, "haproxy_server_current_sessions") == len(loads))
            cluster.kill(killed)
            serves(spared)
            cluster.stop(restarted)
            serves(spared)
            serves(cluster.add_replica(2))
            ended_early = [load for load in loads if load.done()]
        finally:
            done.set()
        for load in loads:
            load.result()
    assert not ended_early


def begin_a_download(cluster, proxy):
    """Of more than the buffers on the way hold. Returns the replica, and the parts."""
    remote = Remote(f"{proxy}:{PORT}", "cpu", cluster.token)
    remote.store("x", "zeros", shape=[128 << 20], dtype=np.dtype("uint8"))
    parts = remote.call("Download", timeout=60, name="x")
    first = next(parts)
    (host,) = (host for host in cluster.replicas if metric(host, "tensord_sessions"))
    return cluster.replicas[host], chain([first], parts)


@pytest.mark.parametrize("cluster", [False], ids=["plain"], indirect=True)
def test_the_calls_of_a_silent_replica_are_ended(cluster):
    proxy = cluster.add_proxy(101, PATIENCE="500ms")
    cluster.settle()
    replica, parts = begin_a_download(cluster, proxy)
    replica.send_signal(signal.SIGSTOP)
    with pytest.raises(grpc.RpcError) as ended:
        list(parts)
    assert ended.value.code() != grpc.StatusCode.DEADLINE_EXCEEDED


@pytest.mark.parametrize("cluster", [False], ids=["plain"], indirect=True)
def test_a_draining_replica_finishes_its_calls_and_gets_no_more(cluster, proxy):
    replica, parts = begin_a_download(cluster, proxy)
    replica.terminate()
    wait_for(lambda: metric(proxy, "haproxy_backend_active_servers", GRPC) == 2)
    with cluster.connect(proxy, retries=0) as client:
        assert all(client.execute("add", np.array(n), 1) == n + 1 for n in range(10))
    assert sum(len(part.chunk) for part in parts) == 128 << 20
    assert replica.wait() == 0


def test_only_a_dead_replicas_sessions_are_lost_and_they_say_so(cluster, proxy, ctl):
    host = next(iter(cluster.replicas))
    doomed, safe = [], []
    with ExitStack() as stack:
        while not doomed or len(safe) < 5:
            before = metric(host, "tensord_sessions")
            client = stack.enter_context(cluster.connect(proxy))
            x = td.arange(1000)
            client.synchronize()
            (doomed if metric(host, "tensord_sessions") > before else safe).append((client, x))
        client, x = doomed[0]
        cluster.kill(host)
        cluster.settle()
        assert "no session" in ctl("list", "--session", client.session, fails=1)
        with pytest.raises(RuntimeError, match="an array is gone"):
            x.sum().item()
        with client:
            y = td.arange(1000)
            client.synchronize()
            # It has begun anew elsewhere, and the replica's return does not take that away.
            cluster.add_replica(1)
            cluster.settle()
            assert y.sum() == 499500
        assert all(x.sum() == 499500 for _, x in safe)


def test_a_dead_replica_loses_nothing_that_was_stored(cluster, proxy):
    ids = open_sessions(cluster, proxy)
    cluster.kill(max(cluster.replicas, key=lambda host: metric(host, "tensord_sessions")))
    cluster.settle()
    assert_intact(cluster, proxy, ids)


def test_a_running_program_does_not_notice_a_rolling_update(cluster, proxy):
    done, steps = Event(), [0] * 4

    def program(index):
        with cluster.connect(proxy) as client:
            w, x = client.load("shared/w"), td.zeros((300, 64), dtype=td.float32)
            client.store("start", w)
            while not done.wait(0.005):
                x[1:] += w[steps[index] % 64]
                steps[index] += 1
                if steps[index] % 8 == 0:
                    assert x[0, 0] == 0
            expected = sum(WEIGHTS[step % 64] for step in range(steps[index]))
            assert (np.asarray(x)[1:] == expected).all() and (client.load("start") == w).all()

    def all_go_on():
        goals = [count + 20 for count in steps]
        wait_for(lambda: np.less(goals, steps).all() or any(each.done() for each in programs))

    with ThreadPoolExecutor(len(steps)) as pool:
        programs = [pool.submit(program, index) for index in range(len(steps))]
        try:
            for number, host in enumerate(list(cluster.replicas), 1):
                all_go_on()
                cluster.stop(host)
                all_go_on()
                cluster.add_replica(number)
                cluster.settle()
            all_go_on()
        finally:
            done.set()
        for each in programs:
            each.result()


def test_a_session_follows_a_proxy_that_has_lost_its_table(cluster, proxy):
    ids = open_sessions(cluster, proxy, 4)
    holders = list(cluster.hosts)
    cluster.hosts[:] = []
    cluster.add_replica(4)
    other = cluster.add_proxy(102)
    # One check is for gRPC, and one for REST.
    wait_for(lambda: metric(other, "haproxy_server_check_status", 'state="L7OK"') == 2)
    for n, id in enumerate(ids):
        with cluster.connect(other, session=id) as client:
            assert client.load("n") == n
    assert not any(metric(host, "tensord_sessions") for host in holders)


def test_the_largest_messages_pass(cluster, proxy):
    x = np.arange((64 << 20) - 256, dtype=np.int32)
    with cluster.connect(proxy, retries=0) as client:
        # With a timeout it is never cut into chunks.
        assert np.array_equal(client.execute("identity", x, timeout=600), x)
        assert np.array_equal(np.asarray(td.asarray(x)), x)


def test_a_lazy_programs_graphs_pass(cluster, proxy):
    with cluster.connect(proxy):
        x = td.zeros(4000)
        for i in range(3000):
            x[i : i + 1000] += np.ones(1000)
        assert x.sum() == 3_000_000


def test_a_stream_passes(proxy, ctl):
    printed = ctl("stream", stdin="".join(f"run add {n} 1\n" for n in range(500)).encode())
    assert printed.split()[1::2] == [str(n + 1) for n in range(500)]


def test_a_stream_of_large_requests_and_replies_passes(proxy, ctl, tmp_path):
    x = np.arange(4 << 20, dtype=np.int32)
    np.save(tmp_path / "x.npy", x)
    lines = "".join(f"run add x.npy {n} -o y{n}.npy\n" for n in range(8))
    ctl("stream", "--timeout=120", stdin=lines.encode())
    assert all(np.array_equal(np.load(tmp_path / f"y{n}.npy"), x + n) for n in range(8))


@pytest.mark.skipif(not haproxy_is_at_least("3.1"), reason="needs HAProxy 3.1")
def test_downloads_that_are_not_read_hold_up_no_other_call(cluster, proxy):
    with cluster.connect(proxy) as client, ExitStack() as stack:
        client.store("x", td.zeros(8 << 20))
        session = client._session
        for _ in range(40):
            next(stack.enter_context(closing(session.connection.download("x", session.header))))
        assert td.arange(4).sum() == 6
