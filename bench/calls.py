"""The rows for calls and transfers."""

import math
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product

import numpy as np
import python_client
import triton_server
from harness import KEEP_PAGES, MALLOC_SETTINGS, Contender, Harness, short
from libraries import NumPy
from peers import OURS, host_seconds
from prepared import Caller
from workloads import GRAPH_NODES, SMALL_GRAPHS

BARE = {
    "sin": "bare-call",
    "cold sin": "cold bare-call",
    "pipeline": "bare-pipeline",
    "upload": "bare-upload",
    "download": "bare-download",
}


@dataclass
class Row:
    title: str
    unit: str
    # Less is better. NaN for a peer that did not run.
    figures: Mapping[str, float]

    def __str__(self) -> str:
        scale = {"µs": 1e6, "ms": 1e3, "MiB": 2**-20}[self.unit]
        ours = self.figures[OURS]
        cells = [
            f"{name} not run"
            if math.isnan(value)
            else f"{name} {short(value * scale)} ({value / ours:.2f}x)"
            for name, value in self.figures.items()
            if name != OURS
        ]
        return f"| {self.title} | {short(ours * scale)} {self.unit} | {'; '.join(cells)} |"


def call_rows(harness: Harness) -> Iterator[Row]:
    with ExitStack() as stack:
        ours = harness.tensord(stack, {})
        echo = harness.serve(stack, [harness.build / "bin/bench_echo"], KEEP_PAGES)
        triton = triton_server.start(harness, stack)
        pythons = [harness.python_server(stack, env) for env in MALLOC_SETTINGS]
        for title, unit, work, data, repeat, pause in (
            ("sin on 16 elements, there and back", "µs", "sin", "small", 2000, 0),
            ("the same, 1 ms apart", "µs", "sin", "small", 400, 1),
            ("the same, 1 s apart", "µs", "sin", "small", 7, 1000),
            ("the same, 3 s apart", "µs", "sin", "small", 3, 3000),
            ("the same, each after a pass over 64 MiB", "µs", "cold sin", "small", 100, 0),
            ("the same, pipelined on a stream", "µs", "pipeline", "small", 4, 0),
            ("sin on 64 MiB, there and back", "ms", "sin", "a", 8, 0),
            ("Upload of 64 MiB", "ms", "upload", "a", 12, 0),
            ("Download of 64 MiB", "ms", "download", "a", 12, 0),
        ):
            expected = np.load(harness.folder / f"{data}.npy").astype(float)
            servers = [(OURS, ours, work), ("bare gRPC", echo, BARE[work])]
            if work in ("sin", "pipeline") and pause <= 1:
                servers += [("Python server", python, work) for python in pythons]
            if work not in ("upload", "download"):
                expected = np.sin(expected)
            contenders = [
                Contender(
                    name,
                    harness.probe(server, task, data, pause_ms=pause),
                    server is not echo,
                )
                if server
                else Contender(name, lambda _: [])
                for name, server, task in servers
            ]
            if work == "sin" and pause == 0:
                contenders.append(triton_server.contender(harness, triton, data))
            if (work, data) == ("sin", "a"):
                computing = harness.probe(ours, work, data, column=1)
                contenders.append(Contender("tensord's kernel alone", computing))
            yield Row(title, unit, harness.race(contenders, repeat, expected))


def node_rows(harness: Harness) -> Iterator[Row]:
    """Beside NumPy, which runs the same ops one by one in this process."""
    with ExitStack() as stack:
        caller = Caller(stack, harness.tensord(stack, {}).address)
        for workload in SMALL_GRAPHS:
            inputs = workload.make_inputs(0)
            ours = caller.per_node(workload, 0, inputs)
            numpy = NumPy(1, 0).prepare(workload.function, inputs)
            workload.check(caller.result(), numpy())
            samples = [
                (ours().call, min(host_seconds(numpy) for _ in range(5)) / GRAPH_NODES)
                for _ in range(4 * harness.rounds)
            ]
            names, figures = (OURS, "NumPy"), np.median(samples, axis=0)
            yield Row(workload.title, "µs", dict(zip(names, figures, strict=True)))


def crowded_rows(harness: Harness) -> Iterator[Row]:
    """Small calls while another client keeps every core busy with ops of about a second."""
    nodes = (
        f"nodes {{ op: 'sin' inputs {{ name: '{i}' }} outputs: '{i + 1}' }}" for i in range(300)
    )
    long_graph = f"inputs: '0' outputs: '300' {' '.join(nodes)}"
    with ExitStack() as stack:
        ours = harness.tensord(stack, {})
        echo = harness.serve(stack, [harness.build / "bin/bench_echo"], KEEP_PAGES)
        assert echo
        command = harness.probe_command(ours, "cpu", 10**6, 0, long_graph, ["a"])
        hogs = [harness.spawn(stack, command, {}, quiet=False) for _ in range(2)]
        times: dict[str, list[float]] = {OURS: [], "bare gRPC": []}
        for _ in range(harness.rounds):
            for name, server, work in (OURS, ours, "sin"), ("bare gRPC", echo, BARE["sin"]):
                times[name] += harness.probe(server, work, "small", pause_ms=1)(1000)
        assert all(hog.poll() is None for hog in hogs), "the long ops stopped"
    p99 = {name: float(np.percentile(samples, 99)) for name, samples in times.items()}
    yield Row("sin on 16 elements beside long ops, 99th percentile", "ms", p99)


def idle_rows(harness: Harness) -> Iterator[Row]:
    starts = {OURS: harness.tensord, "Python server": harness.python_server}
    seconds: dict[str, list[float]] = {name: [] for name in starts}
    sizes: dict[str, list[float]] = {name: [] for name in starts}
    for _ in range(harness.rounds):
        for name, start in starts.items():
            with ExitStack() as stack:
                server = start(stack, {"CUDA_VISIBLE_DEVICES": ""})
                time.sleep(0.3)
                seconds[name].append(server.start_seconds if server else math.nan)
                sizes[name].append(server.resident_bytes() if server else math.nan)
    for title, unit, samples in ("start until ready", "ms", seconds), ("idle memory", "MiB", sizes):
        yield Row(title, unit, {name: statistics.median(x) for name, x in samples.items()})


def client_counts(harness: Harness) -> Iterator[str]:
    """Each client has a thread and a connection, and makes small calls back to back."""
    yield "| Clients | Server | Calls a second | Of its peak | p50, µs | p99, µs |"
    yield "|---|---|---|---|---|---|"
    with ExitStack() as stack:
        echo = harness.serve(stack, [harness.build / "bin/bench_echo"], KEEP_PAGES)
        assert echo
        servers = {OURS: (harness.tensord(stack, {}), "sin"), "bare gRPC": (echo, BARE["sin"])}
        samples: dict[tuple[str, int], list[list[float]]] = {}
        for _, clients, name in product(range(harness.rounds), (1, 16, 256), servers):
            server, work = servers[name]
            seconds, ends = harness.run_probe(
                server, "cpu", f"{clients}x{work}", ["small"], 8192 // clients
            ).T
            figures = [len(ends) / ends.max(), *np.percentile(seconds, [50, 99])]
            samples.setdefault((name, clients), []).append(figures)
    medians = {key: np.median(each, axis=0) for key, each in samples.items()}
    for (name, clients), (rate, p50, p99) in medians.items():
        peak = max(x[0] for (other, _), x in medians.items() if other == name)
        latencies = f"{p50 * 1e6:,.0f} | {p99 * 1e6:,.0f}"
        yield f"| {clients} | {name} | {rate:,.0f} | {rate / peak:.0%} | {latencies} |"


def report(harness: Harness) -> Iterator[str]:
    random = np.random.default_rng(0)
    for name, count in ("a", 2**24), ("small", 16):
        np.save(harness.folder / name, random.standard_normal(count, dtype=np.float32))
    yield "| Work | tensord | Others (and their figure over tensord's) |\n|---|---|---|"
    for rows in call_rows, node_rows, crowded_rows, idle_rows:
        yield from map(str, rows(harness))
    yield from (str(Row(*row)) for row in python_client.figures(harness, OURS))
    yield ""
    yield from client_counts(harness)
