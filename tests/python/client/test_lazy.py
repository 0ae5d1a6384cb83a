"""Ops are recorded and sent as graphs, without waiting and within the server's limits."""

import threading
import tracemalloc

import numpy as np
import pytest

import tensord as td

from .checks import assert_same, eventually, metric, round_trips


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
        "row = m[td.argmin(v)]; row += v",
        "v += td.diff(td.linspace(0, k, k + 1)).sum() + td.eye(k).sum() + v.repeat(k).sum()",
        "v += td.tensordot(td.ones((k, 3)), td.ones(k), axes=(0, 0))",
        "v += td.asarray(np.ones(100_000)).sum()",
        "m += td.tril(td.roll(m, k), k=k) + td.tile(v, (k, 1)).sum()",
    ],
)
def test_a_step_needs_no_wait(client, code):
    names = {"np": np, "td": td, "m": td.ones((3, 3)), "v": td.ones(3)}
    exec(code, names | {"k": 1})
    with round_trips(client, 0):
        for k in range(2, 30):
            exec(code, names | {"k": k})


def test_ops_are_sent_after_a_pause(serve):
    server = serve()
    with td.connect(server.address):
        x = td.ones(1000) + 1
        eventually(lambda: metric(server, "tensord_resident_tensors") == 1)
        del x


def test_an_index_on_the_server_selects_a_view(client):
    x, expected = td.arange(60).reshape(3, 4, 5), np.arange(60).reshape(3, 4, 5)
    for xp, a in (td, x), (np, expected):
        i, j = xp.arange(3).sum() - 4, xp.arange(3).max().astype(xp.uint8)
        part = a[::-1][i, ::-2, j]
        part *= -1
        a.T[j][i][1:] = part
    assert_same(x, expected)
    with pytest.raises(IndexError, match="index 3"):
        x[td.arange(3).sum()].tolist()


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


def test_a_store_that_is_not_durable_is_a_request_that_later_calls_see(client):
    x = td.arange(4.0)
    client.store("y", x + 0)
    before = client.stats()
    for i in range(50):
        client.store("y", x + float(i), durable=False)
    assert client.load("y").tolist() == [49, 50, 51, 52]
    assert client.stats().graphs - before.graphs == 50
    client.store("y", x[td.asarray([9])], durable=False)
    with pytest.raises(IndexError):
        client.synchronize()
    assert client.load("y").tolist() == [49, 50, 51, 52]
    client.store("y", x * 2, durable=False)
    client.release("y")
    assert "y" not in client.names()
