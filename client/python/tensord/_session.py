"""One client's tensors: recording the ops that make them, and moving them to and from the host."""

from __future__ import annotations

import math
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _chunks, _wire
from ._connection import Connection
from ._dtypes import as_dtype
from ._errors import FOR_LACK_OF_ROOM, lost_array, reason_of, with_reason
from ._lease import Lease
from ._pipeline import CACHED_BYTES, Pipeline, derive, mode, saving
from ._types import Types, signature_of
from ._values import UNKNOWN, Cell, Device, Handle, Signature, Value, hold, size_of
from ._wire import DTYPES, Message, v1

T = TypeVar("T")

IDENTITY = signature_of("identity", {})
# A larger result is downloaded in chunks, and not returned in its graph's reply.
_FETCHED_BYTES = 1 << 20
# A second small read of a tensor fetches this much around it.
BLOCK_BYTES = 64 << 10
# An upload up to this size needs no wait. One upload moves a mebibyte a round trip, so a distant
# server gets a larger array in such pieces, several at once.
_PIECE_BYTES = 2 << 20
_MOST_PIECES = 64
# Up to this size, it is copied so that the program need not wait for its pieces.
_COPIED_BYTES = 32 << 20
_DISTANT_SECONDS = 0.003
_LISTING_SECONDS = 1


class Session:
    """Thread-safe. It is opened on the server when first needed, and again if it has been lost."""

    def __init__(
        self,
        connection: Connection,
        id: str | None = None,
        device: str | None = None,
        lease: timedelta | None = None,
        *,
        eager: bool,
    ) -> None:
        self.connection = connection
        self.eager = eager
        self.lease = Lease(connection, id, lease, weakref.ref(self))
        self.header = self.lease.header
        self.devices = {info.name: Device(self, info.name) for info in connection.info.devices}
        self.device = self.find_device(device or connection.info.default_device)
        self.message_limit: int = connection.info.limits["max-message-size"]
        self.types = Types(connection)
        self.pipeline = Pipeline(self.lease, self.message_limit)
        # An update reads an array's value and then replaces it.
        self.updating = threading.RLock()
        # This much may overtake the ops before it, which might need the memory.
        self._ahead_bytes = min(each.memory_limit for each in connection.info.devices) // 64
        self._piece_bytes = min(_PIECE_BYTES, self._ahead_bytes, self.message_limit // 4)
        self._recorded_at_last_upload = 0
        # The number of the last op that stores under a name without a wait.
        self._last_store = 0
        self._preloaded: dict[str, Message] = {}
        self._listed = -math.inf

    @property
    def _is_distant(self) -> bool:
        """A busy machine may have slowed the first calls, so each later one counts too."""
        return self.connection.latency > _DISTANT_SECONDS

    @property
    def inline_bytes(self) -> int:
        """A larger NumPy operand is uploaded. Only 60 KiB of requests are under way at once."""
        return min(4 << 10 if self._is_distant else 64 << 10, self.message_limit // 64)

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
                raise lost_array(self.connection.address, error) from None
            raise

    def _transfer(self, move: Callable[..., T], *arguments: Any) -> T:
        return self._within(lambda: self.connection.retry(partial(move, *arguments)))

    def call(self, method: str, request: Message) -> Message:
        """It sees all the names that have been stored."""
        if not self.pipeline.has_run(self._last_store):
            self.pipeline.wait_through(self._last_store)
        return self._within(self.connection.call, method, request, self.header)

    # Waiting

    def _await(self, x: Value, *, is_fetched: bool = False, name: str | None = None) -> Value:
        """The same tensor, once the server has it."""
        if x.cell.failure is not None:
            raise x.cell.failure.report()
        while True:
            same = hold(cell := Cell(x.cell.type, x.device))
            cell.is_awaited, cell.is_fetched = True, is_fetched
            cell.handle = None if name is None else Handle(name)
            self.pipeline.record(IDENTITY, [x.cell], (cell,))
            self.pipeline.wait_for(cell)
            if not cell.lacks_reply or name is not None:
                return same

    def measure(self, x: Value) -> None:
        """Waits for the extents that depend on data."""
        if UNKNOWN in x.shape:
            x.cell.type = self._await(x).cell.type

    def synchronize(self, *, raises: bool = True) -> None:
        self.pipeline.wait_through(self.pipeline.recorded)
        for failure in list(self.lease.failures):
            if raises and not failure.is_reported:
                raise failure.report()

    # Named tensors

    def store(self, name: str, x: Value, *, durable: bool) -> None:
        if durable or x.cell.failure is not None:
            self._await(x, name=name)
            return
        cell = Cell(x.cell.type, x.device)
        cell.handle = Handle(name)
        self.pipeline.record(IDENTITY, [x.cell], (cell,), sends=True)
        self._last_store = self.pipeline.recorded
        if self.eager:
            self.synchronize()

    def load(self, name: str) -> Value:
        handle = self.lease.new_handle()
        options = {"store_as": [handle.name], "inline_limit": CACHED_BYTES}
        request = v1.ExecuteRequest(op="identity", inputs=[{"name": name}], options=options)
        reply = self.call("Execute", request)
        (tensor,) = reply.outputs
        cell = self._resident(handle, tensor, reply.stats.device)
        cell.content = tensor.data or None
        return hold(cell)

    def list_preloaded(self) -> dict[str, Message]:
        tensors = self.connection.call("GetSession", v1.GetSessionRequest()).tensors
        self._preloaded, self._listed = {x.name: x for x in tensors}, time.monotonic()
        return self._preloaded

    def load_preloaded(self, name: str) -> Value:
        """Those that are loaded one after another share a listing, and need no other call."""
        is_fresh = time.monotonic() - self._listed < _LISTING_SECONDS and name in self._preloaded
        found = (self._preloaded if is_fresh else self.list_preloaded()).get(name)
        if found is None or self.eager:
            return self.load(name)
        source = self._resident(Handle(name), found.tensor, found.device)
        # With a name of its own it outlasts a reload, and the reply confirms its type.
        value = hold(Cell(source.type, source.device))
        value.cell.handle = self.lease.new_handle()
        self.pipeline.record(IDENTITY, [source], (value.cell,))
        return value

    def _resident(self, handle: Handle, tensor: Message, device: str) -> Cell:
        cell = Cell((DTYPES[tensor.dtype], tuple(tensor.shape)), self.devices[device])
        cell.handle, cell.is_ready = handle, True
        return cell

    # To the server

    def upload(self, x: NDArray[Any], device: Device) -> Value:
        """The program may change `x` afterwards."""
        dtype = as_dtype(x.dtype)
        if x.nbytes <= self.inline_bytes or saving.get():
            own = np.array(x, dtype)
            value = hold(Cell((dtype, own.shape), device))
            value.cell.content = _wire.tensor(own)["data"] if own.nbytes <= CACHED_BYTES else None
            self.pipeline.record(IDENTITY, [own], (value.cell,), own.nbytes)
            return value
        may_go_ahead = not self.eager and mode.get() != "explaining"
        if may_go_ahead and x.nbytes <= self._piece_bytes:
            return self._upload_ahead(
                IDENTITY, [np.array(x, dtype)], Cell((dtype, x.shape), device)
            )
        if may_go_ahead and self._is_distant and x.nbytes <= min(self._ahead_bytes, _COPIED_BYTES):
            return self._upload_pieces(np.array(x, dtype, order="C"), self._empty_like(x, device))
        # A loop of uploads may be one step ahead of the ops that use them.
        is_large = x.nbytes > self._ahead_bytes
        self.pipeline.wait_through(
            self.pipeline.recorded if is_large else self._recorded_at_last_upload
        )
        self._recorded_at_last_upload = self.pipeline.recorded
        self.connection.retry(self.lease.release_dropped)
        if not self.lease.has_begun:
            self.lease.begin()
        try:
            if self._is_distant and mode.get() != "explaining":
                # If there is no room, it fails here and not later.
                return self._await(self._upload_pieces(x, self._await(self._empty_like(x, device))))
            self.connection.count(round_trips=1)
            return hold(self._transfer(self._upload, x, device))
        except (MemoryError, ValueError) as error:
            if reason_of(error) not in FOR_LACK_OF_ROOM:
                raise
        # Ops that have yet to run may hold tensors that the program has dropped.
        self.pipeline.wait_through(self.pipeline.recorded)
        self.connection.retry(self.lease.release_dropped)
        return hold(self._transfer(self._upload, x, device))

    def _upload(self, x: NDArray[Any], device: Device) -> Cell:
        handle = self.lease.new_handle()
        reply = self.connection.upload(_chunks.split(x, handle.name, device.name), self.header)
        return self._resident(handle, reply.stored.tensor, device.name)

    def _upload_ahead(self, signature: Signature, inputs: list[Any], result: Cell) -> Value:
        """Records an op whose last operand is a NumPy array, which must not change meanwhile."""
        if not self.lease.has_begun:
            self.lease.begin()
        value, upload = hold(result), partial(self._upload, inputs[-1], result.device)
        at_once = min(self._ahead_bytes // self._piece_bytes, _MOST_PIECES)
        self.pipeline.record_upload(signature, inputs, result, upload, at_once)
        return value

    def _empty_like(self, x: NDArray[Any], device: Device) -> Value:
        value = hold(cell := Cell((as_dtype(x.dtype), x.shape), device))
        empty = signature_of("empty", {"shape": x.shape, "dtype": value.dtype})
        self.pipeline.record(empty, [], (cell,))
        return value

    def _upload_pieces(self, x: NDArray[Any], whole: Value) -> Value:
        flat = x.reshape(-1) if x.flags.c_contiguous else x.flat
        step = self._piece_bytes // x.itemsize
        for start in range(0, x.size, step):
            piece = flat[start : start + step]
            place = {"shape": piece.shape, "strides": (1,), "offset": start}
            result = Cell(whole.cell.type, whole.device)
            whole = self._upload_ahead(
                signature_of("update_strided", place), [whole.cell, piece], result
            )
        return whole

    # From the server

    def download(self, x: Value) -> NDArray[Any]:
        """A writable copy."""
        cell = x.cell
        if cell.failure is not None:
            raise cell.failure.report()
        if cell.content is not None:
            return _wire.array(*cell.type, cell.content)
        if cell.origin is not None and (number := cell.origin.value()) is not None:
            return np.array(number, x.dtype)
        self.measure(x)
        if cell.content is None and size_of(cell) > min(_FETCHED_BYTES, self.message_limit // 4):
            return self._transfer(self._download, x if cell.is_ready else self._await(x))
        content = cell.content or self._await(x, is_fetched=True).cell.content or b""
        cell.content = content if len(content) <= CACHED_BYTES else None
        return _wire.array(*cell.type, content)

    def _download(self, x: Value) -> NDArray[Any]:
        assert x.cell.handle is not None
        with closing(self.connection.download(x.cell.handle.name, self.header)) as replies:
            return _chunks.join(replies, *x.cell.type)

    def stretch(self, x: Value, start: int, stop: int) -> NDArray[Any] | None:
        """Those of its flat elements, if they are here or are worth fetching with their neighbours.

        A tensor that has been read once, as in a loop over it, is likely to be read again.
        """
        cell, dtype = x.cell, x.dtype
        size, step = math.prod(x.shape), BLOCK_BYTES // dtype.itemsize
        if cell.content is not None and cell.failure is None:
            return _wire.array(dtype, (size,), cell.content)[start:stop]
        first, block = cell.block or (0, np.empty(0))
        if not first <= start <= stop <= first + len(block):
            is_first_read, cell.has_been_read = not cell.has_been_read, True
            if is_first_read or stop - start > step:
                return None
            first, end = start // step * step, min(-(-stop // step) * step, size)
            place = {"shape": (end - first,), "strides": (1,), "offset": first}
            block = self.download(derive(signature_of("as_strided", place), (end - first,), x))
            cell.block = first, block
        return block[start - first : stop - first]

    def close(self, *, waits: bool, raises: bool, discard: bool = False) -> None:
        """It prints the errors that nobody has seen, but if it `raises`, not the first."""
        try:
            if waits and not self.connection.closed:
                with suppress(ConnectionError):
                    self.synchronize(raises=raises)
        finally:
            self.lease.close(discard=discard)
