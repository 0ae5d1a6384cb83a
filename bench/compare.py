"""Compares the servers of two builds. They take turns call by call, so noise falls on both."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from harness import Harness, Server, short, table_head, table_row
from prepared import Call, Caller, Timing
from workloads import SIZES, SMALL_GRAPHS, WORKLOADS, Input, Workload, flat

SMALL, LARGE = Input((16,)), Input((2**24,))
RESIDENT_SIN = Workload("sin on 16 resident elements", flat(), lambda xp, a: a, eager_op="sin")
# The first calls find fresh memory and sleeping threads.
WARM_UP_CALLS = 2
FEWEST_CALLS = 3
# A process can stay a tenth faster or slower than its twin, so a long row gets fresh servers often.
SECONDS_PER_START = 2


@dataclass(frozen=True)
class Row:
    title: str
    # Gives a call for each server.
    prepare: Callable[[ExitStack, Sequence[Server]], list[Call]]


def resident(
    workload: Workload,
    size: int,
    stack: ExitStack,
    servers: Sequence[Server],
    method: Callable[..., Call] = Caller.resident,
) -> list[Call]:
    inputs = workload.make_inputs(size)
    callers = [Caller(stack, server.address) for server in servers]
    calls = [method(caller, workload, size, inputs) for caller in callers]
    old, new = (caller.result() for caller in callers)
    workload.check(new, old)
    return calls


def moving(
    method: Callable[[Caller, object], Call], x: Input, stack: ExitStack, servers: Sequence[Server]
) -> list[Call]:
    return [method(Caller(stack, server.address), x.make(0)) for server in servers]


def pipelined(harness: Harness, _: ExitStack, servers: Sequence[Server]) -> list[Call]:
    """From the C++ client, since Python cannot send as fast as the server answers."""
    np.save(harness.folder / "small", SMALL.make(0))

    def call(server: Server) -> Timing:
        return Timing(harness.probe(server, "pipeline", "small")(1)[0])

    return [partial(call, server) for server in servers]


def all_rows(harness: Harness, sizes: Sequence[str]) -> list[Row]:
    return [
        Row("sin on 16 elements, there and back", partial(moving, Caller.there_and_back, SMALL)),
        Row("sin on 16 elements, pipelined on a stream", partial(pipelined, harness)),
        Row(RESIDENT_SIN.title, partial(resident, RESIDENT_SIN, 16)),
        Row("sin on 64 MiB, there and back", partial(moving, Caller.there_and_back, LARGE)),
        Row("Upload of 64 MiB", partial(moving, Caller.upload, LARGE)),
        Row("Download of 64 MiB", partial(moving, Caller.download, LARGE)),
        *(Row(x.title, partial(resident, x, 0, method=Caller.per_node)) for x in SMALL_GRAPHS),
        *(
            Row(f"{each.title}, {label}", partial(resident, each, SIZES[label]))
            for label in sizes
            for each in WORKLOADS
        ),
    ]


def alternate(calls: Sequence[Call], seconds: float) -> list[list[Timing]]:
    """Each item has a timing of every call."""
    for call in [*calls] * WARM_UP_CALLS:
        call()
    turns: list[list[Timing]] = []
    end = time.perf_counter() + seconds
    while len(turns) < FEWEST_CALLS or time.perf_counter() < end:
        turns.append([call() for call in calls])
    return turns


def report(new: Harness, old_build: Path, rows: Sequence[Row], seconds: float) -> Iterator[str]:
    titles = "New/old, medians", "New/old, best", "Kernels, medians", "Kernels, best"
    yield from table_head("Work", "Calls", "Old, µs", "New, µs", *titles)
    old = replace(new, build=old_build)
    starts = max(1, math.ceil(seconds / SECONDS_PER_START))
    all_ratios = []
    for row in rows:
        turns = []
        for _ in range(starts):
            with ExitStack() as stack:
                servers = [each.tensord(stack, {}) for each in (old, new)]
                turns += alternate(row.prepare(stack, servers), seconds / starts)
        # Each is indexed by the build, and then by the field of Timing.
        medians, best = np.median(turns, axis=0), np.min(turns, axis=0)
        ratios = [each[1, field] / each[0, field] for field in (0, 1) for each in (medians, best)]
        all_ratios.append(ratios)
        times = (short(1e6 * each) for each in medians[:, 0])
        cells = ("-" if math.isnan(ratio) else f"{ratio:.2f}" for ratio in ratios)
        yield table_row(f"`{row.title}`", str(len(turns)), *times, *cells)
    columns = ([x for x in column if x > 0] for column in zip(*all_ratios, strict=True))
    means = (f"{statistics.geometric_mean(column):.2f}" if column else "-" for column in columns)
    yield table_row("Geometric mean", "", "", "", *means)
