"""NumPy's functions that join arrays and cut them apart."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from ._arguments import (
    Indices,
    along,
    as_array,
    as_arrays,
    as_indices,
    cast,
    check_cast,
    counting,
    device_of,
    fetched,
    flat,
    flat_or_along,
    joined,
    left_in_place,
    promoted,
    with_rank,
)
from ._array import Array, ArrayLike, apply
from ._creation import empty, ones
from ._manipulation import moveaxis
from ._out import written
from ._rearranging import at_least
from ._values import Device

__all__ = [
    "append", "array_split", "block", "column_stack", "concatenate", "delete", "dsplit", "dstack",
    "hsplit", "hstack", "insert", "row_stack", "split", "vsplit", "vstack",
]  # fmt: skip

_Arrays = Sequence[ArrayLike] | Array


def _listed(arrays: _Arrays) -> list[Any]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError(f"the arrays must be in a sequence, and not in a {type(arrays).__name__}")
    if not (parts := list(arrays)):
        raise ValueError("need at least one array to concatenate")
    return parts


def concatenate(
    arrays: _Arrays,
    /,
    axis: int | None = 0,
    out: Array | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> Array:
    """The arrays one after another along an axis, or flattened for None."""
    if out is not None and dtype is not None:
        raise TypeError("concatenate takes either out or dtype, and not both")
    given, dtype = _listed(arrays), getattr(out, "dtype", dtype)
    device = device_of(given, out)
    if axis is None and dtype is None and casting == "same_kind":
        given = promoted(*given, device=device)
    parts = [as_array(x, device=device) for x in given]
    if axis is None:
        parts, axis = [flat(x) for x in parts], 0
    if parts[0].ndim == 0:
        raise ValueError("arrays with no axes cannot be concatenated")
    axis = normalize_axis_index(axis, parts[0].ndim)
    result = joined([cast(x, dtype) for x in parts], axis)
    for source in {x.dtype for x in parts}:
        check_cast(source, result.dtype, casting)
    return written(result, out)


def hstack(tup: _Arrays, *, dtype: DTypeLike | None = None, casting: str = "same_kind") -> Array:
    """The arrays joined along axis 1, or vectors end to end."""
    parts = at_least(1, _listed(tup))
    return concatenate(parts, min(parts[0].ndim - 1, 1), dtype=dtype, casting=casting)


def vstack(tup: _Arrays, *, dtype: DTypeLike | None = None, casting: str = "same_kind") -> Array:
    """The arrays joined along axis 0, with vectors as rows."""
    return concatenate(at_least(2, _listed(tup)), dtype=dtype, casting=casting)


row_stack = vstack


def dstack(tup: _Arrays) -> Array:
    """The arrays joined along axis 2, after `atleast_3d`."""
    return joined(at_least(3, _listed(tup)), 2)


def column_stack(tup: _Arrays) -> Array:
    """The arrays joined along axis 1, with vectors as columns."""
    parts = at_least(1, _listed(tup))
    return joined([apply("expand_dims", x, axis=1) if x.ndim == 1 else x for x in parts], 1)


def _depth(blocks: Any) -> int:
    if isinstance(blocks, tuple):
        raise TypeError("blocks are arranged by lists, and not by tuples")
    if not isinstance(blocks, list):
        return 0
    if len(depths := set(map(_depth, blocks))) != 1:
        raise ValueError("the lists of blocks must not be empty, and must have equal depths")
    return depths.pop() + 1


def _assembled(blocks: Any, depth: int, rank: int, device: Device | None) -> Array:
    if depth == 0:
        return with_rank(as_array(blocks, device=device), rank)
    parts = [_assembled(each, depth - 1, rank, device) for each in blocks]
    rank = max(x.ndim for x in parts)
    return joined([with_rank(x, rank) for x in parts], rank - depth)


def block(arrays: Any) -> Array:
    """One array from nested lists of blocks. The innermost lists run along the last axis."""
    depth = _depth(arrays)
    result = _assembled(arrays, depth, depth, device_of(arrays))
    return result.copy() if result is arrays else result


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """A copy with the values at the end of an axis, or both flattened for None."""
    return concatenate(as_arrays(arr, values), axis)


def _places(obj: Any, extent: int, error: type[Exception]) -> Indices:
    """The indices that a slice, a mask or integers stand for."""
    if isinstance(obj, slice):
        return np.arange(*obj.indices(extent))
    given = left_in_place(obj)
    if given.dtype != np.bool:
        return as_indices(obj, error)
    if given.ndim != 1:
        raise ValueError(f"a mask must be a vector, and not of shape {given.shape}")
    return given.nonzero()[0]


def _check_places(places: Indices, extent: int, last: int) -> None:
    if ((places < -extent) | (places > last)).any():
        raise IndexError(f"an index is out of range for an axis of extent {extent}")


def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    """A copy with the values before the given indices of an axis, or of the flattened array."""
    x, axis = flat_or_along(as_array(arr, device=device_of(obj, values)), axis)
    extent, new = x.shape[axis], as_array(values, x.dtype, x.device)
    places = _places(obj, extent, TypeError)
    if places.ndim > 1:
        raise ValueError(f"insert takes one index or a vector, and not shape {places.shape}")

    def room(count: int) -> Array:
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        return empty(shape, dtype=x.dtype, device=x.device)

    if places.size == 1:
        _check_places(np.asarray(place := places.item()), extent, extent)
        new = with_rank(new, x.ndim)
        new = new if places.ndim else moveaxis(new, 0, axis)
        middle = room(new.shape[axis])
        middle[...] = new
        return joined([along(x, axis, None, place), middle, along(x, axis, place, None)], axis)
    _check_places(places, extent, extent)
    at = as_array(places + extent * (places < 0), device=x.device)
    at = at + apply("argsort", apply("argsort", at))
    # Each place first gets the last old element up to it, which is faster than scattering those.
    steps = counting(extent + at.size, x.device)
    old = steps - apply("searchsorted", apply("sort", at), steps, side="right")
    result = apply("take", x, old, axis=axis) if extent else room(at.size)
    result[(*[slice(None)] * axis, at)] = new
    return result


def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Array:
    """A copy without the given indices of an axis, or of the flattened array."""
    x, axis = flat_or_along(as_array(arr, device=device_of(obj)), axis)
    extent = x.shape[axis]
    given = obj if isinstance(obj, slice) else left_in_place(obj)
    if not isinstance(given, slice) and given.dtype == np.bool and given.shape != (extent,):
        raise ValueError(f"a mask of shape {given.shape} does not match an extent of {extent}")
    places = _places(obj, extent, IndexError)
    if isinstance(places, Array):
        is_kept = ones(extent, dtype=np.bool, device=x.device)
        kept = apply("nonzero", apply("update_index", is_kept, places, False))
    else:  # The result's shape is known without a wait.
        _check_places(places, extent, extent - 1)
        gone = np.unique(places + extent * (places < 0))
        steps = counting(extent - gone.size, x.device)
        kept = steps + apply("searchsorted", gone - np.arange(gone.size), steps, side="right")
    return apply("take", x, kept, axis=axis)


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Views between the given indices of an axis, or that many of nearly equal extent."""
    x = as_array(ary)
    axis = normalize_axis_index(axis, x.ndim)
    cuts = fetched(indices_or_sections)
    if not np.iterable(cuts):
        if (count := int(cuts)) <= 0:
            raise ValueError(f"the number of sections must be positive, and is {count}")
        least, longer = divmod(x.shape[axis], count)
        cuts = [i * least + min(i, longer) for i in range(1, count)]
    bounds = [None, *map(operator.index, cuts), None]
    return [along(x, axis, start, stop) for start, stop in itertools.pairwise(bounds)]


def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """`array_split`, in which a number of sections must divide the extent."""
    x, cuts = as_array(ary), fetched(indices_or_sections)
    if not np.iterable(cuts) and x.shape[axis] % cuts:
        raise ValueError(f"an extent of {x.shape[axis]} has no {cuts} equal sections")
    return array_split(x, cuts, axis)


def _split_of_rank(ary: ArrayLike, cuts: Any, axis: int, least: int) -> list[Array]:
    x = as_array(ary)
    if x.ndim < least:
        raise ValueError(f"this split needs {least} or more axes, and the shape is {x.shape}")
    return split(x, cuts, min(axis, x.ndim - 1))


def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along axis 1, or along a vector."""
    return _split_of_rank(ary, indices_or_sections, axis=1, least=1)


def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along axis 0."""
    return _split_of_rank(ary, indices_or_sections, axis=0, least=2)


def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along axis 2."""
    return _split_of_rank(ary, indices_or_sections, axis=2, least=3)
