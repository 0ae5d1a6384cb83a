"""Uploads, small reads, and the counts and times that show what they cost."""

import io
import time
from contextlib import closing

import numpy as np
import pytest
from relay import Relay

import tensord as td

from .checks import assert_same, calls, round_trips, this_line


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


@pytest.mark.parametrize("dtype", ["i1", "u8", "f4", "f8"])
def test_elements_are_compared_with_no_call_each(client, dtype):
    def outcomes(x):
        for each, other in zip(x, x[::-1], strict=True):
            yield bool(each * 3 - other > 7), (each / (other + 1) + 0.1).item(), int(abs(-each))

    expected = np.random.default_rng(0).integers(0, 120, 3000).astype(dtype)
    list(outcomes(td.asarray(expected[:2]) + 0))
    with round_trips(client, 5), np.errstate(all="ignore"):
        assert list(outcomes(td.asarray(expected) + 0)) == list(outcomes(expected))


def test_an_operand_is_what_it_was_at_its_line(client):
    for size in 4, 100_000:
        on_host = np.zeros(size)
        results = td.asarray(on_host), td.ones(size) * on_host
        on_host += 1
        assert not any(x.any() for x in results)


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


@pytest.mark.parametrize("size", [500, 5000, 50_000, 400_000])
def test_a_loop_of_uploads_to_a_distant_server_waits_for_none(address, size):
    x = np.ones(size)
    with closing(Relay(address, 0.01)) as relay, td.connect(relay.address) as client:
        total = td.zeros(size) + td.asarray(x)
        with round_trips(client, 0):
            for _ in range(10):
                x += 1
                total = total + td.asarray(x)
        assert_same(total, np.full(size, 66.0))


def test_an_upload_that_fails_travels_with_its_op(address):
    x = np.arange(100_000.0)
    with closing(Relay(address, 0.05)) as relay, td.connect(relay.address) as client:
        total = td.zeros(x.shape) + td.asarray(x)
        client.synchronize()
        for _ in range(3):
            total += x
        time.sleep(0.02)
        relay.cut()
        assert_same(total, 4 * x)


def test_preloaded_arrays_cost_no_call_each(serve, tmp_path):
    np.savez(tmp_path / "w.npz", **{str(i): np.full(3, i) for i in range(100)})
    with td.connect(serve(f"--preload={tmp_path}").address) as client:
        names = client.shared_names()
        with round_trips(client, 6):
            assert sum(map(client.load, names)).tolist() == [4950] * 3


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
