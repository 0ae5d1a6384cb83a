"""Calls whose requests are encoded beforehand, so that little of their time is Python's."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import grpc
import numpy as np
from libraries import Tensord
from peers import host_seconds
from workloads import GRAPH_NODES, Workload

import tensord as td
from tensord import _wire
from tensord._connection import _CHANNEL_OPTIONS
from tensord._wire import v1

CHUNK_BYTES = 2 << 20
# One difference between two calls is too noisy to count by itself.
PAIRS_PER_TIMING = 25


class Timing(NamedTuple):
    """In seconds: the whole call, and the server's compute time within it if it has one."""

    call: float
    kernels: float = math.nan


Call = Callable[[], Timing]


class Caller:
    """A session on one server's CPU. Each method that returns a Call prepares it."""

    def __init__(self, stack: ExitStack, address: str) -> None:
        self.client = stack.enter_context(td.connect(address, device="cpu"))
        self.channel: Any = stack.enter_context(grpc.insecure_channel(address, _CHANNEL_OPTIONS))
        self.header = [("tensord-session", self.client.session)]

    def _method(self, kind: str, name: str) -> Callable[[Any], Any]:
        path = f"/{_wire.SERVICE.full_name}/{name}"
        method = getattr(self.channel, kind)(path, _registered_method=True)
        return lambda request: method(request, metadata=self.header)

    def _computing(self, name: str, request: Any) -> Call:
        method, encoded = self._method("unary_unary", name), request.SerializeToString()

        def call() -> Timing:
            start = time.perf_counter()
            reply = method(encoded)
            elapsed = time.perf_counter() - start
            computed = getattr(v1, f"{name}Response").FromString(reply).stats.computed
            return Timing(elapsed, computed.seconds + computed.nanos / 1e9)

        return call

    def resident(self, workload: Workload, size: int, inputs: Sequence[Any]) -> Call:
        """Also runs it once, so that its plan is cached and `result` can fetch what it gives."""
        for i, x in enumerate(inputs):
            self.client.store(f"x{i}", x)
        fields = {
            "inputs": [{"name": f"x{i}"} for i in range(len(inputs))],
            "options": {"store_as": ["y"], "release": ["y"]},
        }
        if workload.eager_op:
            call = self._computing("Execute", v1.ExecuteRequest(op=workload.eager_op, **fields))
            call()
            return call
        first = v1.RunRequest(graph=Tensord(1, size).graph(workload.function, inputs), **fields)
        reply = self._method("unary_unary", "Run")(first.SerializeToString())
        graph_id = v1.RunResponse.FromString(reply).graph_id
        return self._computing("Run", v1.RunRequest(graph_id=graph_id, **fields))

    def per_node(self, workload: Workload, size: int, inputs: Sequence[Any]) -> Call:
        """The same for a small graph: what running it twice over adds to a call, for each node."""

        def twice_over(xp: Any, x: Any, *others: Any) -> Any:
            return workload.function(xp, workload.function(xp, x, *others), *others)

        twice = self.resident(replace(workload, function=twice_over), size, inputs)
        once = self.resident(workload, size, inputs)

        def call() -> Timing:
            added = [np.subtract(twice(), once()) for _ in range(PAIRS_PER_TIMING)]
            return Timing(*np.median(added, axis=0) / GRAPH_NODES)

        return call

    def result(self) -> Any:
        return np.asarray(self.client.load("y"))

    def there_and_back(self, x: Any) -> Call:
        request = v1.ExecuteRequest(op="sin", inputs=[_wire.operand(x)], options={"device": "cpu"})
        return self._computing("Execute", request)

    def upload(self, x: Any) -> Call:
        self.client.store("x", x)  # Which opens the session.
        header = {"name": "x", "tensor": _wire.tensor_type(x.dtype, x.shape), "device": "cpu"}
        chunks = (part.tobytes() for part in np.split(x, x.nbytes // CHUNK_BYTES))
        requests = v1.UploadRequest(header=header), *(v1.UploadRequest(chunk=c) for c in chunks)
        encoded = [request.SerializeToString() for request in requests]
        method = self._method("stream_unary", "Upload")
        return lambda: Timing(host_seconds(lambda: method(iter(encoded))))

    def download(self, x: Any) -> Call:
        self.client.store("x", x)
        encoded = v1.DownloadRequest(name="x").SerializeToString()
        method = self._method("unary_stream", "Download")
        return lambda: Timing(host_seconds(lambda: sum(map(len, method(encoded)))))
