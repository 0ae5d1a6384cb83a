#!/usr/bin/env python3
"""Checks a bundle on this machine's GPU, in stages that each print their own result.

Exits 0 only if there is a GPU and every stage that was asked for passed.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

ROOT = Path(__file__).resolve().parent
# A prime, or each device's tests would fall to the same few shards.
SHARDS = min(len(os.sched_getaffinity(0)), 13)
# How GoogleTest and pytest report a test's end, and the cause of a failure.
OUTCOMES = (
    r"^\[ +(?P<outcome>OK|FAILED|SKIPPED) +\] (?P<name>[^\s,]+).* \(\d+ ms\)$",
    r"^\S*::(?P<name>test_.*) (?P<outcome>PASSED|FAILED|ERROR|SKIPPED)\b",
)
CAUSE = r"^E  .*\n|^.*: Failure\n(?:.*\n){,4}"
NO_TESTS_IN_SHARD = 5  # pytest's exit code.
OUT_OF_TIME = "out of time"


def start(
    stack: ExitStack, command: Sequence[str], env: Mapping[str, str], log: IO[str] | None
) -> "subprocess.Popen[bytes]":
    """In a process group that ends with `stack`, so that none of its servers is left behind."""
    process = subprocess.Popen(
        command, env=os.environ | dict(env), cwd=ROOT, stdout=log, stderr=log, process_group=0
    )
    stack.enter_context(process)
    stack.callback(kill_group, process.pid)
    return process


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def wait(processes: Sequence["subprocess.Popen[bytes]"], deadline: float) -> bool:
    """Returns whether all have ended."""
    with suppress(subprocess.TimeoutExpired):
        for process in processes:
            process.wait(max(deadline - time.monotonic(), 0))
        return True
    return False


@dataclass
class Tests:
    """A program of GoogleTest's or pytest's, in shards that run side by side."""

    title: str
    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)

    def run(self, deadline: float, log: IO[str]) -> list[str]:
        """Returns what went wrong."""
        with ExitStack() as stack:
            files = [
                stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
                for _ in range(SHARDS)
            ]
            shards = [start(stack, self.command, self.env_of(i), x) for i, x in enumerate(files)]
            if not (in_time := wait(shards, deadline)):
                for shard in shards:  # pytest then reports on the tests so far.
                    shard.send_signal(signal.SIGINT)
                wait(shards, time.monotonic() + 3)
            for file in files:
                file.seek(0)
            outputs = [file.read() for file in files]
        log.writelines(outputs)
        log.flush()
        problems = self.judge(outputs, [shard.returncode for shard in shards])
        return problems if in_time else [OUT_OF_TIME, *problems]

    def env_of(self, shard: int) -> dict[str, str]:
        return {
            **self.env,
            "GTEST_SHARD_INDEX": str(shard),
            "GTEST_TOTAL_SHARDS": str(SHARDS),
            "TENSORD_TEST_SHARD": f"{shard}/{SHARDS}",
        }

    def judge(self, outputs: Sequence[str], codes: Sequence[int]) -> list[str]:
        text = "\n".join(outputs)
        ends = [end for pattern in OUTCOMES for end in re.finditer(pattern, text, re.M)]
        counts = Counter(end["outcome"] for end in ends)
        passed = counts["OK"] + counts["PASSED"]
        failed = [end["name"] for end in ends if end["outcome"] in ("FAILED", "ERROR")]
        print(f"{self.title}: {passed} passed, {len(failed)} failed, {counts['SKIPPED']} skipped")
        ended = zip(outputs, codes, strict=True)
        bad = [output for output, code in ended if code not in (0, NO_TESTS_IN_SHARD)]
        for output in bad[:3]:
            causes = "".join(re.findall(CAUSE, output, re.M))
            print((causes or "\n".join(output.splitlines()[-4:]))[:1000])
        if failed:
            return failed
        if bad:
            return [f"{self.title} did not finish"]
        if "needs a GPU" in text:
            return [f"{self.title} found no GPU"]
        return [] if passed else [f"{self.title} ran no test"]


@dataclass
class Benchmark:
    """Its rows are shown as they come."""

    script: str
    flags: Sequence[str]

    def run(self, deadline: float, log: IO[str]) -> list[str]:
        command = [sys.executable, f"bench/{self.script}", str(ROOT), *self.flags]
        with ExitStack() as stack:
            process = start(stack, command, {}, None)
            if not wait([process], deadline):
                return [OUT_OF_TIME]
        return [f"{self.script} failed"] if process.returncode else []


@dataclass
class Stage:
    summary: str
    steps: Sequence[Tests | Benchmark]
    # With the time to stop, under eight minutes.
    seconds: int = 460


def gtests(title: str, program: str, pattern: str) -> Tests:
    return Tests(title, [f"bin/{program}", f"--gtest_filter={pattern}"])


def op_tests(title: str, files: str, **env: str) -> Tests:
    flags = ["-v", "-ra", "--tb=short", "-k", "gpu", "-o", f"python_files={files}"]
    return Tests(title, [sys.executable, "-m", "pytest", *flags, "tests/python"], env)


def stages(rehearsal: bool) -> dict[str, Stage]:
    """The most telling come first. The emulator gets small sizes."""
    rows = ["kernels", "--device=cuda", "--rounds=3"]
    large = "--sizes=2^20" if rehearsal else "--sizes=2^24"
    return {
        "first": Stage(
            "the founding cases, tensor cores and radix sort, bandwidth, and one call of each op",
            [
                gtests("The founding cases", "integration_tests", "Founding.*/gpu"),
                op_tests("What the emulator cannot prove", "test_op_launches.py"),
                Benchmark("bandwidth.py", ["--power=16"] * rehearsal),
                op_tests("One call of each op", "test_ops.py", TENSORD_TEST_SAMPLE="1"),
            ],
            seconds=300,
        ),
        "device": Stage(
            "accuracy, graphs, resident tensors, and more than 2^31 elements",
            [
                gtests("The device's tests", "integration_tests", "*/gpu:-Founding.*"),
                gtests("Large indices", "unit_tests", "*.OnCuda"),
            ],
        ),
        "speed": Stage(
            "the benchmark's rows beside PyTorch and CuPy",
            [Benchmark("run.py", [*rows, *[large] * rehearsal, "--without=torch.compile"])],
        ),
        "edges": Stage(
            "the ops over their whole range, past a chunk, and in random graphs",
            [op_tests("The ops' edges", "test_op_*.py")],
        ),
        "ops": Stage("every op in every dtype", [op_tests("Every op", "test_ops.py")]),
        "compile": Stage(
            "the large rows beside torch.compile",
            [Benchmark("run.py", [*rows, large, "--without", "PyTorch", "CuPy"])],
        ),
        "cpu": Stage(
            "the server and the CPU's kernels on this host",
            [
                gtests("The server's tests", "integration_tests", "-*/gpu:*mulat*"),
                gtests("The unit tests", "unit_tests", "-*.OnCuda"),
            ],
        ),
    }


def set_environment(emulator: Path | None) -> None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    # PyTorch's own copy comes first, since another could break it.
    places = Path(sysconfig.get_path("purelib"), "nvidia/cu13/lib"), *toolkit.glob("lib*")
    cuda = next((place for place in places if any(place.glob("libnvrtc.so.*"))), None)
    path = emulator and emulator.resolve(), os.environ.get("LD_LIBRARY_PATH"), cuda
    os.environ.update(
        LD_LIBRARY_PATH=":".join(str(folder) for folder in path if folder),
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        PYTHONUNBUFFERED="1",
        TENSORD_BUILD=str(ROOT),
        XDG_CACHE_HOME=str(ROOT / "cache"),
    )


def gpu_works(rehearsal: bool) -> bool:
    """Shows the server's devices, and why a call fails if it does."""
    command = [str(ROOT / "bin/tensord"), "--listen=127.0.0.1:0", "--log-level=warning"]
    with ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(server.kill)
        assert server.stdout
        if not (listening := server.stdout.readline().split()):
            return False

        def tensorctl(*words: str) -> "subprocess.CompletedProcess[str]":
            command = [str(ROOT / "bin/tensorctl"), *words, "--server", listening[-1]]
            return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=60)

        info = tensorctl("info").stdout
        print(*re.findall(r"(\S.*?);.* in use", info), sep="\n")
        works = tensorctl("run", "negative", "[1, 2]", "--device=cuda").returncode == 0
        return works and ("Emulated" in info) == rehearsal


def run(name: str, stage: Stage, arguments: argparse.Namespace) -> tuple[bool, str]:
    """Whether it passed, and a line that says so."""
    print(f"\n== {name}: {stage.summary}")
    began = time.monotonic()
    steps = [x for x in stage.steps if isinstance(x, Tests) or not arguments.no_bench]
    problems: list[str] = []
    with (arguments.logs / f"{name}.log").open("w") as log:
        for step in steps:
            if OUT_OF_TIME not in problems:
                problems += step.run(began + stage.seconds * arguments.patience, log)
    outcome = "FAILED" if problems else "passed" if steps else "left out"
    listed = problems[:10] + [f"and {len(problems) - 10} more"] * (len(problems) > 10)
    line = f"== {name}: {outcome} after {time.monotonic() - began:.0f} s"
    print(line, *listed, sep="\n   ")
    return not problems, line


def main() -> int:
    known = stages(rehearsal=False)
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="stages:\n" + "".join(f"  {name:9}{x.summary}\n" for name, x in known.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE", help="default: all, in order")
    parser.add_argument("--no-bench", action="store_true", help="run the tests alone")
    parser.add_argument("--logs", type=Path, default=ROOT / "logs", help="for the tests' output")
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time limits")
    parser.add_argument(
        "--emulator", type=Path, help="rehearse with a build's emulator/ as the GPU"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.stages if name not in known]:
        parser.error(f"there is no stage {unknown[0]}, only {', '.join(known)}")

    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the shards end too.
    set_environment(arguments.emulator)
    rehearsal = arguments.emulator is not None
    if not gpu_works(rehearsal):
        print("THE EMULATOR DOES NOT WORK" if rehearsal else "NO GPU CAN BE USED")
        return 1
    arguments.logs.mkdir(parents=True, exist_ok=True)
    results = [run(name, stages(rehearsal)[name], arguments) for name in arguments.stages or known]
    if len(results) > 1:
        print("", *(line for _, line in results), sep="\n")
    if rehearsal:
        print("This was a rehearsal: no GPU was used, and the times mean nothing")
    return 0 if all(passed for passed, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
