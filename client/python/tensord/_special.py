"""The functions that take floats apart, and put them together."""

from ._array import Array, ArrayLike, apply, apply_many
from ._out import written

__all__ = ["frexp", "ldexp"]


def frexp(
    x: ArrayLike,
    out1: Array | None = None,
    out2: Array | None = None,
    /,
    out: tuple[Array | None, Array | None] = (None, None),
) -> tuple[Array, Array]:
    """The mantissa, of a size from 0.5 up to 1, and the int32 exponent that ldexp makes x of."""
    mantissa, exponent = apply_many("frexp", 2, x)
    first, second = out if out1 is None and out2 is None else (out1, out2)
    return written(mantissa, first), written(exponent, second)


def ldexp(x1: ArrayLike, x2: ArrayLike, /, out: Array | tuple[Array] | None = None) -> Array:
    """x1 * 2 ** x2, for integers x2."""
    return written(apply("ldexp", x1, x2), out)
