"""Which client makes the arrays for which neither an operand nor a device says."""

import atexit
import os
import threading
from contextvars import ContextVar

from ._connection import Connection
from ._session import Session
from ._values import Device

# In the order of connecting.
_open: list[Session] = []
_connecting = threading.Lock()
# Those whose `with` blocks this thread or task is in.
entered: ContextVar[tuple[Session, ...]] = ContextVar("entered", default=())


def add(session: Session) -> None:
    _open.append(session)


def close(session: Session) -> None:
    if session in _open:
        _open.remove(session)
    session.close()


def session() -> Session:
    for candidate in reversed((*_open, *entered.get())):
        if not candidate.connection.closed:
            return candidate
    with _connecting:
        if not _open:
            add(Session(Connection()))
        return _open[-1]


def find_device(device: Device | str | None, near: Device | None = None) -> Device:
    """A name means a device of the server that `near` is on, and None means `near` itself."""
    if isinstance(device, Device):
        return device
    near = near or session().device
    return near if device is None else near._session.find_device(device)


@atexit.register
def _close_all() -> None:
    while _open:
        close(_open[-1])


def _leave_to_parent() -> None:
    """A forked child may neither share its parent's connections nor end its sessions."""
    while _open:
        _open.pop().connection.closed = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
