"""Calls without a session outlast a server that is away or busy."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from client.checks import eventually, metric
from remote import RefusedError, Remote

import tensord as td


def test_a_server_that_comes_back_is_found(serve, env, ctl, tmp_path):
    env["TENSORD_SERVER"] = address = f"unix:{tmp_path}/s"
    first = serve(f"--listen={address}")
    with td.connect(address, retries=30) as client, ThreadPoolExecutor() as pool:
        first.stop()
        assert "connect" in ctl("run", "add", "1", "2", "--retries=0", fails=1)
        with pytest.raises(ConnectionError):
            client.execute("add", 1, 2, timeout=0.5)
        calls = (
            pool.submit(client.execute, "add", 1, 2),
            pool.submit(ctl, "run", "add", "1", "2", "--retries=7"),
        )
        time.sleep(1)
        serve(f"--listen={address}")
        assert [call.result() for call in calls] == [3, "int64[]\n3\n"]


def test_an_overloaded_call_is_retried_unless_it_has_a_session(serve, env, ctl):
    server = serve("--workers=1", "--max-queue-time=10ms")
    env["TENSORD_SERVER"] = server.address
    hog = Remote(server.address, "cpu")
    hog.store("row", "arange", stop=1000.0)
    hog.store("many", "broadcast_to", "row", shape=[10**9, 1000])
    session = ctl("open").strip()
    long_op = "run", "random_uniform", "-a", "shape=1000000", "-a", "seed=1"

    def occupy():
        with suppress(RefusedError):
            hog.one("var", "many")

    def refusals():
        return metric(server, "tensord_calls_total", "OVERLOADED")

    with ThreadPoolExecutor() as pool, td.connect(server.address, retries=2) as client:
        pool.submit(occupy)
        try:
            eventually(lambda: metric(server, "tensord_running_calls") == 1)
            with pytest.raises(ConnectionError, match="max-queue-time"):
                client.execute("random_uniform", shape=10**6, seed=1)
            assert "max-queue-time" in ctl(*long_op, fails=1)
            eventually(lambda: refusals() == 3 + 7)
            with pytest.raises(ConnectionError, match="max-queue-time"):
                td.random_uniform(10**6, seed=1).sum().item()
            ctl(*long_op, "--store-as=x", f"--session={session}", fails=1)
            eventually(lambda: refusals() == 3 + 7 + 2)
            patient = pool.submit(ctl, *long_op, "--retries=60")
            eventually(lambda: refusals() > 12)
        finally:
            hog.channel.close()
        assert patient.result().startswith("float64[1000000]")
