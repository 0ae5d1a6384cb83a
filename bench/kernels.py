"""Races the libraries on each kernel row, and lays out the result."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from harness import Harness, table_head, table_row
from peers import FROM_PYTHON, LIBRARIES, OURS, PIPELINED_FROM_PYTHON
from race import KERNEL, PIPELINED, Row, means, race, start_peers
from workloads import HEADLINE, SIZES, WORKLOADS, Workload

import tensord as td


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


def groups(rows: Sequence[Row]) -> dict[str, Sequence[Row]]:
    headline = [row for row in rows if any(row.title == each.title for each in HEADLINE)]
    whole = {f"All {len(rows)} rows": rows}
    if len(headline) < len(HEADLINE):
        return whole
    return {f"The {len(HEADLINE)} headline rows": headline, **whole}


def pipelined(rows: Sequence[Row], label: str) -> Iterator[str]:
    speed_ups = (f"Speed-up, {name.removeprefix('pipelined ')}" for name in PIPELINED)
    yield from table_head(f"cpu, {label}, ms a call", *PIPELINED, "Fastest peer", *speed_ups)
    for row in rows:
        times = row.milliseconds(*PIPELINED, row.best_peer or "")
        yield table_row(f"`{row.title}`", *times, *(f"{row.speed_up_of(x):.2f}" for x in PIPELINED))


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
        extra = [PIPELINED_FROM_PYTHON] * (device == "cpu")
        peers = start_peers(harness, stack, server, device, [*libraries, *extra])
        for label in sizes:
            size = SIZES[label]
            # With larger tensors, the wait between calls hardly matters.
            pipelines = device == "cpu" and size == min(SIZES.values())
            yield from table_head(f"{device}, {label}, ms", *names, "Speed-up", "Of a copy")
            rows = []
            for workload in (WORKLOADS[i] for i in chosen):
                row = race(harness, server, device, peers, workload, size, pipelines=pipelines)
                rows.append(row)
                ratios = f"{row.speed_up:.2f}", f"{row.of_copy:.0%}"
                yield table_row(f"`{row.title}`", *row.milliseconds(*names), *ratios)
            ours = [name for name in (OURS, KERNEL, FROM_PYTHON) if name in names]
            yield from ("", *means(groups(rows), ours), "")
            if pipelines:
                yield from (*pipelined(rows, label), "", *means(groups(rows), PIPELINED), "")
            if chart and device == "cpu" and size == max(SIZES.values()):
                draw(rows, chart)
    for workload in (WORKLOADS[i] for i in chosen if WORKLOADS[i].is_chain and device == "cpu"):
        ratio = peak_memory(harness, workload)
        yield f"The peak memory of `{workload.title}` is {ratio:.3f} times its inputs and result."
