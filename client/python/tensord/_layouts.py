"""Where a view's elements lie in its base, and the ops that read and replace them.

A layout is a NumPy array whose elements have no bytes, and whose strides count elements of the
row-major base. So NumPy itself works out each view, and decides when a reshape can be one.
"""

import functools
import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from . import _dispatch
from ._values import Operand, Value
from ._wire import Shape

Layout: TypeAlias = NDArray[Any]

_ORIGIN = np.empty(1, np.dtype([]))
_ORIGINS_ADDRESS = _ORIGIN.__array_interface__["data"][0]


@functools.lru_cache(256)
def row_major(shape: Shape) -> Layout:
    return as_strided(_ORIGIN, shape, [math.prod(shape[i + 1 :]) for i in range(len(shape))])


def offset(layout: Layout) -> int:
    return int(layout.__array_interface__["data"][0] - _ORIGINS_ADDRESS)


def are_same(a: Layout, b: Layout) -> bool:
    return (a.shape, a.strides, offset(a)) == (b.shape, b.strides, offset(b))


class _Block(NamedTuple):
    """A layout as one slice of its base, once that is reshaped to `grid`."""

    grid: Shape
    shape: Shape
    bounds: dict[str, Shape]
    # The layout's axes in the order of the grid's. Those of one element or no stride are left out.
    axes: list[int]


def _block(layout: Layout, base: Value) -> _Block | None:
    """None if the layout's rows straddle those of any grid, as after reshaping some slices."""
    return _find_block(layout.shape, layout.strides, offset(layout), math.prod(base.shape))


@functools.lru_cache(1024)
def _find_block(extents: Shape, strides: Shape, first: int, size: int) -> _Block | None:
    moving = (axis for axis in range(len(extents)) if extents[axis] > 1 and strides[axis])
    axes = sorted(moving, key=lambda axis: -abs(strides[axis]))
    rest = first + sum(min(strides[axis], 0) * (extents[axis] - 1) for axis in axes)
    cell = size
    rows = []
    for count, stride in [*((extents[axis], abs(strides[axis])) for axis in axes), (1, 1)]:
        inner = math.gcd(stride, cell)
        start, rest = divmod(rest, inner)
        stop = start + (count - 1) * (stride // inner) + 1
        if stop > cell // inner:
            return None
        if cell > inner:
            rows.append((cell // inner, count, start, stop, stride // inner))
        cell = inner
    grid, shape, starts, stops, steps = (tuple(row[i] for row in rows) for i in range(5))
    bounds = {"starts": starts, "stops": stops, "steps": steps}
    return _Block(grid, shape, bounds, axes)


def _then(x: Value, op: str, result: Shape, /, *operands: Any, **attributes: object) -> Value:
    """An op on `x` that keeps its dtype."""
    return x.session.emit(op, (x.dtype, result), x, *operands, **attributes)


def _fitted(op: str, x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else _then(x, op, shape, shape=shape)


def _permuted(x: Value, axes: list[int]) -> Value:
    if axes == sorted(axes):
        return x
    return _then(x, "permute_dims", tuple(x.shape[axis] for axis in axes), axes=tuple(axes))


def _flipped(x: Value, layout: Layout) -> Value:
    axes = [axis for axis, stride in enumerate(layout.strides) if stride < 0]
    return _then(x, "flip", x.shape, axis=tuple(axes)) if axes else x


def _positions(layout: Layout, base: Value) -> Value:
    """Of each element in the flat base."""

    def counted(start: int, stop: int) -> Value:
        bounds = {"start": start, "stop": stop}
        return _dispatch.record("arange", (), bounds, device=base.device)[0]

    total = _fitted("reshape", counted(offset(layout), offset(layout) + 1), ())
    for extent, stride in zip(layout.shape, layout.strides, strict=True):
        steps = _then(counted(0, extent), "multiply", (extent,), stride)
        column = _fitted("reshape", total, (*total.shape, 1))
        total = _then(column, "add", (*total.shape, extent), steps)
    return total


def _flat(base: Value) -> Value:
    return _fitted("reshape", base, (math.prod(base.shape),))


def element(base: Value, place: int) -> Value:
    """The place is one of the graph's inputs, so a loop over the elements has one graph."""
    value = _then(_flat(base), "select_index", (), place)
    value.cell.origin = base.cell.value, place
    return value


def fetch(base: Value, layout: Layout) -> NDArray[Any]:
    """A copy of the view's elements on the host."""
    reach = [stride * (n - 1) for n, stride in zip(layout.shape, layout.strides, strict=True)]
    start = offset(layout) + sum(min(each, 0) for each in reach)
    stop = start + sum(map(abs, reach)) + 1
    stretch = base.session.stretch(base, start, stop) if layout.size else None
    if stretch is None:
        return base.session.download(read(base, layout))
    strides = [stride * stretch.itemsize for stride in layout.strides]
    return np.ndarray(
        layout.shape,
        stretch.dtype,
        stretch.view(np.uint8),
        (offset(layout) - start) * stretch.itemsize,
        strides,
    ).copy()


def read(base: Value, layout: Layout) -> Value:
    if layout.size == 0:
        nothing = _then(_flat(base), "slice", (0,), starts=0, stops=0)
        return _fitted("reshape", nothing, layout.shape)
    if layout.size == 1:
        return _fitted("reshape", element(base, offset(layout)), layout.shape)
    block = _block(layout, base)
    if block is None:
        flat = _flat(base)
        return _then(flat, "select_index", layout.shape, _positions(layout, base))
    x = _fitted("reshape", base, block.grid)
    if block.shape != block.grid:
        x = _then(x, "slice", block.shape, **block.bounds)
    x = _fitted("reshape", x, tuple(layout.shape[axis] for axis in block.axes))
    x = _permuted(x, [block.axes.index(axis) for axis in sorted(block.axes)])
    distinct = tuple(n if axis in block.axes else 1 for axis, n in enumerate(layout.shape))
    return _fitted("broadcast_to", _flipped(_fitted("reshape", x, distinct), layout), layout.shape)


def _spread(values: Value, shape: Shape) -> Value:
    """As in NumPy, the values may have more axes than their place, if those lead and are 1."""
    extra = max(len(values.shape) - len(shape), 0)
    wanted = (1,) * extra + shape
    pairs = zip(reversed(values.shape), reversed(wanted), strict=False)
    if any(have not in (want, 1) for have, want in pairs):
        raise ValueError(f"values of shape {values.shape} do not fit a place of shape {shape}")
    return _fitted("reshape", _fitted("broadcast_to", values, wanted), shape)


def written(base: Value, layout: Layout, values: Operand) -> Value:
    """The base with `values` in the places of a layout that is no broadcast."""
    if isinstance(values, np.ndarray):
        values = base.session.upload(values, base.device)
    if isinstance(values, Value):
        _dispatch.check_device(values, base.device)
        base.session.measure(values)
        values = _spread(values, layout.shape)
    else:
        values = _dispatch.fitted([base, values])[1]
        _dispatch.check_fits(values, base)
    if layout.size == 0:
        return base
    if layout.size == 1:
        flat = _flat(base)
        one = _fitted("reshape", values, ()) if isinstance(values, Value) else values
        updated = _then(flat, "update_index", flat.shape, offset(layout), one)
        return _fitted("reshape", updated, base.shape)
    block = _block(layout, base)
    if block is None:
        flat = _flat(base)
        updated = _then(flat, "update_index", flat.shape, _positions(layout, base), values)
        return _fitted("reshape", updated, base.shape)
    if isinstance(values, Value):
        moving = sorted(block.axes)
        values = _fitted(
            "reshape", _flipped(values, layout), tuple(layout.shape[i] for i in moving)
        )
        values = _permuted(values, [moving.index(axis) for axis in block.axes])
        values = _fitted("reshape", values, block.shape)
    grid = _fitted("reshape", base, block.grid)
    updated = _then(grid, "update_slice", block.grid, values, **block.bounds)
    return _fitted("reshape", updated, base.shape)
