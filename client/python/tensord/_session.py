"""One client's resident tensors: making, moving and releasing them, and keeping the lease."""

import itertools
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _chunks, _wire
from ._connection import CONNECT_SECONDS, Connection
from ._dtypes import as_dtype
from ._errors import reason_of, with_reason
from ._values import Device, Handle, Operand, Value, escaped_symbol, other_client
from ._wire import DTYPES, Attributes, Message, v1

T = TypeVar("T")

# Begins the names that a library has chosen.
TEMPORARY = "~"
# A result up to this size comes back with its reply, so that reading it costs no call.
CACHED_BYTES = 1024
_NAMES_PER_CALL = 512
# How long a collected array may stay on the server, if no call takes its name along.
_SWEEP_SECONDS = 0.2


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
        self.id = secrets.token_hex(16) if id is None else id
        self.header = (("tensord-session", self.id),)
        self.outlives_client = id is not None
        self.devices = {info.name: Device(self, info.name) for info in connection.info.devices}
        self.device = self.find_device(device or connection.info.default_device)
        self.message_limit: int = connection.info.limits["max-message-size"]
        # A larger NumPy operand is uploaded. Several may share a request.
        self.inline_bytes = min(64 << 10, self.message_limit // 64)
        # Handles are collected on any thread and inside any lock, so this must need none.
        self.dropped: deque[str] = deque()

        self._prefix = f"{TEMPORARY}{secrets.token_hex(6)}."
        self._numbers = itertools.count()
        self._asked_lease = lease
        self.lease_seconds = 0.0
        self._keeper: threading.Thread | None = None
        self._opening = threading.Lock()
        self._ending = threading.Event()

    def find_device(self, name: str) -> Device:
        found = self.devices.get("cuda:0" if name == "cuda" else name)
        if found is None:
            message = f"the server has no device {name!r}; it has {', '.join(self.devices)}"
            raise with_reason(ValueError(message), "DEVICE_NOT_FOUND")
        return found

    def open(self) -> None:
        request = v1.OpenSessionRequest()
        if self._asked_lease is not None:
            request.lease.FromTimedelta(self._asked_lease)
        with self._opening:
            reply = self.connection.call("OpenSession", request, self.header)
            self.lease_seconds = reply.lease.ToNanoseconds() / 1e9
            if self._keeper is None:
                self._keeper = threading.Thread(target=self._keep, name="tensord", daemon=True)
                self._keeper.start()

    def _within(self, call: Callable[..., T], *arguments: Any) -> T:
        """Makes a call that needs the session."""
        if self._keeper is None:
            self.open()
        try:
            try:
                return call(*arguments)
            except RuntimeError as error:
                if reason_of(error) != "SESSION_NOT_FOUND":
                    raise
            self.open()
            return call(*arguments)
        except RuntimeError as error:
            if reason_of(error) == "TENSOR_NOT_FOUND" and f'"{self._prefix}' in str(error):
                error.args = (
                    f"an array is gone from {self.connection.address}: the server has restarted, "
                    "or the session was closed or outlived its lease. New arrays will work",
                )
            raise

    def call(self, method: str, request: Message) -> Message:
        return self._within(self.connection.call, method, request, self.header)

    def _new_name(self) -> str:
        return f"{self._prefix}{next(self._numbers)}"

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
        request = execute_request(op, attributes)
        return self.compute("Execute", request, operands, results, device)[0]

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

    def overwrite(
        self, x: Handle, op: str, operands: Sequence[Operand], attributes: Attributes
    ) -> None:
        """Stores an op's result, which must be of the same type, under the name of `x`."""
        x.content = None
        reply = self.store("Execute", execute_request(op, attributes), operands, [x.name], x.device)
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
        if len(self.dropped) > _NAMES_PER_CALL:
            self.release_dropped()
        options.release.extend(self._take_dropped())
        try:
            return self._within(self.connection.call, method, request, self.header)
        except BaseException:
            self.dropped.extend(options.release)  # Some failures have no effect at all.
            raise

    def upload(self, x: NDArray[Any], device: Device) -> Handle:
        if x.nbytes <= self.inline_bytes:
            return self.execute("identity", [x], {}, 1, device)[0]
        self.release_dropped()  # Their memory may be needed.
        handle = Handle(self._new_name(), as_dtype(x.dtype), x.shape, device)
        self._within(lambda: self.connection.upload(_chunks.split(x, handle), self.header))
        return handle

    def download(self, handle: Handle) -> NDArray[Any]:
        if handle.content is not None or 0 in handle.shape:
            return _wire.array(handle.dtype, handle.shape, handle.content or b"")
        return self._within(self._download, handle)

    def _download(self, handle: Handle) -> NDArray[Any]:
        with closing(self.connection.download(handle.name, self.header)) as replies:
            return _chunks.join(replies, handle)

    def _take_dropped(self) -> list[str]:
        names: list[str] = []
        try:
            while self.dropped and len(names) < _NAMES_PER_CALL:
                names.append(self.dropped.popleft())
        except IndexError:  # Another thread took the last.
            pass
        return names

    def _release(self, names: list[str]) -> None:
        """With no names, it only renews the lease."""
        request = v1.ReleaseRequest(names=names)
        try:
            self.connection.call("Release", request, self.header, CONNECT_SECONDS)
        except BaseException as error:
            if reason_of(error) != "SESSION_NOT_FOUND":
                self.dropped.extend(names)
                raise

    def release_dropped(self) -> None:
        while names := self._take_dropped():
            self._release(names)

    def _keep(self) -> None:
        renewed = time.monotonic()
        # Two renewals in a row may fail.
        while not self._ending.wait(min(_SWEEP_SECONDS, self.lease_seconds / 4)):
            with suppress(Exception):  # It is tried again, and the next call reports the cause.
                self.release_dropped()
                if time.monotonic() - renewed >= self.lease_seconds / 4:
                    self._release([])
                    renewed = time.monotonic()

    def close(self) -> None:
        """Frees what has no name, as far as the server can be reached."""
        if self.connection.closed:
            return
        self._ending.set()
        try:
            with suppress(OSError, RuntimeError):
                if self._keeper is not None:
                    self._leave()
        finally:
            self.connection.close()

    def _leave(self) -> None:
        def call(method: str, request: Message) -> Message:
            return self.connection.call(method, request, self.header, CONNECT_SECONDS)

        if not self.outlives_client:
            call("CloseSession", v1.CloseSessionRequest())
            return
        tensors = call("GetSession", v1.GetSessionRequest()).tensors
        self.dropped.extend(x.name for x in tensors if x.name.startswith(self._prefix))
        self.release_dropped()


def execute_request(op: str, attributes: Attributes) -> Message:
    return v1.ExecuteRequest(op=op, attributes=_wire.attributes(attributes) if attributes else None)
