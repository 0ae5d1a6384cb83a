"""Records ops as a graph, in place of running them. The server says what each would return."""

import itertools
from collections.abc import Sequence
from contextvars import ContextVar

import numpy as np

from . import _wire
from ._dtypes import DType, as_dtype
from ._session import Session
from ._values import Deferred, Device, Handle, Operand, Symbol, Value, escaped_symbol
from ._wire import DTYPES, Attributes, Fields, Message, Shape, v1


def describe(x: Value | np.ndarray) -> Fields:
    """An operand for Explain."""
    return {"tensor": _wire.tensor_type(as_dtype(x.dtype), x.shape)}


def types_of(explained: Message) -> list[tuple[DType, Shape]]:
    return [(DTYPES[x.dtype], tuple(x.shape)) for x in explained.outputs]


def side_effect() -> TypeError:
    return TypeError(
        "a compiled function cannot update its arguments, or arrays from outside it, in place; "
        "write `x = x + y`, or update `x.copy()`, and return the result"
    )


def explain_op(
    session: Session, op: str, operands: Sequence[Operand], attributes: Attributes, results: int = 1
) -> list[tuple[DType, Shape]]:
    """The types of an op's results. Of a Value among the operands, only the type is used."""
    inputs: dict[str, Fields] = {}
    references = []
    for x in operands:
        if isinstance(x, Value | np.ndarray):
            inputs[name := f"x{len(inputs)}"] = describe(x)
            references.append({"name": name})
        else:
            references.append(_wire.operand(x))
    outputs = [f"y{i}" for i in range(results)]
    node = v1.Node(
        op=op, inputs=references, attributes=_wire.attributes(attributes), outputs=outputs
    )
    graph = v1.Graph(inputs=inputs.keys(), nodes=[node], outputs=outputs)
    return types_of(session.connection.explain(graph, list(inputs.values())))


class Trace:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.graph = v1.Graph()
        # Resident tensors that the function uses but is not passed, with their inputs' names.
        self.captured: dict[Handle, str] = {}
        self._numbers = itertools.count()

    def _new_name(self) -> str:
        return f"v{next(self._numbers)}"

    def input(self, like: Value | np.ndarray) -> Symbol:
        self.graph.inputs.append(name := self._new_name())
        return Symbol(name, as_dtype(like.dtype), like.shape, self.device, self)

    def name_of(self, x: Value) -> str:
        if isinstance(x, Deferred):
            self._add(x.op, x.operands, x.attributes, [name := self._new_name()])
            return name
        if isinstance(x, Handle):
            if x not in self.captured:
                self.captured[x] = self.input(x).name
            return self.captured[x]
        if not isinstance(x, Symbol) or x.trace is not self:
            raise escaped_symbol()
        return x.name

    def _reference(self, x: Operand) -> Fields:
        session = self.device._session
        if isinstance(x, np.ndarray) and x.nbytes > session.inline_bytes:
            x = session.upload(x, self.device)
        return {"name": self.name_of(x)} if isinstance(x, Value) else _wire.operand(x)

    def record(
        self,
        op: str,
        operands: Sequence[Operand],
        attributes: Attributes,
        results: int,
        device: Device | None,
    ) -> list[Symbol]:
        if device not in (None, self.device):
            raise ValueError(
                f"{op}: a compiled function runs on one device, here {self.device!r}, "
                f"and cannot use {device!r}"
            )
        types = explain_op(self.device._session, op, operands, attributes, results)
        symbols = [Symbol(self._new_name(), *each, self.device, self) for each in types]
        self._add(op, operands, attributes, [x.name for x in symbols])
        return symbols

    def _add(
        self, op: str, operands: Sequence[Operand], attributes: Attributes, outputs: Sequence[str]
    ) -> None:
        inputs = [self._reference(x) for x in operands]
        encoded = _wire.attributes(attributes)
        self.graph.nodes.add(op=op, inputs=inputs, attributes=encoded, outputs=outputs)


active: ContextVar[Trace | None] = ContextVar("trace", default=None)
