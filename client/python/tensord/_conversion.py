"""NumPy's ways to make an array of what a program has."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._arguments import (
    as_array,
    as_order,
    device_like,
    device_of,
    is_view,
    with_rank,
)
from ._array import Array, apply
from ._creation import asarray
from ._dispatch import find_device
from ._dtypes import as_dtype
from ._predicates import isfortran
from ._values import Device

__all__ = [
    "array", "asanyarray", "asarray_chkfinite", "ascontiguousarray", "asfortranarray", "fromiter",
    "require",
]  # fmt: skip

_REQUIREMENTS = {
    **dict.fromkeys(("C", "C_CONTIGUOUS", "CONTIGUOUS"), "C"),
    **dict.fromkeys(("F", "F_CONTIGUOUS", "FORTRAN"), "F"),
    **dict.fromkeys(("W", "WRITEABLE"), "W"),
    **dict.fromkeys(("O", "OWNDATA"), "O"),
    # Every array meets these.
    **dict.fromkeys(("A", "ALIGNED", "E", "ENSUREARRAY"), ""),
}


def _converted(
    given: Any, dtype: DTypeLike | None, order: str | None, copy: bool | None, device: Device | None
) -> Array:
    """Column-major order is a transposed view of the transposed copy."""
    x, order = asarray(as_array(given, dtype, device), device=device), as_order(order, "K")
    if order == "A" and isinstance(given, Array | np.ndarray) and isfortran(given):
        order = "F"
    is_misplaced = order in "CF" and not x.flags[order]
    if copy is False and (is_misplaced or x is not given):
        raise ValueError("this conversion takes a copy; pass copy=None to allow one")
    if is_misplaced or (copy and x is given):
        return x.T.copy().T if order == "F" else x.copy()
    return x


def array(
    object: Any,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int = 0,
    like: Array | None = None,
) -> Array:
    """A new array on the server, from anything that NumPy takes or from lists of our arrays."""
    x = with_rank(_converted(object, dtype, order, copy, device_like(like)), ndmin)
    if ndmax and x.ndim > ndmax:
        raise ValueError(f"the array has {x.ndim} axes, and ndmax is {ndmax}")
    return x


def asanyarray(
    a: Any,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    device: Device | str | None = None,
    copy: bool | None = None,
    like: Array | None = None,
) -> Array:
    """`array`, which copies one of ours only if it must."""
    near = device_like(like)
    target = near if device is None else find_device(device, near or device_of(a))
    return _converted(a, dtype, order, copy, target)


def ascontiguousarray(
    a: Any, dtype: DTypeLike | None = None, *, like: Array | None = None
) -> Array:
    """An array in row-major order, with at least one axis."""
    return array(a, dtype, copy=None, order="C", ndmin=1, like=like)


def asfortranarray(a: Any, dtype: DTypeLike | None = None, *, like: Array | None = None) -> Array:
    """An array in column-major order, with at least one axis."""
    return array(a, dtype, copy=None, order="F", ndmin=1, like=like)


def asarray_chkfinite(a: Any, dtype: DTypeLike | None = None, order: str | None = None) -> Array:
    """`asarray`, which waits to refuse infinities and NaNs."""
    x = asanyarray(a, dtype, order)
    if x.dtype.kind not in "biu" and not apply("isfinite", x).all():
        raise ValueError("array must not contain infs or NaNs")
    return x


def require(
    a: Any,
    dtype: DTypeLike | None = None,
    requirements: Iterable[str] | None = None,
    *,
    like: Array | None = None,
) -> Array:
    """An array that is copied if it lacks one of NumPy's flags, such as "C", "W" or "O"."""
    needs = {_REQUIREMENTS[each.upper()] for each in requirements or ()}
    if needs >= {"C", "F"}:
        raise ValueError('an array cannot be required to have both "C" and "F" order')
    order = min(needs & {"C", "F"}, default="A")
    x = asanyarray(a, dtype, order, like=like)
    lacks_one = ("O" in needs and is_view(x)) or ("W" in needs and not x.flags.writeable)
    return array(x, order=order) if lacks_one and x is a else x


def fromiter(
    iter: Iterable[Any], dtype: DTypeLike, count: int = -1, *, like: Array | None = None
) -> Array:
    """The first `count` items, or all, along a new first axis."""
    items = list(itertools.islice(iter, count if count >= 0 else None))
    if len(items) < count:
        raise ValueError(f"the iterator has {len(items)} items, and count is {count}")
    item = np.dtype(dtype)  # It may have a shape.
    if device_of(items) is None:
        return array(np.fromiter(items, item), like=like)
    x = array(items, as_dtype(item.base), like=like)
    if x.shape[1:] != item.shape:
        raise ValueError(f"the items have shape {x.shape[1:]}, and the dtype has {item.shape}")
    return x
