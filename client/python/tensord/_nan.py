"""NumPy's reductions that skip NaN."""

import math

from numpy.typing import DTypeLike

from ._arguments import on_server
from ._array import Array, ArrayLike, Axes, apply
from ._axes import flat_if_none
from ._dtypes import INEXACT, float64
from ._out import written

__all__ = [
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod",
    "nanstd", "nansum", "nanvar",
]  # fmt: skip


def _only(x: ArrayLike, where: ArrayLike, others: ArrayLike) -> ArrayLike:
    """x with `others` in the places that `where` leaves out."""
    if where is True:
        return x
    x = on_server(x, where)
    mask = apply("broadcast_to", on_server(where, x), shape=x.shape)
    return apply("where", mask, x, others)


def _total(
    op: str,
    a: ArrayLike,
    initial: ArrayLike | None,
    where: ArrayLike,
    **attributes: object,
) -> Array:
    is_sum = op == "nansum"
    total = apply(op, _only(a, where, not is_sum), **attributes)
    if initial is None:
        return total
    return apply("add" if is_sum else "multiply", total, initial).astype(total.dtype, copy=False)


def nansum(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> Array:
    """The sum of the elements that are not NaN."""
    return written(
        _total("nansum", a, initial, where, axis=axis, dtype=dtype, keepdims=keepdims), out
    )


def nanprod(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> Array:
    """The product of the elements that are not NaN."""
    return written(
        _total("nanprod", a, initial, where, axis=axis, dtype=dtype, keepdims=keepdims), out
    )


def _extreme(
    op: str,
    a: ArrayLike,
    initial: ArrayLike | None,
    where: ArrayLike,
    axis: Axes | None,
    keepdims: bool,
) -> Array:
    if initial is None:
        if where is not True:
            raise ValueError(f"{op} has no identity, so with where it needs initial")
        return apply(op, a, axis=axis, keepdims=keepdims)
    x = on_server(a, initial, where)
    first = on_server(initial, x).astype(x.dtype, copy=False)
    if x.size == 0:
        return first + apply("sum", x, axis=axis, dtype=x.dtype, keepdims=keepdims)
    extreme = apply(op, _only(x, where, first), axis=axis, keepdims=keepdims)
    return apply(
        op, apply("stack", extreme, apply("broadcast_to", first, shape=extreme.shape)), axis=0
    )


def nanmax(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> Array:
    """The largest over axes; NaN only if all are."""
    return written(_extreme("nanmax", a, initial, where, axis, keepdims), out)


def nanmin(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> Array:
    """The smallest over axes; NaN only if all are."""
    return written(_extreme("nanmin", a, initial, where, axis, keepdims), out)


def nanargmax(
    a: ArrayLike, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False
) -> Array:
    """The first index of the largest element that is not NaN. There must be one."""
    return written(apply("nanargmax", a, axis=axis, keepdims=keepdims), out)


def nanargmin(
    a: ArrayLike, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False
) -> Array:
    """The first index of the smallest element that is not NaN. There must be one."""
    return written(apply("nanargmin", a, axis=axis, keepdims=keepdims), out)


def _sample(a: ArrayLike, dtype: DTypeLike | None, where: ArrayLike) -> ArrayLike:
    """With NaN in the places that are left out."""
    if dtype is not None:
        a = on_server(a, where).astype(dtype, copy=False)
    return _only(a, where, math.nan)


def nanmean(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Array:
    """The mean of the elements that are not NaN."""
    return written(apply("nanmean", _sample(a, dtype, where), axis=axis, keepdims=keepdims), out)


def _spread(
    op: str,
    x: ArrayLike,
    mean: ArrayLike | None,
    ddof: float,
    correction: float,
    axis: Axes | None,
    keepdims: bool,
) -> Array:
    if ddof and correction:
        raise ValueError(f"{op} takes ddof or correction, and not both")
    if mean is None:
        return apply(op, x, axis=axis, correction=ddof or correction, keepdims=keepdims)
    squares = abs(apply("subtract", x, mean)) ** 2
    if squares.dtype not in INEXACT:
        squares = squares.astype(float64)
    freedom = (squares == squares).sum(axis, keepdims=keepdims) - (ddof or correction)
    total = apply("nansum", squares, axis=axis, keepdims=keepdims)
    variance = (total / apply("where", freedom > 0, freedom, math.nan)).astype(squares.dtype)
    return variance if op == "nanvar" else apply("sqrt", variance)


def nanvar(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    mean: ArrayLike | None = None,
    correction: float = 0,
) -> Array:
    """The variance of the elements that are not NaN."""
    x = _sample(a, dtype, where)
    return written(_spread("nanvar", x, mean, ddof, correction, axis, keepdims), out)


def nanstd(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    mean: ArrayLike | None = None,
    correction: float = 0,
) -> Array:
    """The square root of nanvar."""
    x = _sample(a, dtype, where)
    return written(_spread("nanstd", x, mean, ddof, correction, axis, keepdims), out)


def _running(op: str, a: ArrayLike, axis: int | None, dtype: DTypeLike | None) -> Array:
    x, axis = flat_if_none(on_server(a), axis)
    numbers = apply("where", apply("isnan", x), op == "cumulative_prod", x)
    return apply(op, numbers, axis=axis, dtype=dtype)


def nancumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Array:
    """Running sums along an axis or of the flattened a, in which NaN counts as 0."""
    return written(_running("cumulative_sum", a, axis, dtype), out)


def nancumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Array:
    """Running products along an axis or of the flattened a, in which NaN counts as 1."""
    return written(_running("cumulative_prod", a, axis, dtype), out)
