"""What the server needs to do in a container."""

import os
import shutil
import signal
import subprocess

import pytest
from conftest import BIN
from test_security import pki, tls  # noqa: F401


def test_health_over_http_needs_no_certificate(serve, ctl, pki):  # noqa: F811
    server = serve(*tls(pki), f"--tls-client-ca={pki}/ca.pem")
    assert ctl("health", "--healthz", server.metrics) == "SERVING\n"
    server.stop()
    assert "does not answer" in ctl("health", "--healthz", server.metrics, fails=1)
    assert "HOST:PORT" in ctl("health", "--healthz", "9464", fails=1)


def test_threads_follow_the_cores_that_the_process_may_use(serve, env, ctl):
    everywhere = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(everywhere)})
    try:
        env["TENSORD_SERVER"] = serve().address
    finally:
        os.sched_setaffinity(0, everywhere)
    assert "  threads: 1\n" in ctl("info")


def test_as_pid_1_it_ends_cleanly_on_sigterm():
    alone = "unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"
    if not shutil.which("unshare") or subprocess.run([*alone, "true"]).returncode != 0:
        pytest.skip("needs namespaces")
    command = *alone, BIN / "tensord", "--listen=127.0.0.1:0"
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline().startswith(b"listening")
        with open(f"/proc/{parent.pid}/task/{parent.pid}/children") as children:
            os.kill(int(children.read()), signal.SIGTERM)
    assert parent.returncode == 0
