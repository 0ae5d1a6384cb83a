import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import tensord as td

# SciPy reads it when it is imported.
os.environ["SCIPY_ARRAY_API"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def client(address):
    with td.connect(address) as connected:
        yield connected


@pytest.fixture
def python(run, env):
    """Runs a program in a process of its own, and returns what it printed."""
    env["PYTHONPATH"] = str(Path(td.__file__).parents[1])

    def call(*arguments, fails=False):
        result = run(sys.executable, *arguments)
        assert bool(result.returncode) == fails, result.stderr.decode()
        assert fails or not result.stderr
        return (result.stderr if fails else result.stdout).decode()

    return call
