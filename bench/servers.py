"""One Dask array on one, two and three servers: the bytes that move, and each server's work."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np
from harness import Harness, short, table_head, table_row

SHAPE = 1_200_000, 32
CHUNKS = 24


def _standardised(x: Any) -> Any:
    return (x - x.mean(0)) / x.std(0)


def _svd(xp: Any, x: Any) -> Any:
    u, s, _ = xp.linalg.svd(x, full_matrices=False)
    return s * (u * u).sum(0)


# Each takes NumPy or Dask, and the array.
JOBS: dict[str, Callable[[Any, Any], Any]] = {
    "Standardise, then take the maxima": lambda xp, x: _standardised(x).max(0),
    "Gram matrix": lambda xp, x: x.T @ x,
    "Tall SVD, with the norms of U's columns": _svd,
}


class _Watched:
    def __init__(self, harness: Harness, stack: ExitStack) -> None:
        self.server = harness.tensord(stack, {"TENSORD_METRICS_LISTEN": "127.0.0.1:0"})
        assert self.server.process.stdout
        self._metrics = self.server.process.stdout.readline().split()[-1]

    def metric(self, sample: str) -> float:
        with urlopen(f"http://{self._metrics}/metrics") as reply:
            lines = reply.read().decode().splitlines()
        return sum(float(x.split()[-1]) for x in lines if x.startswith(sample))

    def counters(self) -> tuple[float, float, float]:
        """Bytes sent and received, and the processor's seconds."""
        fields = (
            Path(f"/proc/{self.server.process.pid}/stat").read_text().rpartition(")")[2].split()
        )
        seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        sent, received = (self.metric(f"tensord_{x}_bytes_total") for x in ("sent", "received"))
        return sent, received, seconds


def _row(harness: Harness, title: str, values: Any, expected: Any, count: int) -> str:
    # Only this part needs Dask.
    da, scatter = import_module("dask.array"), import_module("tensord.dask").scatter
    with ExitStack() as stack:
        servers = [_Watched(harness, stack) for _ in range(count)]
        addresses = [each.server.address for each in servers]
        x = scatter(values, addresses, chunks=(len(values) // CHUNKS, -1), device="cpu", retries=0)
        held = max(
            x.metric('tensord_memory_used_bytes{device="cpu",use="resident"') for x in servers
        )
        before = np.array([each.counters() for each in servers])
        for _ in range(harness.rounds):
            found = JOBS[title](da, x).compute()
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-6)
        after = np.array([each.counters() for each in servers])
    sent, received, seconds = ((after - before) / harness.rounds).T
    share = f"{sent.sum() / values.nbytes:.3%}"
    traffic = short(received.sum() / 1024), short(sent.sum() / 1024), share
    return table_row(title, str(count), short(held / 2**20), short(seconds.max() * 1e3), *traffic)


def report(harness: Harness, only: Sequence[str]) -> Iterator[str]:
    values = np.random.default_rng(0).standard_normal(SHAPE)
    yield from table_head(
        "Job", "Servers", "Most held by one, MiB", "Most processor time of one, ms",
        "Received by all, KiB", "Sent by all, KiB", "Sent, as a share of the array",
    )  # fmt: skip
    for title, job in JOBS.items():
        if any(text in title for text in only):
            expected = job(np, values)
            yield from (_row(harness, title, values, expected, count) for count in (1, 2, 3))
