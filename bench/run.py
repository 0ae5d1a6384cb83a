"""Measures tensord beside its peers and its floors. docs/benchmarks.md gives the method."""

import argparse
import math
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import python_client
from harness import KEEP_PAGES, MALLOC_SETTINGS, Contender, Harness
from peers import CPU_PEERS, GPU_PEERS
from workloads import WORKLOADS

LARGE = 2**24
OURS = "tensord"
IN_PLACE = "tensord, over its input"
BARE = {
    "sin": "bare-call",
    "pipeline": "bare-pipeline",
    "upload": "bare-upload",
    "download": "bare-download",
}


def short(figure: float) -> str:
    return f"{figure:.0f}" if figure >= 100 else f"{figure:.3g}"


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


def kernel_rows(harness: Harness, device: str) -> Iterator[Row]:
    on_cpu = device == "cpu"
    names = list(CPU_PEERS if on_cpu else GPU_PEERS)
    with ExitStack() as stack:
        server = harness.tensord(stack, {})
        peers = [
            (name, harness.peer(stack, name, env))
            for name in names
            for env in (MALLOC_SETTINGS if on_cpu else [{}])
        ]
        for index, workload in enumerate(WORKLOADS):
            contenders = []
            for name, keep_inputs in (OURS, True), (IN_PLACE, False):
                graph = workload.as_graph(keep_inputs=keep_inputs)
                probe = harness.probe(server, device, graph, workload.inputs, computed=True)
                contenders.append(Contender(name, probe))
            for name, measure in peers:
                contenders.append(Contender(name, partial(measure, index), name != names[0]))
            inputs = [np.load(harness.folder / f"{x}.npy").astype(float) for x in workload.inputs]
            figures = harness.race(contenders, 8, workload.function(np, *inputs))
            yield Row(
                f"{workload.title}, 2^24 float32, {device}", "ms" if on_cpu else "µs", figures
            )


def call_rows(harness: Harness) -> Iterator[Row]:
    with ExitStack() as stack:
        ours = harness.tensord(stack, {})
        echo = harness.serve(stack, [harness.build / "bin/bench_echo"], KEEP_PAGES)
        pythons = [harness.python_server(stack, env) for env in MALLOC_SETTINGS]
        for title, unit, work, data, repeat, pause in (
            ("sin on 16 elements, there and back", "µs", "sin", "small", 2000, 0),
            ("the same, 1 ms apart", "µs", "sin", "small", 400, 1),
            ("the same, pipelined on a stream", "µs", "pipeline", "small", 4, 0),
            ("sin on 64 MiB, there and back", "ms", "sin", "a", 8, 0),
            ("Upload of 64 MiB", "ms", "upload", "a", 12, 0),
            ("Download of 64 MiB", "ms", "download", "a", 12, 0),
        ):
            expected = np.load(harness.folder / f"{data}.npy").astype(float)
            servers = [(OURS, ours, work), ("bare gRPC", echo, BARE[work])]
            if work in ("sin", "pipeline"):
                servers += [("Python server", python, work) for python in pythons]
                expected = np.sin(expected)
            contenders = [
                Contender(
                    name,
                    harness.probe(server, "cpu", task, [data], computed=False, pause_ms=pause),
                    server is not echo,
                )
                if server
                else Contender(name, lambda _: [])
                for name, server, task in servers
            ]
            yield Row(title, unit, harness.race(contenders, repeat, expected))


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
                times[name] += harness.probe(
                    server, "cpu", work, ["small"], computed=False, pause_ms=1
                )(1000)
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


def describe_server(harness: Harness) -> list[str]:
    """A line per device."""
    with ExitStack() as stack:
        address = harness.tensord(stack, {}).address
        info = subprocess.check_output([harness.build / "bin/tensorctl", "info", "-s", address])
    return [line.strip().split(";")[0] for line in info.decode().splitlines() if "in use" in line]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds bin/ and share/")
    parser.add_argument("--rounds", type=int, default=7, help="turns that each contender gets")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        harness = Harness(arguments.build, Path(folder), arguments.threads, arguments.rounds)
        random = np.random.default_rng(0)
        for name, count in ("a", LARGE), ("b", LARGE), ("c", LARGE), ("small", 16):
            np.save(harness.folder / name, random.standard_normal(count, dtype=np.float32))
        devices = describe_server(harness)
        rows = list(kernel_rows(harness, "cpu"))
        if len(devices) > 1:
            rows += kernel_rows(harness, "cuda")
        rows += [*call_rows(harness), *crowded_rows(harness), *idle_rows(harness)]
        rows += (Row(*row) for row in python_client.figures(harness, OURS))

    print("", *devices, sep="\n")
    if len(devices) == 1:
        print("GPU: none, so not measured")
    print("\n| Work | tensord | Others (and their figure over tensord's) |\n|---|---|---|")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
