"""Accumulating scatter, and the counts and segment reductions that rest on it."""

from typing import Literal

import numpy as np

from . import _values
from ._array import Array, ArrayLike, apply
from ._axes import not_none
from ._dispatch import run
from ._holder import as_operand

__all__ = [
    "accumulate_index", "bincount", "segment_max", "segment_mean", "segment_min", "segment_prod",
    "segment_sum",
]  # fmt: skip

_Extent = int | Array | None


def _with_extent(op: str, x: ArrayLike, other: ArrayLike | None, n: _Extent, **more: int) -> Array:
    """A number becomes part of the graph, so that the result's shape is known at once."""
    extent = _values.Literal(int(n)) if isinstance(n, int | np.integer) else as_operand(n)
    return Array(run(op, as_operand(x), as_operand(other), extent, **more))


def _ids(x: ArrayLike) -> ArrayLike:
    """An empty list has no dtype of its own."""
    return np.zeros(0, np.int64) if isinstance(x, list | tuple) and not x else x


def accumulate_index(
    x: ArrayLike,
    /,
    *indices_and_values: ArrayLike,
    axis: int = 0,
    combine: Literal["add", "multiply", "max", "min"] = "add",
) -> Array:
    """x with values combined in turn with what select_index selects. Repeated indices all count."""
    axis = not_none("accumulate_index", axis)
    return apply("accumulate_index", x, *indices_and_values, axis=axis, combine=combine)


def bincount(
    x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0, *, length: _Extent = None
) -> Array:
    """How often each number from 0 on comes in x, or the sum of its weights.

    With `length`, the result has that many elements, and its shape does not wait for the data.
    """
    return _with_extent("bincount", _ids(x), weights, length, minlength=minlength)


def segment_sum(x: ArrayLike, /, segment_ids: ArrayLike, num_segments: _Extent = None) -> Array:
    """For each id from 0 on, the sum of the slices of x that have it. The ids may be in any order.

    Without `num_segments`, the largest id decides the result's shape.
    """
    return _with_extent("segment_sum", x, _ids(segment_ids), num_segments)


def segment_prod(x: ArrayLike, /, segment_ids: ArrayLike, num_segments: _Extent = None) -> Array:
    """As segment_sum, but the product."""
    return _with_extent("segment_prod", x, _ids(segment_ids), num_segments)


def segment_mean(x: ArrayLike, /, segment_ids: ArrayLike, num_segments: _Extent = None) -> Array:
    """As segment_sum, but the mean; NaN for an id that none has."""
    return _with_extent("segment_mean", x, _ids(segment_ids), num_segments)


def segment_max(x: ArrayLike, /, segment_ids: ArrayLike, num_segments: _Extent = None) -> Array:
    """As segment_sum, but the largest; the dtype's least for an id that none has."""
    return _with_extent("segment_max", x, _ids(segment_ids), num_segments)


def segment_min(x: ArrayLike, /, segment_ids: ArrayLike, num_segments: _Extent = None) -> Array:
    """As segment_sum, but the smallest; the dtype's most for an id that none has."""
    return _with_extent("segment_min", x, _ids(segment_ids), num_segments)
