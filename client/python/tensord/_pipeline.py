"""Sends recorded ops to the server as graphs, on one stream and without waiting for the replies.

The program's threads only append to a tape and wait. Threads of the pipeline's own do the rest, so
Ctrl-C cannot leave it half changed.
"""

from __future__ import annotations

import copy
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import closing, suppress
from contextvars import ContextVar
from functools import partial
from sys import _getframe
from typing import Any

from ._backlog import Backlog, runs_of, shelve, spread_failures
from ._batch import Batch, Graph
from ._connection import CONNECT_SECONDS
from ._errors import FOR_LACK_OF_ROOM, reason_of, translate_reply
from ._lease import Lease
from ._values import Cell, Failure, Input, Line, Node, Signature, Value, hold
from ._wire import Message, Shape, v1

# "fusing" within a compiled function, which keeps its ops together, and "explaining" within its
# `explain`, which runs none of them unless it is used.
mode: ContextVar[str | None] = ContextVar("mode", default=None)
_get_mode = mode.get
# Within `save`, which also is "explaining". The ops must then hold for inputs of any extents.
saving = ContextVar("saving", default=False)

# A result up to this size comes back with its reply, so that reading it costs no call.
CACHED_BYTES = 1024
# The tape is cut from this length on, at a line where it has been cut before if one comes in time.
_BATCH_NODES = 1024
_BATCH_BYTES = 32 << 10
_FUSING_FACTOR = 16
# The program waits once it is this many batches ahead of the server.
_MOST_BATCHES = 16
# HAProxy stops reading a connection that has more than this waiting behind a request.
_WINDOW_BYTES = 60 << 10
# Ops are sent after two ticks, if nothing has sent them sooner.
_TICK_SECONDS = 0.02
# A stream that has nothing to do is closed, since it counts against the server's max-streams.
_IDLE_TICKS = 50
_RECONNECT_SECONDS = 0.2


def derive(signature: Signature, shape: Shape, x: Value, *others: Input) -> Value:
    """Records an op that is known to be valid and keeps the dtype. The caller holds the others."""
    source = x.cell
    value = hold(cell := Cell((source.type[0], shape), source.device))
    source.device._session.pipeline.record(signature, (source, *others), (cell,), 0, 3)
    return value


class Pipeline:
    """Thread-safe."""

    def __init__(self, lease: Lease, message_limit: int) -> None:
        self._lease = lease
        self._connection = lease.connection
        self._message_limit = message_limit
        # Each is told of the nodes and the reply of a batch that has been profiled.
        self.profilers: list[Callable[[list[Node], Message], None]] = []

        self._lock = threading.RLock()
        self._has_work = threading.Condition(self._lock)
        self._has_progressed = threading.Condition(self._lock)
        self._tape: list[Node] = []
        self._tape_bytes = 0
        self._ticks = 0
        self._recorded = 0
        self._batch_nodes = _BATCH_NODES
        self._last_cut: Line | None = None
        self._has_several_devices = len(self._connection.info.devices) > 1

        # The numbers of the last ops whose operands are uploaded, and of those that still are.
        self._uploads: deque[int] = deque()
        self._arriving: set[int] = set()
        self._uploads_begun = 0

        self._backlog = Backlog(lease)
        self._graphs: dict[Hashable, Graph] = {}
        self._sequence = itertools.count(1)
        self._in_flight: deque[Batch] = deque()
        self._is_running = False
        self._reader: threading.Thread | None = None
        self._stream: Any = None
        # The size of the next request, if it has been found too large to send yet.
        self._waiting_size = 0
        # How many replies have yet to come for the requests behind one that has failed.
        self._skipped = 0
        # The number of the last op that the program has stopped waiting for.
        self._interrupted: int | None = None
        # Why the server could not be reached the last time.
        self._obstacle: Exception | None = None
        # Whether an op may have run on a result that has turned out wrong.
        self._has_failures = False

    # The program's threads

    def record(
        self,
        signature: Signature,
        inputs: Sequence[Input],
        results: tuple[Cell, ...],
        inline_bytes: int = 0,
        depth: int = 2,
        sends: bool = False,
    ) -> None:
        """The caller holds the values of the inputs and of the results.

        The program's frame is at least `depth` calls up. Each one that is looked at takes time.
        With `sends`, the op ends its batch.
        """
        frame = _getframe(depth)
        while frame.f_globals.get("__package__") == __package__ and frame.f_back is not None:
            frame = frame.f_back
        line = frame.f_code, frame.f_lasti
        if self._connection.closed:
            raise self._connection.closed_error()
        with self._lock:
            self._recorded = number = self._recorded + 1
            for x in inputs:
                if type(x) is Cell:
                    x.last_use = number
            node = number, signature, inputs, results, line
            most = self._batch_nodes
            if (how := _get_mode()) is not None:
                if how == "explaining" and not results[0].is_awaited:
                    return shelve([node])
                self._ticks, most = 0, _FUSING_FACTOR * most
            if not self._is_running:
                self._start()
            tape = self._tape
            tape.append(node)
            if inline_bytes:
                self._tape_bytes += inline_bytes
                if self._tape_bytes > _BATCH_BYTES * (_FUSING_FACTOR if how else 1):
                    most = 0
            if sends or len(tape) >= most and (line == self._last_cut or len(tape) >= 2 * most):
                self._last_cut = line
                self._cut()
                self._wait(lambda: len(self._backlog.runs) + len(self._in_flight) < _MOST_BATCHES)

    def record_upload(
        self,
        signature: Signature,
        inputs: list[Input],
        result: Cell,
        upload: Callable[[], Cell],
        at_once: int,
    ) -> None:
        """The last operand is a NumPy array, which goes ahead by `upload` on a thread of its own.

        If that fails it travels with its op, which is then retried and blamed like any other.
        """

        def run(number: int) -> None:
            arrived = None
            with suppress(Exception):
                arrived = upload()
            with self._lock:
                if arrived is not None:
                    inputs[-1], arrived.last_use = arrived, number
                self._arriving.discard(number)
                self._has_work.notify_all()

        with self._lock:
            while len(self._uploads) >= at_once:
                self._wait(partial(self._has_run, self._uploads.popleft()))
            number = self._recorded + 1
            threading.Thread(target=run, args=(number,), name="tensord upload", daemon=True).start()
            self._arriving.add(number)
            self.record(signature, inputs, (result,))
            self._uploads.append(number)
            self._uploads_begun += 1
            if self._uploads_begun % max(at_once // 8, 1) == 0:
                self._cut()

    @property
    def recorded(self) -> int:
        """The number of the last op."""
        return self._recorded

    @property
    def failures(self) -> int:
        """How many there have been."""
        return self._backlog.failures

    def wait_for(self, cell: Cell) -> None:
        """For the result of the last op that this thread has recorded, which it holds."""
        with self._lock:
            self._cut()
            try:
                self._wait(lambda: bool(cell.is_ready or cell.failure or cell.source), counts=True)
            except BaseException:
                if cell.is_awaited:
                    cell.failure = Failure(RuntimeError("interrupted"))
                raise
        if cell.failure is not None:
            raise cell.failure.report()

    def wait_through(self, number: int) -> None:
        """Sends all that has been recorded, and waits until the ops up to that one have run."""
        with self._lock:
            self._cut()
            self._wait(partial(self._has_run, number), counts=True)

    def has_run(self, number: int) -> bool:
        """Of an op that has left the tape."""
        with self._lock:
            return self._has_run(number)

    def _has_run(self, number: int) -> bool:
        runs = itertools.chain((batch.nodes for batch in self._in_flight), self._backlog.runs)
        return all(run[0][0] > number for run in itertools.islice(runs, 1))

    def _cut(self) -> None:
        if self._tape:
            runs = runs_of(self._tape) if self._has_several_devices else [self._tape]
            # With no call between these, Ctrl-C cannot come between them.
            self._backlog.runs += runs
            self._tape = []
            self._has_work.notify_all()
        self._tape_bytes = self._ticks = 0

    def _wait(self, is_done: Callable[[], bool], *, counts: bool = False) -> None:
        if is_done():
            return
        self._connection.count(round_trips=int(counts))
        self._start()
        try:
            while not is_done():
                if not self._is_running:
                    raise copy.copy(self._obstacle or self._connection.closed_error())
                self._has_progressed.wait(0.1)  # An endless wait can miss a signal.
        except BaseException:
            # The program has given up on these ops, after Ctrl-C or for lack of a server.
            self._cut()
            self._interrupted = self._recorded
            if self._stream is not None:
                self._stream.cancel()
            raise

    def _start(self) -> None:
        if not self._is_running:
            self._reader = threading.Thread(target=self._run, name="tensord stream", daemon=True)
            self._reader.start()
            self._is_running, self._obstacle = True, None

    # The thread that reads replies

    def _run(self) -> None:
        """Ends when there is nothing to do, or when the server is not expected to answer."""
        with self._lock:
            # Ctrl-C may have cut short the call that started it.
            if self._reader is not threading.current_thread():
                return
            self._is_running = True
        fruitless = 0
        while True:
            obstacle = None
            if fruitless >= 2:  # The second try may have gone to the connection that was breaking.
                time.sleep(_RECONNECT_SECONDS)
            try:
                self._settle()
                if not self._lease.has_begun:
                    self._lease.begin()
                with closing(self._open()) as replies:
                    for reply in replies:
                        self._take(reply)
                        fruitless = 0
            except Exception as error:
                obstacle = error.with_traceback(None)
            with self._lock:
                was_cancelled = self._stream is not None and self._interrupted is not None
                fruitless += obstacle is not None and not was_cancelled
                self._stream = None
                self._has_work.notify_all()
                is_idle = not (self._tape or self._backlog.runs or self._in_flight)
                if is_idle:
                    self._interrupted = None
                has_waited = obstacle is not None and reason_of(obstacle) == "OVERLOADED"
                is_coming = obstacle is not None and self._connection.expects_back(obstacle)
                is_hopeless = has_waited or (fruitless > 2 and not is_coming)
                if is_idle or is_hopeless or self._connection.closed:
                    self._is_running = False
                    self._obstacle = None if self._connection.closed else obstacle
                    self._has_progressed.notify_all()
                    return

    def _open(self) -> Generator[Message, None, None]:
        with self._lock:
            if self._interrupted is not None or not (self._tape or self._backlog.runs):
                return
            opened: list[Any] = []
            self._stream = stream = self._connection.stream(
                self._requests(opened), self._lease.header
            )
            self._skipped = 0
            opened.append(stream)
        yield from self._connection.replies(stream)

    def _settle(self) -> None:
        """Learns what has become of the batches that an earlier stream left unanswered."""
        completed = 0
        while self._in_flight:
            request = v1.SettleRequest(through=self._in_flight[-1].sequence)
            try:
                reply = self._connection.call_once(
                    "Settle", request, self._lease.header, CONNECT_SECONDS
                )
            except TimeoutError as error:
                raise ConnectionError(str(error)) from None
            except RuntimeError as error:
                if reason_of(error) != "SESSION_NOT_FOUND":
                    raise
                self._lease.begin()
                break
            completed = reply.completed
            if not reply.running:
                break
            time.sleep(_TICK_SECONDS / 4)
        with self._lock:
            while self._in_flight and self._in_flight[0].sequence <= completed:
                self._confirm(self._in_flight.popleft(), None)
            self._backlog.retry(self._in_flight)
            self._in_flight.clear()
            if self._interrupted is not None:
                self._backlog.shelve_through(self._interrupted)
            self._interrupted = None
            self._has_progressed.notify_all()

    def _take(self, reply: Message) -> None:
        error = translate_reply(reply.error) if reply.HasField("error") else None
        reason = error and reason_of(error)
        if error and (isinstance(error, ConnectionError) or reason == "SESSION_NOT_FOUND"):
            raise error  # A new stream may reach another replica.
        if reason in FOR_LACK_OF_ROOM:
            self._lease.release_dropped()
        with self._lock:
            if self._skipped:
                self._skipped -= 1
            elif error is None:
                self._confirm(self._in_flight.popleft(), reply.run)
            else:
                self._fail(error)
            self._has_progressed.notify_all()
            if self._backlog.runs:
                self._has_work.notify_all()

    def _confirm(self, batch: Batch, reply: Message | None) -> None:
        if (failure := batch.confirm(reply)) is not None:
            self._backlog.note(failure)
            self._has_failures = True
        if self._has_failures:
            spread_failures(batch.nodes)
        for profiler in self.profilers if reply else ():
            profiler(batch.nodes, reply)

    def _fail(self, error: Exception) -> None:
        """The first batch in flight has failed, and the server skips the others."""
        batch, reason = self._in_flight[0], reason_of(error)
        self._skipped = len(self._in_flight) - 1
        self._backlog.retry(self._in_flight)
        self._in_flight.clear()
        has_more_room = reason in FOR_LACK_OF_ROOM and self._lease.releases > batch.releases_before
        if reason == "GRAPH_NOT_FOUND":
            self._graphs.clear()
        elif not has_more_room:
            if reason == "TIME_LIMIT" and len(batch.nodes) > 1:
                self._batch_nodes = min(self._batch_nodes, len(batch.nodes) // 2)
            self._backlog.blame(batch, error)

    # gRPC's thread, which takes the requests

    def _requests(self, opened: list[Any]) -> Iterator[bytes]:
        idle_ticks = 0
        while True:
            with self._lock:
                while opened[0] is self._stream and (request := self._next_request()) is None:
                    if self._has_work.wait(_TICK_SECONDS):
                        continue
                    self._ticks += 1
                    is_busy = bool(self._tape or self._backlog.runs or self._in_flight)
                    idle_ticks = 0 if is_busy else idle_ticks + 1
                    if idle_ticks > _IDLE_TICKS:
                        return
                    if self._ticks > 1 and not self._backlog.runs:
                        self._cut()
                if opened[0] is not self._stream:
                    return
            idle_ticks = 0
            assert request is not None
            yield request

    def _next_request(self) -> bytes | None:
        """None while what is in flight has to be accounted for, after a failure or Ctrl-C."""
        while self._backlog.runs and not self._skipped and self._interrupted is None:
            last = self._backlog.runs[0][-1][0]
            if not self._has_room_for(self._waiting_size) or any(n <= last for n in self._arriving):
                return None
            batch, self._waiting_size = self._backlog.next_batch(), 0
            if batch is None:
                self._has_progressed.notify_all()
                continue
            try:
                request = batch.request(self._graphs, self._lease.new_handle)
            except Exception as error:  # Such as a name that is no valid text.
                self._backlog.retry([batch])
                self._backlog.blame(batch, ValueError(str(error)))
                self._has_progressed.notify_all()
                continue
            size = request.ByteSize()
            if size > self._message_limit // 2 and len(batch.nodes) > 1:
                self._backlog.retry([batch])
                self._backlog.split()
            elif not self._has_room_for(size):
                self._backlog.retry([batch])
                self._waiting_size = size
            else:
                return self._send(batch, request)
        return None

    def _has_room_for(self, size: int) -> bool:
        behind = sum(batch.size for batch in itertools.islice(self._in_flight, 1, None))
        return not self._in_flight or behind + size <= _WINDOW_BYTES

    def _send(self, batch: Batch, request: Message) -> bytes:
        options = request.run.options
        options.inline_limit = min(CACHED_BYTES, self._message_limit // (4 * len(batch.outputs)))
        options.profile = bool(self.profilers)
        batch.released, batch.releases_before = self._lease.take_dropped(), self._lease.releases
        options.release.extend(batch.released)
        request.needs_previous = bool(self._in_flight)
        options.sequence = batch.sequence = next(self._sequence)
        encoded: bytes = request.SerializeToString()
        batch.size = len(encoded)
        self._in_flight.append(batch)
        self._connection.count(graphs=1)
        return encoded
