"""NumPy's weighted means, ranges and covariances."""

import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from ._arguments import (
    Indices,
    as_array,
    as_inexact,
    cast,
    device_of,
    joined,
    left_in_place,
    with_rank,
)
from ._array import Array, ArrayLike, Axes, apply
from ._creation import empty, full
from ._inspection import result_type
from ._manipulation import reshape, squeeze
from ._matrices import diagonal
from ._out import written
from ._rearranging import transpose

__all__ = ["average", "corrcoef", "cov", "ptp"]


def _axes(axis: Any, x: Array) -> tuple[int, ...] | None:
    return None if axis is None else normalize_axis_tuple(axis, x.ndim)


def ptp(
    a: ArrayLike, axis: Axes | None = None, out: Array | None = None, keepdims: bool = False
) -> Array:
    """The largest less the smallest, over axes."""
    x = as_array(a, device=device_of(out))
    largest, least = (
        apply(op, x, axis=_axes(axis, x), keepdims=bool(keepdims)) for op in ("max", "min")
    )
    return written(largest - least, out)


def average(
    a: ArrayLike,
    axis: Axes | None = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The weighted mean over axes, and with `returned` the sums of the weights."""
    x = as_array(a, device=device_of(weights))
    axes = _axes(axis, x)
    over = {"axis": axes, "keepdims": bool(keepdims)}
    total: Array | float
    if weights is None:
        mean = apply("mean", x, **over)
        total = x.size / mean.size if returned else 0
    else:
        given = left_in_place(weights)
        is_spread = given.shape != x.shape
        w = cast(as_array(given, device=x.device), result_type(as_inexact(x), given.dtype))
        if is_spread:
            if axes is None:
                raise TypeError("weights of another shape than the array need an axis")
            if w.shape != tuple(x.shape[each] for each in axes):
                raise ValueError(f"weights of shape {w.shape} do not fit axes {axes} of {x.shape}")
            extents = [n if each in axes else 1 for each, n in enumerate(x.shape)]
            w = reshape(transpose(w, np.argsort(axes).tolist()), extents)
        total = apply("sum", w, **over)
        sums = total if isinstance(given, Array) else given.sum(None if is_spread else axes)
        if (sums == 0).any():
            raise ZeroDivisionError("the weights sum to zero")
        mean = apply("sum", x * w, **over) / total
    if not returned:
        return mean
    totals = full(mean.shape, total, dtype=mean.dtype, device=mean.device)
    return mean, totals if totals.ndim else totals[()]


def _weights(name: str, given: ArrayLike, x: Array) -> Indices:
    w = left_in_place(given).astype(np.float64)
    if name == "fweights" and (w % 1 != 0).any():
        raise TypeError("fweights must be integers")
    if w.shape != x.shape[1:]:
        raise RuntimeError(f"{name} of shape {w.shape} do not fit {x.shape[1]} observations")
    if (w < 0).any():
        raise ValueError(f"{name} cannot be negative")
    return w


def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """The covariance of each pair of variables, which are the rows of m and y or their columns."""
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be an integer")
    lost = int(not bias) if ddof is None else ddof
    device = device_of(m, y, fweights, aweights)
    given = [as_array(each, device=device) for each in (m, y) if each is not None]
    if any(each.ndim > 2 for each in given):
        raise ValueError("cov takes vectors and matrices, and no more axes")
    dtype = result_type(*given, np.float64) if dtype is None else dtype
    rows = [with_rank(cast(each, dtype), 2) for each in given]
    if not rowvar:  # As in NumPy, a y of one row is a variable even then.
        is_turned = given[0].ndim != 1, len(rows[-1]) != 1
        rows = [each.mT if turn else each for each, turn in zip(rows, is_turned, strict=False)]
    if len(rows[0]) == 0:
        return empty((0, 0), device=device)
    x = joined(rows) if len(rows) > 1 else rows[0]
    if fweights is None and aweights is None:
        weighted = x = x - x.mean(axis=1, keepdims=True)
        freedom: Array | int = max(x.shape[1] - lost, 0)
        if freedom == 0:
            warnings.warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=2)
    else:
        counts: Any = 1 if fweights is None else _weights("fweights", fweights, x)
        trust: Any = 1 if aweights is None else _weights("aweights", aweights, x)
        x = cast(x - average(x, 1, counts * trust, keepdims=True), dtype)
        w = as_array(counts * trust, device=x.device)
        weighted, total = x * w, w.sum()
        freedom = apply("maximum", total - lost * (w * trust).sum() / total, 0)
    return squeeze(x @ apply("conj", weighted).mT / freedom)


def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Array:
    """Pearson's correlation of each pair of variables, which are given as for `cov`."""
    c = cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    deviations = apply("sqrt", apply("real", diagonal(c)))
    r = c / deviations[:, None] / deviations
    if r.dtype.kind != "c":
        return apply("clip", r, -1, 1)
    return apply("make_complex", *(apply("clip", apply(op, r), -1, 1) for op in ("real", "imag")))
