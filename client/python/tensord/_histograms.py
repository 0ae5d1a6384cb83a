"""NumPy's histograms."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ._accumulation import bincount
from ._arguments import on_server
from ._array import Array, ArrayLike, apply, apply_many
from ._dtypes import INEXACT, float64
from ._quantiles import quantile

__all__ = ["digitize", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]

_Bins: TypeAlias = int | str | ArrayLike
_Range: TypeAlias = Sequence[Any] | Array | None


def _spread(x: Array) -> float:
    return float(x.max()) - float(x.min())


def _sqrt(x: Array, _: _Range) -> float:
    return _spread(x) / math.sqrt(x.size)


def _sturges(x: Array, _: _Range) -> float:
    return _spread(x) / (math.log2(x.size) + 1)


def _freedman_diaconis(x: Array, _: _Range) -> float:
    lower, upper = quantile(x, [0.25, 0.75]).tolist()
    return float(2 * (upper - lower) * x.size ** (-1 / 3))


def _doane(x: Array, _: _Range) -> float:
    n, deviation = x.size, float(x.std())
    if n <= 2 or deviation == 0:
        return 0
    skewness = float((((x - x.mean()) / deviation) ** 3).mean())
    its_error = math.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))
    return _spread(x) / (1 + math.log2(n) + math.log2(1 + abs(skewness) / its_error))


def _stone(x: Array, range: _Range) -> float:
    """The width that cross-validation finds best."""
    n, spread = x.size, _spread(x)
    if spread == 0:
        return 0
    counts = np.arange(1, max(100, math.isqrt(n)) + 1)
    squares = [((histogram(x, int(bins), range)[0] / n) ** 2).sum() for bins in counts]
    risks = (2 - (n + 1) * np.asarray(apply("stack", *squares))) * counts
    return spread / int(counts[risks.argmin()])


# The width of a bin, or 0 for a single one.
_WIDTHS: dict[str, Callable[[Array, _Range], float]] = {
    "auto": lambda x, _: min(max(_freedman_diaconis(x, _), _sqrt(x, _) / 2), _sturges(x, _)),
    "doane": _doane,
    "fd": _freedman_diaconis,
    "rice": lambda x, _: _spread(x) / (2 * x.size ** (1 / 3)),
    "scott": lambda x, _: (24 * math.sqrt(math.pi) / x.size) ** (1 / 3) * float(x.std()),
    "sqrt": _sqrt,
    "stone": _stone,
    "sturges": _sturges,
}


def _estimate_bins(x: Array, estimator: str, range: _Range) -> int:
    """It waits for the server, since the result's shape follows from the data."""
    if estimator not in _WIDTHS:
        raise ValueError(f"{estimator!r} is no estimator for bins; those are {', '.join(_WIDTHS)}")
    if range is not None:
        x = x[(x >= range[0]) & (x <= range[1])]
    if x.size == 0:
        return 1
    span = _spread(x) if range is None else float(range[1]) - float(range[0])
    if not math.isfinite(span):
        raise ValueError("histogram: the range of x must be finite")
    if not (width := _WIDTHS[estimator](x, range)):
        return 1
    return math.ceil(span / (width if x.dtype in INEXACT else max(width, 1)))


def _ends(x: Array, range: _Range) -> tuple[Array, ArrayLike | None]:
    """`x` in the dtype that NumPy gives the edges, and the two ends of their range."""
    if range is None:
        return x, None
    low, high = range
    typed = [end.dtype for end in (low, high) if hasattr(end, "dtype")]
    if typed:
        x = x.astype(np.result_type(x.dtype, *typed), copy=False)
    if isinstance(low, Array) or isinstance(high, Array):
        return x, apply("stack", low, high)
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise ValueError(f"histogram: the range must be finite and in order, not [{low}, {high}]")
    return x, np.array([low, high], np.result_type(low, high, 0.0))


def _histogram(
    a: ArrayLike, bins: _Bins, range: _Range, weights: ArrayLike | None
) -> tuple[Array, ...]:
    x = on_server(a, bins, weights)
    if isinstance(bins, str):
        if weights is not None:
            raise TypeError("histogram: the number of bins cannot be estimated for weighted data")
        bins = _estimate_bins(x.reshape(-1), bins, range)
    if np.ndim(bins) == 0:
        count: Any = bins
        return apply_many("histogram", 2, *_ends(x, range), weights, bins=operator.index(count))
    if not isinstance(bins, Array) and np.any((edges := np.asarray(bins))[:-1] > edges[1:]):
        raise ValueError("histogram: edges must increase monotonically")
    return apply_many("histogram", 2, x, bins, weights)


def histogram(
    a: ArrayLike,
    bins: _Bins = 10,
    range: _Range = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """How many elements lie in each bin, and the bins' edges. The last includes its right edge."""
    counts, edges = _histogram(a, bins, range, weights)
    if density:
        return counts / apply("diff", edges).astype(float64) / counts.sum(), edges
    return counts, edges


def histogram_bin_edges(
    a: ArrayLike, bins: _Bins = 10, range: _Range = None, weights: ArrayLike | None = None
) -> Array:
    """The edges that `histogram` would use."""
    return _histogram(a, bins, range, weights)[1]


def histogramdd(
    sample: ArrayLike,
    bins: int | Sequence[Any] | Array = 10,
    range: Sequence[_Range] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, list[Array]]:
    """The histogram of the rows of a matrix, or of points given as a list of their coordinates."""
    if getattr(sample, "ndim", None) == 2:
        columns = list(on_server(sample, weights).mT)
    elif isinstance(sample, list | tuple) and sample and np.ndim(sample[0]) > 0:
        columns = [on_server(each, *sample, weights) for each in sample]
    else:
        columns = [on_server(sample, weights)]
    if any(x.shape != columns[0].shape or x.ndim != 1 for x in columns):
        raise ValueError("histogramdd: the coordinates must be vectors of one length")
    given: Any = bins
    each_bins = [given] * len(columns) if _is_number(given) else list(given)
    ranges = [None] * len(columns) if range is None else range
    if not len(each_bins) == len(ranges) == len(columns):
        raise ValueError(
            f"histogramdd: bins and range need an entry for each of {len(columns)} axes"
        )

    # Unlike in `histogram`, the edges of a given range are not rounded to the dtype of x.
    edges = [
        histogram_bin_edges(x if ends is None else x.astype(float64, copy=False), n, ends)
        for x, n, ends in zip(columns, each_bins, ranges, strict=True)
    ]
    shape = [len(each) - 1 for each in edges]
    size = math.prod(shape)
    cell: Any = 0
    inside: Any = True
    for x, marks, extent in zip(columns, edges, shape, strict=True):
        cell = cell * extent + apply("searchsorted", marks[1:-1], x, side="right")
        inside = inside & (marks[0] <= x) & (x <= marks[-1])
    cells = apply("where", inside & (size > 0), cell, size)
    counts = bincount(cells, weights, length=size + 1)[:size].astype(float64).reshape(shape)
    if not density:
        return counts, edges
    total = counts.sum()
    for axis, marks in enumerate(edges):
        counts = counts / apply("diff", marks).reshape(-1, *[1] * (len(shape) - axis - 1))
    return counts / total, edges


def _is_number(bins: object) -> bool:
    return not isinstance(bins, list | tuple) and getattr(bins, "ndim", 0) == 0


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: int | Sequence[Any] | Array = 10,
    range: Sequence[_Range] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array, Array]:
    """The histogram of the points (x, y), and its edges along each of the two."""
    given: Any = bins
    if not _is_number(given) and len(given) != 2:
        given = [given, given]
    counts, (x_edges, y_edges) = histogramdd([x, y], given, range, density, weights)
    return counts, x_edges, y_edges


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    """The index of each element's bin, for edges that increase or decrease.

    It reads the edges, to see which they do.
    """
    edges = np.asarray(bins)
    if edges.ndim != 1:
        raise ValueError(f"digitize: bins must have one axis, not shape {edges.shape}")
    side = "left" if right else "right"
    values = on_server(x, bins)
    if not np.any(edges[:-1] > edges[1:]):
        return apply("searchsorted", bins, values, side=side)
    if np.any(edges[:-1] < edges[1:]):
        raise ValueError("digitize: bins must be monotonically increasing or decreasing")
    return len(edges) - apply("searchsorted", edges[::-1], values, side=side)
