"""Python's values as the protocol's messages, and back.

The classes come from a descriptor set, in a pool of their own. Unlike generated code, that suits
every version of protobuf, and cannot clash with stubs that the program has generated itself.
"""

import operator
from collections.abc import Mapping
from importlib import resources
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from numpy.typing import NDArray

from ._dtypes import KIND_RANK, DType, as_dtype

Message: TypeAlias = Any
# A message's fields by name, as its constructor takes them.
Fields: TypeAlias = dict[str, Any]
Scalar: TypeAlias = bool | int | float | complex
Shape: TypeAlias = tuple[int, ...]
Attributes: TypeAlias = Mapping[str, Any]

# Exactly these types are weak. NumPy's float64 is a float too, but has a dtype.
PYTHON_NUMBERS = frozenset({bool, int, float, complex})
MAX_RANK = 32
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
INTEGER_SCALARS = range(INT64_MIN, 2**64)

_POOL = descriptor_pool.DescriptorPool()
_PROTOSET = resources.files(__package__).joinpath("tensord.protoset").read_bytes()
_CLASSES = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(_PROTOSET).file, _POOL
)
v1 = SimpleNamespace(**{name.removeprefix("tensord.v1."): cls for name, cls in _CLASSES.items()})
SERVICE = _POOL.FindServiceByName("tensord.v1.TensorService")

_DATA_TYPES = _POOL.FindEnumTypeByName("tensord.v1.DataType").values_by_name
_CODES = {dtype: _DATA_TYPES[f"DATA_TYPE_{dtype.name.upper()}"].number for dtype in KIND_RANK}
DTYPES = {code: dtype for dtype, code in _CODES.items()}


ERROR_REASONS = {
    x.number: x.name.removeprefix("ERROR_REASON_")
    for x in _POOL.FindEnumTypeByName("tensord.v1.ErrorReason").values[1:]
}
ATTRIBUTE_TYPES = {
    x.number: x.name.removeprefix("ATTRIBUTE_TYPE_")
    for x in _POOL.FindEnumTypeByName("tensord.v1.AttributeType").values
}


def scalar(x: Scalar) -> Fields:
    if isinstance(x, float):
        return {"float_value": x}
    if isinstance(x, bool):
        return {"bool_value": x}
    if isinstance(x, complex):
        return {"complex_value": {"real": x.real, "imag": x.imag}}
    if x not in INTEGER_SCALARS:
        raise OverflowError(f"the integer {x} has more than 64 bits")
    return {"int_value" if x <= INT64_MAX else "uint_value": x}


def tensor_type(dtype: DType, shape: Shape) -> Fields:
    return {"dtype": _CODES[dtype], "shape": shape}


def little_endian(dtype: DType) -> DType:
    return dtype if np.little_endian else dtype.newbyteorder()


def tensor(x: NDArray[Any]) -> Fields:
    dtype = as_dtype(x.dtype)
    data = x.astype(little_endian(dtype), copy=False).tobytes()
    return {**tensor_type(dtype, x.shape), "data": data}


def operand(x: NDArray[Any] | Scalar | None) -> Fields:
    """For those that travel in the request."""
    if x is None:
        return {}
    return {"tensor": tensor(x)} if isinstance(x, np.ndarray) else {"scalar": scalar(x)}


def _plain(name: str, x: Any) -> Any:
    if name == "dtype":
        return as_dtype(x)
    if getattr(x, "ndim", None) == 0:
        x = x.item()
    if type(x) is int:
        scalar(x)  # Which refuses a wide one.
    return x if isinstance(x, str | Scalar) else tuple(map(operator.index, x))


def plain(values: Attributes) -> dict[str, Any]:
    """As dtypes, strings, numbers and tuples of integers. None is an attribute's absence."""
    converted = {}
    for name, x in values.items():
        try:
            if x is not None:
                converted[name] = _plain(name, x)
        except TypeError as error:
            raise type(error)(f"{name} cannot be {x!r}: {error}") from None
    return converted


def _attribute(x: Any) -> Fields:
    if isinstance(x, np.dtype):
        return {"dtype": _CODES[x]}
    if isinstance(x, str):
        return {"string_value": x}
    if isinstance(x, Scalar):
        value = scalar(x)
        return {"scalar": value} if "complex_value" in value or "uint_value" in value else value
    return {"ints": {"values": x}}


def attributes(values: Attributes) -> dict[str, Message]:
    return {name: v1.Attribute(**_attribute(x)) for name, x in plain(values).items()}


def array(dtype: DType, shape: Shape, data: bytes) -> NDArray[Any]:
    """A writable copy."""
    return np.frombuffer(data, little_endian(dtype)).reshape(shape).astype(dtype)
