"""Dask arrays on three real servers, with threads and with worker processes."""

import gc
import os
import pickle
import re
import signal
from contextlib import ExitStack
from operator import attrgetter

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
import xarray
from conftest import start
from distributed.protocol import deserialize_bytes, serialize_bytes
from numpy.testing import assert_allclose, assert_array_equal
from test_docs import blocks

import tensord as td
from tensord.dask import Chunk, scatter

from .checks import eventually, metric

pytestmark = pytest.mark.filterwarnings("error::tensord.DownloadWarning")

MEMORY = 40 << 20
SMALL = np.random.default_rng(0).normal(size=(6000, 12))
GAPPY = np.where(SMALL > 2, np.nan, SMALL)


def total(servers, name, *labels):
    return sum(metric(server, f"tensord_{name}", *labels) for server in servers)


def addresses(servers):
    return [server.address for server in servers]


def is_empty(servers):
    gc.collect()
    return total(servers, "resident_tensors") == 0


def homes(x):
    """The address of each chunk's server."""
    return list(dask.compute(*map(dask.delayed(attrgetter("address")), x.to_delayed().flat)))


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    flags = f"--memory-limit={MEMORY}", "--threads=1"
    with ExitStack() as stack:
        yield [start(stack, tmp_path_factory.mktemp("server"), *flags) for _ in range(3)]


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        distributed.Client(local, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def workers(cluster):
    with cluster.as_current(), dask.config.set(scheduler=cluster):
        yield cluster


@pytest.fixture(params=["threads", "workers"])
def scheduler(request):
    if request.param == "workers":
        request.getfixturevalue("workers")


def test_an_array_that_fits_in_no_server_stays_on_three(servers, scheduler):
    noise = da.random.default_rng(0).normal(size=(240_000, 24), chunks=(10_000, 24))
    source = noise * np.arange(1, 25) + np.arange(24)
    whole = source.compute(scheduler="threads")
    assert whole.nbytes > MEMORY
    x = scatter(source, addresses(servers))
    assert homes(x) == list(np.repeat(addresses(servers), 8))
    sent, received = total(servers, "sent_bytes_total"), total(servers, "received_bytes_total")

    z, expected = (x - x.mean(0)) / x.std(0), (whole - whole.mean(0)) / whole.std(0)
    sample, gram = dask.compute(z[::997], z.T @ z)
    assert_allclose(sample, expected[::997], atol=1e-11)
    assert_allclose(gram, expected.T @ expected, atol=1e-6)

    u, s, v = da.linalg.svd(z)
    u, s, v = dask.compute(u[::997], s, v)
    assert_allclose(s, np.linalg.svd(expected, compute_uv=False))
    assert_allclose(u * s @ v, expected[::997], atol=1e-10)

    assert total(servers, "sent_bytes_total") - sent < 0.05 * whole.nbytes
    assert total(servers, "received_bytes_total") - received < 0.05 * whole.nbytes
    del x, z
    eventually(lambda: is_empty(servers))


@pytest.fixture(scope="module")
def operands(servers):
    """With Dask's threads: on the servers, and in NumPy with the same chunks."""

    def names(make):
        labels = {"t": np.arange(6000), "season": ("t", np.arange(6000) // 2000)}
        d = xarray.DataArray(make(GAPPY), labels, ("t", "p"))
        return {"np": np, "da": da, "xarray": xarray, "host": SMALL[0], "x": make(SMALL), "d": d}

    return lambda: (
        names(lambda a: scatter(a, addresses(servers))),
        names(lambda a: da.from_array(a, (2000, 12))),
    )


@pytest.mark.parametrize(
    "code",
    [
        "x",
        "x.sum()",
        "x[4000, 3]",
        "x.argmin(0)",
        "x.cumsum(0)",
        "x[x[:, 0] > 1]",
        "x[[1, 5000, 3, 2500]]",
        "x.topk(3, axis=0)",
        "2 ** da.where(x > 0, x, host).astype('f4')",
        "x * da.ones_like(x) @ host",
        "da.einsum('ij,ik->jk', x, x)",
        "da.linalg.lstsq(x, x[:, 0])[0]",
        "x.rechunk((1000, 6))",
        "x.map_overlap(lambda b: b + np.roll(b, 1, 0), {0: 1}, 'reflect')",
        "da.histogram(x, 10, (-3, 3))[0]",
        "da.percentile(x[:, 0], [50])",
        "da.fft.rfft(x)",
        "(y := x.copy(), y.__setitem__((slice(5, 3000), 1), 0), y + x)[-1]",
        "(d - d.mean('t')) / d.std('t')",
        "d.groupby('season').mean()",
        "d.rolling(t=5).mean()",
        "d.weighted(abs(d.fillna(0))).mean('t')",
        "xarray.corr(d, d * d, 't')",
        "xarray.apply_ufunc(np.sin, d, dask='parallelized', output_dtypes=[float])",
    ],
)
def test_operations_stay_on_the_servers_and_compute_gives_numpy(servers, operands, code):
    ours, plain = operands()
    sent = total(servers, "sent_bytes_total")
    result = eval(code, ours).persist()
    assert total(servers, "sent_bytes_total") - sent < 0.1 * SMALL.nbytes
    found, expected = result.compute(), eval(code, plain).compute()
    if isinstance(expected, xarray.DataArray):
        found, expected = found.data, expected.data
    assert type(found) is type(expected)
    assert_allclose(found, expected, rtol=1e-6, atol=1e-9, strict=True)
    assert not found.ndim or found.flags.writeable


def chunk_on(server, values):
    return scatter(values, [server.address], chunks=-1).to_delayed().item().compute()


def test_the_smaller_operand_moves_and_only_once(servers):
    large, small = chunk_on(servers[0], SMALL), chunk_on(servers[1], SMALL[:1000].T)
    before = [metric(server, "tensord_sent_bytes_total") for server in servers[:2]]
    results = [large @ small[:, :100], small[:, :100].T @ large.T, np.dot(large, small[:, :100])]
    assert {x.address for x in results} == {large.address}
    assert_allclose(float(results[0].sum()), (SMALL @ SMALL[:100].T).sum())
    after = [metric(server, "tensord_sent_bytes_total") for server in servers[:2]]
    moved = SMALL[:100].nbytes
    assert after[0] - before[0] < moved
    assert 2 * moved <= after[1] - before[1] < 3 * moved  # A view and its transpose.


def test_a_write_goes_to_its_chunk_and_is_seen_elsewhere(servers):
    large, small = chunk_on(servers[0], SMALL), chunk_on(servers[1], np.zeros(12))
    assert_array_equal(np.asarray(large + small), SMALL)
    small += large[0]
    np.add(small, large[1], out=small)
    assert small.address == servers[1].address
    assert_array_equal(np.asarray(large + small), SMALL + (SMALL[0] + SMALL[1]))


def test_what_a_server_cannot_do_runs_in_numpy_with_a_warning(servers):
    x = scatter(np.arange(6), addresses(servers))
    with pytest.warns(td.DownloadWarning, match="astype"):
        assert_array_equal(x.astype("m8[s]").compute(), np.arange(6).astype("m8[s]"), strict=True)


@pytest.mark.parametrize("shape", [(), (0, 3), (2,), (1, 400_000), (7, 3, 2)])
def test_any_shape_comes_back(servers, shape):
    values = np.random.default_rng(0).normal(size=shape)
    assert_array_equal(scatter(values, addresses(servers)).compute(), values, strict=True)


def test_wrong_arguments(servers):
    for wrong in [], servers[0].address:
        with pytest.raises(ValueError, match="a list of one or more addresses"):
            scatter(SMALL, wrong)
    with pytest.raises(TypeError, match="no dtype"):
        scatter(np.array(["a"]), addresses(servers))
    with pytest.raises(MemoryError):
        scatter(da.zeros((48, 1 << 17), chunks=(1, -1)), addresses(servers[:1]))


def test_the_programs_own_client_stays_current(servers, client):
    assert scatter(SMALL, addresses(servers), lease=61).sum().compute() == pytest.approx(
        SMALL.sum()
    )
    assert td.current_client() == client


def test_a_pickle_and_a_spilled_chunk_hold_the_values(servers):
    chunk = chunk_on(servers[1], SMALL)
    pickled, spilled = pickle.dumps(chunk), serialize_bytes(chunk)
    del chunk
    eventually(lambda: is_empty(servers))
    assert_array_equal(pickle.loads(pickled), SMALL, strict=True)
    restored = deserialize_bytes(spilled)
    assert isinstance(restored, Chunk) and restored.address == servers[1].address
    assert_array_equal(np.asarray(restored), SMALL)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: (x,),
        lambda x: (x.T[::2], x.sum()),
        lambda x: (x.T[x[0].argmax()],),
        lambda x: np.linalg.qr(x),
    ],
)
def test_chunks_go_between_workers_by_name(servers, workers, make):
    first, second = workers.nthreads()
    (block,) = distributed.futures_of(scatter(SMALL, addresses(servers[:1]), chunks=-1))
    sent = total(servers, "sent_bytes_total")
    made = workers.submit(make, block, workers=[first])
    taken = workers.submit(lambda parts: [x[...] for x in parts], made, workers=[second])
    distributed.wait(taken)
    assert total(servers, "sent_bytes_total") - sent < 0.05 * SMALL.nbytes
    del made, block
    found = workers.submit(lambda parts: list(map(np.asarray, parts)), taken).result()
    for ours, expected in zip(found, make(SMALL), strict=True):
        assert_allclose(abs(ours), abs(expected), atol=1e-10)


def test_a_rechunk_that_dask_would_do_peer_to_peer(servers, workers):
    x = scatter(SMALL, addresses(servers), chunks=(500, 12))
    assert_array_equal(x.rechunk((-1, 1)).compute(), SMALL)


def test_a_lost_server_is_named(servers, serve, scheduler):
    doomed = serve()
    x = scatter(SMALL, [servers[0].address, doomed.address], chunks=(1000, 12), retries=0)
    assert x.sum().compute() == pytest.approx(SMALL.sum())
    doomed.stop()
    with pytest.raises(ConnectionError, match=re.escape(doomed.address)):
        x.std(0).compute()
    assert_array_equal(x[:3000].compute(), SMALL[:3000])


def test_a_server_that_has_lost_its_chunks_is_named(serve, scheduler):
    server = serve()
    x = scatter(SMALL, [server.address], chunks=(1000, 12))
    assert x.sum().compute() == pytest.approx(SMALL.sum())
    session = dask.delayed(attrgetter("link.server.session"))(x.to_delayed()[0, 0]).compute()
    td.connect(server.address, session=session).close(discard=True)
    with pytest.raises(RuntimeError, match=f"gone from {re.escape(server.address)}"):
        x.std(0).compute()
    assert_array_equal(scatter(SMALL, [server.address]).compute(), SMALL)


def test_a_dead_workers_chunks_are_freed_and_made_again(servers, workers):
    eventually(lambda: is_empty(servers))
    x = scatter(SMALL, addresses(servers), chunks=(500, 12), lease=3)
    distributed.wait(x)
    holder = max(workers.has_what().items(), key=lambda each: len(each[1]))[0]
    os.kill(workers.run(os.getpid)[holder], signal.SIGKILL)
    eventually(lambda: holder not in workers.nthreads())
    assert_allclose(x.std(0).compute(), SMALL.std(0))
    del x
    eventually(lambda: is_empty(servers))


def test_tensord_alone_does_not_import_dask(python):
    assert python("-c", "import sys, tensord; print('dask' in sys.modules)") == "False\n"


def test_the_pages_example(python, servers):
    script = "".join(blocks("docs/dask.md", "python"))
    for number, server in enumerate(servers, 1):
        script = script.replace(f"box-{number}:50051", server.address)
    expected = re.findall(r"^print\(.*\)  # (.*)$", script, re.M)
    assert python("-c", script).splitlines() == expected != []
