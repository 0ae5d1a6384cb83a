"""Functions along axes: reductions, running totals, normalisations and products."""

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from ._array import Array, ArrayLike, Axes, apply
from ._axes import all_if_none, flat_if_none, not_none
from ._creation import asarray
from ._out import written
from ._sorting import is_complex

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum",
    "cumulative_max", "cumulative_min", "cumulative_prod", "cumulative_sum", "diff", "layer_norm",
    "log_softmax", "logsumexp", "matmul", "max", "mean", "min", "prod", "rms_norm", "softmax",
    "std", "sum", "tensordot", "var", "vecdot", "vector_norm",
]  # fmt: skip

_Axes = Axes | None
_DType = DTypeLike | None
# For each reduction, the op that takes in an initial value, and the element that changes nothing.
_STEPS: dict[str, tuple[str, Any]] = {
    "sum": ("add", False),
    "prod": ("multiply", True),
    "all": ("logical_and", True),
    "any": ("logical_or", False),
    "max": ("maximum", None),
    "min": ("minimum", None),
}


def reduce(
    op: str,
    x: ArrayLike,
    axis: _Axes,
    dtype: _DType,
    out: Any,
    keepdims: bool,
    initial: Any,
    where: ArrayLike,
) -> Array:
    """One of the reductions in _STEPS, with all of NumPy's arguments."""
    step, neutral = _STEPS[op]
    if neutral is None and (initial is not None or dtype is not None):
        x, dtype = asarray(x, dtype), None
        if initial is not None:
            initial = neutral = asarray(initial, device=x.device).astype(x.dtype)
        if initial is not None and x.size == 0:
            empty = apply("any", x, axis=axis, keepdims=keepdims)
            return written(apply("where", empty, initial, initial), out, casting="unsafe")
    if where is not True:
        if neutral is None:
            raise ValueError(f"{op} has no identity, so `where` needs `initial`")
        x = apply("where", where, x, neutral)
    if step in ("maximum", "minimum") and is_complex(x):
        parts = apply("real", x), _ordered(op, x, axis)
        result = apply("make_complex", *(apply(op, y, axis=axis, keepdims=keepdims) for y in parts))
    else:
        result = apply(op, x, axis=axis, dtype=dtype, keepdims=keepdims)
    if initial is not None:
        result = apply(step, result, asarray(initial, device=result.device).astype(result.dtype))
    return result if out is None else written(result, out, casting="unsafe")


def all(
    x: ArrayLike,
    /,
    axis: _Axes = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Array:
    """Whether all are nonzero over axes."""
    return reduce("all", x, axis, None, out, keepdims, None, where)


def any(
    x: ArrayLike,
    /,
    axis: _Axes = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Array:
    """Whether any is nonzero over axes."""
    return reduce("any", x, axis, None, out, keepdims, None, where)


def count_nonzero(x: ArrayLike, /, axis: _Axes = None, *, keepdims: bool = False) -> Array:
    """How many are nonzero over axes."""
    return apply("count_nonzero", x, axis=axis, keepdims=keepdims)


def max(
    x: ArrayLike,
    /,
    axis: _Axes = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Array:
    """The largest over axes; NaN if any is."""
    return reduce("max", x, axis, None, out, keepdims, initial, where)


def min(
    x: ArrayLike,
    /,
    axis: _Axes = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Array:
    """The smallest over axes; NaN if any is."""
    return reduce("min", x, axis, None, out, keepdims, initial, where)


amax, amin = max, min


def logsumexp(x: ArrayLike, /, axis: _Axes = None, *, keepdims: bool = False) -> Array:
    """log(sum(exp(x))) over axes, without overflow."""
    return apply("logsumexp", x, axis=axis, keepdims=keepdims)


def sum(
    x: ArrayLike,
    /,
    axis: _Axes = None,
    dtype: _DType = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Array:
    """The sum over axes; integers give 64 bits."""
    return reduce("sum", x, axis, dtype, out, keepdims, initial, where)


def prod(
    x: ArrayLike,
    /,
    axis: _Axes = None,
    dtype: _DType = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Array:
    """The product over axes; integers give 64 bits."""
    return reduce("prod", x, axis, dtype, out, keepdims, initial, where)


def _statistic(
    op: str,
    x: ArrayLike,
    axis: _Axes,
    dtype: _DType,
    out: Any,
    keepdims: bool,
    where: ArrayLike,
    **attributes: object,
) -> Array:
    if where is not True:  # What is left out is skipped as a NaN is, and a real NaN is put back.
        given = asarray(x, dtype)
        is_spoilt = any(apply("isnan", given), axis, keepdims=keepdims, where=where)
        kept = apply("where", where, given, math.nan)
        result = apply(f"nan{op}", kept, axis=axis, keepdims=keepdims, **attributes)
        result = apply("where", is_spoilt, math.nan, result)
    else:
        x = x if dtype is None else asarray(x, dtype)
        result = apply(op, x, axis=axis, keepdims=keepdims, **attributes)
    result = result if dtype is None else result.astype(dtype, copy=False)
    return written(result, out, casting="unsafe")


def mean(
    x: ArrayLike,
    /,
    axis: _Axes = None,
    dtype: _DType = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Array:
    """The mean over axes; integers give float64."""
    return _statistic("mean", x, axis, dtype, out, keepdims, where)


def _correction(correction: float, ddof: float) -> float:
    if correction and ddof:
        raise ValueError("ddof and correction are the same, so give only one of them")
    return correction or ddof


def var(
    x: ArrayLike,
    /,
    axis: _Axes = None,
    dtype: _DType = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    correction: float = 0.0,
) -> Array:
    """The squared deviations' sum over axes, divided by their count less correction, or ddof."""
    correction = _correction(correction, ddof)
    return _statistic("var", x, axis, dtype, out, keepdims, where, correction=correction)


def std(
    x: ArrayLike,
    /,
    axis: _Axes = None,
    dtype: _DType = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    correction: float = 0.0,
) -> Array:
    """The square root of var."""
    correction = _correction(correction, ddof)
    return _statistic("std", x, axis, dtype, out, keepdims, where, correction=correction)


def _ordered(op: str, x: ArrayLike, axis: _Axes) -> ArrayLike:
    """Real numbers that have their "max" or "min" where x has. Of complex ones, as in NumPy, the
    imaginary part decides between equal real parts."""
    if not is_complex(x):
        return x
    real = apply("real", x)
    is_beaten = apply("not_equal", real, apply(op, real, axis=axis, keepdims=True))
    ties = apply("where", is_beaten, -math.inf if op == "max" else math.inf, apply("imag", x))
    return apply("where", apply("isnan", real), real, ties)


def argmax(
    x: ArrayLike, /, axis: int | None = None, out: Any = None, *, keepdims: bool = False
) -> Array:
    """The first index of the largest, or of a NaN, along an axis or in the flattened x."""
    return written(apply("argmax", _ordered("max", x, axis), axis=axis, keepdims=keepdims), out)


def argmin(
    x: ArrayLike, /, axis: int | None = None, out: Any = None, *, keepdims: bool = False
) -> Array:
    """The first index of the smallest, or of a NaN, along an axis or in the flattened x."""
    return written(apply("argmin", _ordered("min", x, axis), axis=axis, keepdims=keepdims), out)


def vector_norm(
    x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2
) -> Array:
    """sum(abs(x) ** ord) ** (1 / ord) over axes. ord may be 0, inf or -inf."""
    return apply("vector_norm", x, axis=axis, keepdims=keepdims, ord=ord)


def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Array:
    """Running sums along an axis."""
    return apply("cumulative_sum", x, axis=axis, dtype=dtype, include_initial=include_initial)


def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Array:
    """Running products along an axis."""
    return apply("cumulative_prod", x, axis=axis, dtype=dtype, include_initial=include_initial)


def cumsum(
    x: ArrayLike, /, axis: int | None = None, dtype: _DType = None, out: Any = None
) -> Array:
    """Running sums along an axis, or of the flattened x."""
    x, axis = flat_if_none(x, axis)
    return written(cumulative_sum(x, axis=axis, dtype=dtype), out, casting="unsafe")


def cumprod(
    x: ArrayLike, /, axis: int | None = None, dtype: _DType = None, out: Any = None
) -> Array:
    """Running products along an axis, or of the flattened x."""
    x, axis = flat_if_none(x, axis)
    return written(cumulative_prod(x, axis=axis, dtype=dtype), out, casting="unsafe")


def cumulative_max(x: ArrayLike, /, *, axis: int | None = None) -> Array:
    """The largest so far along an axis; NaN from the first NaN on."""
    return apply("cumulative_max", x, axis=axis)


def cumulative_min(x: ArrayLike, /, *, axis: int | None = None) -> Array:
    """The smallest so far along an axis; NaN from the first NaN on."""
    return apply("cumulative_min", x, axis=axis)


def diff(
    x: ArrayLike,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    """The differences of neighbours along an axis, taken n times."""
    ends = () if prepend is append is None else (prepend, append)
    return apply("diff", x, *ends, axis=not_none("diff", axis), n=n)


def softmax(x: ArrayLike, /, axis: Axes | None = -1) -> Array:
    """exp(x) / sum(exp(x)) over axes."""
    return apply("softmax", x, axis=all_if_none(x, axis))


def log_softmax(x: ArrayLike, /, axis: Axes | None = -1) -> Array:
    """x - logsumexp(x) over axes."""
    return apply("log_softmax", x, axis=all_if_none(x, axis))


def layer_norm(
    x: ArrayLike,
    /,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axes | None = -1,
    eps: float = 1e-5,
) -> Array:
    """(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, over axes."""
    return apply("layer_norm", x, weight, bias, axis=all_if_none(x, axis), eps=eps)


def rms_norm(
    x: ArrayLike, /, weight: ArrayLike | None = None, *, axis: Axes | None = -1, eps: float = 1e-5
) -> Array:
    """x / sqrt(mean(x * x) + eps) * weight, over axes."""
    return apply("rms_norm", x, weight, axis=all_if_none(x, axis), eps=eps)


def matmul(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, *, dtype: _DType = None) -> Array:
    """The matrix product over the last two axes; the others broadcast."""
    return written(apply("matmul", x1, x2, dtype=dtype), out)


def vecdot(
    x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1, dtype: DTypeLike | None = None
) -> Array:
    """sum(conj(x1) * x2) along an axis; the others broadcast."""
    return apply("vecdot", x1, x2, axis=not_none("vecdot", axis), dtype=dtype)


def tensordot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    axes: int | tuple[Axes, Axes] = 2,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """Sums of products over the last axes of x1 and the first of x2, or over two lists of axes."""
    if isinstance(axes, Sequence):
        axes1, axes2 = (not_none("tensordot", each) for each in axes)
        return apply("tensordot", x1, x2, axes1=axes1, axes2=axes2, dtype=dtype)
    return apply("tensordot", x1, x2, axes=not_none("tensordot", axes), dtype=dtype)
