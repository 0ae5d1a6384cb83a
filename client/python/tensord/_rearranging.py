"""NumPy's functions that give the same elements in another shape, mostly as views."""

import math
import operator
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arguments import (
    as_array,
    as_arrays,
    as_order,
    cycled,
    device_of,
    flat,
    viewed,
)
from ._array import Array, ArrayLike, Axes
from ._creation import zeros
from ._manipulation import permute_dims, reshape
from ._pipeline import saving

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "fliplr", "flipud", "lib", "ravel", "resize",
    "rollaxis", "rot90", "sliding_window_view", "swapaxes", "transpose",
]  # fmt: skip


def at_least(rank: int, arrays: Sequence[ArrayLike]) -> list[Array]:
    move = (np.atleast_1d, np.atleast_2d, np.atleast_3d)[rank - 1]
    return [x if x.ndim >= rank else viewed(x, move) for x in as_arrays(*arrays)]


def _one_or_all(arrays: list[Array]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def atleast_1d(*arys: ArrayLike) -> Any:
    """Each argument with at least one axis."""
    return _one_or_all(at_least(1, arys))


def atleast_2d(*arys: ArrayLike) -> Any:
    """Each argument with at least two axes; a vector becomes a row."""
    return _one_or_all(at_least(2, arys))


def atleast_3d(*arys: ArrayLike) -> Any:
    """Each argument with at least three axes; (n,) becomes (1, n, 1), and (m, n) gains a 1."""
    return _one_or_all(at_least(3, arys))


def _permuted(a: ArrayLike, move: Callable[[NDArray[Any]], Any]) -> Array:
    """A saved function has the order of the axes, which the shape (0, 1, 2, ...) shows."""
    if not saving.get():
        return viewed(a, move)
    x = as_array(a)
    return permute_dims(x, move(np.empty(range(x.ndim))).shape)


def transpose(a: ArrayLike, axes: Axes | None = None) -> Array:
    """A view with the axes in the given order, or reversed."""
    return _permuted(a, lambda x: x.transpose(axes))


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """A view with two axes exchanged."""
    return _permuted(a, lambda x: x.swapaxes(axis1, axis2))


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """A view with an axis moved to just before the axis `start`."""
    return _permuted(a, lambda x: np.rollaxis(x, axis, start))


def fliplr(m: ArrayLike) -> Array:
    """A view that is reversed along axis 1."""
    return viewed(m, np.fliplr)


def flipud(m: ArrayLike) -> Array:
    """A view that is reversed along axis 0."""
    return viewed(m, np.flipud)


def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """A view that is turned by k quarters, from the first of the axes toward the second."""
    return viewed(m, lambda x: np.rot90(x, operator.index(k), axes))


def sliding_window_view(
    x: ArrayLike,
    window_shape: Axes,
    axis: Axes | None = None,
    *,
    subok: bool = False,
    writeable: bool = False,
) -> Array:
    """A read-only view of every window of a shape, whose axes come last."""
    if writeable:
        raise ValueError("windows overlap, so they cannot be writeable; assign to slices instead")
    windows: Any = np.lib.stride_tricks.sliding_window_view
    return viewed(x, lambda a: windows(a, window_shape, axis))


lib = SimpleNamespace(
    NumpyVersion=np.lib.NumpyVersion,
    array_utils=SimpleNamespace(
        normalize_axis_index=np.lib.array_utils.normalize_axis_index,
        normalize_axis_tuple=np.lib.array_utils.normalize_axis_tuple,
    ),
    stride_tricks=SimpleNamespace(sliding_window_view=sliding_window_view),
)


def _in_memory_order(x: Array) -> Array:
    """An axis that does not move through memory keeps its place."""
    shape, strides, *_ = x._layout
    moving = [axis for axis, n in enumerate(shape) if n > 1 and strides[axis]]
    places = dict(zip(moving, sorted(moving, key=lambda axis: -abs(strides[axis])), strict=True))
    return transpose(x, [places.get(axis, axis) for axis in range(x.ndim)])


def ravel(a: ArrayLike, order: Any = "C") -> Array:
    """The elements as a vector, which is a view if they lie in memory in that order."""
    if device_of(a) is None:
        return as_array(np.asanyarray(a).ravel(order))
    x, order = as_array(a), as_order(order, "C")
    if order == "K":
        x = _in_memory_order(x)
    elif order == "F" or (order == "A" and x.flags.f_contiguous):
        x = x.T
    return reshape(x if x.flags.c_contiguous else x.copy(), (x.size,))


def resize(a: ArrayLike, new_shape: Axes) -> Array:
    """A new array of that shape, filled with the elements of a over and over."""
    x = flat(as_array(a))
    extents: Any = new_shape if np.iterable(new_shape) else [new_shape]
    shape = tuple(map(operator.index, extents))
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {shape} has a negative extent")
    if x.size == 0 or 0 in shape:
        return zeros(shape, dtype=x.dtype, device=x.device)
    return reshape(cycled(x, math.prod(shape)), shape)
