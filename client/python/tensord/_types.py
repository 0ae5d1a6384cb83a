"""The dtypes and shapes of an op's results, known at its line. The server is asked only once."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _shapes, _wire
from ._connection import Connection
from ._dtypes import INEXACT, DType, as_dtype
from ._values import Cell, Input, Literal, Signature, Type
from ._wire import DTYPES, INTEGER_SCALARS, Attributes, Fields, Message, v1

_REMEMBERED = 8192
# Where an integer stops fitting some dtype.
_INTEGER_BOUNDS = sorted(
    [0, 2, 2**64, *(bound for n in (8, 16, 32, 64) for bound in (-(2 ** (n - 1)), 2 ** (n - 1)))]
    + [2**8, 2**16, 2**32]
)
# The kinds of integers that have 64 bits, any of which is a seed.
_SEEDS = range(1, len(_INTEGER_BOUNDS))


class Typed(NamedTuple):
    signature: Signature
    types: Sequence[Type]
    # Whether it holds for all operands of the same types.
    is_general: bool = True


def described(type: Type) -> Fields:
    """An operand for Explain."""
    return {"tensor": _wire.tensor_type(*type)}


def types_of(explained: Message) -> list[Type]:
    return [(DTYPES[x.dtype], tuple(x.shape)) for x in explained.outputs]


def type_of(x: object) -> Type | None:
    if isinstance(x, Cell):
        return x.type
    return (as_dtype(x.dtype), x.shape) if isinstance(x, np.ndarray) else None


def kind_of(x: object) -> object:
    """All that promotion asks of a number, or of another operand that is no tensor."""
    if type(x) is float:
        return float
    if type(x) is int:
        return bisect.bisect_right(_INTEGER_BOUNDS, x)
    return x if isinstance(x, Literal) else type(x)


def range_of(x: object, dtype: DType | None) -> object:
    """All that decides whether a number can be converted to that dtype, and its sign."""
    if dtype is None:
        return kind_of(x)
    if dtype in INEXACT or not isinstance(x, int | float):
        return type(x), type(x) is int and x in INTEGER_SCALARS
    least, most = (0, 1) if dtype == np.bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if least <= x <= most:
        return type(x), x < 0, x % 1 == 0
    return kind_of(x) if type(x) is int else repr(x)


def remember(cache: dict[Any, Any], key: Hashable, value: Any, most: int = _REMEMBERED) -> None:
    if len(cache) >= most:
        cache.clear()
    cache[key] = value


def key_of(attributes: Attributes) -> object:
    """It tells 1 from True, and 0.0 from -0.0."""
    return tuple(
        (name, type(x), repr(x) if isinstance(x, float | complex) else x)
        for name, x in attributes.items()
    )


def _outline(name: str, attributes: Attributes) -> object:
    """Of an attribute whose value the shape's rule sees to."""
    x = attributes[name]
    return (
        range_of(x, attributes.get("dtype"))
        if name == "fill_value"
        else (type(x), type(x) is int and x < 0)
    )


_signatures: dict[Hashable, Signature] = {}


def signature_of(op: str, attributes: Attributes) -> Signature:
    """The attributes are plain."""
    key = op, key_of(attributes)
    if (signature := _signatures.get(key)) is None:
        node = v1.Node(op=op, attributes=_wire.attributes(attributes))
        remember(_signatures, key, signature := Signature(op, node.SerializeToString()))
    return signature


class Types:
    """Thread-safe: at worst, two threads ask the same."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # By the op, the attributes' key, the count of results, and each operand's type or kind.
        self.known: dict[Hashable, Typed] = {}
        self._dtypes: dict[Hashable, list[DType]] = {}

    def infer(
        self,
        op: str,
        inputs: Sequence[Input],
        types: Sequence[Type | None],
        attributes: Attributes,
        results: int,
    ) -> Sequence[Type]:
        """Each tensor among the inputs has its type in `types`, and the attributes are plain."""
        free = _shapes.FREE_ATTRIBUTES.get(op, ())
        dtypes = {each[0] for each in types if each is not None}
        # An integer must fit the operands' integer dtype. If they have several, it may meet any.
        exact = (
            [dtype for dtype in dtypes if dtype.kind in "iu"]
            or [dtype for dtype in dtypes if dtype.kind == "b"]
            or list(dtypes)[:1]
        )

        def outline(x: Input, type: Type | None) -> object:
            if type is not None:
                return type[0], len(type[1])
            is_integer = x.__class__ is int and len(exact) == 1
            return range_of(x, exact[0]) if is_integer else kind_of(x)

        outlines = list(map(outline, inputs, types))
        if op.startswith("random_") and inputs and kind_of(inputs[-1]) in _SEEDS:
            outlines[-1] = int
        key = (
            op,
            results,
            key_of(
                {
                    name: _outline(name, attributes) if name in free else x
                    for name, x in attributes.items()
                }
            ),
            *outlines,
        )
        if (remembered := self._dtypes.get(key)) is not None:
            shapes = [() if each is None else each[1] for each in types]
            if (shape := _shapes.result_shape(op, shapes, attributes)) is not None:
                return [(dtype, shape) for dtype in remembered]
        explained = self.explain(
            op,
            [x if t is None else t for x, t in zip(inputs, types, strict=True)],
            attributes,
            results,
        )
        remember(self._dtypes, key, [dtype for dtype, _ in explained])
        return explained

    def explain(
        self, op: str, operands: Sequence[Any], attributes: Attributes, results: int = 1
    ) -> list[Type]:
        """Asks the server. A tensor among the operands is given as its type."""
        inputs: dict[str, Fields] = {}
        references = []
        for x in operands:
            if type(x) is tuple:
                inputs[name := f"x{len(inputs)}"] = described(x)
                references.append({"name": name})
            else:
                references.append(_wire.operand(x.number if isinstance(x, Literal) else x))
        outputs = [f"y{i}" for i in range(results)]
        node = v1.Node(
            op=op, inputs=references, attributes=_wire.attributes(attributes), outputs=outputs
        )
        graph = v1.Graph(inputs=inputs.keys(), nodes=[node], outputs=outputs)
        return types_of(self._connection.explain(graph, list(inputs.values())))
