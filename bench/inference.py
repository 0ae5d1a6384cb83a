"""ONNX models called from Triton's Python client, beside ONNX Runtime in the caller's process."""

import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import triton_server
from harness import Harness, Server, short, table_head, table_row
from onnx_files import MODELS, Inputs, Model
from peers import OURS, host_seconds

PEER, TRITON = "ONNX Runtime", "Triton"
TURN_SECONDS = 0.3
SESSION = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = {threads}
def load():
    return onnxruntime.InferenceSession({file!r}, options)
"""
IN_TRITON = """
class TritonPythonModel:
    def initialize(self, _):
        self.session = load()

    def execute(self, requests):
        (request,) = requests
        (y,) = self.session.run(None, {x.name(): x.as_numpy() for x in request.inputs()})
        return [triton.InferenceResponse([triton.Tensor(self.session.get_outputs()[0].name, y)])]
"""
# Says when it has imported, and when it has loaded.
LOADING = """
print("imported", flush=True)
input()
session = load()
print("loaded", flush=True)
input()
"""

Call = Callable[[Inputs], Any]


def session_source(harness: Harness, model: Model) -> str:
    return SESSION.format(threads=harness.threads, file=str(model.file))


def ports_of(session: Any) -> str:
    types = {"tensor(float)": "TYPE_FP32", "tensor(int64)": "TYPE_INT64"}
    return "\n".join(
        f'{kind} {{ name: "{x.name}" data_type: {types[x.type]} dims: {[-1] * len(x.shape)} }}'
        for kind, ports in (("input", session.get_inputs()), ("output", session.get_outputs()))
        for x in ports
    )


def caller(stack: ExitStack, server: Server, model: Model, output: str) -> Call:
    """From arrays to an array, once the server is ready."""
    import tritonclient.grpc
    from tritonclient.utils import InferenceServerException, np_to_triton_dtype

    client = stack.enter_context(tritonclient.grpc.InferenceServerClient(server.address))
    while server.process.poll() is None:
        try:
            if client.is_model_ready(model.name):
                break
        except InferenceServerException:
            time.sleep(0.2)

    def call(inputs: Inputs) -> Any:
        tensors = [
            tritonclient.grpc.InferInput(
                name, x.shape, np_to_triton_dtype(x.dtype)
            ).set_data_from_numpy(x)
            for name, x in inputs.items()
        ]
        return client.infer(model.name, tensors).as_numpy(output)

    return call


def turn(work: Callable[[], object]) -> list[float]:
    """The first call finds the threads asleep, and does not count."""
    time.sleep(0.1)  # Lets the last one's threads stop spinning.
    work()
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        times.append(host_seconds(work))
    return times


def rows(harness: Harness, model: Model) -> Iterator[tuple[str, dict[str, float], float]]:
    """Each one's title, seconds by contender, and the relative error of our result."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = harness.threads
    session = onnxruntime.InferenceSession(model.file, options)
    output = session.get_outputs()[0].name
    with ExitStack() as stack:
        source = session_source(harness, model) + IN_TRITON
        servers = {
            OURS: harness.tensord(stack, {}, f"--models={model.folder}", "--preload-device=cpu"),
            TRITON: triton_server.start(harness, stack, model.name, ports_of(session), source),
        }
        calls: dict[str, Call] = {PEER: lambda inputs: session.run(None, inputs)[0]}
        calls |= {name: caller(stack, x, model, output) for name, x in servers.items() if x}
        for size in model.sizes:
            works = {name: partial(call, model.inputs(*size)) for name, call in calls.items()}
            want = works[PEER]()
            errors = {x: np.linalg.norm(works[x]() - want) / np.linalg.norm(want) for x in works}
            assert all(error < model.tolerance for error in errors.values()), errors
            times: dict[str, list[float]] = {name: [] for name in works}
            for _ in range(harness.rounds):
                for name, work in works.items():
                    times[name] += turn(work)
            seconds = {name: statistics.median(each) for name, each in times.items()}
            yield f"{model.name}, {' x '.join(map(str, size))}", seconds, float(errors[OURS])


def load_with_ours(harness: Harness, model: Model) -> Sequence[float]:
    """The seconds, the bytes kept and the bytes at the peak, beyond those of an empty server."""
    with ExitStack() as stack:
        empty = harness.tensord(stack, {})
        full = harness.tensord(stack, {}, f"--models={model.folder}", "--preload-device=cpu")
        sizes = (full.resident_bytes(x) - empty.resident_bytes() for x in ("VmRSS", "VmHWM"))
        return full.start_seconds - empty.start_seconds, *sizes


def load_with_peer(harness: Harness, model: Model) -> Sequence[float]:
    with ExitStack() as stack:
        command = [sys.executable, "-c", session_source(harness, model) + LOADING]
        peer = harness.serve(stack, command, {})
        assert peer and peer.process.stdin and peer.process.stdout
        before, start = peer.resident_bytes(), time.perf_counter()
        peer.process.stdin.write("\n")
        assert peer.process.stdout.readline()
        seconds = time.perf_counter() - start
        return seconds, *(peer.resident_bytes(x) - before for x in ("VmRSS", "VmHWM"))


def loading_row(harness: Harness, model: Model) -> str:
    loads = load_with_ours, load_with_peer
    samples = [[load(harness, model) for load in loads] for _ in range(harness.rounds)]
    figures = np.median(samples, axis=0) * [1e3, 2**-20, 2**-20]
    stored = sum(file.stat().st_size for file in model.file.parent.iterdir()) / 2**20
    return table_row(model.name, short(stored), *(" / ".join(map(short, x)) for x in figures.T))


def report(harness: Harness, only: Sequence[str]) -> Iterator[str]:
    chosen = [model for model in MODELS if any(text in model.name for text in only)]
    for model in chosen:
        model.fetch()
    names = OURS, PEER, TRITON
    yield from table_head("A whole call, ms", *names, "Speed-up", "Over Triton", "Difference")
    speed_ups = []
    for model in chosen:
        for title, seconds, error in rows(harness, model):
            times = (short(1e3 * seconds[x]) if x in seconds else "-" for x in names)
            speed_ups.append([seconds.get(x, math.nan) / seconds[OURS] for x in (PEER, TRITON)])
            yield table_row(title, *times, *(f"{x:.2f}" for x in speed_ups[-1]), f"{error:.0e}")
    means = np.exp(np.log(speed_ups).mean(axis=0))
    yield table_row("Geometric mean", "", "", "", *(f"{x:.2f}" for x in means), "")
    yield ""
    titles = "Files, MiB", "Time, ms", "Memory, MiB", "At the peak, MiB"
    yield from table_head(f"Loading, {OURS} / {PEER}", *titles)
    yield from (loading_row(harness, model) for model in chosen)
