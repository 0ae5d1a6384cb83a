"""Checks an op at its line, and records it."""

import functools
from collections.abc import Sequence
from typing import Any
from weakref import ref

import numpy as np

from . import _current, _wire
from ._dtypes import INEXACT, KIND_RANK, as_dtype
from ._errors import reason_of, with_reason
from ._pipeline import mode
from ._session import Session
from ._types import Typed, key_of, kind_of, range_of, remember, signature_of, type_of
from ._values import UNKNOWN, Cell, Device, Input, Operand, Value, hold
from ._wire import INTEGER_SCALARS, Attributes

find_device = _current.find_device

NO_ATTRIBUTES: Attributes = {}
_INDEXED_UPDATES = "accumulate_index", "update_index"
_INDEXING = frozenset(("select_index", "take", "take_along_axis", *_INDEXED_UPDATES))
_UPDATES = frozenset(("update_mask", "update_slice", *_INDEXED_UPDATES))


def fitted(operands: Sequence[Operand]) -> Sequence[Operand]:
    """The protocol's integers have 64 bits. Beside floats, a wider one serves as a float."""
    for x in operands:
        if type(x) is int and x not in INTEGER_SCALARS:
            if any(getattr(other, "dtype", "bool") in INEXACT for other in operands):
                return [float(each) if type(each) is int else each for each in operands]
            break
    return operands


def device_for(operands: Sequence[Operand]) -> Device:
    for x in operands:
        if isinstance(x, Value):
            return x.device
    return find_device(None)


def check_device(x: Value, device: Device) -> None:
    if x.device is device:
        return
    if x.session is not device._session:
        raise ValueError(
            "the arrays belong to different clients; while both are open, move one with "
            "x.to_device(other.device)"
        )
    message = f"one array is on {x.device} and another on {device}; move it with x.to_device"
    raise with_reason(ValueError(message), "DEVICE_MISMATCH")


def _check_indices(op: str, inputs: Sequence[Input], attributes: Attributes) -> None:
    """Those that the host has. The server has accepted the op's ranks and axis."""
    _, shape = type_of(inputs[0]) or (None, ())
    first = attributes.get("axis", -1 if op == "take_along_axis" else 0) % max(len(shape), 1)
    indices = inputs[1:-1] if op in _INDEXED_UPDATES else inputs[1:]
    for axis, (extent, index) in enumerate(zip(shape[first:], indices, strict=False), first):
        if isinstance(index, np.ndarray) and index.size:
            extremes = [int(index.min()), int(index.max())]
        else:
            extremes = [index] if isinstance(index, int) else []
        for each in extremes:
            if extent != UNKNOWN and not -extent <= each < extent:
                message = f"{op}: index {each} is out of range for axis {axis} of shape {shape}"
                raise with_reason(IndexError(message), "INDEX")


def _typed(
    session: Session,
    op: str,
    operands: Sequence[Operand],
    inputs: Sequence[Input],
    kinds: Sequence[Any],
    attributes: Attributes,
    results: int,
) -> Typed:
    """`kinds` has the tensors' types as the cache's key does. A reply may measure one later."""
    try:
        given = [kind if type(kind) is tuple else None for kind in kinds]
        types = session.types.infer(op, inputs, given, attributes, results)
    except (ValueError, IndexError) as error:
        if reason_of(error) is None or not any(each and UNKNOWN in each[1] for each in given):
            raise
        for x in operands:  # With the real extents, it is accepted or gets a plainer error.
            if isinstance(x, Value):
                session.measure(x)
        types = session.types.infer(op, inputs, list(map(type_of, inputs)), attributes, results)
        return Typed(signature_of(op, attributes), types, is_general=False)
    return Typed(signature_of(op, attributes), types)


def _keyed(**attributes: object) -> tuple[Attributes, object]:
    plain = _wire.plain(attributes)
    return plain, key_of(plain) or None


def _is_simple(x: object) -> bool:
    """Whether all that equal it and have its type mean the same, unlike 0.0 and -0.0."""
    if type(x) is tuple:
        return all(type(each) is int for each in x)
    return type(x) in _SIMPLE or (type(x) is float and x != 0)


_SIMPLE = frozenset((bool, int, str, type(None)))
_keyed_simple = functools.lru_cache(1024, typed=True)(_keyed)


def record(
    op: str,
    operands: Sequence[Operand],
    attributes: Attributes = NO_ATTRIBUTES,
    results: int = 1,
    device: Device | None = None,
) -> list[Value]:
    """Raises what the op would, unless that depends on data or on memory."""
    key: list[object] = [op, results, None]
    if attributes:
        is_simple = all(map(_is_simple, attributes.values()))
        attributes, key[2] = (_keyed_simple if is_simple else _keyed)(**attributes)
    inputs: list[Input] = []
    inline_bytes = 0
    for x in operands:
        if type(x) is Value:
            cell = x.cell
            if device is None:
                device = cell.device
            elif cell.device is not device and op != "to_device":
                check_device(x, device)
            key.append(cell.type)
            inputs.append(cell)
        elif isinstance(x, np.ndarray):
            near = device or device_for(operands)
            if x.nbytes > near._session.inline_bytes:
                return _record_uploading(op, operands, attributes, results, near)
            own = np.array(x, as_dtype(x.dtype))  # The program may change its own.
            key.append((own.dtype, own.shape))
            inputs.append(own)
            inline_bytes += own.nbytes
        elif type(x) is int and x not in INTEGER_SCALARS and fitted(operands) is not operands:
            return record(op, fitted(operands), attributes, results, device)
        else:
            assert not isinstance(x, Value)
            key.append(kind_of(x))
            inputs.append(x)
    if device is None:
        device = find_device(None)
    session = device._session
    typed = session.types.known.get(tuple(key))
    if typed is None:
        typed = _typed(session, op, operands, inputs, key[3:], attributes, results)
        if typed.is_general:
            remember(session.types.known, tuple(key), typed)
    if op in _INDEXING:
        _check_indices(op, inputs, attributes)
    if op in _UPDATES and type(operands[0]) is Value and type(operands[-1]) in (int, float):
        checked(operands[-1], operands[0])
    cells = tuple([Cell(each, device) for each in typed.types])
    values = list(map(hold, cells))
    session.pipeline.record(typed.signature, inputs, cells, inline_bytes)
    return values


def _record_uploading(
    op: str, operands: Sequence[Operand], attributes: Attributes, results: int, device: Device
) -> list[Value]:
    session = device._session
    resident = [
        session.upload(x, device)
        if isinstance(x, np.ndarray) and x.nbytes > session.inline_bytes
        else x
        for x in operands
    ]
    return record(op, resident, attributes, results, device)


def finish(x: Value) -> Value:
    """An eager client waits for each op, unless it is in a compiled function."""
    session = x.cell.device._session
    if session.eager and mode.get() is None:
        session.pipeline.wait_for(x.cell)
    return x


def run(op: str, /, *operands: Operand, **attributes: object) -> Value:
    return finish(record(op, operands, attributes)[0])


def record_usual(op: str, a: Operand, b: Any = ...) -> Value:
    """The same as `record` with one or two operands and no attributes, but faster.

    It only looks in the cache that `record` fills, so a key that differs costs nothing but time.
    """
    inputs: tuple[Input, ...]
    key: object = None
    if type(a) is Value:
        first = a.cell
        device = first.device
        if type(b) is Value:
            second = b.cell
            if second.device is device:
                key, inputs = (op, 1, None, first.type, second.type), (first, second)
        elif b is ...:
            key, inputs = (op, 1, None, first.type), (first,)
        elif type(b) is float or type(b) is int:
            key, inputs = (op, 1, None, first.type, kind_of(b)), (first, b)
    elif type(b) is Value and (type(a) is float or type(a) is int):
        device = b.cell.device
        key, inputs = (op, 1, None, kind_of(a), b.cell.type), (a, b.cell)
    typed = key and device._session.types.known.get(key)
    if not isinstance(typed, Typed):
        return record(op, (a,) if b is ... else (a, b))[0]
    value = Value()
    value.cell = cell = Cell(typed[1][0], device)
    cell.value = ref(value)
    device._session.pipeline.record(typed[0], inputs, (cell,), 0, 4)
    return value


def checked(values: Any, x: Value) -> Any:
    """Raises what assigning a number, or elements of another dtype, to elements of `x` would."""
    dtype = x.cell.type[0]
    if type(values) is Value and values.cell.type[0] is dtype:
        return values
    types = x.session.types
    kind: object
    operand: object
    if type(values) is Value:
        kind = operand = values.dtype, ()
    else:
        operand = values = fitted([x, values])[1] if type(values) is int else values
        kind = range_of(values, dtype)
    if (key := ("fits", dtype, kind)) not in types.known:
        bounds = {"starts": 0, "stops": 1}
        remember(types.known, key, types.explain("update_slice", [(dtype, (1,)), operand], bounds))
    return values


def in_place(op: str, x: Value, other: Operand) -> Value:
    """What `x += other` and its kin leave in `x`."""
    shape = x.cell.type[1]
    others = other.cell.type[1] if type(other) is Value else getattr(other, "shape", ())
    if others and (UNKNOWN in shape or UNKNOWN in others):
        for each in x, other:
            if type(each) is Value:
                each.session.measure(each)
    result = record_usual(op, x, other)
    dtype, shape = result.cell.type
    if others and shape != x.cell.type[1]:
        raise ValueError(f"{op} in place: shape {x.shape} would become {shape}")
    if dtype is x.cell.type[0]:
        return result
    if KIND_RANK[dtype] > KIND_RANK[x.dtype]:
        raise TypeError(f"{op} in place: dtype {x.dtype} would become {dtype}")
    return record("cast", (result,), {"dtype": x.dtype})[0]
