"""NumPy's functions that write into their first argument.

If that is a NumPy array, the other arguments are downloaded and NumPy does the writing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ._arguments import (
    as_array,
    as_indices,
    check_cast,
    counting,
    cycled,
    flat,
    left_in_place,
    on_axis,
)
from ._array import Array, ArrayLike, apply
from ._inspection import result_type
from ._manipulation import reshape
from ._overrides import on_host
from ._selection import wrapped_or_clipped
from ._wire import PYTHON_NUMBERS

__all__ = ["copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"]


def _by_numpy(function: Callable[..., None], *arguments: Any) -> None:
    on_host(function.__name__, function, arguments, {}, tells=False)


def _repeated(values: Array, count: int) -> Array:
    """Values that broadcast to `count` elements."""
    return flat(values) if values.size in (1, count) else cycled(values, count)


def _safely(values: Any, x: Array) -> Array:
    """An array must fit the dtype of x, but numbers and lists are converted to it."""
    if isinstance(values, np.ndarray) or (isinstance(values, Array) and not values._is_scalar):
        check_cast(values.dtype, x.dtype, "safe")
    return flat(as_array(values, x.dtype, x.device))


def _flat_mask(mask: ArrayLike, x: Array) -> Array:
    given = flat(as_array(mask, np.bool, x.device))
    if given.size != x.size:
        raise ValueError(f"the mask has {given.size} elements, and the array has {x.size}")
    return given


def copyto(dst: Array, src: ArrayLike, casting: str = "same_kind", where: ArrayLike = True) -> None:
    """Assigns src to dst at the places where the mask is true."""
    if not isinstance(dst, Array):
        return _by_numpy(np.copyto, dst, src, casting, where)
    number: Any = src if type(src) in PYTHON_NUMBERS else None
    values = as_array(src, None if number is None else result_type(dst, number), dst.device)
    check_cast(values.dtype, dst.dtype, casting)
    values = values.astype(dst.dtype, copy=False)
    if where is not True:
        if isinstance(where, Array | np.ndarray):
            check_cast(where.dtype, np.dtype(np.bool), "safe")
        values = apply("where", as_array(where, np.bool, dst.device), values, dst)
    dst[...] = values


def put(a: Array, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    """Assigns the values, over and over, at these indices of the flattened array."""
    if not isinstance(a, Array):
        return _by_numpy(np.put, a, ind, v, mode)
    is_typed = isinstance(ind, Array | np.ndarray)
    indices = as_indices(ind if is_typed else left_in_place(ind).astype(np.int64))
    indices, values = wrapped_or_clipped(indices, a.size, mode), as_array(v, a.dtype, a.device)
    if values.size and indices.size:
        a.flat[indices.reshape(-1)] = _repeated(values, indices.size)


def putmask(a: Array, /, mask: ArrayLike, values: ArrayLike) -> None:
    """Assigns values[n % len(values)] at each flat index n where the mask is true."""
    if not isinstance(a, Array):
        return _by_numpy(np.putmask, a, mask, values)
    chosen, new = _flat_mask(mask, a), _safely(values, a)
    if new.size and a.size:
        a[...] = reshape(apply("where", chosen, _repeated(new, a.size), flat(a)), a.shape)


def place(arr: Array, mask: ArrayLike, vals: ArrayLike) -> None:
    """Assigns the values in turn, over and over, at the places where the mask is true."""
    if not isinstance(arr, Array):
        return _by_numpy(np.place, arr, mask, vals)
    chosen, new = _flat_mask(mask, arr), _safely(vals, arr)
    if new.size > 1:
        new = apply("take", new, (apply("cumulative_sum", chosen) - 1) % new.size)
    elif new.size == 0 and chosen.any():
        raise ValueError("there are places to fill, and no values")
    putmask(arr, chosen, new)


def put_along_axis(arr: Array, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Assigns the values to what `take_along_axis` selects."""
    if not isinstance(arr, Array):
        return _by_numpy(np.put_along_axis, arr, indices, values, axis)
    places, rank = left_in_place(indices), 1 if axis is None else arr.ndim
    if places.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, and not {places.dtype}")
    if places.ndim != rank:
        raise ValueError(f"the indices must have {rank} axes, and not shape {places.shape}")
    new = as_array(values, arr.dtype, arr.device)
    if axis is None:
        arr.flat[places] = new
        return
    key: list[Any] = [on_axis(counting(n, arr.device), i, rank) for i, n in enumerate(arr.shape)]
    key[normalize_axis_index(axis, rank)] = places
    arr[tuple(key)] = new


def fill_diagonal(a: Array, val: ArrayLike, wrap: bool = False) -> None:
    """Assigns the values, over and over, to the main diagonal, which may wrap in a tall matrix."""
    if not isinstance(a, Array):
        return _by_numpy(np.fill_diagonal, a, val, wrap)
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"a main diagonal needs a matrix or equal extents, and not {a.shape}")
    width, values = a.shape[-1], as_array(val, a.dtype, a.device)
    key = slice(0, None if wrap else width**a.ndim, sum(width**i for i in range(a.ndim)))
    if (count := len(range(a.size)[key])) and values.size:
        a.flat[key] = _repeated(values, count)
