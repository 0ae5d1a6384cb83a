"""A durable store beside a plain write, and a server's start beside what its state folder holds."""

import os
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from harness import Harness, median_seconds, short, table_head, table_row

import tensord as td

SESSIONS, TENSORS, TENSOR_BYTES = 200, 10, 256 << 10


def _write_and_sync(path: Path, x: Any) -> None:
    with path.open("wb", buffering=0) as file:
        file.write(x.data)
        os.fsync(file.fileno())


def _store_row(harness: Harness, client: td.Client, kibibytes: int) -> str:
    """Each writes a new file, so that neither waits for an old one to be freed."""
    x = np.random.default_rng(0).integers(0, 256, kibibytes << 10, np.uint8)
    resident, paths = td.asarray(x), [harness.folder / str(n) for n in range(1 + harness.rounds)]
    names, files = (path.name for path in paths), iter(paths)
    td.synchronize()
    plain, durable = median_seconds(
        harness,
        {
            "plain": lambda: _write_and_sync(next(files), x),
            "durable": lambda: client.store(next(names), resident),
        },
    ).values()
    client.release(*client.names())
    for path in paths:
        path.unlink()
    os.sync()
    size = f"{kibibytes >> 10} MiB" if kibibytes >> 10 else f"{kibibytes} KiB"
    return table_row(size, short(plain * 1e3), short(durable * 1e3), f"{durable / plain:.2f}")


def _session(number: int) -> str:
    return f"one-of-many-sessions-{number}"


def _start(harness: Harness, folder: Path) -> tuple[float, float]:
    """The seconds until it listens, and those until a first client has read a stored tensor."""
    with ExitStack() as stack:
        server = harness.tensord(stack, {"TENSORD_STATE_DIR": str(folder)})
        start = time.perf_counter()
        with td.connect(server.address, device="cpu", session=_session(0)) as client:
            assert client.load("0").sum() == TENSOR_BYTES
            return server.start_seconds, time.perf_counter() - start


def _fill(harness: Harness, folder: Path, sessions: int) -> None:
    with ExitStack() as stack:
        address = harness.tensord(stack, {"TENSORD_STATE_DIR": str(folder)}).address
        for number in range(sessions):
            with td.connect(address, device="cpu", session=_session(number)) as client:
                for name in range(TENSORS):
                    client.store(str(name), td.ones(TENSOR_BYTES, dtype=td.uint8))


def report(harness: Harness, _only: Sequence[str]) -> Iterator[str]:
    yield from table_head("Size", "Write and sync, ms", "`client.store`, ms", "Ratio")
    with ExitStack() as stack:
        client = stack.enter_context(td.connect(harness.tensord(stack, {}).address, device="cpu"))
        yield from (_store_row(harness, client, size) for size in (4, 1 << 10, 16 << 10, 256 << 10))
    yield ""
    yield from table_head("Stored", "Start until ready, ms", "First load, ms")
    folders = {count: harness.folder / f"state-of-{count}" for count in (1, SESSIONS)}
    for count, folder in folders.items():
        _fill(harness, folder, count)
    turns = [[_start(harness, x) for x in folders.values()] for _ in range(3 * harness.rounds)]
    for count, times in zip(folders, zip(*turns, strict=True), strict=True):
        stored = f"{count * TENSORS:,} tensors, {count * TENSORS * TENSOR_BYTES / 2**20:g} MiB"
        yield table_row(
            stored, *(short(statistics.median(x) * 1e3) for x in zip(*times, strict=True))
        )
