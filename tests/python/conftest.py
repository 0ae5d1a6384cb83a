import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ.get("TENSORD_BUILD", ROOT / "build/release")) / "bin"


@pytest.fixture(scope="session")
def address():
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    command = [BIN / "tensord", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as server:
        yield server.stdout.readline().split()[-1]
        server.terminate()
    assert server.returncode == 0


@pytest.fixture
def run(address, tmp_path):
    """Runs a command in a scratch folder, with the programs on the path and the server known."""
    env = {**os.environ, "TENSORD_SERVER": address, "PATH": f"{BIN}:{os.environ['PATH']}"}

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
