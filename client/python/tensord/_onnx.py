"""Writes ONNX files. Their few messages are encoded here, so that no weight is copied."""

import glob
import itertools
import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._dtypes import DType
from ._wire import little_endian

DOMAIN = "tensord"
# Protobuf's limit.
MOST_BYTES = 2**31 - 1
_IR_VERSION = 8
_OPSETS = {"": 18, DOMAIN: 1}
_ELEMENT_TYPES = """
undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64
complex64 complex128 bfloat16
""".split()  # noqa: SIM905
_INT, _STRING, _INTS, _STRINGS = 2, 3, 7, 8

# The pieces of an encoded message.
Encoded: TypeAlias = list[bytes | memoryview]
# Makes a model of its tensors.
Encoder: TypeAlias = Callable[[list[Encoded]], Encoded]
Attribute: TypeAlias = int | str | DType | tuple[int, ...] | list[str]


def _varint(number: int) -> bytes:
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, value: int | str | Encoded) -> Encoded:
    if isinstance(value, int):
        return [_varint(number << 3) + _varint(value)]
    pieces: Encoded = [value.encode()] if isinstance(value, str) else value
    return [_varint(number << 3 | 2) + _varint(sum(map(len, pieces))), *pieces]


def _repeated(number: int, values: Iterable[int | str | Encoded]) -> Encoded:
    return [piece for value in values for piece in _field(number, value)]


def _element_type(dtype: DType) -> int:
    return _ELEMENT_TYPES.index(dtype.name)


def elements(x: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(x, little_endian(x.dtype)).reshape(-1).view(np.uint8).data


def _header(name: str, x: NDArray[Any]) -> Encoded:
    return _repeated(1, x.shape) + _field(2, _element_type(x.dtype)) + _field(8, name)


def _inline(name: str, x: NDArray[Any]) -> Encoded:
    return _header(name, x) + _field(9, [elements(x)])


def _external(file: str, named: tuple[str, NDArray[Any]], offset: int) -> Encoded:
    place = {"location": file, "offset": offset, "length": named[1].nbytes}
    entries = (_field(1, key) + _field(2, str(value)) for key, value in place.items())
    return _header(*named) + _repeated(13, entries) + _field(14, 1)


def port(name: str, dtype: DType, shape: Sequence[int | str | None]) -> Encoded:
    """An extent is a number, the name of a free one, or None if it is free and has no name."""
    extents = ([] if n is None else _field(2 if isinstance(n, str) else 1, n) for n in shape)
    dense = _field(1, _element_type(dtype)) + _field(2, _repeated(1, extents))
    return _field(1, name) + _field(2, _field(1, dense))


def _attribute(name: str, x: Attribute) -> Encoded:
    if isinstance(x, str):
        value, kind = _field(4, x), _STRING
    elif isinstance(x, tuple):
        value, kind = _repeated(8, x), _INTS
    elif isinstance(x, list):
        value, kind = _repeated(9, x), _STRINGS
    else:
        value, kind = _field(3, x if isinstance(x, int) else _element_type(x)), _INT
    return _field(1, name) + value + _field(20, kind)


def node(
    op: str, name: str, inputs: Sequence[str], outputs: Sequence[str], /, **attributes: Attribute
) -> Encoded:
    """ONNX's own ops begin with a capital, and ours do not."""
    encoded = _repeated(1, inputs) + _repeated(2, outputs) + _field(3, name) + _field(4, op)
    encoded += _repeated(5, (_attribute(*each) for each in attributes.items()))
    return [b"".join(encoded + (_field(7, DOMAIN) if op[0].islower() else []))]


def model(
    name: str,
    nodes: Iterable[Encoded],
    inputs: Iterable[Encoded],
    outputs: Iterable[Encoded],
    tensors: Iterable[Encoded],
) -> Encoded:
    graph = _repeated(1, nodes) + _field(2, name) + _repeated(5, tensors)
    graph += _repeated(11, inputs) + _repeated(12, outputs)
    opsets = (_field(1, domain) + _field(2, version) for domain, version in _OPSETS.items())
    return _field(1, _IR_VERSION) + _field(2, "tensord") + _field(7, graph) + _repeated(8, opsets)


def _write(path: Path, content: Encoded) -> None:
    """Whole or not at all. The draft is hidden, so a server that reloads meanwhile ignores it."""
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        with draft.open("xb") as file:
            file.writelines(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write(path: Path, tensors: Mapping[str, NDArray[Any]], encode: Encoder) -> None:
    """External data gets a new name each time, so that the old file stays whole until it goes."""
    content = encode([_inline(*each) for each in tensors.items()])
    outdated = list(path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 16}.data"))
    data = path.with_name(f"{path.name}.{secrets.token_hex(8)}.data")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        if sum(map(len, content)) > MOST_BYTES:
            offsets = itertools.accumulate((x.nbytes for x in tensors.values()), initial=0)
            content = encode(list(map(partial(_external, data.name), tensors.items(), offsets)))
            _write(data, list(map(elements, tensors.values())))
        _write(path, content)
    except BaseException:
        data.unlink(missing_ok=True)
        raise
    for each in outdated:
        each.unlink(missing_ok=True)
