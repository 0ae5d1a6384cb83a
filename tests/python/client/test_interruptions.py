"""Ctrl-C and broken connections neither lose nor repeat an op."""

import gc
import signal
import threading
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest
from relay import Relay
from remote import RefusedError, Remote

import tensord as td

from .checks import eventually, metric


@contextmanager
def paused(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def interrupt(wait):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            wait()
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize(
    "call", ["np.asarray(x)", "td.asarray(np.ones(1 << 19))", "client.execute('sin', 1.0)"]
)
def test_ctrl_c_leaves_none_of_grpcs_locks_held(python, call):
    script = f"""
import faulthandler, itertools, sys, threading, numpy as np, tensord as td
faulthandler.dump_traceback_later(20, exit=True)
def interrupt(frame, *_):
    is_leaving = frame.f_code is threading.Condition.__exit__.__code__
    if is_leaving and frame.f_back.f_code.co_name != "cancel" and next(exits) == nth:
        raise KeyboardInterrupt
client, x, interrupted = td.connect(), td.ones(1 << 19), 0
for nth in range(4):
    td.synchronize()
    exits = itertools.count()
    try:
        sys.settrace(interrupt)
        {call}
    except KeyboardInterrupt:
        interrupted += 1
    sys.settrace(None)
    assert x.sum() == x.size
print(interrupted > 0)
"""
    assert python("-c", script) == "True\n"


def test_a_revived_op_keeps_its_operand_through_a_retry(serve):
    server = serve()
    with td.connect(server.address) as client:
        x, bad = td.ones(5000), td.asarray([9999])
        td.take(x, bad * 0) * 1.0, x * 1.0, x + 1.0  # So that their types are known.
        shelved = []
        td.compile(lambda x: shelved.append(x + 1.0) or shelved[0]).explain(x)
        client.synchronize()
        with paused(server):
            graphs = client.stats().graphs
            failed, other = td.take(x, bad), x * 100.0
            del x
            eventually(lambda: client.stats().graphs == graphs + 1)
            revived = shelved[0] * 1.0
            eventually(lambda: client.stats().graphs == graphs + 2)
        assert (revived[0], other[0]) == (2, 100)
        with pytest.raises(IndexError):
            failed.tolist()


def test_a_shelved_op_holds_no_memory_once_its_result_is_dropped(serve):
    server = serve()
    gc.disable()
    try:
        with td.connect(server.address) as client:
            x = td.ones(1000)
            client.synchronize()
            td.compile(lambda a: td.sin(a) + 1).explain(x)
            del x
            eventually(lambda: metric(server, "tensord_resident_tensors") == 0)
    finally:
        gc.enable()


def test_a_read_fails_if_the_server_dies_after_ctrl_c(serve):
    server = serve()
    with td.connect(server.address, reconnect_time=1) as client:
        x = td.ones(1000) + 1
        client.synchronize()
        with paused(server):
            interrupt((x + 1).tolist)
            server.process.terminate()
        server.process.wait()
        with pytest.raises(ConnectionError):
            np.asarray(x)


def test_a_read_whose_reply_is_lost_is_repeated(address):
    with closing(Relay(address, 0.1)) as relay, td.connect(relay.address) as client:
        x = td.arange(5000.0)
        for cuts in False, True:
            for read, expected in (
                (lambda: (x + 1.0)[-2:].tolist(), [4999, 5000]),
                (lambda: x[x > 3.0].shape, (4996,)),
            ):
                client.synchronize()
                # By then the request has arrived, and its reply has not.
                threading.Timer(0.075, relay.cut if cuts else int).start()
                assert read() == expected


def test_a_cut_connection_neither_loses_nor_repeats_an_update(address):
    with closing(Relay(address, 0.004)) as relay, td.connect(relay.address) as client:
        x = td.zeros(5000)
        x += 0
        for i in range(16):
            for _ in range(700):
                x += 1
            time.sleep(0.001 * (i % 8))
            relay.cut()
            eventually(lambda: is_reachable(client))
        assert x.min() == x.max() == 16 * 700


def is_reachable(client):
    try:
        client.synchronize()
    except ConnectionError:
        return False
    return True


def test_a_settled_request_is_skipped(address):
    remote = Remote(address, "cpu")
    with pytest.raises(RefusedError, match="MALFORMED: Settle needs the header tensord-client"):
        remote.call("Settle")
    with td.connect(address) as client:
        assert td.ones(1).tolist() == [1]
        session = client._session
        settle = td._wire.v1.SettleRequest(through=2)
        assert session.call("Settle", settle).completed == 1
        requests = (
            td._wire.v1.StreamRequest(
                execute={"op": "zeros", "attributes": SHAPE, "options": {"sequence": n}}
            )
            for n in (2, 3)
        )
        stream = session.connection.stream(
            (x.SerializeToString() for x in requests), session.header
        )
        late, fresh = session.connection.replies(stream)
        assert "settled" in late.error.message and fresh.HasField("execute")
        assert session.call("Settle", settle).completed == 3


SHAPE = {"shape": {"int_value": 1}}
