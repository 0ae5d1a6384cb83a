"""A program goes on through an orderly restart, and a crash costs it only what was not stored."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensord as td

from .checks import assert_same

SESSION = "an-experiment-of-mine"


def test_a_running_program_does_not_notice_restarts(restartable):
    server, done, host = restartable(), threading.Event(), np.ones(400_000)

    def program():
        x, steps = td.zeros(host.size), 0
        while not done.is_set():
            x[::2] += 1
            steps += 1
            if steps % 5 == 0:  # Transfers, and an op whose type has to be asked for.
                x += td.asarray(host)
                assert np.asarray(x)[1] == steps // 5
                assert td.fft.fft(x[: steps + 1]).shape == (steps + 1,)
        return x, steps

    with td.connect(server.address) as client, ThreadPoolExecutor() as pool:
        assert client.durable
        running = pool.submit(program)
        try:
            for away in 0, 0.1, 0, 4:
                time.sleep(0.7)
                server.stop()
                time.sleep(away)
                server = restartable()
        finally:
            done.set()
        x, steps = running.result()
        assert steps > 5
        assert_same(x, np.tile([steps + steps // 5, steps // 5], host.size // 2).astype(float))


def test_a_crash_costs_only_the_arrays_that_were_not_stored(restartable):
    server = restartable()
    with td.connect(server.address, session=SESSION, lease=8 * 3600) as client:
        for n in range(2):
            lost = td.arange(5000.0) + n
            client.store("table", lost * 2)
            client.store("passing", lost, durable=False)
            client.synchronize()
            server.kill()
            server = restartable()
            with pytest.raises(RuntimeError, match="the server has restarted and lost it"):
                lost.sum().item()
            with pytest.raises(KeyError, match="an earlier server crashed"):
                client.load("passing")
            assert_same(client.load("table") + td.ones(1), (np.arange(5000.0) + n) * 2 + 1)
    server.kill()
    with td.connect(restartable().address, session=SESSION) as client:
        assert client.names() == ["table"]


def test_an_array_that_a_stop_had_no_room_for_says_so(restartable):
    server = restartable("--state-limit=1MiB")
    with td.connect(server.address) as client:
        small, large = td.ones(5000), td.ones(500_000)
        client.synchronize()
        server.stop()
        restartable()
        with pytest.raises(RuntimeError, match="for lack of time or of room"):
            large.sum().item()
        assert small.sum() == 5000


def test_a_store_that_the_disk_refuses_fails_alone(serve, tmp_path):
    (tmp_path / "file").touch()
    with td.connect(serve(f"--state-dir={tmp_path}/file/state").address) as client:
        x = td.ones(5000)
        x += 1
        with pytest.raises(OSError, match="cannot write to its state-dir"):
            client.store("x", x)
        assert x.sum() == 10_000 and client.names() == []


@pytest.mark.parametrize("option", [{"retries": 0}, {"retries": 1, "reconnect_time": 0.3}])
def test_a_client_gives_up_on_a_server_that_stays_away_and_finds_it_later(restartable, option):
    server = restartable()
    with td.connect(server.address, **option) as client:
        x = td.arange(5000.0)
        client.synchronize()
        server.stop()
        with pytest.raises(ConnectionError):
            np.asarray(x + 1)
        restartable()
        time.sleep(1.5)  # gRPC pauses for up to a second between its tries.
        assert x.sum() == 4999 * 2500
