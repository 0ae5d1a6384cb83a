"""Connecting to a server, and what is done through a client and not through its arrays."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _current, _dispatch, _wire
from ._array import Array, ArrayLike
from ._connection import RECONNECT_SECONDS, RETRIES, Connection, Stats, StrPath, Tls, is_set
from ._creation import asarray
from ._errors import cause_of_loss, reason_of, with_reason
from ._holder import as_operand
from ._lease import TEMPORARY
from ._models import Model, ModelInfo, list_models
from ._session import Session
from ._values import Device
from ._wire import DTYPES, Attributes, v1


def _local(x: object) -> Any:
    if isinstance(x, str) and x.startswith("shared/"):
        return x
    return np.asarray(x) if isinstance(x, Array) else as_operand(x)


class Client:
    """A connection to a server, and a session there for its arrays. Threads may share it."""

    def __init__(self, session: Session) -> None:
        if not isinstance(session, Session):
            raise TypeError("make a client with td.connect, and not with td.Client")
        self._session = session

    @property
    def address(self) -> str:
        return self._session.connection.address

    @property
    def session(self) -> str:
        """The id by which `connect` and tensorctl find the session again."""
        return self._session.lease.session_id

    @property
    def device(self) -> Device:
        """Where arrays are made unless a call says otherwise."""
        return self._session.device

    @property
    def devices(self) -> tuple[Device, ...]:
        return tuple(self._session.devices.values())

    @property
    def durable(self) -> bool:
        """Whether arrays outlive the server. They do not if it runs with --state-dir none."""
        return bool(self._session.connection.info.durable)

    def store(self, name: str, x: ArrayLike, *, durable: bool = True) -> None:
        """Keeps the present value of `x` until it is released or the session's lease runs out.

        It returns once that is on the server's disk. Unless `durable`, it stays in the server's
        memory, and nothing is waited for, as with any other op.
        """
        if not name or name.startswith(TEMPORARY):
            raise ValueError(f"a name may not be empty or begin with {TEMPORARY}, as {name!r} does")
        value = x._value if isinstance(x, Array) else asarray(x, device=self.device)._value
        if value.session is not self._session:
            _dispatch.check_device(value, self.device)
        self._session.lease.outlives_client = True
        self._session.store(name, value, durable=durable)

    def load(self, name: str) -> Array:
        """A stored or "shared/" array. It costs no memory, and updates do not write back."""
        session = self._session
        try:
            return Array(
                (session.load_preloaded if name.startswith("shared/") else session.load)(name)
            )
        except RuntimeError as error:
            if reason_of(error) != "TENSOR_NOT_FOUND":
                raise
            parts = f"there is no array named {name!r}", cause_of_loss(error)
            raise KeyError("; ".join(filter(None, parts))) from None

    def names(self) -> list[str]:
        """Those that arrays are stored under, sorted."""
        tensors = self._session.call("GetSession", v1.GetSessionRequest()).tensors
        return sorted(x.name for x in tensors if not x.name.startswith(TEMPORARY))

    def shared_names(self) -> list[str]:
        """Those of the server's preloaded arrays, which begin with "shared/", sorted."""
        return list(self._session.list_preloaded())

    def release(self, *names: str) -> None:
        """Drops stored arrays. Unknown names are ignored."""
        self._session.call("Release", v1.ReleaseRequest(names=names))

    def model(self, name: str, version: int | None = None) -> Model:
        """A stored graph of the server, as a function on arrays. By default its highest version."""
        if not name:
            raise ValueError("a model's name may not be empty")
        return Model(self._session, name if version is None else f"{name}/{version}")

    def models(self) -> list[ModelInfo]:
        """Every version of the server's stored graphs, ready or not."""
        return list_models(self._session)

    def execute(
        self,
        op: str,
        /,
        *operands: ArrayLike | str | None,
        device: Device | str | None = None,
        timeout: float | None = None,
        **attributes: object,
    ) -> Any:
        """Runs one op on NumPy arrays, numbers and "shared/" names, and keeps nothing there.

        Returns a NumPy array, or a tuple of them for an op that has several results. What is too
        large for a message goes in chunks, by way of the session, unless there is a timeout.
        """
        session = self._session
        local: Sequence[Any] = _dispatch.fitted([_local(x) for x in operands])
        names_its_device = device is None and any(isinstance(x, str) for x in local)
        target = None if names_its_device else _current.find_device(device, self.device)
        count = session.connection.result_counts.get(op.lower())
        try:
            results = self._execute_in_one_call(op, local, attributes, target, timeout)
        except ValueError as error:
            if reason_of(error) != "LIMIT" or count is None or timeout is not None:
                raise
            resident = [self.load(x)._value if isinstance(x, str) else x for x in local]
            stored = _dispatch.record(op.lower(), resident, attributes, count, target)
            results = tuple(map(session.download, stored))
        return results[0] if count == 1 else results

    def _execute_in_one_call(
        self,
        op: str,
        operands: Sequence[Any],
        attributes: Attributes,
        device: Device | None,
        timeout: float | None,
    ) -> tuple[NDArray[Any], ...]:
        size, limit = sum(getattr(x, "nbytes", 0) for x in operands), self._session.message_limit
        if size > limit:
            message = f"{op}: the operands have {size} bytes, and max-message-size is {limit}"
            raise with_reason(ValueError(message), "LIMIT")
        request = v1.ExecuteRequest(op=op, attributes=_wire.attributes(attributes))
        for x in operands:
            request.inputs.add(**({"name": x} if isinstance(x, str) else _wire.operand(x)))
        request.options.device = device.name if device else ""
        reply = self._session.connection.call("Execute", request, timeout=timeout)
        return tuple(_wire.array(DTYPES[x.dtype], x.shape, x.data) for x in reply.outputs)

    def synchronize(self) -> None:
        """Waits for all the ops so far, and raises the first error that has not been raised yet."""
        self._session.synchronize()

    def stats(self) -> Stats:
        """Its round trips, graphs and bytes so far."""
        return self._session.connection.stats()

    def close(self, *, discard: bool = False) -> None:
        """Synchronizes, and frees this client's unnamed arrays. `discard` ends the session."""
        _current.close(self._session, waits=True, raises=True, discard=discard)

    def __enter__(self) -> Client:
        _current.entered.set((*_current.entered.get(), self._session))
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        _current.entered.set(tuple(x for x in _current.entered.get() if x is not self._session))
        # The block's own exception goes on, so an op's error is printed. Ctrl-C waits for nothing.
        _current.close(self._session, waits=kind is not KeyboardInterrupt, raises=kind is None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Client) and other._session is self._session

    def __hash__(self) -> int:
        return hash(self._session)

    def __repr__(self) -> str:
        return f"<Client of {self.address}{', closed' * self._session.connection.closed}>"


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    tls: Tls | StrPath | bool | None = None,
    insecure: bool | None = None,
    device: str | None = None,
    session: str | None = None,
    lease: timedelta | float | None = None,
    retries: int = RETRIES,
    reconnect_time: float = RECONNECT_SECONDS,
    eager: bool | None = None,
) -> Client:
    """Connects to a server, on which new arrays are then made.

    address: "HOST:PORT" or "unix:PATH". By default TENSORD_SERVER, or 127.0.0.1:50051.
    token: by default TENSORD_TOKEN.
    tls: True to trust the system's authorities, the file of another authority, or a `Tls`.
    insecure: allows the token to leave this machine without TLS. By default TENSORD_INSECURE.
    device: "cpu", "cuda" or "cuda:N". By default the server's first GPU, if it has one.
    session: an id of 16 to 128 characters, under which stored arrays are found again.
    lease: how long its arrays outlive a client that falls silent, in seconds if it is a number.
    retries: of a call, if the server is gone or stopping, and without a session if overloaded.
    reconnect_time: the seconds that a client with arrays goes on trying, unless `retries` is 0.
    eager: waits for each op, so that every error comes at its line. By default TENSORD_EAGER.
    """
    if session is not None and not re.fullmatch(r"[!-~]{16,128}", session):
        raise ValueError(
            f"a session's id is one word of 16 to 128 ASCII characters, and {session!r} is not"
        )
    if lease is not None and not isinstance(lease, timedelta):
        lease = timedelta(seconds=lease)
    connection = Connection(address, token, tls, retries, insecure, reconnect_time)
    try:
        eager = is_set("TENSORD_EAGER") if eager is None else eager
        opened = Session(connection, session, device, lease, eager=eager)
        if session is not None or lease is not None:
            opened.lease.begin()
    except BaseException:
        connection.close()
        raise
    _current.add(opened)
    if lease is not None and opened.lease.seconds < lease.total_seconds():
        message = f"the lease is only {opened.lease.seconds:g} s, the server's max-lease"
        warnings.warn(message, stacklevel=2)
    return Client(opened)


def current_client() -> Client:
    """That of the innermost `with`, or else the last to connect. With none, it connects."""
    return Client(_current.session())


def synchronize() -> None:
    """Waits for every client's ops so far, and raises the first error that has not been raised."""
    for session in _current.open_sessions():
        session.synchronize()
