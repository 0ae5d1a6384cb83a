"""Which client makes the arrays for which neither an operand nor a device says."""

import atexit
import os
import sys
import threading
import weakref
from contextlib import suppress
from contextvars import ContextVar

from ._connection import Connection, is_set
from ._session import Session
from ._values import Device


class _Connected:
    """A client that has not been closed, and that can be collected unless it is the newest."""

    def __init__(self, session: Session) -> None:
        self.session = weakref.ref(session)
        self.lease = session.lease
        self._device, self._eager = session.device.name, session.eager

    def reconnect(self) -> Session:
        lease = self.lease
        session_id = lease.session_id if lease.outlives_client else None
        connection = lease.connection.reconnect()
        return Session(connection, session_id, self._device, lease.asked, eager=self._eager)


# In the order of connecting.
_connected: list[_Connected] = []
# The last of those, which a program may use without holding it.
_newest: Session | None = None
_changing = threading.RLock()
# Those whose `with` blocks this thread or task is in.
entered: ContextVar[tuple[Session, ...]] = ContextVar("entered", default=())
# In a compiled function, new arrays go where its arguments are.
compiling_for: ContextVar[Device | None] = ContextVar("compiling_for", default=None)


def add(session: Session) -> None:
    global _newest
    with _changing:
        # The last that was collected is remembered: when the newer ones have closed, new arrays
        # must go to its server and not to the default one.
        for collected in [x for x in _connected if x.session() is None][:-1]:
            collected.lease.close()
            _connected.remove(collected)
        _connected.append(_Connected(session))
        _newest = session


def close(session: Session, *, waits: bool, raises: bool, discard: bool = False) -> None:
    global _newest
    with _changing:
        _connected[:] = [x for x in _connected if x.lease is not session.lease]
        _newest = _connected[-1].session() if _connected else None
    session.close(waits=waits, raises=raises, discard=discard)


def session() -> Session:
    for candidate in reversed((_newest, *entered.get())):
        if candidate is not None and not candidate.connection.closed:
            return candidate
    with _changing:
        if _newest is not None:
            return _newest
        if _connected:
            opened = _connected[-1].reconnect()
            _connected.pop().lease.close()
        else:
            opened = Session(Connection(), eager=is_set("TENSORD_EAGER"))
        add(opened)
        return opened


def open_sessions() -> list[Session]:
    return [each for x in list(_connected) if (each := x.session()) is not None]


def find_device(device: Device | str | None, near: Device | None = None) -> Device:
    """A name means a device of the server that `near` is on, and None means `near` itself."""
    if isinstance(device, Device):
        return device
    near = near or compiling_for.get() or session().device
    return near if device is None else near._session.find_device(device)


@atexit.register
def _close_all() -> None:
    global _newest
    # Closing prints the errors that nobody has seen.
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for each in [] if was_interrupted else open_sessions():
        with suppress(Exception, KeyboardInterrupt):
            each.pipeline.wait_through(each.pipeline.recorded)
    _newest = None
    while _connected:
        _connected.pop().lease.close()


def _leave_to_parent() -> None:
    """A forked child may neither share its parent's connections nor end its sessions."""
    global _changing, _newest
    _changing, _newest = threading.RLock(), None
    while _connected:
        _connected.pop().lease.connection.closed = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
