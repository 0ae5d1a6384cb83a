"""NumPy's ranges and grids of coordinates."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._arguments import (
    as_array,
    as_inexact,
    cast,
    counting,
    device_like,
    device_of,
    joined,
    left_in_place,
    on_axis,
    promoted,
    with_rank,
)
from ._array import Array, ArrayLike, apply
from ._creation import arange, empty, linspace
from ._inspection import result_type
from ._joining import concatenate
from ._manipulation import broadcast_to, moveaxis
from ._rearranging import transpose
from ._values import Device
from ._wire import PYTHON_NUMBERS

__all__ = [
    "c_", "fromfunction", "geomspace", "indices", "ix_", "logspace", "mgrid", "ndenumerate",
    "ogrid", "r_",
]  # fmt: skip


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    """num powers of the base, with exponents evenly spaced from start to stop."""
    first, last = map(as_inexact, promoted(start, stop, device=device_of(base)))
    radix = base if type(base) in PYTHON_NUMBERS else as_array(base, device=first.device)
    rank = max(first.ndim, last.ndim, getattr(radix, "ndim", 0))
    if num < 0:
        raise ValueError(f"the number of samples must not be negative, and is {num}")
    powers = apply("pow", radix, linspace(with_rank(first, rank), last, num, endpoint))
    return cast(moveaxis(powers, 0, axis), dtype)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    """num numbers from start to stop, each a constant multiple of the one before."""
    if any((left_in_place(bound) == 0).any() for bound in (start, stop)):
        raise ValueError("a geometric sequence cannot include zero")
    first, last, _ = promoted(start, stop, np.zeros((), dtype))
    first, last = as_inexact(first), as_inexact(last)
    sign = apply("sign", first)
    low, high = apply("log10", first / sign), apply("log10", last / sign)
    result = sign * logspace(low, high, num, endpoint)
    if num > 0:
        result[0] = first
    if num > 1 and endpoint:
        result[-1] = last
    return cast(moveaxis(result, 0, axis), dtype)


def _grid(vectors: Sequence[Array], sparse: bool) -> Any:
    spread = tuple(on_axis(x, axis, len(vectors)) for axis, x in enumerate(vectors))
    if sparse:
        return spread
    shape = tuple(x.size for x in vectors)
    return joined([broadcast_to(x, shape) for x in spread], op="stack")


def _indices(
    dimensions: Sequence[int], dtype: DTypeLike, sparse: bool, device: Device | None
) -> Any:
    if min(shape := tuple(dimensions), default=0) < 0:
        raise ValueError(f"the shape {shape} has a negative extent")
    if not shape and not sparse:
        return empty(0, dtype=dtype, device=device)
    return _grid([cast(counting(n, device), dtype) for n in shape], sparse)


def indices(dimensions: Sequence[int], dtype: DTypeLike = int, sparse: bool = False) -> Any:
    """Each element's index along each axis of a shape, stacked or else as arrays that broadcast."""
    return _indices(dimensions, dtype, sparse, None)


def fromfunction(
    function: Callable[..., Any],
    shape: Sequence[int],
    *,
    dtype: DTypeLike = float,
    like: Array | None = None,
    **kwargs: Any,
) -> Any:
    """What the function gives for the arrays of all indices of a shape."""
    coordinates = _indices(shape, dtype, True, device_like(like))
    return function(*(apply("broadcast_to", x, shape=shape) for x in coordinates), **kwargs)


def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """Vectors of indices or masks, as indices that select their cross product."""
    vectors, device = [], device_of(*args)
    for each in args:
        x = left_in_place(each)
        if x.ndim != 1:
            raise ValueError(f"ix_ takes vectors, and not shape {x.shape}")
        if x.dtype == np.bool:
            x = x.nonzero()[0]
        is_empty_list = isinstance(each, Sequence) and not each
        vectors.append(as_array(x, np.int64 if is_empty_list else None, device))
    spread: tuple[Array, ...] = _grid(vectors, sparse=True)
    return spread


def _bounds(key: slice) -> tuple[Any, Any, Any, int | None]:
    """The start, stop and step on the host, and the count if the step is imaginary."""
    given = (key.start, 0), (key.stop, None), (key.step, 1)
    start, stop, step = (
        np.asarray(x)[()] if isinstance(x, Array) else default if x is None else x
        for x, default in given
    )
    if isinstance(step, complex | np.complexfloating):
        count: Any = abs(step)
        return start, stop, count, int(count)
    return start, stop, step, None


class _Grid:
    """Indexing it with slices gives their grid. A step such as 5j means 5 points, with the stop."""

    def __init__(self, *, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: slice | Sequence[slice]) -> Any:
        slices = [key] if isinstance(key, slice) else key
        device = device_of([(each.start, each.stop, each.step) for each in slices])
        bounds = list(map(_bounds, slices))
        dtype = result_type(0, *(x for each in bounds for x in each[:3]))
        vectors = []
        for start, stop, step, count in bounds:
            if count is None:
                count = max(math.ceil((stop - start) / step), 0)
            else:
                step = (stop - start) / max(count - 1, 1)
            vectors.append(cast(cast(counting(count, device), dtype) * step + start, dtype))
        return vectors[0] if isinstance(key, slice) else _grid(vectors, self._sparse)


mgrid = _Grid(sparse=False)
ogrid = _Grid(sparse=True)


def _range(key: slice, device: Device | None) -> Array:
    start, stop, step, count = _bounds(key)
    if count is None:
        return arange(start, stop, step, device=device)
    return linspace(start, stop, count, dtype=result_type(start, stop, 0.0), device=device)


class _Joiner:
    """Indexing it joins arrays, numbers and the ranges that slices stand for.

    A first item such as "0,2,1" gives the axis, the least rank, and where the axes of an array of
    lower rank go.
    """

    def __init__(self, *settings: int) -> None:
        self._settings = settings

    def __getitem__(self, key: Any) -> Array:
        items, given = list(key) if isinstance(key, tuple) else [key], []
        if items and isinstance(items[0], str):
            if (directive := items.pop(0)) in ("r", "c"):
                raise ValueError('tensord has no matrix class; use "0,2" or "0,2,0" instead')
            given = [int(each) for each in directive.split(",")]
        if any(isinstance(x, str) for x in items):
            raise ValueError("a directive must be the first item")
        axis, rank, place = (*given, *self._settings[len(given) :])
        device = device_of(items)
        items = [_range(x, device) if isinstance(x, slice) else x for x in items]
        parts = []
        for x in promoted(*items, device=device):
            added, raised = rank - x.ndim, with_rank(x, rank)
            if added > 0 and place != -1:
                start, axes = place % (added + 1), range(rank)
                raised = transpose(raised, [*axes[:start], *axes[added:], *axes[start:added]])
            parts.append(raised)
        return concatenate(parts, axis)


r_ = _Joiner(0, 1, -1)
c_ = _Joiner(-1, 2, 0)


def ndenumerate(arr: ArrayLike) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each index with its element, in row-major order."""
    x = as_array(arr)
    return ((index, x[index]) for index in np.ndindex(x.shape))
