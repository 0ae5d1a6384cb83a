"""Functions that rearrange, join, select and replace elements."""

from collections.abc import Sequence

from ._array import Array, ArrayLike, Axes, apply, apply_many
from ._axes import flat_if_none, not_none

__all__ = [
    "broadcast_arrays", "broadcast_to", "concat", "copy", "expand_dims", "flip", "identity",
    "matrix_transpose", "moveaxis", "permute_dims", "repeat", "reshape", "roll", "select_index",
    "select_mask", "slice", "squeeze", "stack", "take", "take_along_axis", "tile", "tril", "triu",
    "unstack", "update_index", "update_mask", "update_slice",
]  # fmt: skip


def identity(x: ArrayLike, /) -> Array:
    """A tensor with the same bits as x."""
    return apply("identity", x)


def copy(x: ArrayLike, /) -> Array:
    """x in row-major order, in memory of its own."""
    return apply("copy", x)


def reshape(x: ArrayLike, /, shape: Axes, *, copy: bool | None = None) -> Array:
    """The elements of x in another shape. One extent may be -1, for whatever is left."""
    return apply("reshape", x, shape=shape, copy=copy)


def squeeze(x: ArrayLike, /, axis: Axes | None = None) -> Array:
    """x without the given axes of extent 1; by default, without all of them."""
    return apply("squeeze", x, axis=axis)


def expand_dims(x: ArrayLike, /, axis: Axes = 0) -> Array:
    """x with new axes of extent 1, at these places of the result."""
    return apply("expand_dims", x, axis=axis)


def permute_dims(x: ArrayLike, /, axes: Axes) -> Array:
    """x with its axes in the given order."""
    return apply("permute_dims", x, axes=axes)


def matrix_transpose(x: ArrayLike, /) -> Array:
    """x with its last two axes exchanged."""
    return apply("matrix_transpose", x)


def moveaxis(x: ArrayLike, source: Axes, destination: Axes, /) -> Array:
    """x with some axes in new places, and the others in their order."""
    return apply("moveaxis", x, source=source, destination=destination)


def flip(x: ArrayLike, /, *, axis: Axes | None = None) -> Array:
    """x reversed along the given axes; by default, along all."""
    return apply("flip", x, axis=axis)


def roll(x: ArrayLike, /, shift: Axes, *, axis: Axes | None = None) -> Array:
    """x shifted along axes, or as if flat; what falls off one end comes in at the other."""
    return apply("roll", x, shift=shift, axis=axis)


def broadcast_to(x: ArrayLike, /, shape: Axes) -> Array:
    """x repeated to fill a shape."""
    return apply("broadcast_to", x, shape=shape)


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Array, ...]:
    """Each tensor repeated to fill the shape of all."""
    return apply_many("broadcast_arrays", len(arrays), *arrays)


def tile(x: ArrayLike, repetitions: Axes, /) -> Array:
    """x repeated along each axis, the last repetition count going with the last axis."""
    return apply("tile", x, repetitions=repetitions)


def repeat(x: ArrayLike, repeats: ArrayLike, /, *, axis: int | None = None) -> Array:
    """Each slice along an axis, or each element, as often as repeats says."""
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
    axis = not_none("unstack", axis)
    count = x.shape[axis] if -x.ndim <= axis < x.ndim else 1  # The server will refuse that axis.
    return apply_many("unstack", count, x, axis=axis)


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
