"""NumPy's functions for signals: correlation, phases and windows."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ._arguments import along, as_array, as_arrays, as_inexact, cast, counting, joined
from ._array import Array, ArrayLike, apply
from ._calculus import differences
from ._creation import asarray, ones
from ._inspection import result_type
from ._rearranging import at_least

__all__ = [
    "angle", "bartlett", "blackman", "convolve", "correlate", "hamming", "hanning", "i0", "kaiser",
    "sinc", "unwrap",
]  # fmt: skip

# With so many, the midpoint rule gives I0 to float64's precision up to where that overflows.
_BESSEL_NODES = 128


def _check_signals(*signals: Array) -> None:
    for x in signals:
        if x.ndim != 1 or x.size == 0:
            raise ValueError(f"a signal must be a vector with elements, and not of shape {x.shape}")


def _slid(signal: Array, window: Array, mode: str) -> Array:
    """The sum of products at each place of a window that is no longer than the signal."""
    n = window.size
    paddings = {"valid": (0, 0), "same": (n // 2, (n - 1) // 2), "full": (n - 1, n - 1)}
    if mode not in paddings:
        raise ValueError(f'mode must be "valid", "same" or "full", and not {mode!r}')
    return apply("conv", signal[None, None], window[None, None], padding=paddings[mode])[0, 0]


def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Array:
    """The convolution of two vectors: all of it, as much as the longer has, or the valid part."""
    x, y = at_least(1, (a, v))
    _check_signals(x, y)
    return _slid(x, y[::-1], mode) if x.size >= y.size else _slid(y, x[::-1], mode)


def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Array:
    """sum(a[n + k] * conj(v[n])) for each shift k, with the modes of `convolve`."""
    x, y = as_arrays(a, v)
    _check_signals(x, y)
    y = apply("conj", y) if y.dtype.kind == "c" else y
    return _slid(x, y, mode) if x.size >= y.size else _slid(y, x, mode)[::-1].copy()


def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The phase of each complex number, in radians or degrees."""
    x = as_array(z)
    parts = (apply("imag", x), apply("real", x)) if x.dtype.kind == "c" else (0, x)
    phase = apply("atan2", *parts)
    return phase * (180 / math.pi) if deg else phase


def unwrap(
    p: ArrayLike, discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi
) -> Array:
    """p with whole periods added, so that no jump along an axis is above discont or half of one."""
    x = as_array(p)
    axis = normalize_axis_index(axis, x.ndim)
    jumps = differences(x, axis)
    dtype = result_type(jumps, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (jumps + half) % period - half
    if dtype.kind not in "iu" or period % 2 == 0:  # Half a period keeps its direction.
        wrapped = apply("where", (wrapped == -half) & (jumps > 0), half, wrapped)
    is_small = abs(jumps) < (period / 2 if discont is None else discont)
    shifts = apply("cumulative_sum", apply("where", is_small, 0, wrapped - jumps), axis=axis)
    parts = along(x, axis, None, 1), along(x, axis, 1, None) + shifts
    return joined([cast(part, dtype) for part in parts], axis)


def sinc(x: ArrayLike) -> Array:
    """sin(pi * x) / (pi * x), and 1 at 0."""
    turned = math.pi * as_array(x)
    return apply("where", turned == 0, 1, apply("sin", turned) / turned)


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    given = as_inexact(as_array(x))
    if given.dtype.kind == "c":
        raise TypeError("i0 takes no complex numbers")
    # It is exp(x) times the mean of exp(-2 x sin(t)^2) over a quarter turn.
    size = abs(cast(given, np.float64))
    angles = (counting(_BESSEL_NODES, size.device) + 0.5) * (math.pi / 2 / _BESSEL_NODES)
    terms = apply("exp", size[..., None] * (-2 * apply("sin", angles) ** 2))
    return asarray(apply("exp", size) * terms.mean(axis=-1), dtype=given.dtype)


def _from_edge_to_edge(count: int) -> Array:
    """Points from -1 to 1. A window of one point has only its middle."""
    return (2 * counting(count, None) - (count - 1)) / max(count - 1, 1)


def _cosines(count: int, *weights: float) -> Array:
    if count <= 1:
        return ones(max(count, 0))
    angles = math.pi * _from_edge_to_edge(count)
    return as_array(sum(each * apply("cos", k * angles) for k, each in enumerate(weights)))


def hanning(M: int) -> Array:
    """The Hann window of M points."""
    return _cosines(M, 0.5, 0.5)


def hamming(M: int) -> Array:
    """The Hamming window of M points."""
    return _cosines(M, 0.54, 0.46)


def blackman(M: int) -> Array:
    """The Blackman window of M points."""
    return _cosines(M, 0.42, 0.5, 0.08)


def bartlett(M: int) -> Array:
    """The triangular window of M points."""
    return 1 - abs(_from_edge_to_edge(M))


def kaiser(M: int, beta: float) -> Array:
    """The Kaiser window of M points, which is the narrower the larger beta is."""
    return i0(beta * apply("sqrt", 1 - _from_edge_to_edge(M) ** 2)) / i0(beta * 1.0)
