"""NumPy's other ufuncs, as formulas, and its names for those that the standard has renamed."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _elementwise as ops
from ._array import Array, ArrayLike
from ._creation import asarray
from ._inspection import result_type
from ._out import deliver
from ._ufuncs import Binary, Unary, ufunc
from ._wire import PYTHON_NUMBERS

__all__ = [
    "absolute", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "around",
    "bitwise_not", "conjugate", "deg2rad", "degrees", "divmod", "fabs", "fix", "float_power",
    "fmax", "fmin", "gcd", "heaviside", "invert", "lcm", "left_shift", "logaddexp2", "mod", "modf",
    "power", "rad2deg", "radians", "right_shift", "rint", "spacing", "true_divide", "ufunc",
]  # fmt: skip

absolute, conjugate, around, power = ops.abs, ops.conj, ops.round, ops.pow
arccos, arcsin, arctan, arctan2 = ops.acos, ops.asin, ops.atan, ops.atan2
arccosh, arcsinh, arctanh = ops.acosh, ops.asinh, ops.atanh
bitwise_not = invert = ops.bitwise_invert
left_shift, right_shift = ops.bitwise_left_shift, ops.bitwise_right_shift
mod, true_divide, fix = ops.remainder, ops.divide, ops.trunc


def _unary(formula: Callable[[Any], Array]) -> Unary:
    return Unary(formula.__name__, formula)


def _binary(**traits: Any) -> Callable[[Callable[[Any, Any], Array]], Binary]:
    return lambda formula: Binary(formula.__name__, formula, **traits)


def _array(x: Any) -> Array:
    return x if isinstance(x, Array) else asarray(x)[()]


def _weak_or_array(x: Any) -> Any:
    return x if type(x) in PYTHON_NUMBERS else _array(x)


def _inexact(x: Any) -> Array:
    """An integer becomes the narrowest float that holds it."""
    given = _array(x)
    return given.astype(np.promote_types(given.dtype, "e")) if given.dtype.kind in "biu" else given


@_unary
def fabs(x: Any) -> Array:
    """The absolute value, as a float."""
    return ops.copysign(_inexact(x), 1)


@_unary
def rint(x: Any) -> Array:
    """The nearest whole number, as a float."""
    return ops.round(_inexact(x))


@_unary
def deg2rad(x: Any) -> Array:
    """From degrees to radians."""
    return _inexact(x) * (math.pi / 180)


@_unary
def rad2deg(x: Any) -> Array:
    """From radians to degrees."""
    return _inexact(x) * (180 / math.pi)


radians, degrees = deg2rad, rad2deg


@_unary
def spacing(x: Any) -> Array:
    """The distance to the next float away from zero."""
    given = _inexact(x)
    away = ops.where(given < 0, ops.nextafter(given, -math.inf), ops.nextafter(given, math.inf))
    return away - given


@_binary(is_associative=True)
def fmax(x1: Any, x2: Any) -> Array:
    """The larger, where a NaN loses to a number."""
    return ops.where(ops.greater_equal(x1, x2) | ops.isnan(x2), x1, x2)


@_binary(is_associative=True)
def fmin(x1: Any, x2: Any) -> Array:
    """The smaller, where a NaN loses to a number."""
    return ops.where(ops.less_equal(x1, x2) | ops.isnan(x2), x1, x2)


@_binary()
def heaviside(x1: Any, x2: Any) -> Array:
    """0 below zero, x2 at zero, and 1 above."""
    given = _inexact(x1)
    return ops.where(given == 0, x2, ops.maximum(ops.sign(given), 0))


@_binary()
def float_power(x1: Any, x2: Any) -> Array:
    """The power, in double precision."""
    base = _array(x1)
    return ops.pow(base.astype(np.promote_types(base.dtype, "d"), copy=False), x2)


@_binary(identity=-math.inf)
def logaddexp2(x1: Any, x2: Any) -> Array:
    """log2(2 ** x1 + 2 ** x2), without overflow."""
    larger, smaller = _inexact(ops.maximum(x1, x2)), _inexact(ops.minimum(x1, x2))
    rest = ops.log1p(ops.exp2(smaller - larger)) / math.log(2)
    return larger + ops.where(larger == smaller, 1, rest)


@_binary(identity=0)
def gcd(x1: Any, x2: Any) -> Array:
    """The greatest common divisor."""
    dtype = result_type(*map(_weak_or_array, (x1, x2)))
    if np.dtype(dtype).kind not in "iu":
        raise TypeError(f"gcd takes integers, and not {dtype}")
    a, b = (abs(_array(x).astype(dtype)) for x in (x1, x2))
    # Euclid's method takes at most 1.45 steps for each bit.
    for _ in range(12 * a.itemsize):
        a, b = ops.where(b == 0, a, b), a % b
    return abs(a)


@_binary()
def lcm(x1: Any, x2: Any) -> Array:
    """The least common multiple."""
    return ops.abs(ops.floor_divide(x1, gcd(x1, x2)) * x2)


def divmod(x1: ArrayLike, x2: ArrayLike, /, *, out: Any = (None, None)) -> tuple[Array, Array]:
    """floor_divide and remainder."""
    quotient, rest = ops.floor_divide(x1, x2), ops.remainder(x1, x2)
    return deliver(quotient, out[0]), deliver(rest, out[1])


def modf(x: ArrayLike, /, *, out: Any = (None, None)) -> tuple[Array, Array]:
    """The fraction and the whole part, each with the sign of x."""
    given = _inexact(x)
    whole = ops.trunc(given)
    fraction = ops.copysign(ops.where(ops.isinf(given), 0, given - whole), given)
    return deliver(fraction, out[0]), deliver(whole, out[1])
