"""A client's place in a session: joining, renewing, releasing collected arrays, and leaving."""

import itertools
import secrets
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from ._connection import CONNECT_SECONDS, Connection, Metadata
from ._errors import reason_of
from ._values import Failure, Handle
from ._wire import Message, v1

# Begins the names that a library has chosen.
TEMPORARY = "~"
NAMES_PER_CALL = 512
# How long a collected array may stay on the server, if no call takes its name along.
_SWEEP_SECONDS = 0.2
_FAILURES_SHOWN = 10


def _print_unseen(failures: list[Failure]) -> None:
    unseen = [x for x in failures if not x.is_reported]
    for error in (x.report() for x in unseen[:_FAILURES_SHOWN]):
        text = f"{type(error).__name__}: {error}"
        print(f"tensord: an op failed, and nothing read its result: {text}", file=sys.stderr)
    if len(unseen) > _FAILURES_SHOWN:
        print(f"tensord: and so did {len(unseen) - _FAILURES_SHOWN} more", file=sys.stderr)


class Lease:
    """Thread-safe. Its thread holds nothing else, so a client that is dropped can be collected."""

    def __init__(
        self,
        connection: Connection,
        session_id: str | None,
        asked: timedelta | None,
        user: Callable[[], object],
    ) -> None:
        """It closes itself once `user`, a weak reference, gives None."""
        self.connection = connection
        self.session_id = secrets.token_hex(16) if session_id is None else session_id
        self.asked = asked
        # Whether the session is to stay when this client leaves, even if it has had no other.
        self.outlives_client = session_id is not None
        client = secrets.token_hex(6)
        # The server drops the tensors with such names when this client is gone.
        self.prefix = f"{TEMPORARY}{client}."
        self.header: Metadata = (("tensord-session", self.session_id), ("tensord-client", client))
        if asked is not None and asked > timedelta():
            self.header += (("tensord-lease", str(-(-asked // timedelta(milliseconds=1)))),)
        # Handles are collected on any thread and inside any lock, so this must need none.
        self.dropped: deque[str] = deque()
        self.seconds = 0.0
        # How often it has been opened, and how often a call of its own has released names.
        self.openings = self.releases = 0
        # The errors of ops that have failed after their lines.
        self.failures: list[Failure] = []

        self._user = user
        self._keeper: threading.Thread | None = None
        self._changing = threading.RLock()
        self._releasing = threading.Lock()
        self._numbers = itertools.count()
        self._ending = threading.Event()

    @property
    def has_begun(self) -> bool:
        return self._keeper is not None

    def begin(self) -> None:
        """Opens the session, or joins it."""
        request = v1.OpenSessionRequest()
        if self.asked is not None:
            request.lease.FromTimedelta(self.asked)
        self.connection.has_session = True
        with self._changing:
            reply = self.connection.call("OpenSession", request, self.header)
            self.openings += 1
            granted = reply.client_lease if reply.HasField("client_lease") else reply.lease
            self.seconds = granted.ToNanoseconds() / 1e9
            if self._keeper is None:
                self._keeper = threading.Thread(target=self._keep, name="tensord", daemon=True)
                self._keeper.start()

    def _call(self, method: str, request: Message) -> None:
        self.connection.call_once(method, request, self.header, CONNECT_SECONDS)

    def new_handle(self) -> Handle:
        return Handle(f"{self.prefix}{next(self._numbers)}", self.dropped)

    def take_dropped(self) -> list[str]:
        names: list[str] = []
        try:
            while self.dropped and len(names) < NAMES_PER_CALL:
                names.append(self.dropped.popleft())
        except IndexError:  # Another thread took the last.
            pass
        return names

    def _release(self, names: list[str]) -> None:
        """With no names, it only renews the lease."""
        try:
            self._call("Release", v1.ReleaseRequest(names=names))
        except BaseException as error:
            if reason_of(error) != "SESSION_NOT_FOUND":
                self.dropped.extend(names)
                raise

    def release_dropped(self) -> None:
        """Also waits for those that another thread is releasing."""
        with self._releasing:
            while names := self.take_dropped():
                self._release(names)
                self.releases += 1

    def _keep(self) -> None:
        renewed = time.monotonic()
        # Two renewals in a row may fail.
        while not self._ending.wait(min(_SWEEP_SECONDS, self.seconds / 4)):
            with suppress(Exception):  # It is tried again, and the next call reports the cause.
                if self._user() is None:
                    self.close()
                    return
                self.release_dropped()
                if time.monotonic() - renewed >= self.seconds / 4:
                    self._release([])
                    renewed = time.monotonic()

    def close(self, *, discard: bool = False) -> None:
        """Frees this client's arrays or, with `discard`, all, as far as the server answers."""
        if self.connection.closed:
            return
        with self._changing:
            if self._ending.is_set():
                return
            self._ending.set()
            _print_unseen(self.failures)
            try:
                with suppress(OSError, RuntimeError):
                    if discard:
                        self._call("CloseSession", v1.CloseSessionRequest())
                    elif self.has_begun:
                        request = v1.LeaveSessionRequest(close_if_alone=not self.outlives_client)
                        self._call("LeaveSession", request)
            finally:
                self.connection.close()
