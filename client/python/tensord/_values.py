"""What an array stands for: a tensor that the server has, or that a recorded op will give it."""

from __future__ import annotations

import copy
import math
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from ._dtypes import DType
from ._wire import Scalar, Shape

if TYPE_CHECKING:
    from ._elements import Origin
    from ._session import Session

# An extent that depends on data, until the server has measured it.
UNKNOWN = -1

Type: TypeAlias = tuple[DType, Shape]
# Where the program recorded an op: its code, and the offset of the instruction.
Line: TypeAlias = tuple[CodeType, int]


class Device:
    """A CPU or GPU of one client's server. It is also equal to its name, such as "cuda:0"."""

    __slots__ = ("_session", "name")

    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self.name = name

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, str) and other == self.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Device {self.name} of {self._session.connection.address}>"


class Handle:
    """Owns the name of a resident tensor, which is released once the handle has been collected."""

    __slots__ = ("_dropped", "name")

    def __init__(self, name: str, dropped: deque[str] | None = None) -> None:
        """Without `dropped`, the name is not the client's to release or to use again."""
        self.name = name
        self._dropped = dropped

    @property
    def is_temporary(self) -> bool:
        return self._dropped is not None

    def __del__(self) -> None:
        if self._dropped is not None:
            self._dropped.append(self.name)


def describe(line: Line) -> str:
    code, offset = line
    number = next(number for _, end, number in code.co_lines() if offset < end)
    return f"{code.co_filename}:{number}"


@dataclass(eq=False)
class Failure:
    """An error that has come after its line. It spoils all that depends on the op."""

    error: Exception
    line: Line | None = None
    is_reported: bool = False

    def report(self) -> Exception:
        """A new exception each time, so that none gathers tracebacks or holds their arrays."""
        self.is_reported = True
        error = copy.copy(self.error)
        if self.line is not None:
            error.args = (f"{error} (the op was at {describe(self.line)})",)
        return error


class Cell:
    """A tensor as the client keeps track of it. The ops that use it hold it until they have run.

    Most cells are born and die within one graph, so the class has the defaults and they set little.
    """

    # Gives its Value, while the program can still reach that.
    value: Callable[[], Value | None] = staticmethod(lambda: None)
    # The number of the last op that uses it.
    last_use = 0
    # It is set once the tensor has been asked for, and `is_ready` once the server has answered.
    handle: Handle | None = None
    is_ready = False
    # The op has run, but its reply has been lost, and with it the content and the measured shape.
    lacks_reply = False
    failure: Failure | None = None
    # Whether a thread waits for it, and whether it goes to that thread and not to the session.
    is_awaited = False
    is_fetched = False
    # Its bytes, if it is fetched or small.
    content: bytes | None = None
    # An op that was interrupted, and runs only if its result is used after all.
    source: Shelved | None = None
    # How many such ops use it.
    pins = 0
    # Of a scalar: how the host may work it out.
    origin: Origin | None = None
    # Whether a part has been read before, and a stretch of its elements with the first one's place.
    has_been_read = False
    block: tuple[int, NDArray[Any]] | None = None

    def __init__(self, type: Type, device: Device) -> None:
        self.type = type
        self.device = device


def size_of(cell: Cell) -> int:
    """In bytes, with 1 for each unknown extent."""
    dtype, shape = cell.type
    return abs(math.prod(shape)) * dtype.itemsize


class Value:
    """The program's hold on a cell. It never changes, so any number of arrays may share it.

    Only results whose values are still alive are stored, and the others can be fused away.
    """

    __slots__ = ("__weakref__", "cell")

    cell: Cell

    @property
    def dtype(self) -> DType:
        return self.cell.type[0]

    @property
    def shape(self) -> Shape:
        """It may have unknown extents."""
        return self.cell.type[1]

    @property
    def device(self) -> Device:
        return self.cell.device

    @property
    def session(self) -> Session:
        return self.cell.device._session


def hold(cell: Cell) -> Value:
    value = Value()
    value.cell, cell.value = cell, weakref.ref(value)
    return value


class Literal(NamedTuple):
    """A number that is part of a graph, and not one of its inputs, since a shape depends on it."""

    number: int


@dataclass(frozen=True, eq=False, slots=True)
class Signature:
    """An op with its attributes. Equal ones are one object, so graphs compare quickly."""

    op: str
    # As a node with no operands or results.
    encoded: bytes


# None leaves an optional operand out.
Operand: TypeAlias = Value | NDArray[Any] | Scalar | Literal | None
# The same in a node, which holds no Value, and has its own copy of a NumPy array.
Input: TypeAlias = Cell | NDArray[Any] | Scalar | Literal | None
# A recorded op: its number, what it does, its operands, its results, and where it was recorded.
Node: TypeAlias = tuple[int, Signature, Sequence[Input], tuple[Cell, ...], Line]


class Shelved(NamedTuple):
    """A node that its results hold, and that so must not hold them."""

    number: int
    signature: Signature
    inputs: Sequence[Input]
    results: tuple[tuple[Callable[[], Cell | None], Type], ...]
    line: Line
