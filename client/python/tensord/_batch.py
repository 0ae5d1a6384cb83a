"""Recorded ops as one request.

A batch is a transaction. It releases none of its operands. Those that nothing needs afterwards give
their names to its results instead, so the server may write over them, but only once it cannot fail.
"""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from . import _wire
from ._types import remember
from ._values import UNKNOWN, Cell, Failure, Handle, Input, Literal, Node, Signature, size_of
from ._wire import DTYPES, Fields, Message, v1

# They can fail on their data, which must be told even if nothing uses their results.
_CAN_FAIL = frozenset(
    """
    accumulate_index bincount call cholesky det eig eigh eigvals eigvalsh histogram inv lstsq
    lu matrix_norm matrix_power matrix_rank nanargmax nanargmin nanquantile pinv pow qr quantile
    random_categorical random_integers repeat searchsorted segment_max segment_mean segment_min
    segment_prod segment_sum select_index slogdet solve solve_triangular svd svdvals take
    take_along_axis update_index update_mask
    """.split()  # noqa: SIM905
)
_RESULT = "result"
_pack_float = struct.Struct("<d").pack


def _as_input(operand: Fields) -> bytes:
    """Protobuf merges messages that follow each other, so a request can be made of these."""
    encoded: bytes = v1.RunRequest(inputs=[operand]).SerializeToString()
    return encoded


@functools.lru_cache(1 << 12)
def _named_input(name: str) -> bytes:
    return _as_input({"name": name})


_FLOAT_PREFIX = _as_input(_wire.operand(1.0))[:-8]
_INTEGER_PREFIX = _as_input(_wire.operand(1 << 27))[:-4]


def _name(number: int) -> str:
    return f"x{~number}" if number < 0 else f"y{number}"


@functools.lru_cache(1 << 14, typed=True)
def _as_operand(item: int | Literal | None) -> bytes:
    """A node is made of parts too."""
    operand = (
        {"name": _name(item)} if isinstance(item, int) else _wire.operand(item and item.number)
    )
    encoded: bytes = v1.Node(inputs=[operand]).SerializeToString()
    return encoded


@functools.lru_cache(1 << 14)
def _as_result(number: int) -> bytes:
    encoded: bytes = v1.Node(outputs=[_name(number)]).SerializeToString()
    return encoded


@dataclass(slots=True)
class Graph:
    """One that has been sent. The id saves sending it again."""

    message: Message
    id: str | None = None


def is_spent(cell: Cell, last: int) -> bool:
    """Whether nothing needs it after the op of that number.

    Another thread may be recording. It uses only what it holds, so the value is looked at first.
    """
    return cell.value() is None and cell.last_use <= last and not cell.pins


def cells_in(inputs: Iterable[Input]) -> list[Cell]:
    return [x for x in inputs if type(x) is Cell]


def _can_fail(node: Node) -> bool:
    return node[1].op in _CAN_FAIL or any(UNKNOWN in x.type[1] for x in cells_in(node[2]))


class Wiring:
    """The nodes' graph: its inputs, and its structure as a key that is quick to compare."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.inputs: list[Input] = []
        # Of cells, and of floats by their id. An input has a number below 0.
        self.numbers: dict[object, int] = {}
        # Each node's signature, the numbers of its operands, and a mark for each result.
        self.structure: list[Hashable] = []
        inputs, numbers, add = self.inputs, self.numbers, self.structure.append
        made = 0
        for _, signature, operands, results, _ in nodes:
            add(signature)
            for x in operands:
                kind = type(x)
                if kind is Cell or kind is float:
                    key = x if kind is Cell else id(x)
                    if (number := numbers.get(key)) is None:
                        inputs.append(x)
                        number = numbers[key] = -len(inputs)
                    add(number)
                elif x is None or kind is Literal:
                    add(x)  # type: ignore[arg-type]
                else:
                    # Equal integers are often one object by chance, which would vary the graph.
                    inputs.append(x)
                    add(-len(inputs))
            for cell in results:
                add(_RESULT)
                numbers[cell] = made
                made += 1

    def graph(self, outputs: Sequence[Cell]) -> Message:
        graph = v1.Graph(
            inputs=[_name(~i) for i in range(len(self.inputs))],
            outputs=[_name(self.numbers[cell]) for cell in outputs],
        )
        made = itertools.count()
        nodes: list[list[bytes]] = []
        for item in self.structure:
            if type(item) is Signature:
                nodes.append(parts := [item.encoded])
            else:
                parts.append(_as_result(next(made)) if item is _RESULT else _as_operand(item))
        for parts in nodes:
            graph.nodes.add().MergeFromString(b"".join(parts))
        return graph


class Batch:
    """Its nodes run on one device, and none of them has a spoilt or an interrupted operand."""

    # Of its request: the number, the bytes, and the dropped names that it takes along.
    sequence = 0
    size = 0
    released: Sequence[str] = ()
    # Lease.releases when it was sent.
    releases_before = 0

    def __init__(self, nodes: list[Node], wiring: Wiring) -> None:
        self.nodes = nodes
        self.wiring = wiring
        self.graph: Graph | None = None
        last = nodes[-1][0]
        # Those that are not spent, written out for speed, and those that have been given names.
        self.outputs = [
            cell
            for node in nodes
            for cell in node[3]
            if cell.value() or cell.last_use > last or cell.pins or cell.handle
        ]
        if not self.outputs and any(map(_can_fail, nodes)):
            self.outputs = [min((node[3][0] for node in nodes), key=size_of)]
        self._named: list[Cell] = []

    def request(self, graphs: dict[Hashable, Graph], new_handle: Callable[[], Handle]) -> Message:
        """Gives each result that is to be stored a name."""
        wiring = self.wiring
        key = (
            *wiring.structure,
            *(wiring.numbers[cell] for cell in self.outputs),
            len(self.outputs),
        )
        if (graph := graphs.get(key)) is None:
            remember(graphs, key, graph := Graph(wiring.graph(self.outputs)), 64)
        self.graph = graph

        last = self.nodes[-1][0]
        spent = [
            cell
            for cell in cells_in(wiring.inputs)
            if is_spent(cell, last) and cell.handle and cell.handle.is_temporary
        ]
        spent.sort(key=size_of)
        self._named = [x for x in self.outputs if x.handle is None and not x.is_fetched]
        for cell in self._named:
            cell.handle = spent.pop().handle if spent else new_handle()

        request = v1.StreamRequest()
        run = request.run
        run.MergeFromString(b"".join(map(_encoded, wiring.inputs)))
        if graph.id is not None:
            run.graph_id = graph.id
        else:
            run.graph.CopyFrom(graph.message)
        run.options.device = self.outputs[0].device.name
        run.options.store_as.extend(x.handle.name if x.handle else "" for x in self.outputs)
        # A durable store is one that is waited for. The server leaves out the library's own names.
        run.options.durable = any(
            x.is_awaited and x.handle and not x.handle.is_temporary for x in self.outputs
        )
        return request

    def undo(self) -> None:
        """The request has had no effect."""
        for cell in self._named:
            cell.handle = None

    def confirm(self, reply: Message | None) -> Failure | None:
        """The request has succeeded. Returns a failure if a result is not of its expected type."""
        failure = None
        for cell, tensor in zip(self.outputs, reply.outputs if reply else (), strict=False):
            found = DTYPES[tensor.dtype], tuple(tensor.shape)
            if UNKNOWN in cell.type[1]:
                cell.type = found
            elif found != cell.type:
                message = (
                    f"the server has {found}, and not {cell.type}; was the array preloaded anew, "
                    "or a model reloaded?"
                )
                cell.failure = failure = failure or Failure(RuntimeError(message))
            cell.content = tensor.data or None
        for cell in self.outputs:
            cell.is_ready, cell.lacks_reply = True, reply is None
        if reply and self.graph is not None:
            self.graph.id = reply.graph_id
        return failure


def _encoded(x: Input) -> bytes:
    if type(x) is float:
        return _FLOAT_PREFIX + _pack_float(x)
    if type(x) is int and 0 <= x < 1 << 28:  # A varint may have more bytes than it needs.
        return _INTEGER_PREFIX + bytes(
            (x & 127 | 128, x >> 7 & 127 | 128, x >> 14 & 127 | 128, x >> 21)
        )
    if isinstance(x, Cell):
        assert x.handle is not None
        return _named_input(x.handle.name)
    assert isinstance(x, np.ndarray | int | complex)
    return _as_input(_wire.operand(x))
