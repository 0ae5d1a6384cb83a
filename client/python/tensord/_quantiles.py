"""NumPy's quantiles, medians and interpolation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ._arguments import on_server
from ._array import Array, ArrayLike, Axes, apply
from ._dtypes import INEXACT, complex128, float64, int64
from ._out import written

__all__ = [
    "interp", "median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile",
]  # fmt: skip


def _weighted(
    x: Array, q: Array, weights: Array, axis: Axes | None, keepdims: bool, *, skips_nans: bool
) -> Array:
    """The first element at which the weights so far reach the share q of all."""
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    kept = [each for each in range(x.ndim) if each not in axes]
    if weights.shape == x.shape:
        weights = apply("permute_dims", weights, axes=(*kept, *axes))
    elif weights.shape != tuple(x.shape[each] for each in axes):
        raise ValueError(f"weights of shape {weights.shape} fit neither {x.shape} nor its axes")
    shape = [1 if each in axes else n for each, n in enumerate(x.shape) if keepdims or each in kept]
    length = math.prod(x.shape[each] for each in axes)
    rows = apply("permute_dims", x, axes=(*kept, *axes)).reshape(-1, length)
    order = apply("argsort", rows)
    rows = apply("take_along_axis", rows, order)
    weights = apply("take_along_axis", weights.reshape(-1, length), order)
    is_sound = (weights >= 0).all() & apply("isfinite", weights).all() & weights.any(axis=1).all()
    if not is_sound:
        raise ValueError("weights must be finite and not negative, and not all be 0")
    if skips_nans:
        weights = apply("where", rows == rows, weights, 0)
    totals = apply("cumulative_sum", weights, axis=1, dtype=float64)
    shares = (totals / totals[:, -1:]).astype(q.dtype if q.dtype in INEXACT else float64)
    shares = apply("where", totals == 0, -1.0, shares)
    # A binary search in each row, among all but the last element.
    index = apply("zeros_like", q.reshape(-1, 1), dtype=int64)
    left = length - 1
    while left:
        step, left = left - left // 2, left // 2
        is_short = apply("take_along_axis", shares.mT, index + (step - 1), axis=0) < q.reshape(
            -1, 1
        )
        index = index + is_short * step
    result = apply("take_along_axis", rows.mT, index, axis=0)
    if not skips_nans:
        result = apply("where", rows[:, -1] == rows[:, -1], result, rows[:, -1])
    return apply("reshape", result, shape=(*q.shape, *shape))


def _quantile(
    op: str, a: ArrayLike, q: Any, weights: ArrayLike | None, whole: int, **attributes: Any
) -> Array:
    """`whole` is the q of the largest element."""
    if not isinstance(q, Array):
        q = q if type(q) in (int, float) else np.asarray(q)
        if not np.all((q >= 0) & (q <= whole)):
            raise ValueError(f"{op if whole == 1 else 'percentile'}: q must be from 0 to {whole}")
    if whole != 1:
        q = q / whole
    if weights is None:
        return apply(op, a, q, **attributes)
    if attributes.pop("method") != "inverted_cdf":
        raise ValueError('only the method "inverted_cdf" takes weights')
    x, q, weights = (on_server(each, a, q, weights) for each in (a, q, weights))
    return _weighted(x, q, weights, **attributes, skips_nans=op == "nanquantile")


def _with_numpys_signature(name: str, whole: int, summary: str) -> Any:
    op = name.replace("percentile", "quantile")

    def function(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes | None = None,
        out: Array | None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike | None = None,
    ) -> Array:
        how = {"axis": axis, "method": method, "keepdims": keepdims}
        return written(_quantile(op, a, q, weights, whole, **how), out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return function


quantile: Callable[..., Array] = _with_numpys_signature(
    "quantile", 1, "For each q from 0 to 1, what that share of a lies below; NaN if any is."
)
percentile: Callable[..., Array] = _with_numpys_signature(
    "percentile", 100, "quantile, for q from 0 to 100."
)
nanquantile: Callable[..., Array] = _with_numpys_signature(
    "nanquantile", 1, "quantile of the elements that are not NaN."
)
nanpercentile: Callable[..., Array] = _with_numpys_signature(
    "nanpercentile", 100, "percentile of the elements that are not NaN."
)


def median(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Array | None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    """The middle element over axes, or the mean of two; NaN if any is."""
    return written(apply("median", a, axis=axis, keepdims=keepdims), out)


def nanmedian(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Array | None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    """median of the elements that are not NaN."""
    return written(apply("nanmedian", a, axis=axis, keepdims=keepdims), out)


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: float | None = None,
) -> Array:
    """At each x, the straight line between its neighbours among the points (xp, fp), as float64."""
    x, xp, fp = (on_server(each, x, xp, fp) for each in (x, xp, fp))
    fp = fp.astype(complex128 if fp.dtype.kind == "c" else float64, copy=False)
    if period is None:
        return apply("interp", x, xp, fp, left, right)
    if period == 0:
        raise ValueError("interp: period may not be 0")
    if xp.ndim != 1 or xp.shape != fp.shape:
        raise ValueError(f"interp: xp and fp must be vectors of one length: {xp.shape}, {fp.shape}")
    period = abs(period)
    xp = xp.astype(float64) % period
    order = apply("argsort", xp)
    xp, fp = xp[order], fp[order]
    xp = apply("concat", xp[-1:] - period, xp, xp[:1] + period)
    return apply("interp", x.astype(float64) % period, xp, apply("concat", fp[-1:], fp, fp[:1]))
