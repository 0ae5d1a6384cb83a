"""NumPy's differences and integrals of samples."""

from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ._arguments import (
    along,
    as_array,
    as_inexact,
    as_operands,
    cast,
    check_cast,
    device_of,
    flat,
    joined,
    on_axis,
)
from ._array import Array, ArrayLike, Axes, apply
from ._predicates import ndim

__all__ = ["ediff1d", "gradient", "trapezoid"]


def differences(x: Array, axis: int) -> Array:
    return along(x, axis, 1, None) - along(x, axis, None, -1)


def ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Array:
    """The differences of neighbours in the flattened array, between the given numbers."""
    x = flat(as_array(ary, device=device_of(to_end, to_begin)))

    def edge(given: ArrayLike | None) -> list[Array]:
        if given is None:
            return []
        numbers = flat(as_array(given, device=x.device))
        check_cast(numbers.dtype, x.dtype, "same_kind")
        return [cast(numbers, x.dtype)]

    return joined([*edge(to_begin), differences(x, 0), *edge(to_end)])


def _derivative(f: Array, axis: int, spacing: Any, edge_order: int) -> Array:
    """The slope of the parabola through three neighbours, from the slopes between them."""
    extent = f.shape[axis]
    if extent <= edge_order:
        raise ValueError(f"a gradient needs {edge_order + 1} elements along an axis, not {extent}")
    is_even = not isinstance(spacing, Array) or spacing.ndim == 0
    if not is_even and spacing.shape != (extent,):
        raise ValueError(f"coordinates of shape {spacing.shape} do not fit an extent of {extent}")
    steps = spacing if is_even else on_axis(differences(as_inexact(spacing), 0), axis, f.ndim)

    def step(start: int | None, stop: int | None) -> Any:
        return steps if is_even else along(steps, axis, start, stop)

    def slope(start: int, stop: int) -> Array:
        width: ArrayLike = step(start, stop - 1)
        return differences(along(f, axis, start, stop), axis) / width

    before, after = step(None, -1), step(1, None)
    inner = (along(f, axis, 2, None) - along(f, axis, None, -2)) / (before + after)
    if not is_even:
        mixed = (after * slope(0, extent - 1) + before * slope(1, extent)) / (before + after)
        inner = apply("where", (steps == step(0, 1)).all(), inner, mixed)
    first, last = slope(0, 2), slope(extent - 2, extent)
    if edge_order == 2:
        first = first + (first - slope(1, 3)) * step(0, 1) / (step(0, 1) + step(1, 2))
        bend = last - slope(extent - 3, extent - 1)
        last = last + bend * step(-1, None) / (step(-1, None) + step(-2, -1))
    return joined([cast(part, f.dtype) for part in (first, inner, last)], axis)


def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axes | None = None, edge_order: int = 1
) -> Any:
    """The derivative along each axis, for samples with the given spacings or coordinates."""
    given, *spacings = as_operands(f, *varargs)
    x = as_inexact(as_array(given))
    chosen: Any = range(x.ndim) if axis is None else axis
    axes = normalize_axis_tuple(chosen, x.ndim)
    if len(spacings) <= 1 and all(ndim(each) == 0 for each in spacings):
        spacings = (spacings or [1.0]) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient takes one spacing, or one for each of {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, and not {edge_order}")
    results = [_derivative(x, *each, edge_order) for each in zip(axes, spacings, strict=True)]
    return results[0] if len(results) == 1 else tuple(results)


def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1
) -> Array:
    """The integral along an axis by the trapezoidal rule, for samples at x or dx apart."""
    heights, widths = as_operands(as_array(y, device=device_of(x, dx)), dx if x is None else x)
    own = normalize_axis_index(axis, heights.ndim)
    if x is not None and ndim(widths) == 1:
        widths = on_axis(differences(widths, 0), own, heights.ndim)
    elif x is not None:
        widths = differences(widths, normalize_axis_index(axis, ndim(widths)))
    areas = widths * (along(heights, own, 1, None) + along(heights, own, None, -1)) / 2.0
    return apply("sum", areas, axis=axis)
