"""Measures tensord beside its peers and its floors, or beside another build of itself.

docs/benchmarks.md gives the method.
"""

import argparse
import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import calls
import cliffs
import compare
import inference
import kernels
import models
import numerics
import page
import products
import programs
import servers
import storage
from harness import Harness
from peers import LIBRARIES
from workloads import SIZES, WORKLOADS


def parse_arguments() -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0))
    peers = sorted({name for names in LIBRARIES.values() for name in names})
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("build", type=Path, help="the folder that holds bin/ and share/")
    add("part", nargs="?", choices=[*page.PACKAGES, "compare"], help="default: all but compare")
    add("old", nargs="?", type=Path, help="for compare: the other build's folder")
    add("--only", nargs="+", default=[""], help="rows, by part of the title; not for calls")
    add("--device", choices=["cpu", "cuda"], help="for the kernels; default: both")
    add("--sizes", nargs="+", choices=SIZES, default=[*SIZES], help="of the kernel rows")
    add("--without", nargs="+", choices=peers, default=[], help="peers to leave out")
    add("--rounds", type=int, default=5, help="turns that each contender gets")
    add("--seconds", type=float, default=2, help="for compare: how long each row is timed")
    add("--threads", type=int, default=cores, help="default: one per core")
    add("--publish", action="store_true", help="rewrite the tables and chart of docs/benchmarks.md")
    arguments = parser.parse_args()
    comparing = arguments.part == "compare"
    if comparing != bool(arguments.old):
        parser.error("the other build's folder goes with compare, and compare needs it")
    if comparing and not (arguments.old / "bin/tensord").exists():
        parser.error(f"{arguments.old.absolute()} has no bin/tensord")
    if comparing and arguments.device == "cuda":
        parser.error("compare runs on the CPU")
    narrowing = "only", "device", "sizes", "without"
    is_partial = any(getattr(arguments, name) != parser.get_default(name) for name in narrowing)
    if arguments.publish and (comparing or is_partial):
        parser.error("--publish needs a whole run of a part other than compare")
    return arguments


def choose(titles: Sequence[str], only: Sequence[str]) -> list[int]:
    chosen = [i for i, title in enumerate(titles) if any(text in title for text in only)]
    if not chosen:
        raise SystemExit(f"--only matches none of: {'; '.join(titles)}")
    return chosen


def show(lines: Iterable[str]) -> list[str]:
    """Prints each line as soon as it has been measured, and returns them all."""
    shown = []
    for line in lines:
        print(line, flush=True)
        shown.append(line)
    return shown


def run(harness: Harness, arguments: argparse.Namespace) -> None:
    devices = harness.devices()
    print("", *devices, "GPU: none, so not measured\n" * (len(devices) == 1), sep="\n")
    if arguments.device == "cuda" and len(devices) == 1:
        raise SystemExit("the server has no GPU")
    if arguments.part == "compare":
        rows = compare.all_rows(harness, arguments.sizes)
        rows = [rows[i] for i in choose([row.title for row in rows], arguments.only)]
        show(compare.report(harness, arguments.old, rows, arguments.seconds))
        return

    titles = [workload.title for workload in WORKLOADS]
    chart = page.CHART if arguments.publish else None
    reports = {
        "kernels": (
            line
            for device in ["cpu", "cuda"][: len(devices)]
            if arguments.device in (None, device)
            for line in kernels.report(
                harness,
                device,
                choose(titles, arguments.only),
                arguments.sizes,
                arguments.without,
                chart,
            )
        ),
        "products": products.report(harness, arguments.only, arguments.without),
        "models": models.report(harness, arguments.only, arguments.without),
        "inference": inference.report(harness, arguments.only),
        "calls": calls.report(harness),
        "programs": programs.report(harness, arguments.only),
        "numerics": numerics.report(harness, arguments.only),
        "cliffs": cliffs.report(harness, arguments.only),
        "storage": storage.report(harness, arguments.only),
        "servers": servers.report(harness, arguments.only),
    }
    for part in [arguments.part] if arguments.part else reports:
        lines = show(reports[part])
        print()
        if arguments.publish:
            page.publish(harness, part, lines)


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        run(Harness(arguments.build, Path(folder), arguments.threads, arguments.rounds), arguments)


if __name__ == "__main__":
    main()
