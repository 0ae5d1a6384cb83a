"""The servers that hold chunks, and this process's link to each."""

import atexit
import os
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

from .._array import Array
from .._connection import Connection, StrPath, Tls
from .._holder import as_numpy
from .._session import Session
from .._values import Value

# The copies of other servers' chunks that are kept may take this share of a server's memory.
_COPIES_SHARE = 1 / 64


@contextmanager
def picklable_errors() -> Iterator[None]:
    """Dask pickles an error with its context, and keeps only its text if that is gRPC's call."""
    try:
        yield
    except Exception as error:
        if error.__suppress_context__:
            error.__context__ = None
        raise


@dataclass(frozen=True)
class Server:
    """All that another process needs to join the session that holds the chunks."""

    address: str
    session: str = field(repr=False)
    token: str | None = field(repr=False)
    tls: Tls | StrPath | bool | None
    insecure: bool | None
    device: str | None
    lease: timedelta
    retries: int


class Link:
    """A client of a server that never becomes the program's current one. Thread-safe."""

    def __init__(self, server: Server) -> None:
        self.server = server
        connection = Connection(
            server.address, server.token, server.tls, server.retries, server.insecure
        )
        try:
            self.session = Session(
                connection, server.session, server.device, server.lease, eager=False
            )
        except BaseException:
            connection.close()
            raise
        limits = {each.name: each.memory_limit for each in connection.info.devices}
        self.memory_limit: int = limits[self.session.device.name]
        # By the value that they were copied from, and the view of it. They go when that does.
        self._copies: WeakKeyDictionary[Value, dict[Hashable, Value]] = WeakKeyDictionary()
        self._copied_bytes = 0
        self._copying = threading.Lock()

    def upload(self, x: Any) -> Array:
        values = as_numpy(x)
        return Array(self.session.upload(values, self.session.device), scalar=not values.ndim)

    def bring(self, x: Array) -> Array:
        """From another server. A small operand of many chunks, such as a mean, comes only once."""
        budget = self.memory_limit * _COPIES_SHARE
        if x.nbytes > budget:
            return self.upload(x)
        source, view = x._base, x._layout
        with self._copying:
            copy = self._copies.get(source, {}).get(view)
            if copy is None or copy.cell.failure is not None:
                copy = self.upload(x)._value
                self._copied_bytes += x.nbytes
                if self._copied_bytes > budget:
                    self._copies.clear()
                    self._copied_bytes = x.nbytes
                self._copies.setdefault(source, {})[view] = copy
        return Array(copy, scalar=x._is_scalar)


_links: dict[Server, Link] = {}


def link_to(server: Server) -> Link:
    if server not in _links:
        link = Link(server)
        if _links.setdefault(server, link) is not link:  # Another thread was faster.
            link.session.lease.close()
    return _links[server]


@atexit.register
def _close_all() -> None:
    while _links:
        _links.popitem()[1].session.lease.close()


def _leave_to_parent() -> None:
    while _links:
        _links.popitem()[1].session.connection.closed = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
