"""What an array stands for: a tensor on a server, or a value in a graph that is being traced."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

from ._dtypes import DType
from ._wire import Attributes, Scalar, Shape

if TYPE_CHECKING:
    from ._session import Session
    from ._trace import Trace

# The extent that Explain gives where it depends on data.
UNKNOWN = -1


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


@dataclass(slots=True, eq=False)
class Value:
    name: str
    dtype: DType
    shape: Shape
    device: Device

    @property
    def session(self) -> Session:
        return self.device._session


@dataclass(slots=True, eq=False)
class Handle(Value):
    """Owns a resident tensor, which is released once the handle has been collected."""

    # The bytes of a small one.
    content: bytes | None = None

    def __del__(self) -> None:
        self.device._session.dropped.append(self.name)


@dataclass(slots=True, eq=False)
class Symbol(Value):
    trace: Trace


@dataclass(slots=True, eq=False)
class Deferred(Value):
    """An op's result that is never stored. The op is sent in one graph with the op that uses it."""

    op: str
    operands: Sequence[Operand]
    attributes: Attributes


# None leaves an optional operand out.
Operand: TypeAlias = Value | NDArray[Any] | Scalar | None


def known(shape: Shape) -> Shape:
    """For code that needs the extents themselves, which a traced value may not have yet."""
    if UNKNOWN in shape:
        raise TypeError(
            "inside td.compile this array's shape depends on data, and so is not known yet; "
            "count with td.count_nonzero, or do this step outside the compiled function"
        )
    return shape


def escaped_symbol() -> TypeError:
    return TypeError(
        "an array that was made inside td.compile is used outside that call, or on another "
        "thread; return it from the function instead"
    )


def other_client() -> ValueError:
    return ValueError(
        "the arrays belong to different clients; while both are open, move one with "
        "x.to_device(other.device)"
    )
