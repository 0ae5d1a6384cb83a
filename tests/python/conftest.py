import os
import signal
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
import sample
from remote import BUILD, Remote

ROOT = Path(__file__).parents[2]
BIN = BUILD / "bin"
# A client that is given no address must not find a server that the tests did not start.
os.environ["TENSORD_SERVER"] = "unix:/nonexistent"

# Those that the fixture `remote` goes through. "cpu" has the processor's best instruction set.
TARGETS = os.environ.get("TENSORD_TEST_TARGETS", "cpu AVX2 SSE4 emulator gpu").split()

sanitized = pytest.mark.skipif(
    BUILD.name in ("asan", "tsan"), reason="a sanitizer takes memory of its own"
)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(sample.NOTICE)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """TENSORD_TEST_SHARD=I/N takes every Nth test, so that N processes can share them."""
    index, total = map(int, os.environ.get("TENSORD_TEST_SHARD", "0/1").split("/"))
    items[:] = items[index::total]


@dataclass
class Server:
    process: subprocess.Popen
    log_file: Path
    # Both are empty if it did not start.
    address: str
    metrics: str
    # Empty without --http-listen.
    http: str = ""
    was_killed: bool = False

    def stop(self):
        """Returns the whole log."""
        self.process.terminate()
        expected = -signal.SIGKILL if self.was_killed else 0 if self.address else 1
        assert self.process.wait() == expected, self.log_file.read_text()
        return self.log_file.read_text()

    def kill(self):
        self.process.kill()
        self.was_killed = self.process.wait() != 0


def resident_bytes(server, field="VmRSS"):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


def start(stack, folder, *flags, **variables):
    command = [BIN / "tensord", "--metrics-listen=127.0.0.1:0", *flags]
    defaults = {"TENSORD_LISTEN": "127.0.0.1:0", "TENSORD_MEMORY_LIMIT": "8GiB"}
    defaults |= {"CUDA_VISIBLE_DEVICES": "", "XDG_CACHE_HOME": str(folder / "cache")}
    defaults["XDG_STATE_HOME"] = str(folder / "state")
    env = {**os.environ, **defaults, **variables}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=env)
    stack.enter_context(process)
    lines = 3 if any(str(flag).startswith("--http-listen") for flag in flags) else 2
    addresses = [process.stdout.readline().rpartition(" ")[2].strip() for _ in range(lines)]
    if not addresses[0]:
        process.wait()
    server = Server(process, folder / "log", *addresses)
    stack.callback(server.stop)
    return server


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    with ExitStack() as stack:
        yield start(stack, tmp_path_factory.mktemp("server")).address


@pytest.fixture(scope="session")
def cpu(address):
    return Remote(address, "cpu")


@pytest.fixture(scope="session", params=TARGETS)
def remote(request, tmp_path_factory):
    """A client of each device. `sampled` asks a test to compile few kernels.

    The emulator gets a sample unless TENSORD_TEST_ALL is set, and with TENSORD_TEST_SAMPLE all do.
    """
    target = request.param
    flags, variables = [], {}
    if target == "emulator":
        if not (BUILD / "emulator").exists():
            pytest.skip("built without the CUDA emulator")
        variables = {"CUDA_VISIBLE_DEVICES": "0,1", "LD_LIBRARY_PATH": str(BUILD / "emulator")}
    elif target == "gpu":
        variables = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}
        variables["XDG_CACHE_HOME"] = str(BUILD.resolve() / "cache")
    elif target != "cpu":
        best = request.getfixturevalue("cpu").call("GetServerInfo").devices[0]
        if target in best.description.split(", "):
            pytest.skip(f"{target} is the best here, and has run as cpu")
        flags = [f"--instruction-set={target}"]
    with ExitStack() as stack:
        server = start(stack, tmp_path_factory.mktemp("server"), *flags, **variables)
        if flags and not server.address:
            pytest.skip(f"needs {target}")
        remote = Remote(server.address, "cuda" if variables else "cpu")
        devices = remote.call("GetServerInfo").devices
        if target == "gpu" and len(devices) == 1:
            pytest.skip("needs a GPU")
        # In a rehearsal of the bundle's check, the emulator stands in for the GPU.
        emulated = devices[-1].description.startswith("Emulated")
        remote.target = "emulator" if emulated else target
        remote.sampled = "TENSORD_TEST_SAMPLE" in os.environ or (
            emulated and "TENSORD_TEST_ALL" not in os.environ
        )
        yield remote
        remote.channel.close()


@pytest.fixture
def serve(tmp_path_factory):
    """Starts a server of the test's own, with these flags and variables."""
    with ExitStack() as stack:
        yield lambda *flags, **env: start(stack, tmp_path_factory.mktemp("server"), *flags, **env)


@pytest.fixture
def restartable(serve, tmp_path):
    """As `serve`, but each has the same address and the same --state-dir, which is `state`."""
    return partial(serve, f"--listen=unix:{tmp_path}/s", f"--state-dir={tmp_path}/state")


@pytest.fixture
def env(address):
    """That of `run`, which a test may add to."""
    return {**os.environ, "TENSORD_SERVER": address, "PATH": f"{BIN}:{os.environ['PATH']}"}


@pytest.fixture
def run(env, tmp_path):
    """Runs a command in a scratch folder, with the programs on the path and the server known."""

    def call(*command, stdin=None):
        return subprocess.run(command, cwd=tmp_path, env=env, input=stdin, capture_output=True)

    return call


@pytest.fixture
def ctl(run):
    """Runs tensorctl and returns what it printed. With `fails`, that is its error."""

    def call(*arguments, fails=0, stdin=None):
        result = run("tensorctl", *arguments, stdin=stdin)
        assert result.returncode == fails, result.stderr
        return (result.stderr if fails else result.stdout).decode()

    return call
