"""Functions that make arrays."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from . import _dispatch
from ._array import DLPACK_HOST, Array, apply_many, as_numpy
from ._dtypes import KIND_RANK, as_dtype
from ._values import Device
from ._wire import INT64_MAX, INT64_MIN, Scalar

__all__ = [
    "arange", "asarray", "astype", "empty", "empty_like", "eye", "from_dlpack", "full",
    "full_like", "linspace", "meshgrid", "ones", "ones_like", "random_normal", "random_uniform",
    "to_device", "zeros", "zeros_like",
]  # fmt: skip

_Shape = int | Sequence[int]
_Device = Device | str | None


def _make(op: str, device: _Device, **attributes: object) -> Array:
    (value,) = _dispatch.record(op, [], attributes, device=_dispatch.find_device(device))
    return Array(_dispatch.finish(value))


def _like(x: Array, dtype: DTypeLike | None, device: _Device) -> dict[str, Any]:
    device = _dispatch.find_device(device, x.device if isinstance(x, Array) else None)
    like = x if isinstance(x, Array) else as_numpy(x)
    return {"shape": like.shape, "dtype": like.dtype if dtype is None else dtype, "device": device}


def _converted(x: Array, dtype: DTypeLike | None, device: _Device, copy: bool | None) -> Array:
    result = x if device is None else x.to_device(device)
    result = result if dtype is None else result.astype(dtype, copy=False)
    return x.copy() if copy and result is x else result


def asarray(
    obj: Any, /, *, dtype: DTypeLike | None = None, device: _Device = None, copy: bool | None = None
) -> Array:
    """An array on the server, from one of ours or from anything that NumPy takes."""
    if isinstance(obj, Array):
        result = _converted(obj, dtype, device, copy)
        if copy is False and result is not obj:
            raise ValueError("another dtype or device takes a copy")
        if copy is False or not result._is_scalar:
            return result
        return Array(result._value)  # A scalar becomes an array.
    if copy is False:
        raise ValueError("an array cannot reach the server without a copy")
    if type(obj) in (list, tuple) and obj and all(isinstance(x, Array) for x in obj):
        stacked = Array(_dispatch.run("stack", *(x._value for x in obj)))
        return _converted(stacked, dtype, device, None)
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
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: _Device = None,
) -> Array:
    """ceil((stop - start) / step) numbers from start on. With only the first, from 0 up to that."""
    return _make("arange", device, start=start, stop=stop, step=step, dtype=dtype)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: _Device = None,
    endpoint: bool = True,
) -> Array:
    """num evenly spaced numbers from start to stop."""
    return _make(
        "linspace", device, start=start, stop=stop, num=num, dtype=dtype, endpoint=endpoint
    )


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: _Device = None,
) -> Array:
    """A matrix of zeros with ones on the diagonal k."""
    k = min(max(k, INT64_MIN), INT64_MAX)
    return _make("eye", device, n_rows=n_rows, n_cols=n_cols, k=k, dtype=dtype)


def full(
    shape: _Shape,
    fill_value: Scalar | np.generic | Array,
    *,
    dtype: DTypeLike | None = None,
    device: _Device = None,
) -> Array:
    """fill_value at every place."""
    if isinstance(fill_value, Array):  # It stays on the server.
        element = _converted(fill_value, dtype, device, None)._value
        return Array(
            _dispatch.run("copy", _dispatch.record("broadcast_to", [element], {"shape": shape})[0])
        )
    dtype = getattr(fill_value, "dtype", None) if dtype is None else dtype
    return _make("full", device, shape=shape, fill_value=fill_value, dtype=dtype)


def full_like(
    x: Array,
    /,
    fill_value: Scalar | np.generic | Array,
    *,
    dtype: DTypeLike | None = None,
    device: _Device = None,
) -> Array:
    """`full` with the shape of x, and by default its dtype and device."""
    return full(fill_value=fill_value, **_like(x, dtype, device))


def empty(shape: _Shape, *, dtype: DTypeLike | None = None, device: _Device = None) -> Array:
    """The same as zeros."""
    return _make("empty", device, shape=shape, dtype=dtype)


def empty_like(x: Array, /, *, dtype: DTypeLike | None = None, device: _Device = None) -> Array:
    """`empty` with the shape of x, and by default its dtype and device."""
    return empty(**_like(x, dtype, device))


def zeros(shape: _Shape, *, dtype: DTypeLike | None = None, device: _Device = None) -> Array:
    """0 at every place."""
    return _make("zeros", device, shape=shape, dtype=dtype)


def zeros_like(x: Array, /, *, dtype: DTypeLike | None = None, device: _Device = None) -> Array:
    """`zeros` with the shape of x, and by default its dtype and device."""
    return zeros(**_like(x, dtype, device))


def ones(shape: _Shape, *, dtype: DTypeLike | None = None, device: _Device = None) -> Array:
    """1 at every place."""
    return _make("ones", device, shape=shape, dtype=dtype)


def ones_like(x: Array, /, *, dtype: DTypeLike | None = None, device: _Device = None) -> Array:
    """`ones` with the shape of x, and by default its dtype and device."""
    return ones(**_like(x, dtype, device))


def random_uniform(
    shape: _Shape, *, seed: int, dtype: DTypeLike | None = None, device: _Device = None
) -> Array:
    """Numbers from 0 up to 1, the same for one seed on every device."""
    return _make("random_uniform", device, shape=shape, seed=seed, dtype=dtype)


def random_normal(
    shape: _Shape, *, seed: int, dtype: DTypeLike | None = None, device: _Device = None
) -> Array:
    """Numbers from the normal distribution with mean 0 and variance 1."""
    return _make("random_normal", device, shape=shape, seed=seed, dtype=dtype)


def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    """Each vector spread over the grid that all span."""
    return apply_many("meshgrid", len(arrays), *arrays, indexing=indexing)
