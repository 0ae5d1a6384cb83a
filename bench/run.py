"""Measures tensord beside its peers and its floors. docs/benchmarks.md gives the method."""

import argparse
import os
import tempfile
from itertools import chain
from pathlib import Path

import calls
import kernels
from harness import Harness
from peers import LIBRARIES
from workloads import SIZES, WORKLOADS


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds bin/ and share/")
    parser.add_argument("part", nargs="?", choices=["kernels", "calls"], help="default: both")
    parser.add_argument("--only", nargs="+", default=[""], help="kernel rows, by part of the title")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="for the kernels; default: both")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=[*SIZES], help="of their rows")
    peers = sorted({name for names in LIBRARIES.values() for name in names})
    parser.add_argument(
        "--without", nargs="+", choices=peers, default=[], help="peers to leave out"
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender gets")
    parser.add_argument("--threads", type=int, default=cores, help="default: one per core")
    parser.add_argument("--chart", type=Path, help="an .svg file for the CPU's kernel rows")
    arguments = parser.parse_args()
    titles = [workload.title for workload in WORKLOADS]
    chosen = [i for i, title in enumerate(titles) if any(x in title for x in arguments.only)]
    if not chosen:
        parser.error(f"--only matches none of: {'; '.join(titles)}")

    with tempfile.TemporaryDirectory() as folder:
        harness = Harness(arguments.build, Path(folder), arguments.threads, arguments.rounds)
        devices = harness.devices()
        print("", *devices, "GPU: none, so not measured\n" * (len(devices) == 1), sep="\n")
        if arguments.device == "cuda" and len(devices) == 1:
            parser.error("the server has no GPU")
        reports = [
            kernels.report(
                harness, device, chosen, arguments.sizes, arguments.without, arguments.chart
            )
            for device in ["cpu", "cuda"][: len(devices)]
            if arguments.part != "calls" and arguments.device in (None, device)
        ]
        if arguments.part != "kernels":
            reports.append(calls.report(harness))
        for line in chain(*reports):
            print(line, flush=True)


if __name__ == "__main__":
    main()
