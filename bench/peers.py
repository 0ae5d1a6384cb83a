"""Runs one library's kernels, in a process of its own so that it can have its own malloc settings.

Usage: peers.py DEVICE NAME THREADS FOLDER. Each line of input, "ROW SIZE OPERANDS", is answered
with a line of seconds, which is empty if the library cannot do that or gets it wrong.
"""

import signal
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import libraries
import numpy as np
from libraries import NumPy, Work
from networks import MODELS
from onnx_library import OnnxRuntime
from workloads import BFLOAT16, PRODUCTS, WORKLOADS, Workload

OURS, FROM_PYTHON, COPY = "tensord", "from Python", "copy"
PIPELINED_FROM_PYTHON = "pipelined from Python"
TURN_SECONDS = 0.1
ROWS = [*WORKLOADS, *(row for rows in PRODUCTS.values() for row in rows), *MODELS]

Timer = Callable[[], float]


def host_seconds(work: Work) -> float:
    start = time.perf_counter()
    result = work()
    elapsed = time.perf_counter() - start
    del result  # Freeing it is not part of the time.
    return elapsed


class WarmCopy(NumPy):
    """The floor: a float32 copy of the row's size, on every core, into memory that is in use."""

    def prepare(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Work:
        pool = ThreadPoolExecutor(self.threads)
        parts = [np.array_split(np.full(self.size, x, np.float32), self.threads) for x in (1, 2)]
        return lambda: list(pool.map(np.copyto, *parts))


class DeviceCopy(libraries.PyTorchOnGpu):
    def prepare(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Work:
        arrays = [np.ones(self.size, np.float32)] * 2
        return super().prepare(lambda _, source, target: target.copy_(source), arrays)


LIBRARIES: dict[str, dict[str, type[NumPy]]] = {
    "cpu": {
        FROM_PYTHON: libraries.Tensord,
        COPY: WarmCopy,
        "NumPy": NumPy,
        "PyTorch": libraries.PyTorch,
        "ONNX Runtime": OnnxRuntime,
        "JAX": libraries.Jax,
        "MindSpore": libraries.MindSpore,
    },
    "cuda": {
        COPY: DeviceCopy,
        "PyTorch": libraries.PyTorchOnGpu,
        "torch.compile": libraries.TorchCompile,
        "CuPy": libraries.CuPy,
    },
}


def load(path: Path) -> Any:
    """The format has no bfloat16, which it saves as raw bytes."""
    x = np.load(path)
    return x.view(BFLOAT16) if x.dtype.kind == "V" else x


def check(got: Any, workload: Workload, folder: Path) -> None:
    assert got.flags.c_contiguous or got.size <= 10, "it is a view"
    workload.check(got, np.load(folder / "expected.npy"))


def timer(library: NumPy, workload: Workload, operands: int, folder: Path) -> Timer:
    """Also makes the first call, which warms the library up, and checks its result."""
    work = library.prepare(workload.function, [load(folder / f"{i}.npy") for i in range(operands)])
    # The alarm ends the process, since nothing else can stop a library's loop.
    signal.setitimer(signal.ITIMER_REAL, workload.patience)
    try:
        result = work()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    if not isinstance(library, WarmCopy | DeviceCopy):
        check(library.to_numpy(result), workload, folder)
    return lambda: host_seconds(work) / library.calls


def turn(measure: Timer) -> list[float]:
    """The first of several calls finds the threads asleep, and does not count."""
    times = []
    end = time.perf_counter() + TURN_SECONDS
    while time.perf_counter() < end:
        times.append(measure())
    return times[len(times) > 1 :]


def main() -> None:
    device, name, threads, folder = sys.argv[1:]
    kind = {**LIBRARIES[device], PIPELINED_FROM_PYTHON: libraries.PipelinedTensord}[name]
    current, measure = None, None
    for line in sys.stdin:
        index, size, count = map(int, line.split())
        if current != line:
            current, measure = line, None
            workload = ROWS[index]
            weights = count - len(workload.inputs(size))
            try:
                library = kind(int(threads), size, eager=bool(workload.eager_op), weights=weights)
                measure = timer(library, workload, count, Path(folder))
            except Exception as error:
                if issubclass(kind, libraries.Tensord):
                    raise
                why = str(error).strip().partition("\n")[0][:120]
                print(f"{name} does not run {workload.title}: {why}", file=sys.stderr)
        print(*turn(measure) if measure else [], flush=True)


if __name__ == "__main__":
    main()
