"""Clients that share a session, die, or are dropped, and what becomes of their arrays."""

import copy
import gc
import signal
import threading
from time import sleep

import numpy as np
import pytest

import tensord as td

from .checks import eventually, metric

SESSION = "an-experiment-of-ours"


@pytest.fixture(autouse=True)
def _eager(monkeypatch):
    """So that an array is on the server once it has been made."""
    monkeypatch.setenv("TENSORD_EAGER", "1")


def tensors(server):
    return metric(server, "tensord_resident_tensors")


def outlast(server, seconds):
    """Waits until the server has ended a lease of this length."""
    before = metric(server, "tensord_sessions")
    td.connect(server.address, session="a-clock-for-this-test", lease=seconds).close()
    eventually(lambda: metric(server, "tensord_sessions") <= before)


def test_a_short_lease_does_not_shorten_a_long_one(serve):
    server = serve()
    with td.connect(server.address, session=SESSION, lease=8 * 3600) as first:
        x = td.ones(1000)
        first.store("x", x)
        td.connect(server.address, session=SESSION, lease=0.2).close()
        outlast(server, 0.6)
        assert x.sum() == 1000
    outlast(server, 0.6)
    with td.connect(server.address, session=SESSION) as later:
        assert later.names() == ["x"]


def test_a_client_that_asks_for_no_lease_does_not_get_anothers_short_one(serve):
    server = serve()
    td.connect(server.address, session=SESSION, lease=1).close()
    with td.connect(server.address, session=SESSION) as second:
        second.store("x", 3)
    outlast(server, 1.5)
    with td.connect(server.address, session=SESSION) as later:
        assert later.load("x") == 3


def test_a_lease_holds_in_a_session_that_another_has_opened_after_a_restart(serve, tmp_path):
    flags = f"--listen=unix:{tmp_path}/s", "--default-lease=1s"
    server = serve(*flags)
    with td.connect(server.address, session=SESSION, lease=8 * 3600) as first:
        server.stop()
        server = serve(*flags)
        with td.connect(server.address, session=SESSION):
            eventually(lambda: first.execute("add", 1, 1) == 2)
            first.store("x", 3)
    outlast(server, 1.5)
    with td.connect(server.address, session=SESSION) as later:
        assert later.load("x") == 3


def test_closing_drops_only_a_clients_own_arrays(serve):
    server = serve()
    first = td.connect(server.address)
    own = td.ones(1000)
    with td.connect(server.address, session=first.session) as second:
        others = td.ones(1000)
        second.store("stored", 3)
        first.close()
        eventually(lambda: tensors(server) == 2)
        assert others.sum() == 1000 and second.load("stored") == 3
        td.connect(server.address, session=first.session).close(discard=True)
        assert tensors(server) == 0
    del own


def test_a_killed_programs_unnamed_arrays_go_while_the_session_is_in_use(serve, env, python):
    server = serve("--default-lease=1s")
    env["TENSORD_SERVER"] = server.address
    with td.connect(server.address, session=SESSION, lease=3600) as survivor:
        x = td.ones(1000)
        script = f"""
import os, tensord as td
client = td.connect(session='{SESSION}')
arrays = [td.ones(1000) for _ in range(5)]
client.store('kept', arrays[0])
os._exit(0)
"""
        python("-c", script)
        eventually(lambda: tensors(server) == 2)
        assert survivor.names() == ["kept"] and (x + survivor.load("kept")).sum() == 2000


def test_time_in_which_the_server_did_not_run_does_not_count(serve, ctl):
    server = serve()
    flags = f"--server={server.address}", f"--session={SESSION}"
    ctl("open", SESSION, "--lease=2", flags[0])
    server.process.send_signal(signal.SIGSTOP)
    sleep(2.5)
    server.process.send_signal(signal.SIGCONT)
    sleep(0.3)  # The server looks at its leases before anyone renews.
    assert metric(server, "tensord_sessions") == 1
    ctl("list", *flags)


def test_listing_and_closing_work_when_memory_is_full(serve, ctl):
    server = serve("--memory-limit=16MiB", "--max-message-size=64KiB")
    with td.connect(server.address, session=SESSION) as client:
        client.store("x", 1)
        arrays = []
        with pytest.raises(MemoryError):
            while True:
                arrays.append(td.zeros(512))
        assert len(arrays) > 4000 and client.names() == ["x"]
        listed = ctl("list", f"--server={server.address}", f"--session={SESSION}")
        assert len(listed.splitlines()) == len(arrays) + 1
    assert tensors(server) == 1


def test_a_refused_op_leaves_the_names_that_it_carried_to_be_released(serve):
    server = serve()
    with td.connect(server.address):
        x, y = td.ones(1000), td.ones(1000)
        del y
        with pytest.raises(MemoryError):
            td.tile(x, 2**30)
        eventually(lambda: tensors(server) == 1)


def test_dropped_clients_close_once_their_arrays_are_gone(serve):
    def keepers():
        gc.collect()
        return sum(thread.name == "tensord" for thread in threading.enumerate())

    server = serve()
    arrays = []
    for _ in range(50):
        td.connect(server.address)
        arrays.append(td.ones(1000))
    with td.connect(server.address):
        kept = arrays[0]
        del arrays
        eventually(lambda: keepers() == metric(server, "tensord_sessions") == 1)
        assert kept.sum() == 1000
    # The last one was collected too, and still says where new arrays go.
    with td.current_client() as again:
        assert again.address == server.address and td.ones(3).sum() == 3
    del kept
    eventually(lambda: keepers() == metric(server, "tensord_sessions") == 0)
    while True:  # So that no later test finds one of these.
        try:
            td.current_client().close()
        except ConnectionError:
            break


@pytest.mark.parametrize(
    "copied",
    [
        td.Array.copy,
        td.copy,
        copy.copy,
        copy.deepcopy,
        lambda x: x.astype(x.dtype),
        lambda x: x.astype(td.uint64),
        lambda x: td.astype(x, x.dtype),
        lambda x: td.asarray(x, copy=True),
        lambda x: td.reshape(x, (-1,), copy=True),
    ],
)
def test_a_copy_has_memory_of_its_own(serve, copied):
    server = serve()
    with td.connect(server.address):
        big = td.arange(1_000_000)
        y = copied(big[:10_000])
        del big
        eventually(lambda: metric(server, "tensord_memory_used_bytes", "resident") == 80_000)
        assert np.array_equal(y, np.arange(10_000))
