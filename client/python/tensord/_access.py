"""The ops that read the elements of a view from its base, and those that replace them."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dispatch
from ._elements import Origin, element
from ._layouts import Layout
from ._types import signature_of
from ._values import Cell, Operand, Signature, Value, hold
from ._wire import Shape

# The place of a view this small is an input of its graph, so a loop that moves it has one plan. A
# larger one is read faster if the plan knows where it is.
_MOVABLE_SIZE = 4096


@functools.lru_cache(1 << 14)
def _signature(op: str, shape: Shape, strides: Shape, offset: int) -> Signature:
    return signature_of(op, {"shape": shape, "strides": strides, "offset": offset})


@functools.lru_cache(1 << 14)
def _unplaced(op: str, shape: Shape, strides: Shape) -> tuple[Signature, int, int]:
    """The op for a view that begins with its base, its size, and the offset that it then has."""
    size = math.prod(shape)
    offset = -Layout(shape, strides).span()[0] if size else 0
    return _signature(op, shape, strides, offset), size, offset


def _strided(op: str, shape: Shape, base: Value, layout: Layout, *values: Any) -> Value:
    extents, strides, start, _, moved = layout
    signature, size, offset = _unplaced(op, extents, strides)
    source = base.cell
    if moved is not None:
        (moved,) = _dispatch.record("add", (moved, start - offset))
        inputs = source, *values, moved.cell
    elif size > _MOVABLE_SIZE or (start == offset and size == math.prod(source.type[1])):
        signature, inputs = _signature(op, extents, strides, start), (source, *values)
    else:
        inputs = source, *values, start - offset
    value = hold(cell := Cell((source.type[0], shape), source.device))
    source.device._session.pipeline.record(signature, inputs, (cell,), 0, 5)
    return value


def read(base: Value, layout: Layout) -> Value:
    value = _strided("as_strided", layout[0], base, layout)
    if not layout[0] and layout.shift is None:
        value.cell.origin = Origin(element, (base.cell.value, layout[2]), 0)
    return value


def fetch(base: Value, layout: Layout) -> NDArray[Any]:
    """A copy of the view's elements on the host."""
    start, stop = layout.span()
    is_placed = layout.size and layout.shift is None
    stretch = base.session.stretch(base, start, stop) if is_placed else None
    if stretch is None:
        return base.session.download(read(base, layout))
    size = stretch.itemsize
    strides = [
        stride * size * (n > 1) for n, stride in zip(layout.shape, layout.strides, strict=True)
    ]
    first = (layout.offset - start) * size
    return np.ndarray(layout.shape, stretch.dtype, stretch.view(np.uint8), first, strides).copy()


def _check_fit(given: Shape, shape: Shape) -> None:
    """As in NumPy, the values may have more axes than their place, if those lead and are 1."""
    wanted = (1,) * (len(given) - len(shape)) + shape
    if any(have not in (want, 1) for have, want in zip(given[::-1], wanted[::-1], strict=False)):
        raise ValueError(f"values of shape {given} do not fit a place of shape {shape}")


def written(base: Value, layout: Layout, values: Operand) -> Value:
    """The base with `values` in the places of a layout that is no broadcast."""
    shape = base.cell.type[1]
    if isinstance(values, np.ndarray):
        values = base.session.upload(values, base.device)
    given = _dispatch.checked(values, base)
    if type(values) is Value:
        given = values.cell
        if given.device is not base.cell.device:
            _dispatch.check_device(values, base.cell.device)
        if given.type[1] != layout[0]:
            base.session.measure(values)
            _check_fit(given.type[1], layout[0])
    if 0 in layout[0]:
        return base
    if base.cell.failure is not None and layout.size == math.prod(shape):  # Nothing spoilt is left.
        attributes = {"shape": shape, "dtype": base.dtype}
        (base,) = _dispatch.record("empty", (), attributes, device=base.device)
    return _strided("update_strided", shape, base, layout, given)


def shifted(shift: Value | None, index: Value, extent: int, stride: int) -> Value:
    """`shift`, moved on by an index that only the server knows, and which it checks."""

    def run(op: str, *operands: Operand, **attributes: object) -> Value:
        return _dispatch.record(op, operands, attributes, device=index.device)[0]

    zero = run("select_index", run("zeros", shape=extent, dtype=np.int64), index)
    moved = run("multiply", run("remainder", run("cast", index, dtype=np.int64), extent), stride)
    moved = run("add", moved, zero)
    return _dispatch.finish(moved if shift is None else run("add", shift, moved))
