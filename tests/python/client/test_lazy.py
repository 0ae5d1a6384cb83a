"""Ops are recorded and sent as graphs, without waiting. Their errors and memory stay in order."""

import gc
import inspect
import io
import signal
import sys
import threading
import time
import tracemalloc
from contextlib import closing, contextmanager, suppress

import numpy as np
import pytest
from relay import Relay
from remote import RefusedError, Remote

import tensord as td
from tensord import _shapes

from .checks import assert_same, calls, eventually, metric


@contextmanager
def round_trips(client, most):
    before = client.stats().round_trips
    yield
    assert client.stats().round_trips - before <= most


def this_line():
    return f"test_lazy.py:{inspect.currentframe().f_back.f_lineno}"


def step(xp, x, i):
    x[1:-1] = (x[:-2] + x[2:]) * 0.5 + xp.sin(x[1:-1] * i) / 100
    x[i % 7] += x.mean()
    return x / 1.001


def test_lazy_and_eager_give_the_same_bits(address):
    results = []
    for eager in False, True:
        with td.connect(address, eager=eager):
            x = td.random_normal(3000, seed=1, dtype=td.float32)
            for i in range(100):
                x = step(td, x, i)
            results.append(np.asarray(x).tobytes())
    assert results[0] == results[1]


def test_a_loop_that_reads_nothing_waits_for_nothing_and_finds_its_graphs_again(serve):
    server = serve()
    with td.connect(server.address) as client:
        x = step(td, td.zeros(100), 1)
        client.synchronize()
        with round_trips(client, 1):
            for i in range(5000):
                x = step(td, x, i)
            client.synchronize()
        assert 20 < client.stats().graphs < 1000
        assert metric(server, "tensord_cache_hits_total", "plans") > 0
        assert metric(server, "tensord_resident_tensors") <= 10


def test_a_loop_that_reads_each_step_waits_once_a_step(client):
    x = td.zeros(10_000)
    for most in 99, 20:
        with round_trips(client, most):
            for i in range(10):
                x = step(td, x, i)
                float(x.sum())
                np.asarray(x[x.size // 2 :] + 1)


def test_a_new_shape_or_seed_costs_no_round_trip(client):
    @td.compile
    def f(n, seed):
        x = td.random_normal((n, 3), seed=seed) @ td.ones((3, n + 1))
        return td.concat([td.softmax(x)[1:], x[td.arange(2)]]).sum(axis=0) + td.zeros(n + 1)

    f(2, 0).tolist()
    with round_trips(client, 1):
        results = [f(n, n**8) for n in range(3, 200)]
        client.synchronize()
    assert [x.shape for x in results] == [(n + 1,) for n in range(3, 200)]


@pytest.mark.parametrize(
    "code",
    [
        "m[td.argmin(v)] = k",
        "td.argmin(v) * k**8 % (k * 1000)",
        "v += td.full_like(v, v.max()) + td.asarray([v.sum(), v.max(), v[0]])",
        "m += td.tril(td.roll(m, k), k=k) + td.tile(v, (k, 1)).sum()",
    ],
)
def test_a_step_needs_no_wait(client, code):
    names = {"td": td, "m": td.ones((3, 3)), "v": td.ones(3)}
    exec(code, names | {"k": 1})
    with round_trips(client, 0):
        for k in range(2, 30):
            exec(code, names | {"k": k})


def test_an_array_that_is_overwritten_whole_is_no_longer_spoilt(client):
    x = td.zeros(3)
    x[td.asarray([9])] = 1
    with pytest.raises(IndexError):
        client.synchronize()
    x[:] = 2
    assert x.tolist() == [2, 2, 2]


def test_an_error_is_printed_if_its_block_raises_another(address, capsys):
    with pytest.raises(KeyError), td.connect(address):
        td.arange(3)[td.asarray([7])]
        raise KeyError
    assert "index 7" in capsys.readouterr().err


def test_ops_are_sent_after_a_pause(serve):
    server = serve()
    with td.connect(server.address):
        x = td.ones(1000) + 1
        eventually(lambda: metric(server, "tensord_resident_tensors") == 1)
        del x


def test_small_reads_fetch_in_blocks(client):
    expected = np.arange(30_000).reshape(3000, 10)
    x = td.asarray(expected) + 0
    flat = x.reshape(-1)
    with round_trips(client, 25):
        assert [int(each) for each in flat[:9000]] == list(range(9000))
        assert [row.tolist() for row in x[::-1]] == expected[::-1].tolist()
        assert [str(x[i, 3]) for i in range(3000)] == list(map(str, expected[:, 3]))
    first = flat[5]
    flat[5] = -1
    assert (int(first), int(flat[5]), int(flat[4]), int(flat[5])) == (5, -1, 4, -1)


def test_an_operand_is_what_it_was_at_its_line(client):
    for size in 4, 100_000:
        on_host = np.zeros(size)
        results = td.asarray(on_host), td.ones(size) * on_host
        on_host += 1
        assert not any(x.any() for x in results)


def test_the_local_shape_rules_agree_with_the_server(client):
    rng, types = np.random.default_rng(0), client._session.types
    ops = {op.name: op for op in Remote(client.address, "cpu").call("ListOps").ops}
    choices = {
        "axis": [0, -1, 1, (0, 1), ()],
        "keepdims": [True],
        "include_initial": [True],
        "k": [1, 2, 3, -1],
        "shift": [1, -7, (1, 2)],
        "repetitions": [2, (2, 3), (1, 2, 1), -1],
        "shape": [3, (2, 3), (3, 3), (2, 2), (), (2, -1), (0, 2)],
        "seed": [1],
        "fill_value": [2],
        **{name: [0, 1, 5, -3, 7] for name in ("start", "stop", "step")},
    }
    for name in sorted(_shapes._RULES.keys() - {"to_device"}):
        op, answered = ops[name], 0
        floats = 12 in op.dtypes and "bitwise" not in name
        for _ in range(15 if name in _shapes.ELEMENTWISE.split() else 80):
            attributes = {"dtype": td.int8} if name == "cast" else {}
            for each in op.attributes:
                if each.name in choices and (each.required or rng.random() < 0.5):
                    attributes[each.name] = choices[each.name][
                        rng.integers(len(choices[each.name]))
                    ]
            slots = [
                x.name for x in op.inputs for _ in range(rng.integers(1, 3) if x.variadic else 1)
            ]
            dtypes = [
                {"indices": td.int64, "sorter": td.int64, "key": td.int64, "mask": td.bool}.get(
                    x, td.float32 if floats else td.int32
                )
                for x in slots
            ]
            ranks = rng.integers(0, 4, len(slots)) if rng.random() < 0.6 else [2] * len(slots)
            with suppress(TypeError, ValueError, IndexError):
                # A rule serves only for ranks and attributes that have been accepted once.
                twos = [(dtype, (2,) * rank) for dtype, rank in zip(dtypes, ranks, strict=True)]
                types.explain(name, twos, attributes, len(op.outputs))
                shapes = [tuple(rng.choice([1, 3, 3, 3, 4], rank).tolist()) for rank in ranks]
                if (ours := _shapes.result_shape(name, shapes, attributes)) is None:
                    continue
                try:
                    given = list(zip(dtypes, shapes, strict=True))
                    theirs = types.explain(name, given, attributes, len(op.outputs))[0][1]
                except (ValueError, IndexError) as error:
                    theirs = error
                assert ours == theirs, (name, shapes, attributes)
                answered += 1
        assert answered, name


def test_a_bad_index_spoils_only_what_depends_on_it(client):
    table, counter, bad = td.arange(5000), td.zeros(5000), td.asarray([0, 9999])
    client.synchronize()
    counter += 1
    picked, line = table[bad], this_line()
    total = picked.sum() + 1
    for _ in range(2000):  # So that other graphs are on their way.
        counter += 1
    assert counter.sum() == 2001 * 5000 and table[-1] == 4999
    for read in picked.tolist, total.item, lambda: str(total * 2):
        with pytest.raises(IndexError, match=f"^select_index: index 9999 .*{line}") as error:
            read()
        assert td.reason_of(error.value) == "INDEX"
    assert "IndexError" in repr(picked)
    client.synchronize()


def test_synchronize_raises_each_unseen_error_once(client):
    x = td.arange(3)
    x[td.asarray([7])]
    x ** td.asarray(-1)
    for kind, words in (IndexError, "index 7"), (ValueError, "exponent -1"):
        with pytest.raises(kind, match=words):
            td.synchronize()
    x[x > 9].max()
    with pytest.raises(ValueError, match="no elements"):
        td.synchronize()
    td.synchronize()


def test_a_request_that_cannot_be_encoded_spoils_nothing_else(client):
    kept = td.arange(3) + 5
    with pytest.raises(ValueError):
        client.store("\udc80", kept)
    assert kept.tolist() == [5, 6, 7]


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
    with td.connect(server.address) as client:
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


def test_an_error_is_not_lost_at_the_end(address, run, python, env):
    with pytest.raises(IndexError, match="index 7"), td.connect(address):
        td.arange(3)[td.asarray([7])]
    script = "import tensord as td\ntd.arange(3)[td.asarray([7])]"
    assert b"IndexError: select_index: index 7" in (
        told := run(sys.executable, "-c", script).stderr
    )
    assert b"<string>:2" in told
    env["TENSORD_EAGER"] = "1"
    assert 'File "<string>", line 2' in python("-c", script, fails=True)


def test_an_eager_update_that_fails_changes_nothing(address):
    with td.connect(address, eager=True):
        x = td.zeros(5000)
        with pytest.raises(IndexError):
            x[1:][td.asarray([0, 9999])] = 1
        assert not x.any()


def test_lack_of_memory_spoils_only_what_depends_on_it(serve):
    with td.connect(serve("--memory-limit=64MiB").address):
        before = td.ones(1000) * 2
        huge, line = td.zeros(2**30), this_line()
        after = before + 1
        assert after.sum() == 3000
        with pytest.raises(MemoryError, match=f"^zeros: .*{line}"):
            huge[0].item()


def test_a_long_loop_needs_no_more_memory_than_in_numpy(serve):
    with td.connect(serve("--memory-limit=32MiB").address):
        x, on_host = td.zeros(1 << 20), np.ones(1 << 20)
        for i in range(200):
            y = td.flip(x) + 1
            x = y + (on_host if i % 10 == 0 else x[0]) - y[0]
            del y
        assert x.sum() == 1 << 20


def test_a_long_loop_keeps_little_on_the_host(client):
    x = td.zeros(8)
    tracemalloc.start()
    try:
        for _ in range(100_000):
            x = x + 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert x[0] == 100_000 and peak < 30 << 20


@pytest.mark.parametrize(
    "flag", ["--max-message-size=64KiB", "--cache-size=64KiB", "--max-tensors=9"]
)
def test_graphs_fit_the_servers_limits(serve, flag):
    with td.connect(serve(flag).address):
        x, y = td.zeros(100), np.zeros(100)
        for i in range(500):
            x, y = step(td, x, i % 5) + np.ones(100), step(np, y, i % 5) + 1
        assert_same(x, y, 1e-6)


def test_ops_that_each_fit_the_time_limit_run(serve):
    with td.connect(serve("--max-run-time=0.3s").address):
        x = td.zeros(1 << 18, dtype=td.complex128)
        for _ in range(150):
            x = td.cos(x)
        assert abs(complex(x[0]) - 0.7390851332151607) < 1e-9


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
            td._wire.v1.StreamRequest(sequence=n, execute={"op": "zeros", "attributes": SHAPE})
            for n in (2, 3)
        )
        stream = session.connection.stream(
            (x.SerializeToString() for x in requests), session.header
        )
        late, fresh = session.connection.replies(stream)
        assert "settled" in late.error.message and fresh.HasField("execute")
        assert session.call("Settle", settle).completed == 3


SHAPE = {"shape": {"int_value": 1}}


def test_a_distant_server_gets_an_upload_in_pieces(serve):
    server = serve("--memory-limit=200MiB")
    x = np.arange(12 << 20).reshape(3 << 10, -1)
    with closing(Relay(server.address, 0.006)) as relay, td.connect(relay.address):
        for each in x[:700].T, x:
            assert np.array_equal(np.asarray(td.asarray(each)), each)
        assert calls(server, "Upload") > 20
        kept = td.asarray(x)
        # There is no room for pieces beside this one.
        assert td.asarray(x)[-1, -1] == kept[-1, -1] == x.size - 1


def test_preloaded_arrays_cost_no_call_each(serve, tmp_path):
    np.savez(tmp_path / "w.npz", **{str(i): np.full(3, i) for i in range(100)})
    with td.connect(serve(f"--preload={tmp_path}").address) as client:
        names = client.shared_names()
        with round_trips(client, 6):
            assert sum(map(client.load, names)).tolist() == [4950] * 3


def test_threads_record_side_by_side(client):
    def work(thread):
        x = td.zeros(2000)
        for i in range(1500):
            x += thread
            if i % 400 == 0:
                with pytest.raises(IndexError):
                    x[td.asarray([5000 + thread])].tolist()
        totals[thread] = int(x[-1])

    totals = {}
    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert totals == {n: 1500 * n for n in range(4)}


def test_stats_count_the_bytes(client):
    before = client.stats()
    np.asarray(td.asarray(np.zeros(1 << 20)))
    after = client.stats()
    assert 8 << 20 < after.bytes_sent - before.bytes_sent < 8.1 * 2**20
    assert 8 << 20 < after.bytes_received - before.bytes_received < 8.1 * 2**20


def test_a_profile_gives_the_time_by_kernel_and_line(client):
    x, text = td.ones((500, 500)), io.StringIO()
    with td.profile(file=text) as profile:
        y, first = td.sin(x) + 1, this_line()
        z, second = y @ y, this_line()
    assert set(profile.by_kernel) == {"map(sin, add)", "matmul(matmul)"}
    assert sorted(line.rpartition("/")[2] for line in profile.by_line) == [first, second]
    assert 0 < sum(profile.by_line.values()) < profile.elapsed and z.shape == (500, 500)
    assert "matmul(matmul)" in text.getvalue() and second in text.getvalue()
