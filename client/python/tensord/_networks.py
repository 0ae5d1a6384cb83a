"""The layers of neural networks. Images are [batch, channels, 1 to 3 extents], as in PyTorch."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from ._array import Array, ArrayLike, apply

__all__ = ["attention", "avg_pool", "conv", "conv_transpose", "max_pool"]

# One number for all spatial axes, or one for each.
Sizes: TypeAlias = int | Sequence[int]
# An axis may also have a pair, for before and after.
Padding: TypeAlias = int | Sequence[int | Sequence[int]]


def _flat(padding: Any) -> Any:
    if not isinstance(padding, Sequence | np.ndarray) or not any(map(np.ndim, padding)):
        return padding
    return [side for entry in padding for side in np.broadcast_to(entry, 2).tolist()]


def _same(x: ArrayLike, weight: ArrayLike, stride: Sizes, dilation: Sizes) -> Padding:
    extents, window = np.array(np.shape(x)[2:], int), np.array(np.shape(weight)[2:], int)
    if extents.shape != window.shape or np.min(stride) < 1:
        return 0  # The server words the error.
    last_start = (extents - 1) // stride * stride
    totals = np.maximum(last_start + (window - 1) * dilation + 1 - extents, 0).tolist()
    return [(total // 2, total - total // 2) for total in totals]


def conv(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Padding | Literal["same", "valid"] = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Correlates x with weight [filters, channels / groups, window], and adds bias [filters].

    The padding "same" gives ceil(extent / stride) results along each axis.
    """
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise ValueError(f"padding must be numbers, 'same' or 'valid', not {padding!r}")
        padding = _same(x, weight, stride, dilation) if padding == "same" else 0
    steps = {"stride": stride, "padding": _flat(padding), "dilation": dilation}
    return apply("conv", x, weight, bias, groups=groups, **steps)


def conv_transpose(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Array:
    """The transpose of conv, for weight [channels, filters / groups, window]."""
    steps = {"stride": stride, "padding": _flat(padding), "dilation": dilation}
    return apply(
        "conv_transpose", x, weight, bias, output_padding=output_padding, groups=groups, **steps
    )


def max_pool(
    x: ArrayLike,
    /,
    window: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Array:
    """The largest in each window; NaN if any is. The stride is the window by default."""
    steps = {"stride": stride, "padding": _flat(padding), "dilation": dilation}
    return apply("max_pool", x, window=window, ceil_mode=ceil_mode, **steps)


def avg_pool(
    x: ArrayLike,
    /,
    window: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window; integers give float64. The stride is the window by default."""
    steps = {"stride": stride, "padding": _flat(padding), "dilation": dilation}
    flags = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return apply("avg_pool", x, window=window, **flags, **steps)


def attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
) -> Array:
    """softmax(scale * query @ key.mT + mask) @ value, without ever holding all the scores.

    The scale is 1 / sqrt(d) by default. A bool mask hides the keys where it is false, and with
    `causal`, query i sees only the keys up to i. A query that sees no key gives zeros.
    """
    return apply("attention", query, key, value, mask, scale=scale, causal=causal)
