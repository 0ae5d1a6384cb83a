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
MALLOC_SETTINGS: list[dict[str, str]] = [{}, KEEP_PAGES]
WARM_UP_SHARE = 0.25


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

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGESIZE")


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

    def tensord(self, stack: ExitStack, env: Mapping[str, str]) -> Server:
        flags = ["--listen=127.0.0.1:0", f"--threads={self.threads}", "--max-message-size=512MiB"]
        server = self.serve(stack, [self.build / "bin/tensord", *flags], env)
        assert server, "tensord did not start"
        return server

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

    def probe(
        self,
        server: Server,
        device: str,
        work: str,
        inputs: Sequence[str],
        *,
        computed: bool,
        pause_ms: int = 0,
    ) -> Callable[[int], list[float]]:
        """Times a call from the C++ client: there and back, or the server's own compute time."""

        def measure(repeat: int) -> list[float]:
            command = self.probe_command(server, device, repeat, pause_ms, work, inputs)
            output = subprocess.check_output(command, env={**os.environ, **KEEP_PAGES}, text=True)
            return [float(line.split()[computed]) for line in output.splitlines()]

        return measure

    def peer(
        self, stack: ExitStack, name: str, env: Mapping[str, str]
    ) -> Callable[..., list[float]]:
        """Returns a function of a workload's index and a number of repeats."""
        command = [sys.executable, HERE / "peers.py", name, self.threads, self.folder]
        process = self.spawn(stack, command, env, quiet=False)

        def measure(workload: int, repeat: int) -> list[float]:
            assert process.stdin and process.stdout
            if process.poll() is None:
                process.stdin.write(f"{workload} {repeat}\n")
            times = [float(word) for word in process.stdout.readline().split()]
            if not times:
                process.wait()
            return times

        return measure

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
