"""Functions that rearrange, join, select and replace elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _dispatch
from ._array import Array, ArrayLike, Axes, apply, rearrange
from ._axes import flat_if_none, not_none
from ._creation import asarray, eye
from ._holder import as_operand
from ._out import written
from ._values import Literal
from ._wire import MAX_RANK

__all__ = [
    "as_strided", "broadcast_arrays", "broadcast_to", "concat", "copy", "expand_dims", "flip",
    "identity", "matrix_transpose", "moveaxis", "permute_dims", "repeat", "reshape", "roll",
    "select_index", "select_mask", "slice", "squeeze", "stack", "take", "take_along_axis", "tile",
    "tril", "triu", "unstack", "update_index", "update_mask", "update_slice", "update_strided",
]  # fmt: skip


def _for_numpy(axes: Axes | None) -> int | tuple[int, ...] | None:
    return tuple(axes) if isinstance(axes, Sequence) else axes


def identity(x: ArrayLike, /, dtype: DTypeLike | None = None) -> Array:
    """Of an integer n, NumPy's n by n identity matrix. Of a tensor, one with the same bits."""
    if isinstance(x, int | np.integer) and not isinstance(x, bool):
        return eye(int(x), dtype=dtype)
    return asarray(Array(_dispatch.run("identity", as_operand(x))), dtype)


def copy(x: ArrayLike, /, order: str = "K", subok: bool = False) -> Array:
    """x in memory of its own, which is row-major unless the order is "F"."""
    if order == "F":
        return asarray(x).copy(order)
    return Array(_dispatch.run("copy", as_operand(x)))


def reshape(x: ArrayLike, /, shape: Axes, order: str = "C", *, copy: bool | None = None) -> Array:
    """The elements of x in another shape. One extent may be -1, for whatever is left."""
    if order not in ("C", "F", "A"):
        raise ValueError(f"order must be 'C', 'F' or 'A', and not {order!r}")
    if order != "C":
        x = asarray(x)
        if order == "F" or (x.flags.f_contiguous and not x.flags.c_contiguous):
            return reshape(x.T, shape[::-1] if isinstance(shape, Sequence) else shape, copy=copy).T
    if copy:
        return Array(_dispatch.run("reshape", as_operand(x), shape=shape, copy=True))
    result = rearrange("reshape", x, lambda a: np.reshape(a, shape, copy=False), shape=shape)
    if copy is False and isinstance(x, Array) and not x._is_scalar and result._own is not None:
        raise ValueError(f"this view cannot be reshaped to {result.shape} without a copy")
    return result


def squeeze(x: ArrayLike, /, axis: Axes | None = None) -> Array:
    """x without the given axes of extent 1; by default, without all of them."""
    return rearrange("squeeze", x, lambda a: np.squeeze(a, _for_numpy(axis)), axis=axis)


def expand_dims(x: ArrayLike, /, axis: Axes = 0) -> Array:
    """x with new axes of extent 1, at these places of the result."""
    return rearrange("expand_dims", x, lambda a: np.expand_dims(a, axis), axis=axis)


def permute_dims(x: ArrayLike, /, axes: Axes) -> Array:
    """x with its axes in the given order."""
    return rearrange("permute_dims", x, lambda a: a.transpose(axes), axes=axes)


def matrix_transpose(x: ArrayLike, /) -> Array:
    """x with its last two axes exchanged."""
    return rearrange("matrix_transpose", x, np.matrix_transpose)


def moveaxis(x: ArrayLike, source: Axes, destination: Axes) -> Array:
    """x with some axes in new places, and the others in their order."""
    return rearrange(
        "moveaxis",
        x,
        lambda a: np.moveaxis(a, source, destination),
        source=source,
        destination=destination,
    )


def flip(x: ArrayLike, /, axis: Axes | None = None) -> Array:
    """x reversed along the given axes; by default, along all."""
    return rearrange(
        "flip",
        x,
        lambda a: np.flip(a, _for_numpy(axis)) if a.ndim else a.transpose(axis),
        axis=axis,
    )


def roll(x: ArrayLike, /, shift: Axes, axis: Axes | None = None) -> Array:
    """x shifted along axes, or as if flat; what falls off one end comes in at the other."""
    return apply("roll", x, shift=shift, axis=axis)


def broadcast_to(x: ArrayLike, /, shape: Axes) -> Array:
    """x repeated to fill a shape, as a read-only view."""
    return rearrange("broadcast_to", asarray(x), lambda a: np.broadcast_to(a, shape), shape=shape)


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Array, ...]:
    """Each tensor repeated to fill the shape of all."""
    given = [asarray(x) for x in arrays]
    shape = np.broadcast_shapes(*(x.shape for x in given))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in given)


def tile(x: ArrayLike, /, reps: Axes) -> Array:
    """x repeated along each axis, the last repetition count going with the last axis."""
    return apply("tile", x, repetitions=reps)


def _repeated(x: Array, count: int, axis: int | None) -> Array:
    """As a broadcast, since the client knows that one's shape for any count."""
    if count < 0 or (axis is not None and not -x.ndim <= axis < x.ndim) or x.ndim == MAX_RANK:
        return Array(_dispatch.run("repeat", x._value, Literal(count), axis=axis))
    x, axis = (reshape(x, x.size), 0) if axis is None else (x, axis % x.ndim)
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = broadcast_to(expand_dims(x, axis + 1), (*before, extent, count, *after))
    return reshape(spread, (*before, extent * count, *after), copy=True)


def repeat(x: ArrayLike, /, repeats: ArrayLike, axis: int | None = None) -> Array:
    """Each slice along an axis, or each element, as often as repeats says."""
    if isinstance(repeats, int | np.integer) and not isinstance(repeats, bool):
        return _repeated(asarray(x), int(repeats), axis)
    return apply("repeat", x, repeats, axis=axis)


def _joined(op: str, arrays: Any, axis: int | None, out: Any, dtype: Any, casting: str) -> Array:
    parts = arrays if dtype is None else [asarray(x).astype(dtype, casting=casting) for x in arrays]
    return written(apply(op, *parts, axis=axis), out, casting=casting)


def concat(
    arrays: Sequence[ArrayLike],
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> Array:
    """The tensors one after another along an axis."""
    if axis is None:
        arrays = [reshape(x, -1) for x in arrays]
    return _joined("concat", arrays, axis, out, dtype, casting)


def stack(
    arrays: Sequence[ArrayLike],
    /,
    axis: int = 0,
    out: Any = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> Array:
    """Tensors of one shape, side by side along a new axis."""
    return _joined("stack", arrays, not_none("stack", axis), out, dtype, casting)


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Each slice of x along an axis, without that axis."""
    return tuple(moveaxis(x, not_none("unstack", axis), 0))


def tril(x: ArrayLike, /, k: int = 0) -> Array:
    """Each matrix of x with zeros above the diagonal k."""
    return apply("tril", x, k=k)


def triu(x: ArrayLike, /, k: int = 0) -> Array:
    """Each matrix of x with zeros below the diagonal k."""
    return apply("triu", x, k=k)


def take(
    x: ArrayLike,
    /,
    indices: ArrayLike,
    axis: int | None = None,
    out: Any = None,
    mode: str = "raise",
) -> Array:
    """The slices of x at these indices along an axis, or the elements of the flattened x."""
    x, axis = flat_if_none(x, axis)
    if isinstance(indices, list | tuple) and not indices:
        indices = np.zeros(0, int)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', and not {mode!r}")
    if mode != "raise":
        x = asarray(x)
        given, extent = asarray(indices, np.int64, device=x.device), x.shape[axis]
        indices = given % extent if mode == "wrap" else given.clip(0, extent - 1)
    return written(apply("take", x, indices, axis=axis), out)


def take_along_axis(x: ArrayLike, /, indices: ArrayLike, axis: int | None = -1) -> Array:
    """For each line of x along an axis, the elements at that line's indices. None flattens x."""
    x, axis = flat_if_none(x, axis)
    return apply("take_along_axis", x, indices, axis=axis)


def slice(
    x: ArrayLike,
    /,
    *,
    axes: Axes | None = None,
    starts: Axes,
    stops: Axes,
    steps: Axes | None = None,
) -> Array:
    """x[start:stop:step] along each of axes, by default the first ones, as in Python."""
    return apply("slice", x, axes=axes, starts=starts, stops=stops, steps=steps)


def as_strided(
    x: ArrayLike, /, shift: ArrayLike | None = None, *, shape: Axes, strides: Axes, offset: int = 0
) -> Array:
    """A copy of the flattened x's elements at offset + shift + sum(index * strides)."""
    return apply("as_strided", x, shift, shape=shape, strides=strides, offset=offset)


def update_strided(
    x: ArrayLike,
    values: ArrayLike,
    /,
    shift: ArrayLike | None = None,
    *,
    shape: Axes,
    strides: Axes,
    offset: int = 0,
) -> Array:
    """x with values in place of what as_strided selects."""
    return apply("update_strided", x, values, shift, shape=shape, strides=strides, offset=offset)


def select_index(x: ArrayLike, /, *indices: ArrayLike, axis: int = 0) -> Array:
    """x[i, j, ...] for index tensors that broadcast together, the first for axis."""
    return apply("select_index", x, *indices, axis=not_none("select_index", axis))


def select_mask(x: ArrayLike, mask: ArrayLike, /) -> Array:
    """x[mask], for a bool mask of the shape of x's first axes."""
    return apply("select_mask", x, mask)


def update_slice(
    x: ArrayLike,
    values: ArrayLike,
    /,
    *,
    axes: Axes | None = None,
    starts: Axes,
    stops: Axes,
    steps: Axes | None = None,
) -> Array:
    """x with values in place of what slice selects."""
    return apply("update_slice", x, values, axes=axes, starts=starts, stops=stops, steps=steps)


def update_index(x: ArrayLike, /, *indices_and_values: ArrayLike, axis: int = 0) -> Array:
    """x with values in place of what select_index selects. Of repeated indices, the last wins."""
    return apply("update_index", x, *indices_and_values, axis=not_none("update_index", axis))


def update_mask(x: ArrayLike, mask: ArrayLike, values: ArrayLike, /) -> Array:
    """x with values in place of what select_mask selects."""
    return apply("update_mask", x, mask, values)
