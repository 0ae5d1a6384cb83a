"""Races the libraries on each kernel row, and lays out the result."""

import math
import signal
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import HERE, MALLOC_SETTINGS, Harness, Server, short, table_head, table_row
from libraries import NumPy, Tensord
from peers import COPY, FROM_PYTHON, LIBRARIES, OURS, TURN_SECONDS, check
from workloads import HEADLINE, SIZES, WORKLOADS, Workload

import tensord as td

# After its first turn, a peer that is this much slower than the best peer gets no more.
HOPELESS = 2.5
KERNEL = "its kernels"
NO_PEERS = OURS, KERNEL, FROM_PYTHON, COPY


class Peer:
    """It is stopped between its turns, so that no thread of it spins in another's."""

    def __init__(
        self, harness: Harness, stack: ExitStack, device: str, name: str, env: Mapping[str, str]
    ) -> None:
        self.name = name
        command = [sys.executable, HERE / "peers.py", device, name, harness.threads, harness.folder]
        self.start = partial(harness.spawn, stack, command, {"GLOG_v": "3", **env}, quiet=False)
        self.process = self.start()

    def turn(self, index: int, size: int) -> list[float]:
        if self.process.poll() is not None:
            print(f"{self.name} has died between its turns", file=sys.stderr)
            self.process = self.start()
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        self.process.stdin.write(f"{index} {size}\n")
        line = self.process.stdout.readline()
        if not line:
            print(f"{self.name} crashes on {WORKLOADS[index].title}", file=sys.stderr)
            self.process = self.start()
        elif self.name != FROM_PYTHON:  # Which must keep its session.
            self.process.send_signal(signal.SIGSTOP)
        return [float(word) for word in line.split()]


@dataclass
class Row:
    title: str
    size: int
    # Of the inputs and the result, each once.
    bytes: int
    # By library, without those that did not run.
    seconds: Mapping[str, float]

    @property
    def best_peer(self) -> str | None:
        peers = [name for name in self.seconds if name not in NO_PEERS]
        return min(peers, key=self.seconds.__getitem__, default=None)

    def speed_up_of(self, ours: str) -> float:
        return self.seconds[self.best_peer] / self.seconds[ours] if self.best_peer else math.nan

    @property
    def speed_up(self) -> float:
        return self.speed_up_of(OURS)

    @property
    def of_copy(self) -> float:
        """Its bandwidth over a copy's."""
        copy = 8 * self.size / self.seconds.get(COPY, math.nan)
        return self.bytes / self.seconds[OURS] / copy


def write_inputs(harness: Harness, workload: Workload, size: int) -> list[Any]:
    """Also the expected result, from double precision."""
    inputs = workload.make_inputs(size)
    for i, x in enumerate(inputs):
        np.save(harness.folder / f"{i}.npy", x)
    wide = [
        x.astype(np.promote_types(x.dtype, float)) if x.dtype.kind in "fc" else x for x in inputs
    ]
    np.save(harness.folder / "expected.npy", NumPy(1, size).prepare(workload.function, wide)())
    return inputs


def race(
    harness: Harness, server: Server, device: str, peers: Sequence[Peer], index: int, size: int
) -> Row:
    workload = WORKLOADS[index]
    inputs = write_inputs(harness, workload, size)
    work = workload.eager_op or Tensord(1, size).graph(workload.function, inputs)
    files = [str(i) for i in range(len(inputs))]
    our_turn = partial(harness.run_probe, server, device, f"resident {work}", files)
    repeat = max(2, int(TURN_SECONDS / our_turn(2)[1, 0]))
    result = np.load(harness.folder / "result.npy")
    check(result, workload, harness.folder)

    samples = {peer: peer.turn(index, size) for peer in peers}
    samples = {peer: times for peer, times in samples.items() if times}
    best = min((min(x) for peer, x in samples.items() if peer.name not in NO_PEERS), default=0)
    ours = [our_turn(repeat)[1:]]
    for _ in range(harness.rounds - 1):
        for peer, times in samples.items():
            if peer.name in NO_PEERS or min(times) <= HOPELESS * best:
                times += peer.turn(index, size)
        ours.append(our_turn(repeat)[1:])

    called, computed = np.median(np.concatenate(ours), axis=0)
    seconds = {OURS: called, KERNEL: computed}
    for peer, times in samples.items():  # Of its malloc settings, the better counts.
        seconds[peer.name] = min(statistics.median(times), seconds.get(peer.name, math.inf))
    return Row(workload.title, size, sum(x.nbytes for x in (*inputs, result)), seconds)


def peak_memory(harness: Harness, workload: Workload) -> float:
    """What a fresh server's resident set grows by, over the bytes of the inputs and the result."""
    size = max(SIZES.values())
    with ExitStack() as stack:
        server = harness.tensord(stack, {})
        stack.enter_context(td.connect(server.address, device="cpu"))
        idle = server.resident_bytes()
        # With one seed, the server would compute them once and let them share a buffer.
        inputs = [
            td.random_normal(x.shape, seed=seed, dtype=x.dtype)
            for seed, x in enumerate(workload.inputs(size))
        ]
        td.synchronize()
        result = workload.function(td, *inputs)
        td.synchronize()
        return (server.resident_bytes("VmHWM") - idle) / sum(x.nbytes for x in (*inputs, result))


def means(rows: Sequence[Row]) -> Iterator[str]:
    """A table of the geometric means of the speed-ups."""
    names = [name for name in (OURS, KERNEL, FROM_PYTHON) if name in rows[0].seconds]
    headline = [row for row in rows if any(row.title == each.title for each in HEADLINE)]
    groups = (
        {f"The {len(HEADLINE)} headline rows": headline} if len(headline) == len(HEADLINE) else {}
    )
    groups[f"All {len(rows)} rows"] = list(rows)
    yield from table_head("Geometric mean of the speed-ups", *names)
    for title, group in groups.items():
        logs = ([math.log(row.speed_up_of(name)) for row in group] for name in names)
        yield table_row(title, *(f"{math.exp(statistics.fmean(each)):.2f}" for each in logs))


def draw(rows: Sequence[Row], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    rows = sorted(rows, key=lambda row: row.speed_up)
    figure, axes = pyplot.subplots(figsize=(7, 0.8 + 0.22 * len(rows)), layout="constrained")
    colours = ["tab:blue" if row.speed_up >= 1 else "tab:red" for row in rows]
    bars = axes.barh([x.title for x in rows], [x.speed_up - 1 for x in rows], left=1, color=colours)
    axes.bar_label(bars, [f"{row.speed_up:.2f} × {row.best_peer}" for row in rows], padding=3)
    axes.set(xscale="log", xlabel="tensord's speed over the fastest peer's, at 2^24 elements")
    axes.set_xticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
    axes.set_xlim(min(0.5, rows[0].speed_up / 3), 3 * rows[-1].speed_up)
    axes.minorticks_off()
    axes.margins(y=0.01)
    axes.axvline(1, color="black", linewidth=0.8)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def report(
    harness: Harness,
    device: str,
    chosen: Sequence[int],
    sizes: Sequence[str],
    without: Sequence[str],
    chart: Path | None,
) -> Iterator[str]:
    libraries = [name for name in LIBRARIES[device] if name not in without]
    names = [OURS, KERNEL, *libraries]
    with ExitStack() as stack:
        server = harness.tensord(stack, {})
        stack.enter_context(td.connect(server.address))
        peers = [
            Peer(harness, stack, device, name, {"TENSORD_SERVER": server.address, **malloc})
            for name in libraries
            for malloc in (MALLOC_SETTINGS if device == "cpu" and name not in NO_PEERS else [{}])
        ]
        for label in sizes:
            size = SIZES[label]
            yield from table_head(f"{device}, {label}, ms", *names, "Speed-up", "Of a copy")
            rows = []
            for index in chosen:
                rows.append(row := race(harness, server, device, peers, index, size))
                cells = (short(1e3 * row.seconds[x]) if x in row.seconds else "-" for x in names)
                yield table_row(
                    f"`{row.title}`", *cells, f"{row.speed_up:.2f}", f"{row.of_copy:.0%}"
                )
            yield from ("", *means(rows), "")
            if chart and device == "cpu" and size == max(SIZES.values()):
                draw(rows, chart)
    for workload in (WORKLOADS[i] for i in chosen if WORKLOADS[i].is_chain and device == "cpu"):
        ratio = peak_memory(harness, workload)
        yield f"The peak memory of `{workload.title}` is {ratio:.3f} times its inputs and result."
