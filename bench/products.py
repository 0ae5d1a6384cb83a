"""Matrix products of several shapes and dtypes, beside the libraries and the cores' peak rate."""

import math
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from harness import Harness, short, table_head, table_row
from peers import OURS
from race import KERNEL, Row, means, race, start_peers
from workloads import PRODUCTS, Workload

import tensord as td

PEERS = "NumPy", "PyTorch", "ONNX Runtime", "JAX"


def peak_rates(harness: Harness) -> tuple[str, dict[str, float]]:
    """The instruction set, and the multiply-adds a second by dtype."""
    command = [str(harness.build / "bin/bench_peak"), str(harness.threads)]
    target, single, double = subprocess.check_output(command, text=True).split()
    added_in_float32 = dict.fromkeys(("float32", "float16", "bfloat16"), float(single))
    return target, {**added_in_float32, "float64": float(double)}


def multiply_adds(workload: Workload) -> int:
    a, b = (x.shape for x in (*workload.inputs(0), *workload.weights()))
    return math.prod(a) * (b[-1] if len(b) > 1 else 1)


def report(harness: Harness, only: Sequence[str], without: Sequence[str]) -> Iterator[str]:
    target, peaks = peak_rates(harness)
    rates = (f"{short(peaks[dtype] / 1e9)} billion in {dtype}" for dtype in ("float32", "float64"))
    yield from (f"The cores' peak multiply-adds a second, with {target}: {', '.join(rates)}.", "")
    libraries = [name for name in PEERS if name not in without]
    names = OURS, KERNEL, *libraries
    yield from table_head("Product, ms", *names, "Speed-up", "Of its kernels", "Of the peak")
    groups: dict[str, list[Row]] = {}
    with ExitStack() as stack:
        server = harness.tensord(stack, {})
        stack.enter_context(td.connect(server.address))
        peers = start_peers(harness, stack, server, "cpu", libraries)
        for dtype, workloads in PRODUCTS.items():
            for workload in (x for x in workloads if any(text in x.title for text in only)):
                row = race(harness, server, "cpu", peers, workload)
                groups.setdefault(dtype, []).append(row)
                speed_ups = (f"{row.speed_up_of(name):.2f}" for name in (OURS, KERNEL))
                rate = multiply_adds(workload) / row.seconds[KERNEL]
                share = f"{rate / peaks[dtype]:.0%}" if dtype in peaks else "-"
                yield table_row(row.title, *row.milliseconds(*names), *speed_ups, share)
    if rows := [row for group in groups.values() for row in group]:
        yield from ("", *means({**groups, f"All {len(rows)} rows": rows}, [OURS, KERNEL]))
