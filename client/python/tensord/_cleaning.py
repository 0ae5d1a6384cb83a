"""NumPy's functions that tidy elements up, or pack them."""

import math
import operator

import numpy as np

from ._arguments import (
    along,
    as_array,
    counting,
    device_of,
    flat_or_along,
    joined,
    on_axis,
    scalar_if_0d,
)
from ._array import Array, ArrayLike, apply
from ._creation import asarray, zeros
from ._dtypes import finfo
from ._manipulation import reshape
from ._out import written

__all__ = ["nan_to_num", "packbits", "real_if_close", "unpackbits"]


def nan_to_num(
    x: ArrayLike,
    copy: bool | None = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    """x with numbers in place of NaN and the infinities; by default 0 and the largest floats."""
    array = as_array(x, device=device_of(nan, posinf, neginf))
    is_array = isinstance(x, np.ndarray) or (x is array and not array._is_scalar)
    if copy is False and not is_array:
        raise ValueError("only an array can be changed in place; pass copy=None to allow a copy")
    if array.dtype.kind in "biu":
        return scalar_if_0d(array.copy() if copy else array)

    def replaced(part: Array) -> Array:
        largest, result = float(finfo(part.dtype).max), part
        for is_special, given, default in (
            (part != part, nan, 0.0),
            (part == math.inf, posinf, largest),
            (part == -math.inf, neginf, -largest),
        ):
            number = as_array(default if given is None else given, part.dtype, part.device)
            result = apply("where", is_special, number, result)
        return result

    if array.dtype.kind == "c":
        real, imag = replaced(apply("real", array)), replaced(apply("imag", array))
        result = apply("make_complex", real, imag)
    else:
        result = replaced(array)
    if copy or not is_array:
        return result
    written(result, x)
    return scalar_if_0d(array) if x is array else result


def real_if_close(a: ArrayLike, tol: float = 100) -> Array:
    """The real part if all imaginary parts are below tol, which counts epsilons if it is over 1."""
    x = asarray(as_array(a))
    if x.dtype.kind != "c":
        return x
    bound = tol * float(finfo(x.dtype).eps) if tol > 1 else tol
    return x.real if (abs(apply("imag", x)) < bound).all() else x


def _shifts(x: Array, axis: int, bitorder: str) -> Array:
    """Of each bit of a byte, along a new axis after `axis`."""
    if bitorder not in ("big", "little"):
        raise ValueError(f'bitorder must be "big" or "little", and not {bitorder!r}')
    places = counting(8, x.device).astype(np.uint8)
    return on_axis(7 - places if bitorder == "big" else places, axis + 1, x.ndim + 1)


def _with_extents(x: Array, axis: int, *extents: int) -> tuple[int, ...]:
    return (*x.shape[:axis], *extents, *x.shape[axis + 1 :])


def _cut_or_padded(x: Array, axis: int, extent: int) -> Array:
    if extent <= x.shape[axis]:
        return along(x, axis, 0, extent)
    rest = _with_extents(x, axis, extent - x.shape[axis])
    return joined([x, zeros(rest, dtype=x.dtype, device=x.device)], axis)


def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: str = "big") -> Array:
    """Each eight elements along an axis as a uint8, which has a bit set for each nonzero one."""
    x, axis = flat_or_along(as_array(a), axis)
    if x.dtype.kind not in "biu":
        raise TypeError(f"packbits takes bools or integers, and not {x.dtype}")
    count = -(-x.shape[axis] // 8)
    bits = reshape(_cut_or_padded(x != 0, axis, 8 * count), _with_extents(x, axis, count, 8))
    return apply("sum", bits << _shifts(x, axis, bitorder), axis=axis + 1, dtype=np.uint8)


def unpackbits(
    a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    """The bits of each uint8 along an axis. count keeps so many, or if negative drops them."""
    x, axis = flat_or_along(as_array(a), axis)
    if x.dtype != np.uint8:
        raise TypeError(f"unpackbits takes uint8, and not {x.dtype}")
    total = 8 * x.shape[axis]
    kept = total if count is None else operator.index(count) + total * (count < 0)
    if kept < 0:
        raise ValueError(f"count is {count}, and there are only {total} bits")
    bits = apply("expand_dims", x, axis=axis + 1) >> _shifts(x, axis, bitorder) & 1
    return _cut_or_padded(reshape(bits, _with_extents(x, axis, total)), axis, kept)
