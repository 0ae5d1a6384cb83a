"""The ops that read the elements of a view from its base, and those that replace them."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _dispatch
from ._layouts import Layout
from ._types import signature_of
from ._values import Operand, Signature, Value
from ._wire import Shape

_REMEMBERED = 4096
_SELECT, _UPDATE = signature_of("select_index", {}), signature_of("update_index", {})


class _Steps:
    """Ops that each rearrange the result of the one before, worked out from the shapes alone."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self._steps: list[tuple[Signature, Shape]] = []

    def add(self, op: str, result: Shape, /, **attributes: object) -> None:
        self._steps.append((signature_of(op, attributes), result))
        self.shape = result

    def fit(self, op: str, shape: Shape) -> None:
        if shape != self.shape:
            self.add(op, shape, shape=shape)

    def permute(self, axes: list[int]) -> None:
        if axes != sorted(axes):
            self.add("permute_dims", tuple(self.shape[axis] for axis in axes), axes=tuple(axes))

    def flip(self, layout: Layout) -> None:
        if axes := tuple(axis for axis, stride in enumerate(layout.strides) if stride < 0):
            self.add("flip", self.shape, axis=axes)

    def __call__(self, x: Value) -> Value:
        for signature, shape in self._steps:
            x = _dispatch.derive(signature, shape, x)
        return x


@functools.lru_cache(_REMEMBERED)
def _reshaping(shape: Shape) -> Signature:
    return signature_of("reshape", {"shape": shape})


def _reshaped(x: Value, shape: Shape) -> Value:
    return x if x.cell.type[1] == shape else _dispatch.derive(_reshaping(shape), shape, x)


def _flat(x: Value) -> Value:
    return _reshaped(x, (math.prod(x.cell.type[1]),))


class _Block(NamedTuple):
    """A layout as one slice of its base, once that is reshaped to `grid`."""

    grid: Shape
    shape: Shape
    bounds: dict[str, Shape]
    # The layout's axes in the order of the grid's. Those of one element or no stride are left out.
    axes: list[int]


def _block(layout: Layout, base: Shape) -> _Block | None:
    """None if the layout's rows straddle those of any grid, as after reshaping some slices."""
    extents, strides = layout.shape, layout.strides
    moving = (axis for axis, n in enumerate(extents) if n > 1 and strides[axis])
    axes = sorted(moving, key=lambda axis: -abs(strides[axis]))
    rest, cell, rows = layout.span()[0], math.prod(base), []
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
    return _Block(grid, shape, {"starts": starts, "stops": stops, "steps": steps}, axes)


def _positions(layout: Layout, base: Value) -> Value:
    """Of each element in the flat base."""

    def counted(start: int, stop: int) -> Value:
        bounds = {"start": start, "stop": stop}
        return _dispatch.record("arange", (), bounds, device=base.device)[0]

    total = _reshaped(counted(layout.offset, layout.offset + 1), ())
    for extent, stride in zip(layout.shape, layout.strides, strict=True):
        (steps,) = _dispatch.record("multiply", (counted(0, extent), stride))
        (total,) = _dispatch.record("add", (_reshaped(total, (*total.shape, 1)), steps))
    return total


def element(base: Value, place: int) -> Value:
    """The place is one of the graph's inputs, so a loop over the elements has one graph."""
    value = _dispatch.derive(_SELECT, (), _flat(base), place)
    value.cell.origin = base.cell.value, place
    return value


@functools.lru_cache(_REMEMBERED)
def _reading(layout: Layout, base: Shape) -> _Steps | None:
    steps = _Steps(base)
    if layout.size == 0:
        steps.fit("reshape", (math.prod(base),))
        steps.add("slice", (0,), starts=0, stops=0)
        steps.fit("reshape", layout.shape)
        return steps
    if (block := _block(layout, base)) is None:
        return None
    steps.fit("reshape", block.grid)
    if block.shape != block.grid:
        steps.add("slice", block.shape, **block.bounds)
    steps.fit("reshape", tuple(layout.shape[axis] for axis in block.axes))
    steps.permute([block.axes.index(axis) for axis in sorted(block.axes)])
    steps.fit("reshape", tuple(n if i in block.axes else 1 for i, n in enumerate(layout.shape)))
    steps.flip(layout)
    steps.fit("broadcast_to", layout.shape)
    return steps


def read(base: Value, layout: Layout) -> Value:
    if layout.size == 1:
        return _reshaped(element(base, layout.offset), layout.shape)
    if (steps := _reading(layout, base.cell.type[1])) is not None:
        return steps(base)
    positions = _positions(layout, base)
    return _dispatch.derive(_SELECT, layout.shape, _flat(base), positions.cell)


def fetch(base: Value, layout: Layout) -> NDArray[Any]:
    """A copy of the view's elements on the host."""
    start, stop = layout.span()
    stretch = base.session.stretch(base, start, stop) if layout.size else None
    if stretch is None:
        return base.session.download(read(base, layout))
    size = stretch.itemsize
    strides = [
        stride * size * (n > 1) for n, stride in zip(layout.shape, layout.strides, strict=True)
    ]
    first = (layout.offset - start) * size
    return np.ndarray(layout.shape, stretch.dtype, stretch.view(np.uint8), first, strides).copy()


@functools.lru_cache(_REMEMBERED)
def _spreading(given: Shape, shape: Shape) -> _Steps:
    """As in NumPy, the values may have more axes than their place, if those lead and are 1."""
    wanted = (1,) * (len(given) - len(shape)) + shape
    if any(have not in (want, 1) for have, want in zip(given[::-1], wanted[::-1], strict=False)):
        raise ValueError(f"values of shape {given} do not fit a place of shape {shape}")
    steps = _Steps(given)
    steps.fit("broadcast_to", wanted)
    steps.fit("reshape", shape)
    return steps


@functools.lru_cache(_REMEMBERED)
def _writing(layout: Layout, base: Shape) -> tuple[_Steps, Shape, Signature] | None:
    """What brings the values into the grid's order, the grid, and its update."""
    if (block := _block(layout, base)) is None:
        return None
    steps, moving = _Steps(layout.shape), sorted(block.axes)
    steps.flip(layout)
    steps.fit("reshape", tuple(layout.shape[axis] for axis in moving))
    steps.permute([moving.index(axis) for axis in block.axes])
    steps.fit("reshape", block.shape)
    return steps, block.grid, signature_of("update_slice", block.bounds)


def written(base: Value, layout: Layout, values: Operand) -> Value:
    """The base with `values` in the places of a layout that is no broadcast."""
    shape, size = base.cell.type[1], layout.size
    if isinstance(values, np.ndarray):
        values = base.session.upload(values, base.device)
    values = _dispatch.checked(values, base)
    if isinstance(values, Value):
        _dispatch.check_device(values, base.cell.device)
        base.session.measure(values)
        values = _spreading(values.cell.type[1], layout.shape)(values)
    if size == 0:
        return base
    if base.cell.failure is not None and size == math.prod(shape):  # Nothing spoilt is left.
        attributes = {"shape": shape, "dtype": base.dtype}
        (base,) = _dispatch.record("empty", (), attributes, device=base.device)

    def updated(signature: Signature, x: Value, *others: Any) -> Value:
        inputs = (each.cell if type(each) is Value else each for each in others)
        return _reshaped(_dispatch.derive(signature, x.cell.type[1], x, *inputs), shape)

    if size == 1:
        one = _reshaped(values, ()) if isinstance(values, Value) else values
        return updated(_UPDATE, _flat(base), layout.offset, one)
    if (writing := _writing(layout, shape)) is None:
        return updated(_UPDATE, _flat(base), _positions(layout, base), values)
    steps, grid, signature = writing
    ordered = steps(values) if isinstance(values, Value) else values
    return updated(signature, _reshaped(base, grid), ordered)
