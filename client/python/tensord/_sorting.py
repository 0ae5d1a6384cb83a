"""Sorting, searching and sets."""

from typing import Literal, NamedTuple

import numpy as np

from ._array import Array, ArrayLike, apply, apply_many
from ._axes import flat_if_none

__all__ = [
    "argsort", "isin", "nonzero", "searchsorted", "sort", "top_k", "unique_all", "unique_counts",
    "unique_inverse", "unique_values",
]  # fmt: skip


class TopK(NamedTuple):
    values: Array
    indices: Array


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def is_complex(x: object) -> bool:
    return isinstance(x, Array) and x.dtype.kind == "c"


def sort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    """x in order along an axis, or flattened for None, with NaN last. It is always stable."""
    x, axis = flat_if_none(x, axis)
    if is_complex(x):
        return apply("take_along_axis", x, argsort(x, axis, descending=descending), axis=axis)
    return apply("sort", x, axis=axis, descending=descending, stable=stable)


def argsort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    """The indices that sort x along an axis, or the flattened x for None."""
    x, axis = flat_if_none(x, axis)
    if is_complex(x):  # As in NumPy, by the real part and then by the imaginary part.
        first = argsort(apply("imag", x), axis, descending=descending)
        keys = apply("take_along_axis", apply("real", x), first, axis=axis)
        return apply(
            "take_along_axis", first, argsort(keys, axis, descending=descending), axis=axis
        )
    return apply("argsort", x, axis=axis, descending=descending, stable=stable)


def top_k(x: ArrayLike, /, k: int, *, axis: int | None = -1, largest: bool = True) -> TopK:
    """The k largest or smallest along an axis, or of all for None; best first, ties by index."""
    x, axis = flat_if_none(x, axis)
    return TopK(*apply_many("top_k", 2, x, k=k, axis=axis, largest=largest))


def searchsorted(
    a: ArrayLike,
    v: ArrayLike,
    side: Literal["left", "right"] = "left",
    sorter: ArrayLike | None = None,
) -> Array:
    """Where each of v would go in the sorted a: before its equals, or with 'right' after."""
    return apply("searchsorted", a, v, sorter, side=side)


def isin(
    element: ArrayLike, test_elements: ArrayLike, assume_unique: bool = False, invert: bool = False
) -> Array:
    """Whether each element equals any of the test elements."""
    return apply("isin", element, test_elements, invert=invert)


def nonzero(x: ArrayLike, /) -> tuple[Array, ...]:
    """The indices of the nonzero elements, as a tensor for each axis."""
    return apply_many("nonzero", np.ndim(x) or 1, x)


def unique_values(x: ArrayLike, /) -> Array:
    """The distinct elements of x, sorted. Each NaN is distinct."""
    return apply("unique_values", x)


def unique_all(x: ArrayLike, /) -> UniqueAll:
    """unique_values, where each first comes in the flattened x, its inverse and its counts."""
    return UniqueAll(*apply_many("unique_all", 4, x))


def unique_counts(x: ArrayLike, /) -> UniqueCounts:
    """unique_values, and how often each comes."""
    return UniqueCounts(*apply_many("unique_counts", 2, x))


def unique_inverse(x: ArrayLike, /) -> UniqueInverse:
    """unique_values, and which of them each element is."""
    return UniqueInverse(*apply_many("unique_inverse", 2, x))
