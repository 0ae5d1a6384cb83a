"""Runs one library's kernels, in a process of its own so that it can have its own malloc settings.

Usage: peers.py DEVICE NAME THREADS FOLDER. Each line of input, "WORKLOAD SIZE", is answered with a
line of seconds, which is empty if the library cannot do that or gets it wrong.
"""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import libraries
import numpy as np
from libraries import NumPy, Work
from onnx_library import OnnxRuntime
from workloads import WORKLOADS, Workload

OURS, FROM_PYTHON, COPY = "tensord", "from Python", "copy"
TURN_SECONDS = 0.1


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


def check(got: Any, workload: Workload, folder: Path) -> None:
    assert got.flags.c_contiguous or got.size <= 10, "it is a view"
    workload.check(got, np.load(folder / "expected.npy"))


def timer(library: NumPy, workload: Workload, folder: Path) -> Callable[[], float]:
    """Also makes the first call, which warms the library up, and checks its result."""
    count = len(workload.inputs(library.size))
    work = library.prepare(workload.function, [np.load(folder / f"{i}.npy") for i in range(count)])
    result = work()
    if not isinstance(library, WarmCopy | DeviceCopy):
        check(library.to_numpy(result), workload, folder)
    return partial(host_seconds, work)


def turn(measure: Callable[[], float]) -> list[float]:
    """The first of several calls finds the threads asleep, and does not count."""
    times = []
    end = time.perf_counter() + TURN_SECONDS
    while time.perf_counter() < end:
        times.append(measure())
    return times[len(times) > 1 :]


def main() -> None:
    device, name, threads, folder = sys.argv[1:]
    current, measure = None, None
    for line in sys.stdin:
        index, size = map(int, line.split())
        if current != line:
            current, measure = line, None
            workload = WORKLOADS[index]
            try:
                library = LIBRARIES[device][name](int(threads), size, eager=bool(workload.eager_op))
                measure = timer(library, workload, Path(folder))
            except Exception as error:
                if name == FROM_PYTHON:
                    raise
                why = str(error).strip().partition("\n")[0][:120]
                print(f"{name} does not run {workload.title}: {why}", file=sys.stderr)
        print(*turn(measure) if measure else [], flush=True)


if __name__ == "__main__":
    main()
