"""Convolution, pooling, padding, resizing and attention, each written out from its definition."""

import math
from fractions import Fraction

import numpy as np
from compare import is_inexact
from op_calls import call

from op_rows import Row


def each(numbers, count):
    return np.broadcast_to(numbers, count).tolist()


def sides(padding, count):
    if np.size(padding) == 2 * count:
        return np.reshape(padding, (count, 2)).tolist()
    return [[n, n] for n in each(padding, count)]


def stepping(tap, dilation, stride, counts):
    """Selects that tap of each window."""
    steps = zip(tap, each(dilation, len(tap)), each(stride, len(tap)), counts, strict=True)
    return (..., *(slice(t * d, t * d + n * s, s) for t, d, s, n in steps))


def in_groups(x, axis, groups):
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def with_bias(sums, bias):
    sums = sums.reshape(sums.shape[0], sums.shape[1] * sums.shape[2], *sums.shape[3:])
    return sums if bias is None else sums + bias.reshape(-1, *[1] * (sums.ndim - 2))


def conv(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    window = np.array(weight.shape[2:])
    x = np.pad(x, [(0, 0), (0, 0), *sides(padding, len(window))])
    counts = (x.shape[2:] - (window - 1) * dilation - 1) // stride + 1
    x, weight = in_groups(x, 1, groups), in_groups(weight, 0, groups)
    sums = np.zeros((len(x), *weight.shape[:2], *counts), np.result_type(x, weight))
    for tap in np.ndindex(*window):
        taken = x[stepping(tap, dilation, stride, counts)]
        sums += np.einsum("ngc...,gfc->ngf...", taken, weight[(..., *tap)])
    return with_bias(sums, bias)


def conv_transpose(
    x, weight, bias=None, stride=1, padding=0, output_padding=0, dilation=1, groups=1
):
    window, counts = np.array(weight.shape[2:]), np.array(x.shape[2:])
    extents = (counts - 1) * stride + (window - 1) * dilation + 1 + output_padding
    x, weight = in_groups(x, 1, groups), in_groups(weight, 0, groups)
    sums = np.zeros((len(x), groups, weight.shape[2], *extents), np.result_type(x, weight))
    for tap in np.ndindex(*window):
        spread = np.einsum("ngc...,gcf->ngf...", x, weight[(..., *tap)])
        sums[stepping(tap, dilation, stride, counts)] += spread
    cuts = zip(sides(padding, len(window)), extents, strict=True)
    return with_bias(sums[(..., *(slice(a, n - b) for (a, b), n in cuts))], bias)


def pooled(x, pool, window, stride=None, padding=0, dilation=1, ceil_mode=False):
    """`pool` gets the elements of a window, and how many it has with its padding."""
    count = x.ndim - 2
    steps = [each(n, count) for n in (window, window if stride is None else stride, dilation)]
    along = []
    for n, (before, after), k, s, d in zip(x.shape[2:], sides(padding, count), *steps, strict=True):
        last = n + after - (k - 1) * d - 1
        starts = range(-before, min(last + s, n) if ceil_mode else last + 1, s)
        along.append([np.arange(start, min(start + k * d, n + after), d) for start in starts])
    results = []
    for place in np.ndindex(*map(len, along)):
        taps = [windows[i] for windows, i in zip(along, place, strict=True)]
        inside = [t[(t >= 0) & (t < n)] for t, n in zip(taps, x.shape[2:], strict=True)]
        elements = x[(..., *np.ix_(*inside))].reshape(*x.shape[:2], math.prod(map(len, inside)))
        results.append(pool(elements, math.prod(map(len, taps))))
    return np.stack(results, -1).reshape(*x.shape[:2], *map(len, along))


def max_pool(x, **how):
    lowest = -np.inf if is_inexact(x.dtype) else x.dtype.kind == "i" and np.iinfo(x.dtype).min
    return pooled(x, lambda elements, _: elements.max(-1, initial=lowest), **how)


def avg_pool(x, count_include_pad=True, **how):
    def mean(elements, padded):
        return elements.sum(-1) / (padded if count_include_pad else elements.shape[-1])

    return pooled(x, mean, **how)


def pad(x, constant_values=None, *, pad_width, mode="constant"):
    widths = np.resize(pad_width, (x.ndim, 2))
    options = {} if constant_values is None else {"constant_values": constant_values}
    return np.pad(x, widths, mode, **options) if x.ndim else x


HALF = Fraction(1, 2)
ROUNDINGS = {
    "half_down": lambda place: math.ceil(place - HALF),
    "half_up": lambda place: math.floor(place + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def samples(
    extent,
    size,
    scale,
    mode="nearest",
    coordinates="half_pixel",
    rounding="half_down",
    cubic_coefficient=-0.75,
    antialias=False,
    exclude_outside=False,
):
    """For each sample along an axis, the exact weight of each place."""
    a = Fraction(cubic_coefficient)

    def weight(t):
        if mode == "linear":
            return max(1 - t, 0)
        near = (a + 2) * t**3 - (a + 3) * t**2 + 1
        return near if t < 1 else a * (t**3 - 5 * t**2 + 8 * t - 4) if t < 2 else 0

    for i in range(size):
        centre = {
            "half_pixel": (i + HALF) / scale - HALF,
            "asymmetric": i / scale,
            "align_corners": Fraction(i * (extent - 1), max(size - 1, 1)),
        }[coordinates]
        if mode == "nearest":
            yield {ROUNDINGS[rounding](centre): 1}
            continue
        stretch = max(1 / scale, 1) if antialias else 1
        places = range(math.floor(centre - 2 * stretch), math.ceil(centre + 2 * stretch))
        places = [j for j in places if 0 <= j < extent or not exclude_outside]
        weights = {j: weight(abs(j - centre) / stretch) for j in places}
        yield {j: w / sum(weights.values()) for j, w in weights.items()}


def resize(x, scales=None, *, size, axes=None, **how):
    size = np.atleast_1d(size).tolist()
    axes = range(-len(size), 0) if axes is None else np.atleast_1d(axes)
    y = x.astype(np.clongdouble if x.dtype.kind == "c" else np.longdouble)
    for i, axis in enumerate(axes):
        extent = y.shape[axis]
        scale = Fraction(size[i], max(extent, 1)) if scales is None else Fraction(float(scales[i]))
        matrix = np.zeros((extent, size[i]), np.longdouble)
        for column, weights in enumerate(samples(extent, size[i], scale, **how)):
            for j, w in weights.items():
                matrix[np.clip(j, 0, extent - 1), column] += (
                    np.longdouble(w.numerator) / w.denominator
                )
        y = np.moveaxis(np.moveaxis(y, axis, -1) @ matrix, -1, axis)
    if x.dtype.kind in "iu":
        y = np.clip(y.round(), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return (y.round() if x.dtype == bool else y).astype(x.dtype)


def attention(query, key, value, mask=None, scale=None, causal=False):
    scale = 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else scale
    scores = query @ key.mT * scale
    if mask is not None:
        hides = np.result_type(mask).kind == "b"
        scores = np.where(mask, scores, -np.inf) if hides else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=np.finfo(scores.dtype).min))
    totals = weights.sum(-1, keepdims=True)
    return (weights / np.where(totals == 0, 1, totals) @ value).astype(query.dtype)


def convolutions(x):
    yield call(x(2, 4, 6, 5), x(18, 2, 3, 2), x(18), stride=(2, 1), padding=(1, 0, 0, 2), groups=2)
    yield call(x(2, 3, 5, 9), x(3, 1, 3, 3), padding=1, groups=3)
    yield call(x(1, 2, 4, 3, 7), x(5, 2, 2, 3, 2), x(5), stride=(1, 1, 3), dilation=(2, 1, 2))
    yield from [call(x(1, 1, 80), x(1, 1, 7), padding=6), call(x(1, 1, 41), x(1, 1, 40))]
    yield from [call(x(1, 5, 4, 8), x(9, 5, 1, 1)), call(x(1, 1, 1), x(1, 1, 1), x(1))]
    yield from [call(x(0, 2, 4), x(3, 2, 2)), call(x(2, 0, 4), x(3, 0, 2), x(3))]
    yield from [call(x(1, 2, 0), x(3, 2, 2), padding=1), call(x(1, 2, 4), x(0, 2, 2))]


def transposed_convolutions(x):
    yield call(x(2, 4, 9), x(4, 5, 5), x(10), stride=2, padding=1, output_padding=1, groups=2)
    yield call(x(1, 2, 4, 3), x(2, 3, 3, 4), stride=(2, 3), padding=(1, 0, 2, 1), dilation=(1, 2))
    yield call(x(1, 2, 2, 3, 2), x(2, 1, 2, 1, 3), stride=(3, 2, 4), dilation=(1, 1, 2))
    yield from [call(x(2, 3, 4, 5), x(3, 2, 3, 3), padding=1), call(x(1, 1, 1), x(1, 1, 1))]
    yield from [call(x(0, 2, 4), x(2, 3, 2)), call(x(2, 0, 4), x(0, 3, 2), x(3), stride=2)]


def poolings(*more, special_values=False):
    def calls(x):
        yield call(x(2, 3, 7, 8), window=(3, 2), stride=2, padding=(1, 0), ceil_mode=True)
        yield call(x(1, 2, 4, 5, 6), window=2, padding=(0, 1, 1, 0, 1, 1), dilation=(1, 2, 1))
        yield from [call(x(1, 2, 90), window=27, stride=1), call(x(1, 2, 12, 3), window=(11, 3))]
        yield from (call(x(2, 1, 6, 5), **attributes) for attributes in more)
        yield call(x(0, 2, 4), window=2)
        if special_values:
            yield call(x.special(3).reshape(1, 1, -1), window=3, stride=2, padding=1)

    return calls


def paddings(x):
    yield call(x(3, 20), x(), pad_width=(1, 0, 2, 3))
    for mode in "edge", "reflect", "symmetric", "wrap":
        yield call(x(1, 3, 4), pad_width=(2, 1, 0, 8, 9, 1), mode=mode)
    yield from [call(x.special(), pad_width=2), call(x(2, 1), True, pad_width=(0, 1))]
    yield from [call(x(0, 2), pad_width=1), call(x(0, 2), pad_width=(0, 0, 1, 1), mode="wrap")]
    yield call(x(), pad_width=3)


def resizings(x):
    # With these ratios every weight is exact, so integers round their ties as the reference does.
    yield call(x(2, 3, 8), size=(6, 4), mode="linear")
    yield call(x(5, 3), size=9, axes=0, mode="cubic", coordinates="align_corners")
    yield call(x(16, 2), size=4, axes=0, mode="linear", antialias=True)
    yield from (call(x(6, 5), size=(4, 12), rounding=rounding) for rounding in ROUNDINGS)
    yield call(x(7), np.array([0.5]), size=3, coordinates="asymmetric")
    yield from [call(x(0, 3), size=5, mode="linear"), call(x(3), size=0), call(x(3), size=3)]
    if is_inexact(x.dtype):
        yield call(x(7, 11), size=(10, 3), mode="cubic", antialias=True, exclude_outside=True)
        yield call(
            x(9), np.array([0.4]), size=3, mode="cubic", cubic_coefficient=-0.5, antialias=True
        )


def attentions(x):
    hiding = np.where(x.mask(5, 7), 0, -np.inf).astype(x.dtype)
    yield call(x(2, 3, 5, 8), x(2, 1, 7, 8), x(2, 1, 7, 4), hiding, causal=True)
    yield call(x(2, 3, 1, 4), x(2, 1, 6, 4), x(6, 5), x(3, 1, 6))
    yield call(x(18, 5), x(20, 5), x(20, 17), x(2, 1, 20), scale=0.25)
    yield from [call(x(9, 4), x(3, 4), x(3, 2), causal=True), call(x(1, 1), x(1, 1), x(1, 1))]
    yield from [call(x(2, 3), x(4, 3), x(4, 2), False), call(x(2, 0), x(4, 0), x(4, 2))]
    yield from [call(x(2, 3), x(0, 3), x(0, 2)), call(x(0, 2, 3), x(4, 3), x(4, 2))]


ROWS = {
    "conv": Row(conv, convolutions, 4, floor=32),
    "conv_transpose": Row(conv_transpose, transposed_convolutions, 4, floor=32),
    "max_pool": Row(max_pool, poolings(special_values=True), 0.5),
    "avg_pool": Row(
        avg_pool,
        poolings(
            {"window": 3, "stride": 2, "padding": 1, "ceil_mode": True, "count_include_pad": False},
            {"window": 2, "stride": 1, "padding": 2, "dilation": 3, "count_include_pad": False},
        ),
        4,
        floor=2,
    ),
    "pad": Row(pad, paddings),
    "resize": Row(resize, resizings, 4, floor=4),
    "attention": Row(attention, attentions, 8, floor=4),
}
