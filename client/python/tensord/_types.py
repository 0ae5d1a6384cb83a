"""The dtypes and shapes of an op's results, known at its line. The server is asked only once."""

from __future__ import annotations

import bisect
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _shapes, _wire
from ._connection import Connection
from ._dtypes import INEXACT, DType, as_dtype
from ._values import Cell, Input, Literal, Signature, Type
from ._wire import DTYPES, Attributes, Fields, Message, v1

_REMEMBERED = 8192
# Where an integer stops fitting some dtype.
_INTEGER_BOUNDS = sorted(
    [0, 2, 2**64, *(bound for n in (8, 16, 32, 64) for bound in (-(2 ** (n - 1)), 2 ** (n - 1)))]
    + [2**8, 2**16, 2**32]
)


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
    if type(x) is int:
        return bisect.bisect_right(_INTEGER_BOUNDS, x)
    return x if isinstance(x, Literal) else type(x)


def range_of(x: object, dtype: DType | None) -> object:
    """All that decides whether a number can be assigned to an element of that dtype."""
    if dtype is None or dtype in INEXACT:
        return type(x) if dtype is not None else kind_of(x)
    if type(x) is not float:
        return kind_of(x)
    return (
        (kind_of(math.floor(x)), kind_of(math.ceil(x)), x.is_integer())
        if math.isfinite(x)
        else repr(x)
    )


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
        has_integers = not all(each is None or each[0] in INEXACT for each in types)

        def outline(x: Input, type: Type | None) -> object:
            if type is not None:
                return type[0], len(type[1])
            # Beside floats alone, all integers are alike.
            return int if x.__class__ is int and any(types) and not has_integers else kind_of(x)

        key = (
            op,
            results,
            key_of(
                {
                    name: _outline(name, attributes) if name in free else x
                    for name, x in attributes.items()
                }
            ),
            *map(outline, inputs, types),
        )
        if (dtypes := self._dtypes.get(key)) is not None:
            shapes = [() if each is None else each[1] for each in types]
            if (shape := _shapes.result_shape(op, shapes, attributes)) is not None:
                return [(dtype, shape) for dtype in dtypes]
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
