"""Functions of one element at a time."""

import math
from typing import Any, Literal, overload

from numpy.typing import DTypeLike

from ._array import Array, ArrayLike, apply, apply_unary, part
from ._creation import asarray
from ._out import deliver
from ._sorting import nonzero
from ._ufuncs import Binary, Unary

__all__ = [
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "cast", "cbrt", "ceil", "clip", "conj", "copysign", "cos", "cosh", "digamma", "divide", "equal",
    "erf", "erfc", "erfinv", "exp", "exp2", "expm1", "floor", "floor_divide", "fmod", "gelu",
    "greater", "greater_equal", "hypot", "imag", "isfinite", "isinf", "isnan", "less", "less_equal",
    "lgamma", "log", "log10", "log1p", "log2", "logaddexp", "logical_and", "logical_not",
    "logical_or", "logical_xor", "make_complex", "maximum", "minimum", "multiply", "negative",
    "nextafter", "not_equal", "positive", "pow", "real", "reciprocal", "relu", "remainder", "round",
    "rsqrt", "sigmoid", "sign", "signbit", "silu", "sin", "sinh", "sqrt", "square", "subtract",
    "tan", "tanh", "trunc", "where",
]  # fmt: skip

abs = Unary("abs")
acos = Unary("acos")
acosh = Unary("acosh")
asin = Unary("asin")
asinh = Unary("asinh")
atan = Unary("atan")
atanh = Unary("atanh")
bitwise_invert = Unary("bitwise_invert")
cbrt = Unary("cbrt")
ceil = Unary("ceil")
conj = Unary("conj")
cos = Unary("cos")
cosh = Unary("cosh")
digamma = Unary("digamma")
erf = Unary("erf")
erfc = Unary("erfc")
erfinv = Unary("erfinv")
exp = Unary("exp")
exp2 = Unary("exp2")
expm1 = Unary("expm1")
floor = Unary("floor")
isfinite = Unary("isfinite")
isinf = Unary("isinf")
isnan = Unary("isnan")
lgamma = Unary("lgamma")
log = Unary("log")
log10 = Unary("log10")
log1p = Unary("log1p")
log2 = Unary("log2")
logical_not = Unary("logical_not")
negative = Unary("negative")
positive = Unary("positive")
reciprocal = Unary("reciprocal")
relu = Unary("relu")
rsqrt = Unary("rsqrt")
sigmoid = Unary("sigmoid")
sign = Unary("sign")
signbit = Unary("signbit")
silu = Unary("silu")
sin = Unary("sin")
sinh = Unary("sinh")
sqrt = Unary("sqrt")
square = Unary("square")
tan = Unary("tan")
tanh = Unary("tanh")
trunc = Unary("trunc")

add = Binary("add", identity=0)
atan2 = Binary("atan2")
bitwise_and = Binary("bitwise_and", identity=-1)
bitwise_left_shift = Binary("bitwise_left_shift")
bitwise_or = Binary("bitwise_or", identity=0)
bitwise_right_shift = Binary("bitwise_right_shift")
bitwise_xor = Binary("bitwise_xor", identity=0)
copysign = Binary("copysign")
divide = Binary("divide")
equal = Binary("equal")
floor_divide = Binary("floor_divide")
fmod = Binary("fmod")
greater = Binary("greater")
greater_equal = Binary("greater_equal")
hypot = Binary("hypot", identity=0)
less = Binary("less")
less_equal = Binary("less_equal")
logaddexp = Binary("logaddexp", identity=-math.inf)
logical_and = Binary("logical_and", identity=True)
logical_or = Binary("logical_or", identity=False)
logical_xor = Binary("logical_xor", identity=False)
make_complex = Binary("make_complex")
maximum = Binary("maximum", is_associative=True)
minimum = Binary("minimum", is_associative=True)
multiply = Binary("multiply", identity=1)
nextafter = Binary("nextafter")
not_equal = Binary("not_equal")
pow = Binary("pow")
remainder = Binary("remainder")
subtract = Binary("subtract")


def real(val: ArrayLike) -> Array:
    """The real part of each element, as a view."""
    return part("real", val)


def imag(val: ArrayLike) -> Array:
    """The imaginary part of each element, as a view."""
    return part("imag", val)


def round(x: ArrayLike, /, decimals: int = 0, out: Any = None) -> Array:
    """x to so many decimal places, with ties going to the even neighbour."""
    if decimals == 0:
        return deliver(apply_unary("round", x), out)
    given, scale = x if isinstance(x, Array) else asarray(x)[()], 10.0 ** math.fabs(decimals)
    if decimals > 0 and given.dtype.kind in "biu":
        return deliver(given.copy(), out)
    rounded = round(given * scale) / scale if decimals > 0 else round(given / scale) * scale
    return deliver(rounded.astype(given.dtype, copy=False), out)


def clip(
    x: ArrayLike,
    /,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    out: Any = None,
    *,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
) -> Array:
    """x limited to the bounds, in its own dtype unless it is an integer and they are not."""
    bounds = a_min if min is None else min, a_max if max is None else max
    return deliver(apply("clip", x, *bounds), out)


@overload
def where(condition: ArrayLike, /) -> tuple[Array, ...]: ...
@overload
def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Array: ...
def where(condition: Any, x1: Any = None, x2: Any = None, /) -> Any:
    """x1 where the condition is nonzero, else x2. Without those, the same as nonzero."""
    return nonzero(condition) if x1 is x2 is None else apply("where", condition, x1, x2)


def gelu(x: ArrayLike, /, *, approximate: Literal["none", "tanh"] = "none") -> Array:
    """x times the normal distribution function of x."""
    return apply("gelu", x, approximate=approximate)


def cast(x: ArrayLike, /, dtype: DTypeLike) -> Array:
    """x in another dtype."""
    return apply("cast", x, dtype=dtype)
