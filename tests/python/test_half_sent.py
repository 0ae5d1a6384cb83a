"""Messages that are begun and never finished, which no gRPC library would send."""

import socket
import struct
from contextlib import suppress
from threading import Thread

import numpy as np
import pytest
from client.checks import eventually
from conftest import resident_bytes, sanitized
from test_process import connection_to
from test_security import BLUE, RED

import tensord as td

DATA, HEADERS, RST_STREAM, SETTINGS, WINDOW_UPDATE = 0, 1, 3, 4, 8
MIB = 1 << 20


def frame(kind, flags, stream, payload=b""):
    return struct.pack("!I", len(payload))[1:] + struct.pack("!BBI", kind, flags, stream) + payload


def send_halves(address, path, token, streams, size):
    """Sends all but each message's last byte. Returns False if gRPC refuses most calls."""
    headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "test"}
    headers |= {"content-type": "application/grpc", "te": "trailers"}
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    block = b"".join(
        bytes([0, len(name)]) + name.encode() + bytes([len(value)]) + value.encode()
        for name, value in headers.items()
    )
    ids = range(1, 2 * streams, 2)
    windows = dict.fromkeys([0, *ids], 60_000)
    unsent = dict.fromkeys(ids, size - 1)
    refused = set()
    with connection_to(address) as server, server.makefile("rb") as incoming:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.settimeout(60)
        with suppress(ConnectionError, struct.error):
            server.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0))
            for id in ids:
                announced = struct.pack("!BI", 0, size)
                server.sendall(frame(HEADERS, 4, id, block) + frame(DATA, 0, id, announced))
            while True:
                for id in ids:
                    while (part := min(windows[0], windows[id], unsent[id], 16384)) > 0:
                        server.sendall(frame(DATA, 0, id, bytes(part)))
                        windows[0] -= part
                        windows[id] -= part
                        unsent[id] -= part
                high, low, kind, flags, id = struct.unpack("!BHBBI", incoming.read(9))
                payload = incoming.read(high << 16 | low)
                if kind == WINDOW_UPDATE:
                    windows[id] += int.from_bytes(payload, "big")
                elif kind == SETTINGS and not flags:
                    server.sendall(frame(SETTINGS, 1, 0))
                elif kind == RST_STREAM:
                    refused.add(id)
                    if len(refused) > streams // 2:
                        return False
    return True


@sanitized
@pytest.mark.parametrize(
    "path, token",
    [
        ("/tensord.v1.TensorService/Stream", RED),
        ("/grpc.health.v1.Health/Check", None),
        ("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", None),
    ],
)
def test_they_cost_only_their_sender(serve, tmp_path, path, token):
    (tmp_path / "tokens").write_text(f"red {RED}\nblue {BLUE}")
    flags = f"--tokens={tmp_path}/tokens", "--memory-limit=256MiB", "--max-message-size=16MiB"
    server = serve(*flags)
    hung_up = []

    def send():
        for _ in range(2):
            # Current releases of gRPC refuse a message of over twice the limit at its first bytes.
            hung_up.append(send_halves(server.address, path, token, 28, 31 * MIB))

    with td.connect(server.address, token=BLUE, retries=0) as blue:
        (sender := Thread(target=send)).start()
        x = np.arange(MIB)
        while sender.is_alive():
            assert np.array_equal(blue.execute("negative", x), -x)
    if "reflection" in path and False in hung_up:
        pytest.skip("gRPC had no threads for these calls, and refused them itself")
    assert hung_up == [True, True]
    assert resident_bytes(server, "VmHWM") < 640 * MIB  # Where gRPC would end anyone's calls.
    eventually(lambda: "half-sent messages" in server.log_file.read_text())
    assert '"tenant":"blue"' not in server.stop()
