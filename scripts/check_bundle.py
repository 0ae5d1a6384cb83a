#!/usr/bin/env python3
"""Runs a bundle's tests and benchmark on this machine's GPU, and prints a short table last.

Exits 0 only if there is a GPU, every test passed and the benchmark ran.
"""

import argparse
import ctypes.util
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent


def run_shard(program: str, index: int, total: int) -> list[tuple[str, str]]:
    """Each test's name and outcome. Shows the output of a shard that fails."""
    env = {**os.environ, "GTEST_SHARD_INDEX": str(index), "GTEST_TOTAL_SHARDS": str(total)}
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        command = ["timeout", "240", str(ROOT / "bin" / program), f"--gtest_output=json:{report}"]
        run = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
        if run.returncode != 0:
            lines = [x for x in run.stdout.splitlines() if not x.startswith(("[       OK", "[---"))]
            print(*filter(None, lines[-60:]), run.stderr[-1000:], sep="\n", flush=True)
        if not report.exists():
            return [(f"{program}, shard {index}", "failed")]
        suites = json.loads(report.read_text())["testsuites"]
    return [(f"{s['name']}.{t['name']}", outcome(t)) for s in suites for t in s["testsuite"]]


def run_op_shard(index: int, total: int) -> list[tuple[str, str]]:
    """The same for the tests of every op, which are in Python."""
    env = {**os.environ, "TENSORD_BUILD": str(ROOT), "TENSORD_TEST_SHARD": f"{index}/{total}"}
    files = map(str, (ROOT / "tests/python").glob("test_op*.py"))
    command = [
        "timeout",
        "420",
        sys.executable,
        "-m",
        "pytest",
        "-v",
        "--tb=short",
        "-k",
        "gpu",
        *sorted(files),
    ]
    run = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    found = re.findall(r"::(test_.*\]) (PASSED|FAILED|SKIPPED)", run.stdout)
    results = [(f"{name}/gpu", result.lower()) for name, result in found]
    if run.returncode != 0:
        print(run.stdout[-3000:], run.stderr[-1000:], sep="\n", flush=True)
        results.append((f"the ops' tests, shard {index}", "failed"))
    return results


def outcome(test: dict[str, Any]) -> str:
    if "failures" in test:
        return "failed"
    return "skipped" if test["result"] == "SKIPPED" else "passed"


def group_of(test: str) -> str:
    if test.endswith(("/gpu", ".OnCuda")):
        return "GPU"
    return "emulator (not bundled)" if "emulat" in test.lower() else "CPU and server"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-bench", action="store_true", help="run the tests alone")
    arguments = parser.parse_args()

    # Only if it has to be, because PyTorch may need its own copies of the toolkit's libraries.
    if not ctypes.util.find_library("nvrtc"):
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
        folders = [os.environ.get("LD_LIBRARY_PATH"), str(toolkit / "lib64"), str(toolkit / "lib")]
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))

    cores = min(len(os.sched_getaffinity(0)), 13)
    # A prime, or each device's tests would all fall to the same few shards.
    shards = [("integration_tests", i, 29) for i in range(29)] + [("unit_tests", 0, 1)]
    print(f"Testing on {cores} cores", flush=True)
    with ThreadPoolExecutor(cores) as pool:
        results = [test for shard in pool.map(lambda s: run_shard(*s), shards) for test in shard]
        for shard in pool.map(run_op_shard, range(13), [13] * 13):
            results += shard
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, result in results:
        counts[group_of(name)][result] += 1
    failed = [name for name, result in results if result == "failed"]

    benchmark_ran = True
    if not arguments.no_bench:
        print("Benchmarking", flush=True)
        for script, *flags in ("bench/run.py", "kernels", "--device=cuda"), ("bench/ops.py",):
            command = [sys.executable, str(ROOT / script), str(ROOT), *flags, "--rounds=3"]
            benchmark_ran &= subprocess.run(["timeout", "900", *command]).returncode == 0

    print("\n| Tests | passed | failed | skipped |\n|---|---|---|---|")
    for group, count in sorted(counts.items()):
        print(f"| {group} | {count['passed']} | {count['failed']} | {count['skipped']} |")
    problems = [f"FAILED: {name}" for name in failed[:10]]
    if counts["GPU"]["skipped"]:
        problems.append("NO GPU WAS USED: bin/tensord says why when it starts")
    if not benchmark_ran:
        problems.append("THE BENCHMARK FAILED")
    print(*problems or ["All passed"], sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
