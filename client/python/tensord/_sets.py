"""NumPy's orderings and sets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ._arguments import (
    as_array,
    as_arrays,
    cast,
    fetched,
    flat,
    flat_or_along,
    joined,
    promoted,
)
from ._array import Array, ArrayLike, apply, apply_many
from ._creation import ones, zeros
from ._manipulation import moveaxis, reshape

__all__ = [
    "argpartition", "intersect1d", "lexsort", "partition", "setdiff1d", "setxor1d", "sort_complex",
    "union1d", "unique",
]  # fmt: skip


def _real_keys(key: Array) -> list[Array]:
    """Complex numbers go by real and then imaginary part, and those with a NaN come last."""
    if key.dtype.kind != "c":
        return [key]
    real, imag = apply("real", key), apply("imag", key)
    return [imag, real, apply("isnan", real) * 2 + apply("isnan", imag)]


def _order(keys: Sequence[Array], axis: int = 0) -> Array:
    """Each stable sort keeps the order that the earlier keys gave to its ties."""
    first, *others = (each for key in keys for each in _real_keys(key))
    order = apply("argsort", first, axis=axis)
    for key in others:
        further = apply("argsort", apply("take_along_axis", key, order, axis=axis), axis=axis)
        order = apply("take_along_axis", order, further, axis=axis)
    return order


def _sorted(x: Array, axis: int = 0) -> Array:
    if x.dtype.kind == "c":
        return apply("take_along_axis", x, _order([x], axis), axis=axis)
    return apply("sort", x, axis=axis)


def lexsort(keys: Sequence[ArrayLike] | Array, axis: int = -1) -> Array:
    """The indices that sort by the last key, ties by the one before, and so on."""
    if not (columns := as_arrays(*keys)):
        raise TypeError("lexsort needs at least one key")
    if len({x.shape for x in columns}) > 1:
        raise ValueError(f"the keys must have one shape, and not {[x.shape for x in columns]}")
    if columns[0].ndim == 0:
        return zeros((), dtype=np.int64, device=columns[0].device)[()]
    return _order(columns, normalize_axis_index(axis, columns[0].ndim))


def sort_complex(a: ArrayLike) -> Array:
    """a as complex numbers, sorted along its last axis by real and then imaginary part."""
    x = as_array(a)
    result = _sorted(x, normalize_axis_index(-1, x.ndim))
    is_short = x.dtype.kind in "iu" and x.dtype.itemsize <= 2
    return result if x.dtype.kind == "c" else cast(result, np.complex64 if is_short else complex)


def _to_partition(
    a: ArrayLike, kth: Any, axis: int | None, kind: str, order: None
) -> tuple[Array, int]:
    x, axis = flat_or_along(as_array(a), axis)
    if kind != "introselect" or order is not None:
        raise ValueError('the only kind is "introselect", and arrays have no fields to order by')
    places, extent = np.asarray(fetched(kth)), x.shape[axis]
    if places.dtype.kind not in "iu":
        raise (ValueError if places.dtype == np.bool else TypeError)("kth must be integers")
    if x.size and ((places < -extent) | (places >= extent)).any():
        raise ValueError(f"kth {places} is out of range for an axis of extent {extent}")
    return x, axis


def partition(
    a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> Array:
    """A copy with the element kth in its sorted place. All others are too, since it sorts."""
    return _sorted(*_to_partition(a, kth, axis, kind, order))


def argpartition(
    a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> Array:
    """The indices that `partition` a."""
    x, axis = _to_partition(a, kth, axis, kind, order)
    return _order([x], axis)


def _unique_slices(x: Array, axis: int) -> tuple[Array, ...]:
    """What the op `unique_all` gives, for whole slices and in NumPy's order of complex numbers."""
    count, slices = x.shape[axis], moveaxis(x, axis, 0)
    rows = reshape(slices, (count, math.prod(slices.shape[1:])))
    keys = list(rows.mT[::-1]) or [zeros(count, device=x.device)]
    order = _order(keys)
    rows = apply("take", rows, order, axis=0)
    is_first = ones(count, dtype=np.bool, device=x.device)
    is_first[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    starts = apply("nonzero", is_first)
    indices = apply("take", order, starts)
    inverse = apply("update_index", order, order, apply("cumulative_sum", is_first) - 1)
    counts = apply("diff", starts, None, np.array([count]))
    return apply("take", x, indices, axis=axis), indices, inverse, counts


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements, or slices along an axis, in order even if that is not asked for."""
    given = as_array(ar)
    x, along = flat_or_along(given, axis)
    wanted = {"indices": return_index, "inverse": return_inverse, "counts": return_counts}
    names = ["values", *wanted]
    if x.ndim > 1 or x.dtype.kind == "c":
        results = _unique_slices(x, along)
    elif return_index or return_inverse:
        results = apply_many("unique_all", 4, x)
    else:  # These sort no indices.
        names = ["values", "counts"] if return_counts else ["values"]
        results = apply_many(f"unique_{names[-1]}", len(names), x)
    found = dict(zip(names, results, strict=True))
    if equal_nan and x.ndim == 1 and x.dtype.kind not in "biu":
        found = _with_one_nan(found)
    if return_inverse and axis is None and given.ndim != 1:
        found["inverse"] = reshape(found["inverse"], given.shape)
    extras = [found[name] for name, is_wanted in wanted.items() if is_wanted]
    return (found["values"], *extras) if extras else found["values"]


def _with_one_nan(found: dict[str, Array]) -> dict[str, Array]:
    """The NaNs come last, and the first of them takes the place of all."""
    is_nan = apply("isnan", found["values"])
    is_kept = apply("cumulative_sum", is_nan) <= 1

    def merged(name: str, x: Array) -> Array:
        if name == "inverse":
            return apply("minimum", x, (~is_nan).sum())
        return (apply("where", is_nan, is_nan.sum(), x) if name == "counts" else x)[is_kept]

    return {name: merged(name, x) for name, x in found.items()}


def _without(x: Array, others: Array) -> Array:
    return x[apply("isin", x, others, invert=True)]


def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Array:
    """The distinct elements that are in either array, sorted."""
    union: Array = unique(joined([flat(x) for x in promoted(ar1, ar2)]))
    return union


def intersect1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """The distinct elements that are in both arrays, sorted, and where each first comes in them."""
    x, y = promoted(*as_arrays(ar1, ar2))
    if not return_indices:
        values = unique(x)
        return values[apply("isin", values, y)]
    (values, in_x), (others, in_y) = unique(x, True), unique(y, True)
    is_common = apply("isin", values, others)
    return values[is_common], in_x[is_common], in_y[apply("isin", others, values)]


def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    """The distinct elements of ar1 that are not in ar2; sorted, unless they are assumed unique."""
    x, y = as_arrays(ar1, ar2)
    return _without(flat(x) if assume_unique else unique(x), y)


def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    """The distinct elements that are in just one of the arrays, sorted."""
    x, y = (flat(each) if assume_unique else unique(each) for each in as_arrays(ar1, ar2))
    return _sorted(joined([_without(x, y), _without(y, x)]))
