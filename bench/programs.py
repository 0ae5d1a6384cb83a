"""Whole programs as people write them, with no decorator, beside NumPy and Numba."""

import importlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from harness import HERE, Harness, Server, median_seconds, short, table_head, table_row
from prepared import Caller
from workloads import Input, Workload

import tensord as td

STEPS = 20
ROUND_TRIP, UPLOAD_ROUND_TRIP = 0.010, 0.020
UPLOAD_BYTES = 256 << 20
SMALL_OPS = 50_000


def five_points(xp: Any, a: Any) -> Any:
    a, b = a.copy(), a.copy()
    for _ in range(STEPS // 2):
        b[1:-1, 1:-1] = 0.25 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])
        a[1:-1, 1:-1] = 0.25 * (b[:-2, 1:-1] + b[2:, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:])
    return a


def seven_points(xp: Any, u: Any) -> Any:
    u = u.copy()
    for _ in range(STEPS):
        along_x = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1]
        along_y = u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        along_z = u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        u[1:-1, 1:-1, 1:-1] += 0.1 * (along_x + along_y + along_z - 6.0 * u[1:-1, 1:-1, 1:-1])
    return u


def pendulums(xp: Any, angle: Any, speed: Any) -> Any:
    for _ in range(STEPS):
        speed = speed - 0.01 * (xp.sin(angle) + 0.1 * speed)
        angle = angle + 0.01 * speed
    return angle


def training(xp: Any, x: Any, y: Any, w1: Any, w2: Any, report: Any = None) -> Any:
    w1, w2 = w1 * 0.05, w2 * 0.05
    for _ in range(STEPS):
        hidden = xp.tanh(x @ w1)
        error = (hidden @ w2 - y) / x.shape[0]
        if report is not None:
            report((error * error).sum())
        w1 -= 0.01 * (x.T @ ((error @ w2.T) * (1 - hidden * hidden)))
        w2 -= 0.01 * (hidden.T @ error)
    return w1


def kmeans(xp: Any, points: Any) -> Any:
    centres = points[:16]
    for _ in range(STEPS // 2):
        distances = (centres * centres).sum(axis=1) - 2 * (points @ centres.T)
        members = (xp.argmin(distances, axis=1)[:, None] == xp.arange(16)).astype(points.dtype)
        centres = (members.T @ points) / members.sum(axis=0)[:, None]
    return centres


def asian_option(xp: Any, start: Any) -> Any:
    """Each library draws its own numbers, so the results agree only as estimates."""
    price, total = xp.exp(0.01 * start), 0
    for step in range(STEPS):
        if xp is np:
            noise = np.random.default_rng(step).standard_normal(price.shape)
        else:
            noise = xp.random_normal(price.shape, seed=step)
        price = price * xp.exp(0.001 + 0.05 * noise)
        total = total + price
    return xp.maximum(total / STEPS - 1, 0).mean()


@dataclass(frozen=True)
class Program:
    title: str
    function: Callable[..., Any]
    shapes: Sequence[tuple[int, ...]]
    # Numba compiles the same source, where that is in its subset of NumPy.
    suits_numba: bool = False
    is_one_graph: bool = True
    tolerance: float = 1e-9

    @property
    def workload(self) -> Workload:
        inputs = [Input(shape, "float64") for shape in self.shapes]
        return Workload(self.title, lambda _: inputs, self.function, self.tolerance)


NETWORK = (4096, 256), (4096, 16), (256, 256), (256, 16)
PROGRAMS = [
    Program("Five-point stencil, 2048²", five_points, [(2048, 2048)], suits_numba=True),
    Program("The same, 350²", five_points, [(350, 350)], suits_numba=True),
    Program("Seven-point stencil, 162³", seven_points, [(162, 162, 162)], suits_numba=True),
    Program("The same, 40³", seven_points, [(40, 40, 40)], suits_numba=True),
    Program("Pendulums, 2^22", pendulums, [(2**22,)] * 2, suits_numba=True),
    Program("Monte Carlo option, 2^22 paths", asian_option, [(2**22,)], tolerance=5e-3),
    Program("k-means, 262,144 x 16", kmeans, [(2**18, 16)], tolerance=1e-6),
    Program("Training loop", training, NETWORK),
    Program("The same, reading the loss", partial(training, report=float), NETWORK, False, False),
]


def relayed(harness: Harness, stack: ExitStack, server: Server, round_trip: float) -> str:
    command = [sys.executable, HERE.parent / "tests/python/relay.py", server.address, round_trip]
    relay = harness.serve(stack, command, {})
    assert relay
    return relay.address


def on_server(client: td.Client, program: Program, inputs: Sequence[Any]) -> Callable[[], Any]:
    arrays = [td.asarray(x, device=client.device) for x in inputs]

    def work() -> Any:
        result = program.function(td, *arrays)
        client.synchronize()
        return result

    return work


def row(harness: Harness, program: Program) -> str:
    workload = program.workload
    inputs = workload.make_inputs(0)
    works: dict[str, Callable[[], Any]] = {"NumPy": partial(program.function, np, *inputs)}
    expected = np.asarray(works["NumPy"]())
    if program.suits_numba:
        numba = importlib.import_module("numba")
        compiled = numba.njit(program.function, parallel=True)
        works["Numba"] = partial(numba.njit(lambda arrays: compiled(np, *arrays)), tuple(inputs))
    with ExitStack() as stack:
        server = harness.tensord(stack, {})
        if program.is_one_graph:
            works["graph"] = Caller(stack, server.address).resident(workload, 0, inputs)
        client = stack.enter_context(td.connect(server.address, device="cpu"))
        works["ours"] = on_server(client, program, inputs)
        for name in works.keys() - {"graph"}:
            workload.check(np.asarray(works[name]()), expected)
        seconds = median_seconds(harness, works)
        client.close()

        client = stack.enter_context(
            td.connect(relayed(harness, stack, server, ROUND_TRIP), device="cpu")
        )
        distant = on_server(client, program, inputs)
        seconds |= median_seconds(harness, {"relayed": distant})
        before = client.stats().round_trips
        distant()
        round_trips = client.stats().round_trips - before
    names = "NumPy", "Numba", "ours", "graph", "relayed"
    times = (short(seconds[name] * 1e3) if name in seconds else "-" for name in names)
    over_graph = f"{seconds['ours'] / seconds['graph']:.2f}" if "graph" in seconds else "-"
    speed_up = f"{seconds['NumPy'] / seconds['ours']:.1f}"
    return table_row(program.title, *times, str(round_trips), speed_up, over_graph)


SMALL = "x + y", "sin(x)", "x.sum(axis=0)", "x[1:] + y[:-1]"


def small_rows(harness: Harness) -> Iterator[str]:
    yield from table_head(
        "On 16 elements, µs", "NumPy", "Recording", "In all", "Recording / NumPy", "In all / NumPy"
    )
    with ExitStack() as stack:
        stack.enter_context(td.connect(harness.tensord(stack, {}).address, device="cpu"))
        for code in SMALL:
            loop = compile(f"for _ in range({SMALL_OPS}): z = {code}", code, "exec")
            samples = []
            for xp in [np, td] * (1 + harness.rounds):
                names = {"sin": xp.sin, "x": xp.ones(16), "y": xp.ones(16)}
                start = np.array([time.thread_time(), time.perf_counter()])
                exec(loop, names)
                td.synchronize()
                samples.append((time.thread_time(), time.perf_counter()) - start)
            numpy = np.median(samples[2::2], axis=0)[1]
            ours = np.median(samples[3::2], axis=0)
            times = (short(1e6 * each / SMALL_OPS) for each in (numpy, *ours))
            yield table_row(f"`{code}`", *times, *(f"{each / numpy:.1f}" for each in ours))


def upload_rows(harness: Harness) -> Iterator[str]:
    """The peer is one stream to a server whose windows grow, which no budget bounds."""
    x = np.zeros(UPLOAD_BYTES, np.uint8)
    with ExitStack() as stack:
        ours, growing = (
            relayed(harness, stack, harness.tensord(stack, env), UPLOAD_ROUND_TRIP)
            for env in ({}, {"TENSORD_GROW_WINDOWS": "1"})
        )
        one_stream = Caller(stack, growing).upload(x)
        stack.enter_context(td.connect(ours, device="cpu"))
        seconds = median_seconds(harness, {"ours": lambda: td.asarray(x), "peer": one_stream})
    yield from table_head("Upload, ms", "Default flags", "`--grow-windows`, one stream", "Ratio")
    times = (short(1e3 * each) for each in seconds.values())
    yield table_row(
        "256 MiB, 20 ms a round trip", *times, f"{seconds['ours'] / seconds['peer']:.2f}"
    )


def report(harness: Harness, only: Sequence[str]) -> Iterator[str]:
    yield from table_head(
        "float64, ms", "NumPy", "Numba", "tensord", "As one graph", "10 ms away", "Round trips",
        "Speed-up", "Over one graph",
    )  # fmt: skip
    for program in PROGRAMS:
        if any(text in program.title for text in only):
            yield row(harness, program)
    for title, rows in ("16 elements", small_rows), ("Upload", upload_rows):
        if any(text in title for text in only):
            yield ""
            yield from rows(harness)
