"""Keeps a server under more load than it has memory for, and checks that it holds.

Exits 0 only if no result was wrong, nothing crashed, the peak resident size stayed within 1.3 times
the budget, and no bytes are in use at the end.
"""

import argparse
import itertools
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import IO

BUDGET = 2**30
SECONDS_BETWEEN_KILLS = 1
# Longer than the clients' leases.
SECONDS_TO_SETTLE = 40


def bytes_in_use(metrics: str) -> float:
    """By calls and resident tensors."""
    with urllib.request.urlopen(f"http://{metrics}/metrics") as page:
        text = page.read().decode()
    samples = re.findall(r'^tensord_memory_used_bytes\{.*"(?:calls|resident)"\} (\S+)', text, re.M)
    assert samples, "the server shows no memory"
    return sum(map(float, samples))


def peak_resident_bytes(pid: int) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def load(program: Path, address: str, count: int, seconds: float, log: IO[str]) -> Counter[int]:
    """Runs clients, killing and replacing one now and then. Returns all their exit codes."""
    seeds = itertools.count()
    victims = random.Random(0)
    codes: Counter[int] = Counter()

    def start() -> "subprocess.Popen[bytes]":
        return subprocess.Popen([str(program), address, str(next(seeds))], stdout=log)

    def kill(client: "subprocess.Popen[bytes]") -> None:
        client.kill()
        codes[client.wait()] += 1

    clients = [start() for _ in range(count)]
    try:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(SECONDS_BETWEEN_KILLS)
            victim = victims.randrange(count)
            kill(clients[victim])
            clients[victim] = start()
    finally:
        for client in clients:
            kill(client)
    return codes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds bin/")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=300)
    arguments = parser.parse_args()
    programs = arguments.build / "bin"

    with ExitStack() as stack:
        flags = ["--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", "--log-level=warning"]
        command = [programs / "tensord", *flags, f"--memory-limit={BUDGET}"]
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(server.kill)
        assert server.stdout
        address, metrics = (server.stdout.readline().split()[-1] for _ in range(2))
        log = stack.enter_context(tempfile.TemporaryFile("a+"))
        client = programs / "bench_soak_client"
        codes = load(client, address, arguments.clients, arguments.seconds, log)
        if server.poll() is not None:
            print(f"FAILED: the server ended, with {server.returncode}")
            return 1

        settled = time.monotonic() + SECONDS_TO_SETTLE
        while (left := bytes_in_use(metrics)) > 0 and time.monotonic() < settled:
            time.sleep(0.5)
        peak = peak_resident_bytes(server.pid)
        server.terminate()
        exit_code = server.wait(60)
        log.seek(0)
        jobs = [line.split() for line in log]

    outcomes = Counter(outcome for _, _, outcome in jobs)
    verified = sum(int(size) for _, size, outcome in jobs if outcome == "right")
    killed = codes.pop(-signal.SIGKILL, 0)
    checks = {
        f"jobs with right results: {outcomes['right']}, of {verified / 2**30:.1f} GiB": verified
        > 0,
        f"clients that met a wrong result or a wrong error: {codes.total()}": not codes,
        f"peak resident size: {peak / BUDGET:.2f} times the budget": peak <= 1.3 * BUDGET,
        f"bytes in use at the end: {left:.0f}": left == 0,
        f"the server's exit code after SIGTERM: {exit_code}": exit_code == 0,
    }
    print(f"{arguments.clients} clients for {arguments.seconds:.0f} s: {killed} killed;", end=" ")
    print(f"{outcomes['cancelled']} jobs cancelled, {outcomes['refused']} refused")
    for line, passed in checks.items():
        print("ok    " if passed else "FAILED", line)
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
