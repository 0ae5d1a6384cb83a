"""Functions along axes: reductions, running totals, normalisations and products."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from ._array import Array, ArrayLike, Axes, apply
from ._axes import all_if_none, not_none

__all__ = [
    "all", "any", "argmax", "argmin", "count_nonzero", "cumulative_max", "cumulative_min",
    "cumulative_prod", "cumulative_sum", "diff", "layer_norm", "log_softmax", "logsumexp", "matmul",
    "max", "mean", "min", "prod", "rms_norm", "softmax", "std", "sum", "tensordot", "var", "vecdot",
    "vector_norm",
]  # fmt: skip


def all(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """Whether all are nonzero over axes."""
    return apply("all", x, axis=axis, keepdims=keepdims)


def any(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """Whether any is nonzero over axes."""
    return apply("any", x, axis=axis, keepdims=keepdims)


def count_nonzero(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """How many are nonzero over axes."""
    return apply("count_nonzero", x, axis=axis, keepdims=keepdims)


def max(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The largest over axes; NaN if any is."""
    return apply("max", x, axis=axis, keepdims=keepdims)


def mean(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The mean over axes; integers give float64."""
    return apply("mean", x, axis=axis, keepdims=keepdims)


def min(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The smallest over axes; NaN if any is."""
    return apply("min", x, axis=axis, keepdims=keepdims)


def logsumexp(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """log(sum(exp(x))) over axes, without overflow."""
    return apply("logsumexp", x, axis=axis, keepdims=keepdims)


def sum(
    x: ArrayLike,
    /,
    *,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> Array:
    """The sum over axes; integers give 64 bits."""
    return apply("sum", x, axis=axis, dtype=dtype, keepdims=keepdims)


def prod(
    x: ArrayLike,
    /,
    *,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> Array:
    """The product over axes; integers give 64 bits."""
    return apply("prod", x, axis=axis, dtype=dtype, keepdims=keepdims)


def var(
    x: ArrayLike, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The squared deviations' sum over axes, divided by their count less correction."""
    return apply("var", x, axis=axis, correction=correction, keepdims=keepdims)


def std(
    x: ArrayLike, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The square root of var."""
    return apply("std", x, axis=axis, correction=correction, keepdims=keepdims)


def argmax(x: ArrayLike, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The first index of the largest, or of a NaN, along an axis or in the flattened x."""
    return apply("argmax", x, axis=axis, keepdims=keepdims)


def argmin(x: ArrayLike, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The first index of the smallest, or of a NaN, along an axis or in the flattened x."""
    return apply("argmin", x, axis=axis, keepdims=keepdims)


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


def cumulative_max(x: ArrayLike, /, *, axis: int | None = None) -> Array:
    """The largest so far along an axis; NaN from the first NaN on."""
    return apply("cumulative_max", x, axis=axis)


def cumulative_min(x: ArrayLike, /, *, axis: int | None = None) -> Array:
    """The smallest so far along an axis; NaN from the first NaN on."""
    return apply("cumulative_min", x, axis=axis)


def diff(
    x: ArrayLike,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    """The differences of neighbours along an axis, taken n times."""
    return apply("diff", x, prepend, append, axis=not_none("diff", axis), n=n)


def softmax(x: ArrayLike, /, *, axis: Axes | None = -1) -> Array:
    """exp(x) / sum(exp(x)) over axes."""
    return apply("softmax", x, axis=all_if_none(x, axis))


def log_softmax(x: ArrayLike, /, *, axis: Axes | None = -1) -> Array:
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


def matmul(x1: ArrayLike, x2: ArrayLike, /, *, dtype: DTypeLike | None = None) -> Array:
    """The matrix product over the last two axes; the others broadcast."""
    return apply("matmul", x1, x2, dtype=dtype)


def vecdot(
    x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1, dtype: DTypeLike | None = None
) -> Array:
    """sum(conj(x1) * x2) along an axis; the others broadcast."""
    return apply("vecdot", x1, x2, axis=not_none("vecdot", axis), dtype=dtype)


def tensordot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axes: int | tuple[Axes, Axes] = 2,
    dtype: DTypeLike | None = None,
) -> Array:
    """Sums of products over the last axes of x1 and the first of x2, or over two lists of axes."""
    if isinstance(axes, Sequence):
        axes1, axes2 = (not_none("tensordot", each) for each in axes)
        return apply("tensordot", x1, x2, axes1=axes1, axes2=axes2, dtype=dtype)
    return apply("tensordot", x1, x2, axes=not_none("tensordot", axes), dtype=dtype)
