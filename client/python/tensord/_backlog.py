"""The ops that have been recorded and have not yet run, and what becomes of them if one fails."""

from __future__ import annotations

import itertools
import operator
import re
import weakref
from collections import deque
from collections.abc import Iterable

from ._batch import Batch, Wiring, cells_in
from ._errors import lost_array, reason_of, without_node
from ._lease import Lease
from ._values import Cell, Failure, Node, Shelved, Signature
from ._wire import v1

_BLAMED = re.compile(r'node (\d+) \(|input "x(\d+)"')
# Of a model's result and a tensor of the expected shape. Nothing uses its own result, so the server
# only checks it.
SHAPE_CHECK = Signature("stack", v1.Node(op="stack").SerializeToString())
_RELOADED = "the model has been reloaded, and its results have other shapes now; call it again"


def shelve(nodes: Iterable[Node]) -> None:
    """They run only if a later op uses their results. Until then they keep their operands."""
    for number, signature, inputs, results, line in nodes:
        weak = tuple((weakref.ref(cell), cell.type) for cell in results)
        shelved = Shelved(number, signature, inputs, weak, line)
        for cell in results:
            cell.source = shelved
        for cell in cells_in(inputs):
            cell.pins += 1


def shelved_behind(cells: Iterable[Cell]) -> list[Node]:
    """The shelved ops that the cells need, in running order."""
    found: dict[int, Node] = {}
    waiting = [cell for cell in cells if cell.source is not None]
    while waiting:
        cell = waiting.pop()
        if cell.source is not None and cell.source.number not in found:
            number, signature, inputs, weak, line = cell.source
            results = tuple(ref() or Cell(type, cell.device) for ref, type in weak)
            found[number] = number, signature, inputs, results, line
            waiting.extend(cells_in(inputs))
    return sorted(found.values(), key=operator.itemgetter(0))


def _unshelve(nodes: list[Node], last: int) -> None:
    """They keep their old numbers, but run among the ops up to `last`."""
    for node in nodes:
        for cell in cells_in(node[2]):
            cell.pins -= 1
            if cell.source is None:  # An earlier batch that is made anew must not think it spent.
                cell.last_use = max(cell.last_use, last)
    for node in nodes:
        for cell in node[3]:
            cell.source = None


def spread_failures(nodes: Iterable[Node]) -> list[Node]:
    """Spoils the results of those that have a spoilt operand, and returns the others."""
    sound = []
    for node in nodes:
        failure = next((x.failure for x in (*cells_in(node[2]), *node[3]) if x.failure), None)
        if failure is None:
            sound.append(node)
        for cell in node[3] if failure else ():
            cell.failure = failure
    return sound


class Backlog:
    """Not thread-safe."""

    def __init__(self, lease: Lease) -> None:
        # Runs of nodes that are each meant to be one batch, in order.
        self.runs: deque[list[Node]] = deque()
        self.failures = 0
        self._lease = lease
        # With its epoch. The arrays that a restart has cost share it, so it is told once.
        self._loss: tuple[int, Failure] | None = None

    def next_batch(self) -> Batch | None:
        """Of the first run. None if that has no effect, or had to be put back in another form."""
        nodes = self.runs.popleft()
        wiring = Wiring(nodes)
        inputs = cells_in(wiring.inputs)
        if revived := shelved_behind(inputs):
            _unshelve(revived, nodes[-1][0])
            self._put_back(*runs_of([*revived, *nodes]))
        elif any(cell.failure for cell in inputs):
            self._put_back(spread_failures(nodes))
        elif (batch := Batch(nodes, wiring)).outputs:
            return batch
        return None

    def retry(self, batches: Iterable[Batch]) -> None:
        """They have had no effect, and come before all that is waiting."""
        undone = list(batches)
        for batch in undone:
            batch.undo()
            self._lease.dropped.extend(batch.released)
        self._put_back(*(batch.nodes for batch in undone))

    def split(self) -> bool:
        """Halves the first run, unless it has one op."""
        if len(self.runs[0]) == 1:
            return False
        nodes = self.runs.popleft()
        self._put_back(nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :])
        return True

    def blame(self, batch: Batch, error: Exception) -> None:
        """For the first run, which `batch` was made of: fails the cause, or narrows it down."""
        named = _BLAMED.match(str(error))
        cell = batch.wiring.inputs[int(named[2])] if named and named[2] else None
        if isinstance(cell, Cell) and reason_of(error) == "TENSOR_NOT_FOUND":
            cell.failure = self._lost(cell, error)
        elif (named and named[1]) or not self.split():
            node = batch.nodes[int(named[1]) if named and named[1] else 0]
            message = without_node(str(error)) if named else f"{node[1].op}: {error}"
            error.args = (message,)
            is_stale = node[1] is SHAPE_CHECK
            failure = self.note(Failure(RuntimeError(_RELOADED) if is_stale else error, node[4]))
            for cell in cells_in(node[2]) if is_stale else node[3]:
                cell.failure = failure
            self._put_back(spread_failures(self.runs.popleft()))

    def shelve_through(self, last: int) -> None:
        """Shelves the ops up to that number, but for those whose results another thread awaits."""

        def is_awaited(node: Node) -> bool:
            return node[3][0].is_awaited

        kept: list[list[Node]] = []
        while self.runs and self.runs[0][-1][0] <= last:
            nodes = spread_failures(self.runs.popleft())
            shelve(itertools.filterfalse(is_awaited, nodes))
            kept.append(list(filter(is_awaited, nodes)))
        self._put_back(*kept)

    def note(self, failure: Failure) -> Failure:
        self.failures += 1
        failures = self._lease.failures
        while failures and failures[-1].is_reported:
            failures.pop()
        failures.append(failure)
        return failure

    def _lost(self, cell: Cell, error: Exception) -> Failure:
        if not (cell.handle and cell.handle.is_temporary):
            error.args = (str(error).partition(": ")[2],)
            return self.note(Failure(error))
        lease = self._lease
        epoch = lease.openings + lease.connection.outages
        if self._loss is None or self._loss[0] != epoch:
            self._loss = epoch, self.note(Failure(lost_array(lease.connection.address, error)))
        return self._loss[1]

    def _put_back(self, *runs: list[Node]) -> None:
        self.runs.extendleft(filter(None, reversed(runs)))


def runs_of(nodes: list[Node]) -> list[list[Node]]:
    """A graph runs on one device, and a move to another is a graph by itself."""

    def place(node: Node) -> object:
        return node[0] if node[1].op == "to_device" else node[3][0].device

    return [list(run) for _, run in itertools.groupby(nodes, place)]
