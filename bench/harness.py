"""Starts the benchmark's processes, and takes turns measuring them."""

import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}
# Only the first arena keeps blocks of 64 MiB, and JAX allocates on other threads.
MALLOC_SETTINGS: list[dict[str, str]] = [{}, {**KEEP_PAGES, "MALLOC_ARENA_MAX": "1"}]
WARM_UP_SHARE = 0.25


def short(figure: float) -> str:
    return f"{figure:.0f}" if figure >= 100 else f"{figure:.3g}"


def table_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def table_head(*titles: str) -> list[str]:
    return [table_row(*titles), "|---" * len(titles) + "|"]


@dataclass
class Contender:
    """`measure` takes a number of repeats and returns their seconds, or none if it cannot run."""

    name: str
    measure: Callable[[int], list[float]]
    computes: bool = True


@dataclass
class Server:
    process: "subprocess.Popen[str]"
    address: str
    start_seconds: float

    def resident_bytes(self, field: str = "VmRSS") -> int:
        """VmHWM is the most that there have been."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024


@dataclass
class Harness:
    build: Path
    folder: Path
    threads: int
    rounds: int

    def spawn(
        self, stack: ExitStack, command: Sequence[object], env: Mapping[str, str], *, quiet: bool
    ) -> "subprocess.Popen[str]":
        process = stack.enter_context(
            subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL if quiet else None,
                env={**os.environ, **env},
                text=True,
                bufsize=1,
            )
        )
        stack.callback(process.kill)
        return process

    def serve(
        self, stack: ExitStack, command: Sequence[object], env: Mapping[str, str]
    ) -> Server | None:
        start = time.perf_counter()
        process = self.spawn(stack, command, env, quiet=True)
        assert process.stdout
        line = process.stdout.readline()
        return Server(process, line.split()[-1], time.perf_counter() - start) if line else None

    def tensord(self, stack: ExitStack, env: Mapping[str, str], *more: str) -> Server:
        flags = ["--listen=127.0.0.1:0", f"--threads={self.threads}", "--max-message-size=512MiB"]
        env = {"XDG_STATE_HOME": str(self.folder / "state"), **env}
        server = self.serve(stack, [self.build / "bin/tensord", *flags, *more], env)
        assert server, "tensord did not start"
        return server

    def devices(self) -> list[str]:
        """The server's description of each."""
        with ExitStack() as stack:
            address = self.tensord(stack, {}).address
            info = subprocess.check_output([self.build / "bin/tensorctl", "info", "-s", address])
        return [x.strip().split(";")[0] for x in info.decode().splitlines() if "in use" in x]

    def python_server(self, stack: ExitStack, env: Mapping[str, str]) -> Server | None:
        protoset = self.build / "share/tensord.protoset"
        return self.serve(stack, [sys.executable, HERE / "python_server.py", protoset], env)

    def probe_command(
        self,
        server: Server,
        device: str,
        repeat: int,
        pause_ms: int,
        work: str,
        inputs: Sequence[str],
    ) -> list[str]:
        files = [self.folder / f"{name}.npy" for name in ["result", *inputs]]
        probe = self.build / "bin/bench_probe"
        return [str(x) for x in (probe, server.address, device, repeat, pause_ms, work, *files)]

    def run_probe(
        self,
        server: Server,
        device: str,
        work: str,
        inputs: Sequence[str],
        repeat: int,
        pause_ms: int = 0,
    ) -> Any:
        """Calls from the C++ client. Each row is a call's seconds, and its kernels'."""
        command = self.probe_command(server, device, repeat, pause_ms, work, inputs)
        output = subprocess.check_output(command, env={**os.environ, **KEEP_PAGES}, text=True)
        return np.loadtxt(output.splitlines(), ndmin=2)

    def probe(
        self, server: Server, work: str, data: str, *, column: int = 0, pause_ms: int = 0
    ) -> Callable[[int], list[float]]:
        return lambda n: list(self.run_probe(server, "cpu", work, [data], n, pause_ms)[:, column])

    def race(self, contenders: Sequence[Contender], repeat: int, expected: Any) -> dict[str, float]:
        """Median seconds by name; the best, where several share one. Checks every result."""
        samples: list[list[float]] = [[] for _ in contenders]
        result = self.folder / "result.npy"
        for _ in range(self.rounds):
            for contender, kept in zip(contenders, samples, strict=True):
                time.sleep(0.1)  # Lets the last one's threads stop spinning.
                result.unlink(missing_ok=True)
                times = contender.measure(repeat)
                kept += times[int(repeat * WARM_UP_SHARE) :]
                if times and contender.computes:
                    error = np.abs(np.load(result) - expected).max()
                    assert error < 1e-4, f"{contender.name} is wrong by {error}"
        medians = defaultdict(list)
        for contender, kept in zip(contenders, samples, strict=True):
            medians[contender.name].append(statistics.median(kept) if kept else float("nan"))
        return {name: min(values) for name, values in medians.items()}


def median_seconds(harness: Harness, works: dict[str, Callable[[], object]]) -> dict[str, float]:
    """They take turns, and the first turn does not count."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(1 + harness.rounds):
        for name, work in works.items():
            time.sleep(0.15)  # Lets the last one's threads stop spinning.
            start = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[1:]) for name, each in times.items()}
