"""NumPy's functions that find elements, and choose among them."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ._arguments import (
    Indices,
    as_array,
    as_indices,
    as_order,
    device_of,
    flat,
    flat_or_along,
    joined,
    left_in_place,
    promoted,
    scalar_if_0d,
    with_rank,
)
from ._array import Array, ArrayLike, Axes, apply, apply_many
from ._creation import asarray, zeros
from ._manipulation import broadcast_arrays
from ._out import written
from ._wire import INT64_MAX, Shape

__all__ = [
    "argwhere", "choose", "compress", "extract", "flatnonzero", "ravel_multi_index", "select",
    "trim_zeros", "unravel_index",
]  # fmt: skip


def flatnonzero(a: ArrayLike) -> Array:
    """The indices of the nonzero elements in the flattened array."""
    return apply("nonzero", flat(as_array(a)))


def argwhere(a: ArrayLike) -> Array:
    """The indices of each nonzero element, as a row."""
    x = as_array(a)
    if x.ndim == 0:
        return argwhere(flat(x))[:, :0]
    return joined(apply_many("nonzero", x.ndim, x), 1, "stack")


def compress(
    condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: Array | None = None
) -> Array:
    """The slices along an axis, or the elements, for which a vector of conditions holds."""
    x, axis = flat_or_along(as_array(a, device=device_of(condition, out)), axis)
    mask = left_in_place(condition)
    if mask.ndim != 1:
        raise ValueError(f"the condition must be a vector, and not of shape {mask.shape}")
    return written(apply("take", x, *mask.nonzero(), axis=axis), out)


def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    """The elements for which the condition holds, with both flattened."""
    mask = left_in_place(condition)
    return compress(flat(mask) if isinstance(mask, Array) else mask.ravel(), arr)


def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Array:
    """At each place, the choice that goes with the first condition that holds, or the default."""
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError("select needs at least one condition, and a choice for each")
    result, *choices = promoted(default, *choicelist, device=device_of(condlist))
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        mask = as_array(condition, device=result.device)
        if mask.dtype != np.bool:
            raise TypeError(f"the conditions must be bools, and not {mask.dtype}")
        result = apply("where", mask, choice, result)
    return asarray(result)


def wrapped_or_clipped(indices: Indices, extent: int, mode: str) -> Indices:
    """With the mode "raise", they stay as they are."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f'mode must be "raise", "wrap" or "clip", and not {mode!r}')
    if mode == "raise" or extent == 0:
        return indices
    return indices % extent if mode == "wrap" else indices.clip(0, extent - 1)


def _within(indices: Sequence[Indices], extents: Shape, modes: Sequence[str]) -> list[Indices]:
    """If those on the server may be out of range, this waits once for all of them."""
    axes = list(zip(indices, extents, modes, strict=True))
    faults = [((i < 0) | (i >= n)).any() for i, n, mode in axes if mode == "raise" or n == 0]
    if any(faults):
        raise ValueError(f"an index is out of range for the extents {extents}")
    return [wrapped_or_clipped(*axis) for axis in axes]


def choose(
    a: ArrayLike,
    choices: Sequence[ArrayLike] | Array,
    out: Array | None = None,
    mode: str = "raise",
) -> Array:
    """At each place, the element of the choice whose index a has there."""
    device = device_of(a, choices, out)
    if len(choices) == 0:
        raise ValueError("choose needs at least one choice")
    if isinstance(choices, Array | np.ndarray):
        table = as_array(choices, device=device)
    else:
        table = joined(broadcast_arrays(*promoted(*choices, device=device)), op="stack")
    (indices,) = _within([as_indices(a)], (len(table),), [mode])
    np.broadcast_shapes(indices.shape, table.shape[1:])
    rank = max(indices.ndim + 1, table.ndim)
    table = table[(slice(None), *[None] * (rank - table.ndim))]
    places = with_rank(as_array(indices, device=device), rank)
    return written(apply("take_along_axis", table, places, axis=0)[0], out, "unsafe")


def _strides(dims: Axes, order: str) -> tuple[Shape, list[int]]:
    extents: Any = dims if np.iterable(dims) else [dims]
    shape = tuple(map(operator.index, extents))
    if min(shape, default=0) < 0 or math.prod(shape) > INT64_MAX:
        raise ValueError(f"no array has the shape {shape}")
    is_row_major = as_order(order, "C", "CF") == "C"
    faster = (shape[axis + 1 :] if is_row_major else shape[:axis] for axis in range(len(shape)))
    return shape, list(map(math.prod, faster))


def unravel_index(indices: ArrayLike, shape: Axes, order: str = "C") -> tuple[Array, ...]:
    """The index along each axis of a shape, for indices into the flattened array."""
    extents, strides = _strides(shape, order)
    (places,) = _within([as_indices(indices)], (math.prod(extents),), ["raise"])
    x = as_array(places)
    return tuple(x // stride % n for n, stride in zip(extents, strides, strict=True))


def ravel_multi_index(
    multi_index: Sequence[ArrayLike] | Array,
    dims: Axes,
    mode: str | Sequence[str] = "raise",
    order: str = "C",
) -> Array:
    """The indices into the flattened array, for an index along each axis of a shape."""
    extents, strides = _strides(dims, order)
    modes = [mode] * len(extents) if isinstance(mode, str) else mode
    if not len(multi_index) == len(modes) == len(extents):
        raise ValueError(f"the shape {extents} needs an index and a mode for each axis")
    total = zeros((), dtype=np.int64, device=device_of(multi_index))
    indices = _within([as_indices(each) for each in multi_index], extents, modes)
    for index, stride in zip(indices, strides, strict=True):
        total = total + index * stride
    return scalar_if_0d(total)


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axes | None = None) -> Any:
    """A view without the slices of zeros at the front and the back of some axes, or of all."""
    x, ends = as_array(filt), trim.lower()
    if ends not in ("f", "b", "fb", "bf"):
        raise ValueError(f'trim must be "f", "b" or "fb", and not {trim!r}')
    every = tuple(range(x.ndim))
    axes = every if axis is None else normalize_axis_tuple(axis, x.ndim)
    if not axes:
        return filt
    # Each axis gives its number of zeros at the front and at the back. All come in one read.
    counts = []
    for each in axes:
        is_used = apply("any", x, axis=every[:each] + every[each + 1 :])
        counts += [(apply("cumulative_sum", y) == 0).sum() for y in (is_used, is_used[::-1])]
    key = [slice(None)] * x.ndim
    found = joined(counts, op="stack").tolist()
    for each, front, back in zip(axes, found[::2], found[1::2], strict=True):
        key[each] = slice(front * ("f" in ends), x.shape[each] - back * ("b" in ends))
    return filt[key[0]] if isinstance(filt, list | tuple) and x.ndim == 1 else x[tuple(key)]
