"""NumPy's questions about arrays and their elements."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ._arguments import as_array, as_arrays, as_inexact, as_operands, device_of
from ._array import Array, ArrayLike, apply
from ._out import written
from ._wire import Shape

__all__ = [
    "allclose", "array_equal", "array_equiv", "common_type", "isclose", "iscomplex",
    "iscomplexobj", "isfortran", "isneginf", "isposinf", "isreal", "isrealobj", "isscalar",
    "may_share_memory", "ndim", "shape", "shares_memory", "size",
]  # fmt: skip

_BYTE = np.empty(1, np.uint8)


def ndim(a: Any) -> int:
    """The number of axes."""
    return np.ndim(a) if device_of(a) is None else as_array(a).ndim


def shape(a: Any) -> Shape:
    """The extent of each axis."""
    return np.shape(a) if device_of(a) is None else as_array(a).shape


def size(a: Any, axis: Any = None) -> int:
    """The number of elements, in all or along some axes."""
    extents = shape(a)
    axes = range(len(extents)) if axis is None else normalize_axis_tuple(axis, len(extents))
    return math.prod(extents[each] for each in axes)


def isscalar(element: object) -> bool:
    """Whether it is a number, a reduction or a single element. An array with no axes is not."""
    return element._is_scalar if isinstance(element, Array) else np.isscalar(element)


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex."""
    return np.iscomplexobj(x) if device_of(x) is None else as_array(x).dtype.kind == "c"


def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def common_type(*arrays: Any) -> Any:
    """The floating scalar type to which all promote, with integers as float64."""
    return np.common_type(*(np.empty(0, x.dtype) for x in arrays))


def isfortran(a: Array | NDArray[Any]) -> bool:
    """Whether the elements lie in column-major order, and not in row-major order as well."""
    if not isinstance(a, Array):
        return np.isfortran(a)
    return a.ndim > 1 and a.flags.f_contiguous and not a.flags.c_contiguous


def _footprint(x: Array) -> NDArray[Any]:
    """A byte for each element, at its place in the base. No memory is there to be read."""
    extents, strides, offset, _, shift = x._layout
    offset += 0 if shift is None else int(Array(shift))
    moving = [stride * (n > 1) for n, stride in zip(extents, strides, strict=True)]
    return as_strided(as_strided(_BYTE, (2,), (offset,))[1:], extents, moving)


def shares_memory(a: Any, b: Any, /, max_work: Any = -1) -> bool:
    """Whether the two have an element in common, so that a write to one can change the other."""
    if isinstance(a, Array) and isinstance(b, Array):
        overlap = np.may_share_memory if max_work == 0 else np.shares_memory
        have_one_base = a._view.storage is b._view.storage
        return have_one_base and overlap(_footprint(a), _footprint(b), max_work)
    return device_of(a, b) is None and np.shares_memory(a, b, max_work)


def may_share_memory(a: Any, b: Any, /, max_work: Any = 0) -> bool:
    """Whether the two span overlapping parts of one base."""
    for ours, theirs in (a, b), (b, a):
        # It may be numpy.asarray of ours, which a library must copy before it writes.
        if isinstance(ours, Array) and isinstance(theirs, np.ndarray):
            return not theirs.flags.writeable
    try:
        return shares_memory(a, b, max_work or 0)
    except np.exceptions.TooHardError:
        return True


def iscomplex(x: ArrayLike) -> Array:
    """Whether each element has an imaginary part."""
    return apply("imag", as_array(x)) != 0


def isreal(x: ArrayLike) -> Array:
    """Whether each element has no imaginary part."""
    return apply("imag", as_array(x)) == 0


def _equals_infinity(x: ArrayLike, infinity: float, out: Array | None) -> Array:
    array = as_array(x, device=device_of(out))
    if array.dtype.kind == "c":
        raise TypeError("a complex infinity has no sign; use isinf")
    return written(array == infinity, out)


def isposinf(x: ArrayLike, out: Array | None = None) -> Array:
    """Whether each element is positive infinity."""
    return _equals_infinity(x, math.inf, out)


def isneginf(x: ArrayLike, out: Array | None = None) -> Array:
    """Whether each element is negative infinity."""
    return _equals_infinity(x, -math.inf, out)


def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Array:
    """Whether abs(a - b) <= atol + rtol * abs(b) at each place, or both are the same infinity."""
    x, y, relative, absolute = as_operands(a, b, rtol, atol)
    y = as_inexact(y) if isinstance(y, Array) else y * 1.0 if isinstance(y, int) else y
    scale: Any = abs(y)
    close: Array = (abs(x - y) <= absolute + relative * scale) & (scale < math.inf) | (x == y)
    return close | (x != x) & (y != y) if equal_nan else close


def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> bool:
    """Whether `isclose` holds at every place."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """Whether the two have the same shape and equal elements."""
    if device_of(a1, a2) is None:
        return np.array_equal(a1, a2, equal_nan)
    if shape(a1) != shape(a2):
        return False
    x, y = as_arrays(a1, a2)
    return bool(((x == y) | (x != x) & (y != y) if equal_nan else x == y).all())


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    """Whether the two broadcast together, and then have equal elements."""
    x, y = as_arrays(a1, a2)
    extents = x.shape, y.shape
    try:
        np.broadcast_shapes(*extents)
    except ValueError:
        return False
    return bool((x == y).all())
