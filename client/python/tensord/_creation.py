"""Functions that make arrays."""

import math
from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import DTypeLike

from . import _dispatch
from ._array import Array, ArrayLike, apply, apply_many
from ._dtypes import KIND_RANK, as_dtype, truncated
from ._export import DLPACK_HOST
from ._holder import as_numpy, as_operand, holds_arrays
from ._values import Device
from ._wire import INT64_MAX, INT64_MIN

__all__ = [
    "arange", "asarray", "astype", "empty", "empty_like", "eye", "from_dlpack", "full", "full_like",
    "linspace", "meshgrid", "ones", "ones_like", "to_device", "zeros", "zeros_like",
]  # fmt: skip

_Shape = int | Sequence[int]
_Device = Device | str | None


def _make(op: str, device: _Device, order: str = "C", **attributes: object) -> Array:
    (value,) = _dispatch.record(op, [], attributes, device=_dispatch.find_device(device))
    made = Array(_dispatch.finish(value))
    return made.copy("F") if order == "F" else made


def _like(x: Any, dtype: DTypeLike | None, shape: _Shape | None, device: _Device) -> dict[str, Any]:
    like = x if isinstance(x, Array) else asarray(x) if holds_arrays(x) else as_numpy(x)
    return {
        "shape": like.shape if shape is None else shape,
        "dtype": like.dtype if dtype is None else dtype,
        "device": _dispatch.find_device(device, like.device if isinstance(like, Array) else None),
    }


def _converted(x: Array, dtype: DTypeLike | None, device: _Device, copy: bool | None) -> Array:
    result = x if device is None else x.to_device(device)
    result = result if dtype is None else result.astype(dtype, copy=False)
    return x.copy() if copy and result is x else result


def asarray(
    obj: Any,
    /,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    device: _Device = None,
    copy: bool | None = None,
) -> Array:
    """An array on the server, from one of ours or from anything that NumPy takes."""
    if order in ("C", "F"):
        x = asarray(obj, dtype, device=device, copy=copy)
        if copy is False and not x.flags[order]:
            raise ValueError("another order takes a copy")
        return x if x.flags[order] else x.copy(order)
    if isinstance(obj, Array):
        result = _converted(obj, dtype, device, copy)
        if copy is False and result is not obj:
            raise ValueError("another dtype or device takes a copy")
        if copy is False or not result._is_scalar:
            return result
        return Array(result._value)  # A scalar becomes an array.
    if copy is False:
        raise ValueError("an array cannot reach the server without a copy")
    if holds_arrays(obj):
        return _converted(Array(_dispatch.run("identity", as_operand(obj))), dtype, device, None)
    # Python's numbers are read as `dtype`. Our own dtypes are cast by the server's rules.
    is_typed = getattr(obj, "dtype", None) in KIND_RANK
    local = as_numpy(obj, None if dtype is None or is_typed else as_dtype(dtype))
    target = _dispatch.find_device(device)
    value = _dispatch.finish(target._session.upload(local, target))
    return _converted(Array(value), dtype, None, None)


def from_dlpack(x: object, /, *, device: _Device = None, copy: bool | None = None) -> Array:
    """Another library's array, by way of this process's memory."""
    if isinstance(x, Array):
        return asarray(x, device=device, copy=copy)
    if copy is False:
        raise BufferError("an array cannot reach the server without a copy")
    source: Any = x
    on_host = tuple(source.__dlpack_device__()) == DLPACK_HOST
    return asarray(np.from_dlpack(source, device=None if on_host else "cpu"), device=device)


def astype(x: Array, dtype: DTypeLike, /, *, copy: bool = True, device: _Device = None) -> Array:
    """x in another dtype."""
    return _converted(x if isinstance(x, Array) else asarray(x), as_dtype(dtype), device, copy)


def to_device(x: Array, device: Device | str, /) -> Array:
    """x on another device."""
    return asarray(x, device=device)


def arange(
    start: float | None = None,
    stop: float | None = None,
    step: float | None = 1,
    dtype: DTypeLike | None = None,
    *,
    device: _Device = None,
) -> Array:
    """ceil((stop - start) / step) numbers from start on. With only one, from 0 up to that."""
    return _make("arange", device, start=start, stop=stop, step=step, dtype=dtype)


@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = ...,
    endpoint: bool = ...,
    retstep: Literal[False] = ...,
    dtype: DTypeLike | None = ...,
    axis: int = ...,
    *,
    device: _Device = ...,
) -> Array: ...
@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = ...,
    endpoint: bool = ...,
    *,
    retstep: Literal[True],
    dtype: DTypeLike | None = ...,
    axis: int = ...,
    device: _Device = ...,
) -> tuple[Array, Any]: ...
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: _Device = None,
) -> Any:
    """num evenly spaced numbers from start to stop, and with retstep the distance between two."""
    steps = num - bool(endpoint)
    if all(isinstance(x, int | float | complex | np.number) for x in (start, stop)):
        bounds = {"start": start, "stop": stop, "num": num, "endpoint": bool(endpoint)}
        spaced, distance = _make("linspace", device, dtype=dtype, **bounds), stop - start
    else:
        first, last = apply("multiply", start, 1.0), apply("multiply", stop, 1.0)
        distance = last - first
        index = arange(num, device=distance.device)[(..., *[None] * distance.ndim)]
        spaced = index.astype(distance.dtype) * (distance / max(steps, 1)) + first
        spaced = apply("where", index == max(steps, 1), last, spaced)
        if dtype is not None and as_dtype(dtype).kind in "iu":
            spaced = apply("floor", spaced)
        spaced = _converted(
            apply("moveaxis", spaced, source=0, destination=axis), dtype, device, None
        )
    return (spaced, distance / steps if steps > 0 else math.nan) if retstep else spaced


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: _Device = None,
) -> Array:
    """A matrix of N rows and M columns of zeros, with ones on the diagonal k."""
    k = min(max(k, INT64_MIN), INT64_MAX)
    return _make("eye", device, order, n_rows=N, n_cols=M, k=k, dtype=dtype)


def full(
    shape: _Shape,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: _Device = None,
) -> Array:
    """fill_value at every place."""
    if isinstance(fill_value, Array | np.ndarray | list | tuple):
        pattern = asarray(fill_value, dtype, device=device)._value
        (spread,) = _dispatch.record("broadcast_to", [pattern], {"shape": shape})
        return Array(spread).copy(order)
    dtype = getattr(fill_value, "dtype", None) if dtype is None else dtype
    return _make(
        "full", device, order, shape=shape, fill_value=truncated(fill_value, dtype), dtype=dtype
    )


def full_like(
    x: ArrayLike,
    /,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: _Shape | None = None,
    *,
    device: _Device = None,
) -> Array:
    """`full` with the shape of x, and by default its dtype and device."""
    return full(fill_value=fill_value, order=order, **_like(x, dtype, shape, device))


def empty(
    shape: _Shape, dtype: DTypeLike | None = None, order: str = "C", *, device: _Device = None
) -> Array:
    """The same as zeros."""
    return _make("empty", device, order, shape=shape, dtype=dtype)


def empty_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: _Shape | None = None,
    *,
    device: _Device = None,
) -> Array:
    """`empty` with the shape of x, and by default its dtype and device."""
    return empty(order=order, **_like(x, dtype, shape, device))


def zeros(
    shape: _Shape, dtype: DTypeLike | None = None, order: str = "C", *, device: _Device = None
) -> Array:
    """0 at every place."""
    return _make("zeros", device, order, shape=shape, dtype=dtype)


def zeros_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: _Shape | None = None,
    *,
    device: _Device = None,
) -> Array:
    """`zeros` with the shape of x, and by default its dtype and device."""
    return zeros(order=order, **_like(x, dtype, shape, device))


def ones(
    shape: _Shape, dtype: DTypeLike | None = None, order: str = "C", *, device: _Device = None
) -> Array:
    """1 at every place."""
    return _make("ones", device, order, shape=shape, dtype=dtype)


def ones_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: _Shape | None = None,
    *,
    device: _Device = None,
) -> Array:
    """`ones` with the shape of x, and by default its dtype and device."""
    return ones(order=order, **_like(x, dtype, shape, device))


def meshgrid(
    *arrays: ArrayLike,
    indexing: Literal["xy", "ij"] = "xy",
    sparse: bool = False,
    copy: bool = True,
) -> tuple[Array, ...]:
    """Each vector spread over the grid that all span, or if sparse only along its own axis."""
    grids = apply_many("meshgrid", len(arrays), *arrays, indexing=indexing)
    if not sparse:
        return grids
    axes = list(range(len(arrays)))
    axes[:2] = axes[:2][::-1] if indexing == "xy" else axes[:2]
    lines = ([-1 if axis == own else 1 for axis in range(len(axes))] for own in axes)
    return tuple(
        asarray(x, copy=copy or None).reshape(line) for x, line in zip(arrays, lines, strict=True)
    )
