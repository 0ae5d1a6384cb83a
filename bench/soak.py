"""Keeps a server under more load than it has memory for, and checks that it holds.

Exits 0 only if no result was wrong, nothing crashed, the peak resident size stayed within 1.3 times
the budget, and no bytes are in use at the end. With --tenants, the load is one greedy tenant's, and
no call of the others, which stay within their shares, may fail.
"""

import argparse
import itertools
import os
import random
import re
import secrets
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

BUDGET = 2**30
SECONDS_BETWEEN_KILLS = 1
# Longer than the clients' leases.
SECONDS_TO_SETTLE = 40
MODEST_TENANTS = "first", "second", "third"
# Of a greedy tenant's clients, one in so many hoards memory and workers.
GREEDY_EVERY = 4


class Job(NamedTuple):
    size: int
    outcome: str
    seconds: float


class Clients:
    """Client processes, and what they have reported."""

    def __init__(self, program: Path, address: str, log: Path) -> None:
        self.exit_codes: Counter[int] = Counter()
        self._command = [str(program), address]
        self._log = log
        self._seeds = itertools.count()

    def start(self, role: str, token: str, niceness: int = 0) -> "subprocess.Popen[bytes]":
        command = ["nice", f"-n{niceness}", *self._command, str(next(self._seeds)), role]
        with self._log.open("a") as log:
            return subprocess.Popen(command, stdout=log, env=os.environ | {"TENSORD_TOKEN": token})

    def kill(self, client: "subprocess.Popen[bytes]") -> None:
        client.kill()
        self.exit_codes[client.wait()] += 1

    def failures(self) -> int:
        return self.exit_codes.total() - self.exit_codes[-signal.SIGKILL]

    def jobs(self) -> list[Job]:
        lines = map(str.split, self._log.read_text().splitlines())
        return [Job(int(size), outcome, float(seconds)) for _, size, outcome, seconds in lines]


def bytes_in_use(metrics: str) -> float:
    """By calls and resident tensors."""
    with urllib.request.urlopen(f"http://{metrics}/metrics") as page:
        text = page.read().decode()
    samples = re.findall(r'^tensord_memory_used_bytes\{.*"(?:calls|resident)"\} (\S+)', text, re.M)
    assert samples, "the server shows no memory"
    return sum(map(float, samples))


def peak_resident_bytes(pid: int) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def load(clients: Clients, count: int, seconds: float, greedy_token: str = "") -> None:
    """Runs clients, killing and replacing one now and then."""

    def start(number: int) -> "subprocess.Popen[bytes]":
        if not greedy_token:
            return clients.start("mixed", "")
        # They would be on other machines, and take no cores from the modest tenants' clients.
        role = "mixed" if number % GREEDY_EVERY else "greedy"
        return clients.start(role, greedy_token, niceness=19)

    victims = random.Random(0)
    running = [start(number) for number in range(count)]
    try:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(SECONDS_BETWEEN_KILLS)
            victim = victims.randrange(count)
            clients.kill(running[victim])
            running[victim] = start(victim)
    finally:
        for client in running:
            clients.kill(client)


@contextmanager
def modest_tenants(clients: Clients, tokens: dict[str, str]) -> Iterator[None]:
    with ExitStack() as stack:
        for name in MODEST_TENANTS:
            stack.callback(clients.kill, clients.start("modest", tokens[name]))
        yield


def compare_tenants(idle: Clients, beside: Clients) -> dict[str, bool]:
    """Prints the modest tenants' times, and returns the check of their jobs."""
    jobs = idle.jobs(), beside.jobs()
    alone, crowded = (statistics.quantiles([job.seconds for job in x], n=100) for x in jobs)
    for percent in 50, 99:
        before, after = alone[percent - 1], crowded[percent - 1]
        print(
            f"the modest tenants' p{percent}: {1e3 * after:.1f} ms beside the greedy one, "
            f"{1e3 * before:.1f} ms on an idle server ({after / before:.1f} times)"
        )
    failed = sum(job.outcome != "right" for x in jobs for job in x)
    failed += idle.failures() + beside.failures()
    return {f"their jobs that failed: {failed} of {sum(map(len, jobs))}": failed == 0}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds bin/")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument(
        "--tenants", action="store_true", help="three modest tenants beside a greedy one"
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    programs = arguments.build / "bin"
    tokens = {name: secrets.token_hex(16) for name in ("greedy", *MODEST_TENANTS)}
    checks: dict[str, bool] = {}

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        flags = ["--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", "--log-level=warning"]
        if arguments.tenants:
            (folder / "tokens").write_text("".join(f"{x} {tokens[x]}\n" for x in tokens))
            flags.append(f"--tokens={folder}/tokens")
        command = [programs / "tensord", *flags, f"--memory-limit={BUDGET}"]
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(server.kill)
        assert server.stdout
        address, metrics = (server.stdout.readline().split()[-1] for _ in range(2))
        clients, idle, beside = (
            Clients(programs / "bench_soak_client", address, folder / name)
            for name in ("load", "idle", "beside")
        )
        if arguments.tenants:
            with modest_tenants(idle, tokens):
                time.sleep(arguments.seconds / 5)
            with modest_tenants(beside, tokens):
                load(clients, arguments.clients, arguments.seconds, tokens["greedy"])
            checks |= compare_tenants(idle, beside)
        else:
            load(clients, arguments.clients, arguments.seconds)
        if server.poll() is not None:
            print(f"FAILED: the server ended, with {server.returncode}")
            return 1

        settled = time.monotonic() + SECONDS_TO_SETTLE
        while (left := bytes_in_use(metrics)) > 0 and time.monotonic() < settled:
            time.sleep(0.5)
        peak = peak_resident_bytes(server.pid)
        server.terminate()
        exit_code = server.wait(60)
        jobs = clients.jobs()

    outcomes = Counter(job.outcome for job in jobs)
    verified = sum(job.size for job in jobs if job.outcome == "right")
    failures = clients.failures()
    checks |= {
        f"jobs with right results: {outcomes['right']}, of {verified / 2**30:.1f} GiB": verified
        > 0,
        f"clients that met a wrong result or a wrong error: {failures}": failures == 0,
        f"peak resident size: {peak / BUDGET:.2f} times the budget": peak <= 1.3 * BUDGET,
        f"bytes in use at the end: {left:.0f}": left == 0,
        f"the server's exit code after SIGTERM: {exit_code}": exit_code == 0,
    }
    killed = clients.exit_codes[-signal.SIGKILL]
    print(f"{arguments.clients} clients for {arguments.seconds:.0f} s: {killed} killed;", end=" ")
    print(f"{outcomes['cancelled']} jobs cancelled, {outcomes['refused']} refused")
    for line, passed in checks.items():
        print("ok    " if passed else "FAILED", line)
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
