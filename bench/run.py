"""Measures tensord beside its peers and its floors. docs/benchmarks.md gives the method."""

import argparse
import os
import tempfile
from itertools import chain
from pathlib import Path

import calls
import kernels
from harness import Harness


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds bin/ and share/")
    parser.add_argument("part", nargs="?", choices=["kernels", "calls"], help="default: both")
    parser.add_argument("--only", default="", help="the kernel rows whose title matches this")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="for the kernels; default: both")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender gets")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--chart", type=Path, help="an .svg file for the CPU's kernel rows")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        harness = Harness(arguments.build, Path(folder), arguments.threads, arguments.rounds)
        devices = harness.devices()
        print("", *devices, "GPU: none, so not measured\n" * (len(devices) == 1), sep="\n")
        reports = [
            kernels.report(harness, device, arguments.only, arguments.chart)
            for device in ["cpu", "cuda"][: len(devices)]
            if arguments.part != "calls" and arguments.device in (None, device)
        ]
        if arguments.part != "kernels":
            reports.append(calls.report(harness))
        for line in chain(*reports):
            print(line, flush=True)


if __name__ == "__main__":
    main()
