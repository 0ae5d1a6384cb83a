"""One client's resident tensors: making, moving and releasing them."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _chunks, _wire
from ._connection import Connection
from ._dtypes import as_dtype
from ._errors import reason_of, with_reason
from ._lease import NAMES_PER_CALL, Lease
from ._values import Deferred, Device, Handle, Operand, Value, escaped_symbol, other_client
from ._wire import DTYPES, Attributes, Fields, Message, v1

T = TypeVar("T")

# A result up to this size comes back with its reply, so that reading it costs no call.
CACHED_BYTES = 1024


class Session:
    """Thread-safe. It is opened on the server when first needed, and again if it has been lost."""

    def __init__(
        self,
        connection: Connection,
        id: str | None = None,
        device: str | None = None,
        lease: timedelta | None = None,
    ) -> None:
        self.connection = connection
        self.lease = Lease(connection, id, lease, weakref.ref(self))
        self.header = self.lease.header
        self.dropped = self.lease.dropped
        self.devices = {info.name: Device(self, info.name) for info in connection.info.devices}
        self.device = self.find_device(device or connection.info.default_device)
        self.message_limit: int = connection.info.limits["max-message-size"]
        # A larger NumPy operand is uploaded. Several may share a request.
        self.inline_bytes = min(64 << 10, self.message_limit // 64)
        self._numbers = itertools.count()

    def find_device(self, name: str) -> Device:
        found = self.devices.get("cuda:0" if name == "cuda" else name)
        if found is None:
            message = f"the server has no device {name!r}; it has {', '.join(self.devices)}"
            raise with_reason(ValueError(message), "DEVICE_NOT_FOUND")
        return found

    def _within(self, call: Callable[..., T], *arguments: Any) -> T:
        """Makes a call that needs the session."""
        if not self.lease.has_begun:
            self.lease.begin()
        try:
            try:
                return call(*arguments)
            except RuntimeError as error:
                if reason_of(error) != "SESSION_NOT_FOUND":
                    raise
            self.lease.begin()
            return call(*arguments)
        except RuntimeError as error:
            if reason_of(error) == "TENSOR_NOT_FOUND" and f'"{self.lease.prefix}' in str(error):
                error.args = (
                    f"an array is gone from {self.connection.address}: the server has restarted, "
                    "or the session was closed or outlived its lease. New arrays will work",
                )
            raise

    def call(self, method: str, request: Message) -> Message:
        return self._within(self.connection.call, method, request, self.header)

    def _new_name(self) -> str:
        return f"{self.lease.prefix}{next(self._numbers)}"

    def name_of(self, value: Value) -> str:
        if not isinstance(value, Handle):
            raise escaped_symbol()
        if value.device._session is not self:
            raise other_client()
        return value.name

    def execute(
        self,
        op: str,
        operands: Sequence[Operand],
        attributes: Attributes,
        results: int,
        device: Device,
    ) -> list[Handle]:
        return self.compute(*request_for(op, operands, attributes, results), results, device)[0]

    def evaluate(self, x: Value) -> Handle:
        return x if isinstance(x, Handle) else self.execute("identity", [x], {}, 1, x.device)[0]

    def compute(
        self,
        method: str,
        request: Message,
        operands: Sequence[Operand],
        results: int,
        device: Device | None,
    ) -> tuple[list[Handle], Message]:
        """Completes and sends an Execute or Run request, whose results stay on the server."""
        names = [self._new_name() for _ in range(results)]
        try:
            reply = self.store(method, request, operands, names, device)
            device = device or self.devices[reply.stats.device]
            return [
                Handle(name, DTYPES[x.dtype], tuple(x.shape), device, x.data or None)
                for name, x in zip(names, reply.outputs, strict=True)
            ], reply
        except BaseException:
            self.dropped.extend(names)  # An interruption can cross the reply.
            raise

    def overwrite(self, x: Handle, value: Value) -> None:
        """Stores a value of the same type under the name of `x`."""
        x.content = None
        reply = self.store(*request_for("identity", [value], {}, 1), [x.name], x.device)
        x.content = reply.outputs[0].data or None

    def store(
        self,
        method: str,
        request: Message,
        operands: Sequence[Operand],
        names: Sequence[str],
        device: Device | None,
    ) -> Message:
        uploaded = []
        for x in operands:
            if isinstance(x, np.ndarray) and x.nbytes > self.inline_bytes:
                x = self.upload(x, device or self.device)
                uploaded.append(x)
            if isinstance(x, Value):
                request.inputs.add(name=self.name_of(x))
            else:
                request.inputs.add(**_wire.operand(x))
        options = request.options
        options.device = device.name if device else ""
        options.store_as.extend(names)
        options.inline_limit = min(CACHED_BYTES, self.message_limit // (2 * len(names)))
        if len(self.dropped) > NAMES_PER_CALL:
            self.lease.release_dropped()
        options.release.extend(self.lease.take_dropped())
        try:
            return self._within(self.connection.call, method, request, self.header)
        except BaseException:
            self.dropped.extend(options.release)  # A request that is refused has no effect at all.
            raise

    def upload(self, x: NDArray[Any], device: Device) -> Handle:
        if x.nbytes <= self.inline_bytes:
            return self.execute("identity", [x], {}, 1, device)[0]
        self.lease.release_dropped()  # Their memory may be needed.
        handle = Handle(self._new_name(), as_dtype(x.dtype), x.shape, device)
        self._within(lambda: self.connection.upload(_chunks.split(x, handle), self.header))
        return handle

    def download(self, x: Value) -> NDArray[Any]:
        handle = self.evaluate(x)
        if handle.content is not None or 0 in handle.shape:
            return _wire.array(handle.dtype, handle.shape, handle.content or b"")
        return self._within(self._download, handle)

    def _download(self, handle: Handle) -> NDArray[Any]:
        with closing(self.connection.download(handle.name, self.header)) as replies:
            return _chunks.join(replies, handle)


def execute_request(op: str, attributes: Attributes) -> Message:
    return v1.ExecuteRequest(op=op, attributes=_wire.attributes(attributes) if attributes else None)


def request_for(
    op: str, operands: Sequence[Operand], attributes: Attributes, results: int
) -> tuple[str, Message, Sequence[Operand]]:
    """The method, the request and its operands. Deferred operands make it a graph."""
    if op == "identity" and isinstance(only := operands[0], Deferred):
        op, operands, attributes = only.op, only.operands, only.attributes
    if not any(isinstance(x, Deferred) for x in operands):
        return "Execute", execute_request(op, attributes), operands
    request = v1.RunRequest()
    graph = request.graph
    inputs: list[Operand] = []

    def reference(x: Operand) -> Fields:
        if isinstance(x, Deferred):
            return {"name": add(x.op, x.operands, x.attributes, 1)[0]}
        if x is None:
            return _wire.operand(x)
        inputs.append(x)
        graph.inputs.append(name := f"x{len(inputs)}")
        return {"name": name}

    def add(op: str, operands: Sequence[Operand], attributes: Attributes, count: int) -> list[str]:
        references = [reference(x) for x in operands]
        names = [f"y{len(graph.nodes)}.{i}" for i in range(count)]
        encoded = _wire.attributes(attributes)
        graph.nodes.add(op=op, inputs=references, attributes=encoded, outputs=names)
        return names

    graph.outputs.extend(add(op, operands, attributes, results))
    return "Run", request, inputs
