"""The server's stored graphs, as functions on arrays."""

from __future__ import annotations

import collections
import functools
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import _dispatch, _wire
from ._array import Array, ArrayLike
from ._backlog import SHAPE_CHECK
from ._dtypes import KIND_RANK, DType, as_dtype
from ._errors import reason_of
from ._holder import as_numpy, as_operand, holds_arrays
from ._pipeline import mode
from ._session import Session
from ._types import described, kind_of, remember, signature_of, type_of, types_of
from ._values import UNKNOWN, Cell, Device, Type, Value, hold
from ._wire import DTYPES, MAX_RANK, Message, Scalar, Shape, v1

_FRESH_SECONDS = 1


class Port(NamedTuple):
    """An input or an output of a model. A free extent is -1, and a free rank has no shape."""

    name: str
    dtype: DType
    shape: Shape | None


@dataclass(frozen=True)
class ModelInfo:
    """One version of a model. If it is not ready, `error` says why, and it has no ports."""

    name: str
    version: int
    # Whether the name alone means this version.
    is_default: bool
    error: str | None
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    device: str
    weight_bytes: int


def _decoded(x: Message) -> ModelInfo:
    inputs, outputs = (
        tuple(Port(p.name, DTYPES[p.dtype], None if p.any_rank else tuple(p.shape)) for p in ports)
        for ports in (x.inputs, x.outputs)
    )
    return ModelInfo(
        x.name, x.version, x.is_default, x.error or None, inputs, outputs, x.device, x.weight_bytes
    )


class _Description:
    """What the server has said of a model. It may reload its models, so this does not last."""

    def __init__(self, session: Session, reference: str) -> None:
        self._failures = session.pipeline.failures
        request = v1.ListModelsRequest(model=reference)
        (self.info,) = map(_decoded, session.connection.call("ListModels", request).models)
        self._expiry = time.monotonic() + _FRESH_SECONDS
        # The results' types by the operands'. None if even their ranks depend on data.
        self.types: dict[Hashable, list[Type] | None] = {}

    def is_fresh(self, session: Session) -> bool:
        """Any op that has failed since may have done so because of a reload."""
        return session.pipeline.failures == self._failures and time.monotonic() < self._expiry


@functools.lru_cache
def _outputs_type(ports: tuple[Port, ...]) -> Any:
    return collections.namedtuple("Outputs", [port.name for port in ports], rename=True)


def list_models(session: Session) -> list[ModelInfo]:
    reply = session.connection.call("ListModels", v1.ListModelsRequest())
    return list(map(_decoded, reply.models))


def _operand(x: Any, port: Port, device: Device) -> Value | Scalar:
    """A list takes the declared dtype, unless its numbers are of a higher kind."""
    if isinstance(x, list | tuple) and not holds_arrays(x):
        found = as_numpy(x)
        kind = as_dtype(np.uint8 if found.dtype.kind == "i" else found.dtype)
        fits = not found.size or KIND_RANK[kind] <= KIND_RANK[port.dtype]
        x = as_numpy(x, port.dtype) if fits else found
    operand = as_operand(x)
    if isinstance(operand, np.ndarray):
        return device._session.upload(operand, device)
    if isinstance(operand, Value):
        _dispatch.check_device(operand, device)
    elif not isinstance(operand, Scalar):
        raise TypeError(f"the input {port.name!r} cannot be {x!r}")
    return operand


def _check_shape(x: Value) -> None:
    """Has the server refuse the graph if a reload has changed the shape that later ops count on."""
    dtype, shape = x.cell.type
    if UNKNOWN not in shape and len(shape) < MAX_RANK:
        record, expected = x.session.pipeline.record, hold(Cell(x.cell.type, x.device))
        record(signature_of("empty", {"shape": shape, "dtype": dtype}), [], (expected.cell,))
        record(SHAPE_CHECK, [x.cell, expected.cell], (Cell((dtype, (2, *shape)), x.device),))


class Model:
    """What `Client.model` returns. A call is recorded like an op, and fuses with those around it.

    It takes the inputs in order or by name, and returns an array, or a named tuple of several.
    """

    def __init__(self, session: Session, reference: str) -> None:
        self._session, self._reference = session, reference
        self._known = _Description(session, reference)

    def _describe(self) -> _Description:
        if self._session.eager or not self._known.is_fresh(self._session):
            self._known = _Description(self._session, self._reference)
        return self._known

    @property
    def info(self) -> ModelInfo:
        return self._describe().info

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self.info.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self.info.outputs

    def __repr__(self) -> str:
        return f"<Model {self._reference!r} of {self._session.connection.address}>"

    def __call__(self, /, *arguments: ArrayLike, **named: ArrayLike) -> Any:
        session, known = self._session, self._describe()
        info, device = known.info, session.devices[known.info.device]
        given = self._in_order([port.name for port in info.inputs], arguments, named)
        operands = [_operand(x, port, device) for x, port in zip(given, info.inputs, strict=True)]
        inputs = [x.cell if isinstance(x, Value) else x for x in operands]

        key = tuple(type_of(x) or kind_of(x) for x in inputs)
        if (types := known.types.get(key, ...)) is ...:
            remember(known.types, key, types := self._explain(inputs))
        unknown = [(port.dtype, (UNKNOWN,)) for port in info.outputs]
        values = [hold(Cell(each, device)) for each in types or unknown]
        signature = signature_of("call", {"model": self._reference})
        session.pipeline.record(signature, inputs, tuple(x.cell for x in values))
        for x in values:
            if types is None:
                session.measure(x)
            elif mode.get() != "explaining":
                _check_shape(x)
        arrays = [Array(_dispatch.finish(x), scalar=not x.shape) for x in values]
        return arrays[0] if len(arrays) == 1 else _outputs_type(info.outputs)(*arrays)

    def _in_order(
        self, names: list[str], arguments: Sequence[Any], named: dict[str, Any]
    ) -> list[Any]:
        rest = names[len(arguments) :]
        if len(arguments) <= len(names) and named.keys() == set(rest):
            return [*arguments, *(named[name] for name in rest)]
        came = [f"{len(arguments)} by position"] * bool(arguments) + list(named)
        raise TypeError(
            f"model {self._reference!r} takes ({', '.join(names)}), and not ({', '.join(came)})"
        )

    def _explain(self, inputs: Sequence[Any]) -> list[Type] | None:
        operands = [described(x.type) if isinstance(x, Cell) else _wire.operand(x) for x in inputs]
        request = v1.ExplainRequest(model=self._reference, inputs=operands)
        try:
            reply = self._session.connection.call("Explain", request)
        except ValueError as error:
            if reason_of(error) == "SHAPE" and str(error).endswith("depends on data"):
                return None
            raise
        # The server has only the file's word for these, and files often declare a sample's extents.
        declared = [(dtype, (UNKNOWN,) * len(shape)) for dtype, shape in types_of(reply)]
        return declared if reply.partial else types_of(reply)
