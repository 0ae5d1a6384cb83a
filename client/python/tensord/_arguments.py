"""The arguments of NumPy's functions, as arrays on one device."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike, NDArray

from ._array import Array, ArrayLike, apply, rearrange
from ._creation import arange, asarray
from ._dtypes import DType, bfloat16
from ._inspection import result_type
from ._manipulation import reshape
from ._values import Device
from ._wire import MAX_RANK, PYTHON_NUMBERS

# Indices stay where they are. Those on the host are checked at once, and need no wait.
Indices: TypeAlias = Array | NDArray[Any]


def device_of(*arguments: object) -> Device | None:
    """That of the first of our arrays, which may be inside lists and tuples."""
    for x in arguments:
        if isinstance(x, Array):
            return x.device
        if not isinstance(x, list | tuple) or PYTHON_NUMBERS.issuperset(map(type, x)):
            continue
        if (device := device_of(*x)) is not None:
            return device
    return None


def device_like(like: object) -> Device | None:
    """What `like=` asks for."""
    if like is not None and not isinstance(like, Array):
        raise TypeError(f"like must be a tensord array, and not a {type(like).__name__}")
    return device_of(like)


def joined(parts: Sequence[Array], axis: int = 0, op: str = "concat") -> Array:
    return apply(op, *parts, axis=axis)


def cast(x: Array, dtype: DTypeLike | None) -> Array:
    return x if dtype is None else x.astype(dtype, copy=False)


def as_array(x: Any, dtype: DTypeLike | None = None, device: Device | None = None) -> Array:
    """One of ours stays as it is, even a scalar. What is on the host goes to the device."""
    if isinstance(x, Array):
        return cast(x, dtype)
    if (holder := device_of(x)) is not None:
        return joined([as_array(each, dtype, holder) for each in x], op="stack")
    return asarray(x, dtype=dtype, device=device)


def on_server(x: Any, *near: object) -> Array:
    """On the device of the first of `near` that is one of ours, unless it is one itself."""
    return as_array(x, device=device_of(*near))


def as_arrays(*arguments: Any) -> list[Array]:
    device = device_of(*arguments)
    return [as_array(x, device=device) for x in arguments]


def as_operands(*arguments: Any) -> list[Any]:
    """Python's numbers stay weak, but one of the results is an array."""
    if PYTHON_NUMBERS.issuperset(map(type, arguments)):
        return [as_array(arguments[0]), *arguments[1:]]
    device = device_of(*arguments)
    return [x if type(x) in PYTHON_NUMBERS else as_array(x, device=device) for x in arguments]


def promoted(*arguments: Any, device: Device | None = None) -> list[Array]:
    """In their common dtype, for which Python's numbers are weak."""
    device = device_of(*arguments) or device
    given = [x if type(x) in PYTHON_NUMBERS else as_array(x, device=device) for x in arguments]
    dtype = result_type(*given)
    return [as_array(x, dtype, device) for x in given]


def as_inexact(x: Array) -> Array:
    return cast(x, np.float64) if x.dtype.kind in "biu" else x


def left_in_place(x: Any) -> Indices:
    """An array on the server if any of x is there, and otherwise NumPy's."""
    return np.asarray(x) if device_of(x) is None else as_array(x)


def as_indices(x: Any, error: type[Exception] = TypeError) -> Indices:
    indices = left_in_place(x)
    is_empty_list = isinstance(x, Sequence) and 0 in indices.shape
    if indices.dtype.kind not in "biu" and not is_empty_list:
        raise error(f"indices must be integers, and not {indices.dtype}")
    return indices.astype(np.int64, copy=False)


def fetched(x: Any) -> Any:
    """For NumPy's own function, which would hand one of our arrays back to us."""
    return np.asarray(x) if isinstance(x, Array) else x


def check_cast(source: DType, target: DType, casting: Any) -> None:
    """NumPy's rules, in which bfloat16 counts as a float16 with other values."""
    halves = [np.dtype(np.float16) if x == bfloat16 else x for x in (source, target)]
    narrows = source != target and halves[0] == halves[1]
    if not np.can_cast(np.float32 if narrows else halves[0], halves[1], casting):
        raise TypeError(f"cannot cast {source} to {target} by the rule {casting!r}")


def scalar_if_0d(x: Array) -> Array:
    return x if x.ndim or x._is_scalar else x[()]


def flat(x: Array) -> Array:
    """To be read only. A vector's length may stay unknown."""
    return x if x.ndim == 1 else reshape(x, (x.size,))


def flat_or_along(x: Array, axis: int | None) -> tuple[Array, int]:
    return (flat(x), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


def along(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    """x[start:stop] on an axis that is not negative."""
    return x[(*[slice(None)] * axis, slice(start, stop))]


def on_axis(vector: Array, axis: int, rank: int) -> Array:
    """A view with that many axes, of which all but one have extent 1."""
    return vector[(*[None] * axis, slice(None), *[None] * (rank - axis - 1))]


def with_rank(x: Array, rank: int) -> Array:
    """With leading axes of extent 1, if it has fewer."""
    return x if x.ndim >= rank else asarray(x)[(None,) * (rank - x.ndim)]


def counting(n: int, device: Device | None) -> Array:
    return arange(n, device=device)


def cycled(x: Array, n: int) -> Array:
    """A new vector of n elements, which are those of x over and over."""
    return apply("tile", flat(x)[:n], repetitions=-(-n // x.size))[:n]


def is_view(x: Array) -> bool:
    return x._own is None and x._view.layout is not None


def as_order(order: str | None, default: str, allowed: str = "CFAK") -> str:
    letter = default if order is None else order.upper()
    if letter not in tuple(allowed):
        raise ValueError(f"order must be one of {', '.join(allowed)}, and not {order!r}")
    return letter


def viewed(x: ArrayLike, move: Callable[[NDArray[Any]], Any]) -> Array:
    """The view that NumPy's function `move` gives, or its error."""
    array = asarray(as_array(x))
    if not is_view(result := rearrange("identity", array, move)):
        move(np.broadcast_to(np.zeros((), array.dtype), array.shape))
        raise ValueError(f"an array may have at most {MAX_RANK} axes")
    return result
