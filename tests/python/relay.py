"""A relay on loopback that delays all that passes through it, and can cut its connections.

As a program it takes the target and the round trip in seconds, and ends with its standard input.
"""

import queue
import socket
import sys
import threading
import time
from contextlib import suppress


class Relay:
    def __init__(self, target: str, round_trip: float = 0) -> None:
        host, _, port = target.rpartition(":")
        self._target, self._delay = (host, int(port)), round_trip / 2
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets: list[socket.socket] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(self._target)
                for source, sink in ends, ends[::-1]:
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    line: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
                    for work, end in (self._read, source), (self._write, sink):
                        threading.Thread(target=work, args=(end, line), daemon=True).start()
                self._sockets += ends

    def _read(self, source: socket.socket, line: queue.SimpleQueue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 20):
                line.put((time.monotonic() + self._delay, data))
        line.put((0, b""))

    def _write(self, sink: socket.socket, line: queue.SimpleQueue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            while (item := line.get())[1]:
                time.sleep(max(item[0] - time.monotonic(), 0))
                sink.sendall(item[1])
            sink.shutdown(socket.SHUT_WR)

    def cut(self) -> None:
        """What is on its way is lost."""
        ends, self._sockets = self._sockets, []
        for end in ends:
            with end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()


if __name__ == "__main__":
    print("listening on", Relay(sys.argv[1], float(sys.argv[2])).address, flush=True)
    sys.stdin.read()
