"""Races tensord against the libraries on a row, and sums up rows."""

import math
import signal
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from harness import HERE, MALLOC_SETTINGS, Harness, Server, short, table_head, table_row
from libraries import NumPy, Tensord
from peers import COPY, FROM_PYTHON, OURS, PIPELINED_FROM_PYTHON, ROWS, TURN_SECONDS, check, load
from workloads import BFLOAT16, Workload

# After its first turn, a peer that is this much slower than the best peer gets no more.
HOPELESS = 2.5
KERNEL = "its kernels"
PIPELINED_FROM_CPP = "pipelined from C++"
PIPELINED = PIPELINED_FROM_CPP, PIPELINED_FROM_PYTHON
NO_PEERS = OURS, KERNEL, FROM_PYTHON, COPY, *PIPELINED


class Peer:
    """It is stopped between its turns, so that no thread of it spins in another's."""

    def __init__(
        self, harness: Harness, stack: ExitStack, device: str, name: str, env: Mapping[str, str]
    ) -> None:
        self.name = name
        command = [sys.executable, HERE / "peers.py", device, name, harness.threads, harness.folder]
        self.start = partial(harness.spawn, stack, command, {"GLOG_v": "3", **env}, quiet=False)
        self.process = self.start()

    @property
    def has_timed_out(self) -> bool:
        return self.process.returncode == -signal.SIGALRM

    def turn(self, workload: Workload, size: int, operands: int) -> list[float]:
        if self.process.poll() is not None:
            if not self.has_timed_out:
                print(f"{self.name} has died", file=sys.stderr)
            self.process = self.start()
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        self.process.stdin.write(f"{ROWS.index(workload)} {size} {operands}\n")
        line = self.process.stdout.readline()
        if not line:
            self.process.wait()
            fault = "is too slow" if self.has_timed_out else "crashes"
            print(f"{self.name} {fault} on {workload.title}", file=sys.stderr)
        elif self.name not in (FROM_PYTHON, PIPELINED_FROM_PYTHON):  # They must keep a session.
            self.process.send_signal(signal.SIGSTOP)
        return [float(word) for word in line.split()]


def start_peers(
    harness: Harness, stack: ExitStack, server: Server, device: str, names: Sequence[str]
) -> list[Peer]:
    return [
        Peer(harness, stack, device, name, {"TENSORD_SERVER": server.address, **malloc})
        for name in names
        for malloc in (MALLOC_SETTINGS if device == "cpu" and name not in NO_PEERS else [{}])
    ]


@dataclass
class Row:
    title: str
    size: int
    # Of the inputs and the result, each once.
    bytes: int
    # By library, without those that did not run.
    seconds: Mapping[str, float]

    def milliseconds(self, *names: str) -> list[str]:
        return [short(1e3 * self.seconds[x]) if x in self.seconds else "-" for x in names]

    @property
    def best_peer(self) -> str | None:
        peers = [name for name in self.seconds if name not in NO_PEERS]
        return min(peers, key=self.seconds.__getitem__, default=None)

    def speed_up_of(self, ours: str) -> float:
        return self.seconds.get(self.best_peer or "", math.nan) / self.seconds.get(ours, math.nan)

    @property
    def speed_up(self) -> float:
        return self.speed_up_of(OURS)

    @property
    def of_copy(self) -> float:
        """Its bandwidth over a copy's."""
        copy = 8 * self.size / self.seconds.get(COPY, math.nan)
        return self.bytes / self.seconds[OURS] / copy


def in_double_precision(x: Any) -> Any:
    """Other integers than int8 are indices or pixels."""
    if x.dtype.kind == "c":
        return x.astype(complex)
    return x.astype(float) if x.dtype.kind == "f" or x.dtype in (BFLOAT16, np.int8) else x


def write_inputs(harness: Harness, workload: Workload, size: int) -> list[Any]:
    """Also the expected result."""
    inputs = workload.make_inputs(size)
    for i, x in enumerate(inputs):
        np.save(harness.folder / f"{i}.npy", x)
    wide = list(map(in_double_precision, inputs))
    np.save(harness.folder / "expected.npy", NumPy(1, size).prepare(workload.function, wide)())
    return inputs


def race(
    harness: Harness,
    server: Server,
    device: str,
    peers: Sequence[Peer],
    workload: Workload,
    size: int = 0,
    *,
    pipelines: bool = False,
) -> Row:
    inputs = write_inputs(harness, workload, size)
    work = workload.eager_op or Tensord(1, size).graph(workload.function, inputs)
    files = [str(i) for i in range(len(inputs))]

    def our_turn(repeat: int, how: str = "resident") -> Any:
        return harness.run_probe(server, device, f"{how} {work}", files, repeat)

    # A weight is packed during its first calls.
    cold = 1 if len(inputs) == len(workload.inputs(size)) else 2
    repeat = cold + max(1, int(TURN_SECONDS / our_turn(cold + 1)[-1, 0]))
    result = load(harness.folder / "result.npy")
    check(result, workload, harness.folder)

    ours, in_a_row, too_slow = [], [], set()
    samples: dict[Peer, list[float]] = {}
    racing = [peer for peer in peers if pipelines or peer.name not in PIPELINED]
    for _ in range(harness.rounds):
        for peer in racing:
            if peer.name in too_slow:  # With malloc's other setting.
                continue
            if times := peer.turn(workload, size, len(inputs)):
                samples.setdefault(peer, []).extend(times)
            elif peer.has_timed_out:
                too_slow.add(peer.name)
        best = min((min(x) for peer, x in samples.items() if peer.name not in NO_PEERS), default=0)
        racing = [p for p, x in samples.items() if p.name in NO_PEERS or min(x) <= HOPELESS * best]
        ours.append(our_turn(repeat)[cold:])
        if pipelines:
            in_a_row += list(our_turn(max(1, repeat // 100), "pipelined resident")[:, 0])

    called, computed = np.median(np.concatenate(ours), axis=0)
    seconds = {OURS: called, KERNEL: computed}
    if pipelines:
        check(load(harness.folder / "result.npy"), workload, harness.folder)
        seconds[PIPELINED_FROM_CPP] = statistics.median(in_a_row)
    for peer, times in samples.items():  # Of its malloc settings, the better counts.
        seconds[peer.name] = min(statistics.median(times), seconds.get(peer.name, math.inf))
    return Row(workload.title, size, sum(x.nbytes for x in (*inputs, result)), seconds)


def means(groups: Mapping[str, Sequence[Row]], names: Sequence[str]) -> Iterator[str]:
    """A table of the geometric means of the speed-ups, each with its lowest row."""

    def cell(rows: Sequence[Row], name: str) -> str:
        lowest, title = min((row.speed_up_of(name), row.title) for row in rows)
        mean = math.exp(statistics.fmean(math.log(row.speed_up_of(name)) for row in rows))
        return f"{mean:.2f} (`{title}`: {lowest:.2f})"

    yield from table_head("Geometric mean of the speed-ups (the lowest row)", *names)
    for title, rows in groups.items():
        yield table_row(title, *(cell(rows, name) for name in names))
