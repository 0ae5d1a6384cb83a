"""Credentials, limits and the drain hold for the Open Inference Protocol as for our own service."""

import json
import re
import socket
import ssl
import subprocess
from contextlib import ExitStack
from http.client import HTTPConnection

import numpy as np
import pytest
from client.checks import eventually, metric
from conftest import BIN
from inference_support import curl, infer, refusal, tensor, triton_grpc
from test_inference import X, connect, models  # noqa: F401
from test_security import BLUE, RED, pki, tls  # noqa: F401

AFFINE = {"inputs": [tensor("x", X)]}
FOREVER = {"n": np.array(2**60)}


@pytest.fixture
def start(serve, models):  # noqa: F811
    return lambda *flags: serve(f"--models={models}", "--http-listen=127.0.0.1:0", *flags)


@pytest.fixture
def tokens(tmp_path):
    (tmp_path / "tokens").write_text(f"red {RED}\nblue {BLUE}\n")
    return f"--tokens={tmp_path}/tokens"


@pytest.fixture
def post():
    """Begins a request, and gives its connection."""

    def call(server, model, body, **headers):
        connection = HTTPConnection(server.http, timeout=30)
        stack.callback(connection.close)
        connection.request("POST", f"/v2/models/{model}/infer", json.dumps(body), headers)
        return connection

    with ExitStack() as stack:
        yield call


def spin(n=2**60):
    return {"inputs": [tensor("n", np.array(n))]}


def fill(size, binary=True):
    inputs = [tensor("shape", np.array([size]))]
    return {"inputs": inputs, "parameters": {"binary_data_output": binary}}


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def connect_to(address):
    return socket.create_connection(tuple(address.split(":")), timeout=30)


def test_all_but_live_and_ready_need_a_token(start, connect, tokens):  # noqa: F811
    server = start(tokens, "--log-level=debug")
    client = connect(server)
    assert client.is_server_live() and client.is_server_ready()
    large = {"x": np.zeros((1 << 20, 2), np.float32)}
    for message in (
        refusal(client.get_server_metadata),
        refusal(client.get_model_metadata, "absent"),
        refusal(client.get_model_config, "affine"),
        refusal(client.get_model_repository_index),
        refusal(infer, client, "affine", large),
        refusal(infer, client, "affine", {"x": X}, headers=bearer(RED + "x")),
    ):
        assert message.startswith(("UNAUTHENTICATED", "401")) and "token" in message
    infer(client, "affine", large, headers=bearer(BLUE))
    eventually(lambda: metric(server, "tensord_calls_total", "ModelInfer", "OK") == 1)
    assert metric(server, "tensord_calls_total", "ModelInfer", "CREDENTIALS") == 2
    assert metric(server, "tensord_received_bytes_total") > large["x"].nbytes
    assert metric(server, "tensord_sent_bytes_total") > large["x"].nbytes
    eventually(lambda: metric(server, "tensord_memory_used_bytes", "calls") == 0)
    log = server.stop()
    assert '"method":"ModelInfer","tenant":"blue","peer":"ipv4:127.0.0.1:' in log
    assert RED not in log and BLUE not in log


def test_a_stranger_is_not_asked_for_its_body(start, tokens):
    url = f"http://{start(tokens).http}/v2/models/affine/infer"
    reply = curl(url, "-HExpect: 100-continue", body=AFFINE)
    assert reply.status == 401 and "100 Continue" not in reply.trace
    assert "WWW-Authenticate: Bearer" in reply.trace
    assert "tensord-reason: ERROR_REASON_CREDENTIALS" in reply.trace


def test_a_certificate_is_one_tenant_on_both_ports(start, pki, run):  # noqa: F811
    names = "DNS:a.example,IP:10.0.0.1,IP:::1,email:a@example.org,URI:spiffe://a,RID:1.2.3"
    request = "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/O=a, b/CN=c"
    signer = "-CA", pki / "ca.pem", "-CAkey", pki / "ca.key", "-addext", f"subjectAltName={names}"
    made = run("openssl", *request, *signer, "-keyout", pki / "c.key", "-out", pki / "c.pem")
    assert made.returncode == 0
    server = start(*tls(pki), f"--tls-client-ca={pki}/ca.pem", "--log-level=debug")
    url = f"https://{server.http}/v2/models/float64/infer"
    x = np.arange(1e5)

    def as_holder(name):
        options = ["--cert", pki / f"{name}.pem", "--key", pki / f"{name}.key"] if name else []
        return curl(url, "--cacert", pki / "ca.pem", *options, body={"inputs": [tensor("x", x)]})

    assert as_holder("c").json["outputs"][0]["data"] == x.tolist()
    assert as_holder("forged").status == as_holder(None).status == 0
    assert curl(f"http://{server.http}/v2").status == 0
    files = pki / "ca.pem", pki / "c.key", pki / "c.pem"
    with triton_grpc.InferenceServerClient(server.address, False, True, *files) as client:
        infer(client, "affine", {"x": X})

    context, session = ssl.create_default_context(cafile=pki / "ca.pem"), None
    context.load_cert_chain(pki / "c.pem", pki / "c.key")
    for resumes in False, True:
        plain = connect_to(server.http)
        with context.wrap_socket(plain, server_hostname="127.0.0.1", session=session) as channel:
            channel.sendall(b"GET /v2 HTTP/1.1\r\n\r\n")
            assert channel.recv(12) == b"HTTP/1.1 200" and channel.session_reused == resumes
            session = channel.session
    events = [json.loads(line) for line in server.stop().splitlines()]
    tenants = [event["tenant"] for event in events if event["event"] == "call"]
    assert len(tenants) == 4 and len(set(tenants)) == 1 and "10.0.0.1;::1" in tenants[0]


def test_the_address_is_checked_and_announced(run, start, tokens):
    def refused(*flags):
        result = run("tensord", "--listen=127.0.0.1:0", *flags)
        assert result.returncode == 2
        return result.stderr.decode()

    assert "--http-listen: anyone who can reach" in refused("--http-listen=0.0.0.0:0")
    assert "unencrypted" in refused("--http-listen=0.0.0.0:0", tokens)
    assert "HOST:PORT" in refused("--http-listen=8000")
    assert "HOST:PORT" in refused("--http-listen=unix:80")
    command = [BIN / "tensord", "--listen=127.0.0.1:0", "--state-dir=none"]
    assert b"it is in use" in run(*command, f"--http-listen={start().http}").stderr
    with subprocess.Popen(
        [*command, "--http-listen=127.0.0.1:0"], stdout=subprocess.PIPE
    ) as server:
        lines = server.stdout.readline() + server.stdout.readline()
        server.terminate()
    assert re.fullmatch(rb"listening on \S+\nhttp on 127.0.0.1:[1-9]\d*\n", lines)


def test_limits_on_size_memory_and_time(start, connect):  # noqa: F811
    client = connect(start("--max-message-size=1MiB", "--max-run-time=300ms"))
    for model, arrays in (
        ("uint8", {"x": np.zeros(2 << 20, "B")}),
        ("fill", {"shape": np.array([1 << 20])}),
    ):
        message = refusal(infer, client, model, arrays)
        assert message.startswith(("RESOURCE_EXHAUSTED", "413")) and "max-message-size" in message
    message = refusal(infer, client, "spin", FOREVER)
    assert message.startswith(("DEADLINE_EXCEEDED", "504")) and "max-run-time" in message
    assert infer(client, "spin", {"n": np.array(3)})["count"] == 4

    client = connect(start("--tenant-memory-limit=16MiB"))
    message = refusal(infer, client, "fill", {"shape": np.array([1 << 23])})
    assert message.startswith(("RESOURCE_EXHAUSTED", "507")) and "tenant-memory-limit" in message


def test_chunks_and_json_replies_count_against_the_message_size(start):
    url = f"http://{start('--max-message-size=64KiB').http}/v2/models/fill/infer"
    assert curl(url, "-HTransfer-Encoding: chunked", body=" " * 70_000).status == 413
    assert curl(url, body=fill(10_000, binary=False)).status == 413
    assert curl(url, body=fill(10_000)).status == 200


def test_a_busy_tenant_queues_and_leaves_the_other_its_share(start, tokens, post):
    server = start(tokens, "--workers=1", "--max-queue-time=300ms")
    busy = post(server, "spin", spin(), **bearer(RED))
    large = fill(1 << 21)
    eventually(lambda: post(server, "fill", large, **bearer(RED)).getresponse().status == 429)
    assert post(server, "fill", large, **bearer(BLUE)).getresponse().status == 200
    busy.close()
    eventually(lambda: post(server, "fill", large, **bearer(RED)).getresponse().status == 200)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_work_stops_when_its_caller_hangs_up(start, pki, scheme):  # noqa: F811
    server = start(*(tls(pki) if scheme == "https" else ()))
    url = f"{scheme}://{server.http}/v2/models/spin/infer"
    assert curl(url, "--cacert", pki / "ca.pem", "-m0.5", body=spin()).status == 0
    eventually(lambda: metric(server, "tensord_calls_total", "CANCELLED") == 1)
    assert metric(server, "tensord_running_calls") == 0


@pytest.mark.parametrize("early", [True, False])
def test_bytes_after_a_request_do_not_hide_the_hang_up(start, early):
    server, body = start(), json.dumps(spin())
    request = f"POST /v2/models/spin/infer HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    with connect_to(server.http) as channel:
        channel.sendall(request.encode() + (b"\r\n" if early else b""))
        eventually(lambda: metric(server, "tensord_running_calls") == 1)
        channel.sendall(b"GET /v2")
    eventually(lambda: metric(server, "tensord_calls_total", "ModelInfer", "CANCELLED") == 1)


def test_a_client_that_stalls_is_cut_off(start, post):
    server = start("--max-stall-time=300ms")
    idle = post(server, "affine", AFFINE)
    idle.getresponse().read()
    unread = post(server, "fill", fill(1 << 24))
    head = b"POST /v2/models/affine/infer HTTP/1.1\r\nContent-Length: 9\r\n"
    with connect_to(server.http) as in_header, connect_to(server.http) as in_body:
        in_header.sendall(head)
        in_body.sendall(head + b"\r\n{")
        for channel in in_header, in_body:
            reply = channel.makefile("rb").read()
            assert reply.startswith(b"HTTP/1.1 408") and b"max-stall-time of 0.3 s" in reply
    eventually(lambda: metric(server, "tensord_calls_total", "CANCELLED") == 2)
    eventually(lambda: metric(server, "tensord_memory_used_bytes", "calls") == 0)
    unread.close()
    idle.request("GET", "/v2")
    assert idle.getresponse().status == 200
    assert server.stop().count("cancelled at max-stall-time") == 3


def test_both_ports_share_max_connections(start):
    server = start("--max-connections=2")
    with connect_to(server.http) as first, connect_to(server.http) as second:
        # Once it has a reply, a connection has been accepted.
        for channel in first, second:
            channel.sendall(b"GET /v2/health/live HTTP/1.1\r\n\r\n")
            assert channel.recv(1000).endswith(b"}")
        with triton_grpc.InferenceServerClient(server.address) as client:
            assert client.is_server_ready()
        assert first.recv(1) == b""


def test_the_drain(start, post):
    server = start("--drain-time=60s")
    running = post(server, "spin", spin())
    # Its request is under way, and the rest of it comes during the drain.
    body = json.dumps(AFFINE).encode()
    with connect_to(server.http) as slow, connect_to(server.http):
        head = f"POST /v2/models/affine/infer HTTP/1.1\r\nContent-Length: {len(body)}\r\n"
        slow.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        assert b"100 Continue" in slow.recv(100)
        eventually(lambda: metric(server, "tensord_running_calls") == 1)
        server.process.terminate()
        eventually(lambda: curl(f"http://{server.http}/v2/health/ready").status == 503)
        assert curl(f"http://{server.http}/v2/health/live").status == 200
        assert post(server, "affine", AFFINE).getresponse().status == 503
        with triton_grpc.InferenceServerClient(server.address) as client:
            assert client.is_server_live() and not client.is_server_ready()
            assert refusal(infer, client, "affine", {"x": X}).startswith("UNAVAILABLE")
        slow.sendall(body)
        reply = slow.makefile("rb").read()
        assert b"Connection: close" in reply and b"[5.0,9.0,13.0,17.0]" in reply
        running.close()
        assert server.process.wait(30) == 0


def test_a_call_that_outlasts_the_drain_is_cut_off(start, post):
    server = start("--drain-time=100ms")
    running = post(server, "spin", spin())
    eventually(lambda: metric(server, "tensord_running_calls") == 1)
    server.stop()
    with pytest.raises(ConnectionError):
        running.getresponse()
