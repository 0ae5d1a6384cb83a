"""Shows how near four kinds of kernel come to the bandwidth of a copy on the first GPU.

It needs no peer: the copy is the driver's own.
"""

import argparse
import ctypes
import os
import statistics
import tempfile
from contextlib import ExitStack
from ctypes import byref, c_float, c_size_t, c_void_p
from pathlib import Path

from harness import Harness, short
from peers import OURS
from race import KERNEL, race
from workloads import WORKLOADS

import tensord as td

TITLES = "sin", "tanh(sin(a)*b+c)*a", "sum of all", "softmax of rows"
COPIES = 100


def copy_seconds(size: int) -> float:
    """Of so many bytes within the GPU, between events, as the server times its kernels."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if error := getattr(driver, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUresult {error}")

    device, milliseconds = ctypes.c_int(), c_float()
    context, stream, start, end, source, target = (c_void_p() for _ in range(6))
    call("cuInit", 0)
    call("cuDeviceGet", byref(device), 0)
    call("cuDevicePrimaryCtxSetFlags_v2", device, 4)  # CU_CTX_SCHED_BLOCKING_SYNC
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuStreamCreate", byref(stream), 0)
    for event, buffer in (start, source), (end, target):
        call("cuEventCreate", byref(event), 0)
        call("cuMemAllocAsync", byref(buffer), c_size_t(size), stream)
    times = []
    for _ in range(COPIES):
        call("cuEventRecord", start, stream)
        call("cuMemcpyDtoDAsync_v2", target, source, c_size_t(size), stream)
        call("cuEventRecord", end, stream)
        call("cuStreamSynchronize", stream)
        call("cuEventElapsedTime_v2", byref(milliseconds), start, end)
        times.append(milliseconds.value / 1e3)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds bin/")
    # An operand is then several times the largest L2 cache.
    parser.add_argument("--power", type=int, default=26, help="of two: the elements of an operand")
    arguments = parser.parse_args()
    size = 2**arguments.power
    copied = copy_seconds(4 * size)
    ceiling = 8 * size / copied
    print(f"| 2^{arguments.power} float32 | Kernels, µs | GB/s | Of a copy | Whole call, µs |")
    print("|---|---|---|---|---|")
    print(f"| copy | {short(copied * 1e6)} | {short(ceiling / 1e9)} | 100% | |", flush=True)
    workloads = {workload.title: workload for workload in WORKLOADS}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        harness = Harness(arguments.build, Path(folder), len(os.sched_getaffinity(0)), rounds=1)
        server = harness.tensord(stack, {})
        stack.enter_context(td.connect(server.address))
        for title in TITLES:
            row = race(harness, server, "cuda", [], workloads[title], size)
            computed, called = (short(row.seconds[name] * 1e6) for name in (KERNEL, OURS))
            rate = row.bytes / row.seconds[KERNEL]
            cells = f"`{title}`", computed, short(rate / 1e9), f"{rate / ceiling:.0%}", called
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
