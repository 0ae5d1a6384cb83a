"""Padding and resizing."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._array import Array, ArrayLike, Axes, apply
from ._dtypes import NotForTheServer

__all__ = ["interpolate", "pad"]

_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean"}
_COPYING = ("edge", "reflect", "symmetric", "wrap")
_PAD_OPTIONS = {
    "constant": {"constant_values"},
    "empty": set(),
    "edge": set(),
    "wrap": set(),
    "reflect": {"reflect_type"},
    "symmetric": {"reflect_type"},
    **{mode: {"stat_length"} for mode in _STATISTICS},
}

# PyTorch's modes, as the attributes of the op `resize`.
_INTERPOLATIONS: dict[str, dict[str, object]] = {
    "nearest": {"mode": "nearest", "coordinates": "asymmetric", "rounding": "floor"},
    "nearest-exact": {"mode": "nearest", "rounding": "half_up"},
    **{mode: {"mode": "linear"} for mode in ("linear", "bilinear", "trilinear")},
    **{mode: {"mode": "cubic"} for mode in ("cubic", "bicubic")},
}


def _pairs(name: str, values: Any, rank: int) -> Any:
    """One for each axis, as an array of shape [rank, 2]."""
    try:
        return np.broadcast_to(values, (rank, 2))
    except ValueError:
        raise ValueError(
            f"{name} must be a number, a pair, or a pair for each of {rank} axes, not {values!r}"
        ) from None


def _widths(pad_width: Any, rank: int) -> Any:
    if isinstance(pad_width, Mapping):
        by_axis: list[Any] = [(0, 0)] * rank
        for axis, width in pad_width.items():
            by_axis[axis] = np.broadcast_to(width, 2)
        pad_width = by_axis
    widths = _pairs("pad_width", pad_width, rank)
    if widths.size and widths.dtype.kind not in "iu":
        raise TypeError(f"pad_width must be integers, not {pad_width!r}")
    if (widths < 0).any():
        raise ValueError(f"pad_width may not be negative: {pad_width!r}")
    return widths


def _with_constants(x: ArrayLike, widths: Any, values: Any) -> Array:
    if np.ndim(values) == 0:
        # As in NumPy, the value is cast, so it must not come as a number, which would have to fit.
        fill = values if isinstance(values, Array) else np.asarray(values)
        return apply("pad", x, fill, pad_width=widths.ravel().tolist())
    padded = apply("copy", x)
    for side, fill in np.ndenumerate(_pairs("constant_values", np.asarray(values), len(widths))):
        only = np.zeros_like(widths)
        only[side] = widths[side]
        padded = _with_constants(padded, only, fill)
    return padded


def _with_statistics(x: ArrayLike, widths: Any, op: str, stat_length: Any) -> Array:
    padded = apply("copy", x)
    lengths = _pairs("stat_length", stat_length, len(widths)).tolist()
    for axis, (before, after) in enumerate(widths.tolist()):
        extent = np.shape(padded)[axis]
        first, last = (extent if n is None else min(n, extent) for n in lengths[axis])
        margins = []
        for start, stop, width in (0, first, before), (extent - last, extent, after):
            edge = apply("slice", padded, axes=axis, starts=start, stops=stop)
            value = apply(op, edge, axis=axis, keepdims=True)
            if padded.dtype.kind in "iu":
                value = apply("round", value)
            shape = (*value.shape[:axis], width, *value.shape[axis + 1 :])
            margins.append(
                apply("broadcast_to", apply("cast", value, dtype=padded.dtype), shape=shape)
            )
        padded = apply("concat", margins[0], padded, margins[1], axis=axis)
    return padded


def pad(array: ArrayLike, pad_width: Any, mode: str = "constant", **kwargs: Any) -> Array:
    """The array with more elements before and after each axis, as numpy.pad gives it.

    The modes are constant (with `constant_values`), edge, reflect, symmetric, wrap, empty, and
    maximum, minimum and mean (with `stat_length`).
    """
    if callable(mode) or mode in ("median", "linear_ramp") or kwargs.get("reflect_type") == "odd":
        raise NotForTheServer
    if mode not in _PAD_OPTIONS:
        raise ValueError(f"pad has no mode {mode!r}; it has: {', '.join(_PAD_OPTIONS)}")
    if unknown := kwargs.keys() - _PAD_OPTIONS[mode]:
        raise ValueError(f"the mode {mode!r} does not take {', '.join(sorted(unknown))}")
    if kwargs.get("reflect_type", "even") != "even":
        raise ValueError(f"reflect_type must be 'even' or 'odd', not {kwargs['reflect_type']!r}")
    widths = _widths(pad_width, np.ndim(array))
    if mode in _COPYING:
        return apply("pad", array, pad_width=widths.ravel().tolist(), mode=mode)
    if mode in _STATISTICS:
        return _with_statistics(array, widths, _STATISTICS[mode], kwargs.get("stat_length"))
    return _with_constants(array, widths, kwargs.get("constant_values", 0))


def _for_each(name: str, values: Any, axes: Sequence[int]) -> list[Any]:
    each = list(values) if np.ndim(values) else [values] * len(axes)
    if len(each) != len(axes):
        raise ValueError(f"{name} must be a number or have {len(axes)} entries, not {values!r}")
    return each


def interpolate(
    x: ArrayLike,
    /,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    axes: Axes | None = None,
) -> Array:
    """x resampled to a size or by a factor, as by PyTorch. It is the server's op `resize`.

    The modes are nearest, nearest-exact, linear (or bilinear, or trilinear) and cubic (or bicubic).
    Without `axes`, all axes but the first two are resized.
    """
    if mode not in _INTERPOLATIONS:
        raise ValueError(f"interpolate has no mode {mode!r}; it has: {', '.join(_INTERPOLATIONS)}")
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate takes either size or scale_factor")
    attributes = dict(_INTERPOLATIONS[mode])
    if align_corners is not None and attributes["mode"] == "nearest":
        raise ValueError("align_corners is only for the linear and cubic modes")
    if align_corners:
        attributes["coordinates"] = "align_corners"
    if antialias:
        attributes |= {"antialias": True, "exclude_outside": True, "cubic_coefficient": -0.5}
    shape = np.shape(x)
    if axes is None and len(shape) < 3:
        raise ValueError(f"without axes, x must be [batch, channels, extents], not {shape}")
    chosen = range(2, len(shape)) if axes is None else np.atleast_1d(axes).tolist()
    scales = None
    if scale_factor is not None:
        factors = _for_each("scale_factor", scale_factor, chosen)
        exact = [shape[axis] * factor for axis, factor in zip(chosen, factors, strict=True)]
        size = [math.floor(extent) for extent in exact]
        if size != exact and not recompute_scale_factor:
            scales = np.array(factors, np.float64)
    sizes = _for_each("size", size, chosen)
    return apply("resize", x, scales, size=sizes, axes=list(chosen), **attributes)
