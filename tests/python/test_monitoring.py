"""Metrics as Prometheus's own parser reads them, /healthz, and the log."""

import json
import re
import socket
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

MANUAL = (Path(__file__).parents[2] / "docs/server.md").read_text()
HOSTILE = 'x"}\n{"event":"forged"} 1\r\x1b[2J\\%s{}é'


def get(server, path):
    with build_opener(ProxyHandler({})).open(f"http://{server.metrics}{path}", timeout=30) as page:
        return page.read().decode()


def families(server):
    return list(text_string_to_metric_families(get(server, "/metrics")))


def becomes(server, expected, name, **labels):
    """A call is counted just after its reply has left."""
    for _ in range(1000):
        samples = [sample for family in families(server) for sample in family.samples]
        values = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
        if values and sum(values) == expected:
            return True
        time.sleep(0.01)
    return False


def test_metrics_follow_the_calls(serve, ctl, env):
    server = serve("--memory-limit=1GiB")
    env["TENSORD_SERVER"] = server.address
    env["TENSORD_SESSION"] = ctl("open").strip()
    for _ in range(3):
        ctl("run", "tile", "float32:[1]", "-a", "repetitions=1000000", "--store-as", "x")
    ctl("run", HOSTILE, "1", fails=1)
    ctl("stream", stdin=b"run sin 1\nrun cos 1")

    assert becomes(server, 3, "tensord_calls_total", method="Execute", code="OK")
    assert becomes(server, 1, "tensord_calls_total", code="INVALID_ARGUMENT", reason="UNKNOWN_OP")
    assert becomes(server, 2, "tensord_calls_total", method="StreamRequest")
    assert becomes(server, 4, "tensord_call_duration_seconds_count", method="Execute")
    # A worker has also looked for the new session on disk.
    assert becomes(server, 3 + 1, "tensord_queue_wait_seconds_count")
    assert becomes(server, 4e6, "tensord_memory_used_bytes", device="cpu", use="resident")
    assert becomes(server, 2**30, "tensord_memory_limit_bytes", device="cpu")
    assert becomes(server, 3, "tensord_cache_misses_total", cache="plans")
    assert becomes(server, 1, "tensord_sessions") and becomes(server, 1, "tensord_resident_tensors")
    assert "forged" not in get(server, "/metrics")
    for family in families(server):
        assert f"`{family.name}" in MANUAL


def test_every_limit_is_a_flag_and_every_flag_is_in_the_manual(run, ctl):
    usage = run("tensord", "--help").stdout.decode()
    limits = set(re.findall(r"^ {2,10}--([a-z-]+)", usage.partition("Limits:")[2], re.M)) - {
        "version"
    }
    assert set(re.findall(r"^  ([a-z-]+): ", ctl("info").partition("limits:")[2], re.M)) == limits
    for flag in set(re.findall(r"^ {2,10}(--[a-z-]+)", usage, re.M)) - {"--version"}:
        assert f"`{flag}`" in MANUAL


def test_idle_and_broken_connections_do_not_shut_out_a_probe(serve):
    server = serve()
    host, port = server.metrics.split(":")
    with ExitStack() as stack:
        for i in range(300):
            connection = stack.enter_context(socket.create_connection((host, port)))
            connection.send([b"", b"GET /met", b"\xff" * 20000][i % 3])
        assert get(server, "/healthz?from=probe") == "SERVING\n"
    with pytest.raises(HTTPError, match="404"):
        get(server, "/")


def test_callers_text_stays_text_in_the_log(serve, ctl, run):
    server = serve()
    ctl("run", HOSTILE, "1", "-s", server.address, fails=1)
    run("tensorctl", "run", b"\xff\xfe", "1", "-s", server.address)
    ctl("run", "sin", "1", "-s", server.address)
    log = server.stop()
    assert log.isascii() and "\x1b" not in log
    entries = [json.loads(line) for line in log.splitlines()]
    assert all({"time", "level", "event"} <= entry.keys() for entry in entries)
    assert "forged" not in [entry["event"] for entry in entries]
    calls = [entry for entry in entries if entry["event"] == "call"]
    assert [call["reason"] for call in calls] == ["UNKNOWN_OP", "MALFORMED"]
    assert "forged" in calls[0]["message"] and calls[0]["method"] == "Execute"
