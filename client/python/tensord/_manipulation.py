"""Functions that rearrange, join, select and replace elements."""

from collections.abc import Sequence

import numpy as np

from . import _dispatch
from ._array import Array, ArrayLike, Axes, apply, as_operand, rearrange
from ._axes import flat_if_none, not_none
from ._values import Literal

__all__ = [
    "broadcast_arrays", "broadcast_to", "concat", "copy", "expand_dims", "flip", "identity",
    "matrix_transpose", "moveaxis", "permute_dims", "repeat", "reshape", "roll", "select_index",
    "select_mask", "slice", "squeeze", "stack", "take", "take_along_axis", "tile", "tril", "triu",
    "unstack", "update_index", "update_mask", "update_slice",
]  # fmt: skip


def _as_array(x: ArrayLike) -> Array:
    """One that is no scalar, and so can have views."""
    return x if isinstance(x, Array) and not x._is_scalar else identity(x)


def _for_numpy(axes: Axes | None) -> int | tuple[int, ...] | None:
    return tuple(axes) if isinstance(axes, Sequence) else axes


def identity(x: ArrayLike, /) -> Array:
    """A tensor with the same bits as x."""
    return Array(_dispatch.run("identity", as_operand(x)))


def copy(x: ArrayLike, /) -> Array:
    """x in row-major order, in memory of its own."""
    return Array(_dispatch.run("copy", as_operand(x)))


def reshape(x: ArrayLike, /, shape: Axes, *, copy: bool | None = None) -> Array:
    """The elements of x in another shape. One extent may be -1, for whatever is left."""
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


def moveaxis(x: ArrayLike, source: Axes, destination: Axes, /) -> Array:
    """x with some axes in new places, and the others in their order."""
    return rearrange(
        "moveaxis",
        x,
        lambda a: np.moveaxis(a, source, destination),
        source=source,
        destination=destination,
    )


def flip(x: ArrayLike, /, *, axis: Axes | None = None) -> Array:
    """x reversed along the given axes; by default, along all."""
    return rearrange(
        "flip",
        x,
        lambda a: np.flip(a, _for_numpy(axis)) if a.ndim else a.transpose(axis),
        axis=axis,
    )


def roll(x: ArrayLike, /, shift: Axes, *, axis: Axes | None = None) -> Array:
    """x shifted along axes, or as if flat; what falls off one end comes in at the other."""
    return apply("roll", x, shift=shift, axis=axis)


def broadcast_to(x: ArrayLike, /, shape: Axes) -> Array:
    """x repeated to fill a shape, as a read-only view."""
    return rearrange("broadcast_to", _as_array(x), lambda a: np.broadcast_to(a, shape), shape=shape)


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Array, ...]:
    """Each tensor repeated to fill the shape of all."""
    given = [_as_array(x) for x in arrays]
    shape = np.broadcast_shapes(*(x.shape for x in given))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in given)


def tile(x: ArrayLike, repetitions: Axes, /) -> Array:
    """x repeated along each axis, the last repetition count going with the last axis."""
    return apply("tile", x, repetitions=repetitions)


def repeat(x: ArrayLike, repeats: ArrayLike, /, *, axis: int | None = None) -> Array:
    """Each slice along an axis, or each element, as often as repeats says."""
    if isinstance(repeats, int | np.integer) and not isinstance(repeats, bool):
        return Array(_dispatch.run("repeat", as_operand(x), Literal(int(repeats)), axis=axis))
    return apply("repeat", x, repeats, axis=axis)


def concat(arrays: Sequence[ArrayLike], /, *, axis: int | None = 0) -> Array:
    """The tensors one after another along an axis."""
    if axis is None:
        arrays = [reshape(x, -1) for x in arrays]
    return apply("concat", *arrays, axis=axis)


def stack(arrays: Sequence[ArrayLike], /, *, axis: int = 0) -> Array:
    """Tensors of one shape, side by side along a new axis."""
    return apply("stack", *arrays, axis=not_none("stack", axis))


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Each slice of x along an axis, without that axis."""
    return tuple(moveaxis(x, not_none("unstack", axis), 0))


def tril(x: ArrayLike, /, *, k: int = 0) -> Array:
    """Each matrix of x with zeros above the diagonal k."""
    return apply("tril", x, k=k)


def triu(x: ArrayLike, /, *, k: int = 0) -> Array:
    """Each matrix of x with zeros below the diagonal k."""
    return apply("triu", x, k=k)


def take(x: ArrayLike, indices: ArrayLike, /, *, axis: int | None = None) -> Array:
    """The slices of x at these indices along an axis."""
    return apply("take", x, indices, axis=axis)


def take_along_axis(x: ArrayLike, indices: ArrayLike, /, *, axis: int | None = -1) -> Array:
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
