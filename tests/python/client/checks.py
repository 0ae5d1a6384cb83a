import inspect
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import numpy as np

import tensord as td


def assert_same(ours, expected, tolerance=0):
    expected = np.asarray(expected)
    assert isinstance(ours, td.Array)
    assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape)
    if tolerance:
        np.testing.assert_allclose(np.asarray(ours), expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(np.asarray(ours), expected)


def metric(server, name, *labels):
    """The sum of a metric's samples that have these label values."""
    with urlopen(f"http://{server.metrics}/metrics") as reply:
        lines = reply.read().decode().splitlines()
    return sum(
        float(line.rpartition(" ")[2])
        for line in lines
        if line.startswith((f"{name} ", f"{name}{{")) and all(f'"{x}"' in line for x in labels)
    )


def calls(server, *labels):
    return metric(server, "tensord_call_duration_seconds_count", *labels)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@contextmanager
def round_trips(client, most):
    before = client.stats().round_trips
    yield
    assert client.stats().round_trips - before <= most


def this_line():
    caller = inspect.currentframe().f_back
    return f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"
