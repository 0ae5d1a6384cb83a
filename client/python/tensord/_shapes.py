"""The shapes of the common ops' results, so that a new shape costs no call to the server.

A rule serves only once the server has accepted the op for the same dtypes, ranks and attributes. If
it is in doubt it raises ValueError, and the server is asked, which also words each error.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._dtypes import INEXACT
from ._wire import Attributes, Shape

# Takes each operand's shape, which is () for a number or an operand that is left out.
Rule = Callable[[Sequence[Shape], Attributes], Shape]

# They change the result's shape or elements, but neither its dtype nor what is accepted.
FREE_ATTRIBUTES = {
    **dict.fromkeys(("random_normal", "random_uniform"), ("shape", "seed")),
    **dict.fromkeys(("empty", "ones", "random_permutation", "zeros"), ("shape",)),
    "full": ("shape", "fill_value"),
    "arange": ("start", "stop", "step"),
    **dict.fromkeys(("top_k", "tril", "triu"), ("k",)),
    "broadcast_to": ("shape",),
    "eye": ("n_rows", "n_cols", "k"),
    "linspace": ("start", "stop", "num"),
    "random_integers": ("shape",),
    "reshape": ("shape",),
    "roll": ("shift",),
    "tile": ("repetitions",),
}

ELEMENTWISE = """
abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
bitwise_or bitwise_right_shift bitwise_xor cast cbrt ceil clip conj copy copysign cos cosh digamma
divide equal erf erfc erfinv exp exp2 expm1 floor floor_divide fmod frexp gelu greater greater_equal
hypot identity imag isfinite isinf isnan ldexp less less_equal lgamma log log10 log1p log2 logaddexp
logical_and logical_not logical_or logical_xor make_complex maximum minimum multiply negative
nextafter not_equal positive pow real reciprocal relu remainder round rsqrt sigmoid sign signbit
silu sin sinh sqrt square subtract tan tanh to_device trunc where
"""
LIKE_THE_FIRST = "argsort isin log_softmax softmax sort"
CREATIONS = "empty full ones random_normal random_permutation random_uniform zeros"
REDUCTIONS = """
all any argmax argmin count_nonzero logsumexp max mean median min nanargmax nanargmin nanmax nanmean
nanmedian nanmin nanprod nanstd nansum nanvar prod std sum var vector_norm
"""


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _broadcast(shapes: Sequence[Shape], _: object = None) -> Shape:
    distinct = {shape for shape in shapes if shape}
    return np.broadcast_shapes(*distinct) if len(distinct) != 1 else distinct.pop()


def _fitting_the_first(shapes: Sequence[Shape], _: object = None) -> Shape:
    _require(_broadcast(shapes) == shapes[0])
    return shapes[0]


def _integers(x: Any) -> Shape:
    numbers = tuple(x) if isinstance(x, tuple) else (x,)
    _require(all(type(each) is int for each in numbers))
    return numbers


def _with(shape: Shape, axis: int, *extents: int) -> Shape:
    axis %= len(shape)
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def _reduced(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    (shape,) = shapes
    _require(shape)
    axes = {axis % len(shape) for axis in _integers(attributes.get("axis", (*range(len(shape)),)))}
    if attributes.get("keepdims"):
        return tuple(1 if axis in axes else n for axis, n in enumerate(shape))
    return tuple(n for axis, n in enumerate(shape) if axis not in axes)


def _cumulative(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    _require(shapes[0] and not attributes.get("include_initial"))
    return shapes[0]


def _matmul(shapes: Sequence[Shape], _: Attributes) -> Shape:
    a, b = shapes
    _require(a[-1] == b[-min(len(b), 2)])
    return (*_broadcast([a[:-2], b[:-2]]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def _attention(shapes: Sequence[Shape], _: Attributes) -> Shape:
    query, key, value, *mask = shapes
    _require(query[-1] == key[-1] and key[-2] == value[-2])
    batch = _broadcast([shape[:-2] for shape in shapes])
    scores = _fitting_the_first([(*batch, query[-2], key[-2]), *mask])
    _require(math.prod(scores) * (query[-1] + value[-1]) < 2**58)
    return (*batch, query[-2], value[-1])


def _concat(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    axis = attributes.get("axis", 0)
    _require(len({_with(shape, axis) for shape in shapes}) == 1)
    return _with(shapes[0], axis, sum(shape[axis] for shape in shapes))


def _stack(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    _require(len(set(shapes)) == 1)
    axis = attributes.get("axis", 0) % (len(shapes[0]) + 1)
    return (*shapes[0][:axis], len(shapes), *shapes[0][axis:])


def _take(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    _require(shapes[0])
    return _with(shapes[0], attributes.get("axis", 0), *shapes[1])


def _selected(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    x, *indices = shapes
    axis = attributes.get("axis", 0) % len(x)
    return (*x[:axis], *_broadcast(indices), *x[axis + len(indices) :])


def _update_index(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    _fitting_the_first([_selected(shapes[:-1], attributes), shapes[-1]])
    return shapes[0]


def _update_mask(shapes: Sequence[Shape], _: Attributes) -> Shape:
    x, mask, values = shapes
    _require(x[: len(mask)] == mask and not values)
    return x


def _top_k(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    axis, (k,) = attributes.get("axis", -1), _integers(attributes["k"])
    _require(shapes[0] and k <= shapes[0][axis])
    return _with(shapes[0], axis, k)


def _shifted(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    """For `roll` by one number, `tril` and `triu`."""
    by = attributes.get("shift", attributes.get("k", 0))
    _require(type(by) is int and abs(by) < 2**61)
    return shapes[0]


def _tile(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    counts = _integers(attributes["repetitions"])
    pairs = itertools.zip_longest(shapes[0][::-1], counts[::-1], fillvalue=1)
    return tuple(n * count for n, count in pairs)[::-1]


def _vecdot(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    a, b = shapes
    _require(attributes.get("axis", -1) == -1 and a[-1] == b[-1])
    return _broadcast([a[:-1], b[:-1]])


def _take_along_axis(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    return _broadcast([_with(shapes[0], attributes.get("axis", -1), 1), shapes[1]])


def _searchsorted(shapes: Sequence[Shape], _: Attributes) -> Shape:
    _require(all(sorter in ((), shapes[0]) for sorter in shapes[2:]))
    return shapes[1]


def _broadcast_to(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    return _fitting_the_first([_integers(attributes["shape"]), shapes[0]])


def _arange(_: Sequence[Shape], attributes: Attributes) -> Shape:
    _require(np.dtype(attributes.get("dtype", np.int64)) == np.int64)
    bounds = [attributes[name] for name in ("start", "stop") if name in attributes]
    numbers = _integers((*[0, *bounds][-2:], attributes.get("step", 1)))
    _require(bounds and max(map(abs, numbers)) < 2**61)
    return (len(range(*numbers)),)


def _drawn(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    return _fitting_the_first([_integers(attributes["shape"]), *shapes])


def _eye(_: Sequence[Shape], attributes: Attributes) -> Shape:
    return _integers((attributes["n_rows"], attributes.get("n_cols", attributes["n_rows"])))


def _linspace(_: Sequence[Shape], attributes: Attributes) -> Shape:
    _require(np.dtype(attributes.get("dtype")) in INEXACT)
    return _integers(attributes["num"])


def _diff(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    axis, n = attributes.get("axis", -1), attributes.get("n", 1)
    _require(shapes[0] and n == 1 and len(shapes) == 1)
    return _with(shapes[0], axis, shapes[0][axis] - 1)


def _reshaped(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    size, shape = math.prod(shapes[0]), _integers(attributes["shape"])
    _require(shape.count(-1) < 2 and all(n > 0 or n == -1 for n in shape))
    shape = tuple(size // -math.prod(shape) if n == -1 else n for n in shape)
    _require(math.prod(shape) == size)
    return shape


def _tensordot(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    count = attributes.get("axes", 2)
    defaults = tuple(range(-count, 0)), tuple(range(count))
    summed, kept = [], []
    for shape, name, default in zip(shapes, ("axes1", "axes2"), defaults, strict=True):
        axes = [axis % len(shape) for axis in _integers(attributes.get(name, default))]
        summed.append([shape[axis] for axis in axes])
        kept += [n for axis, n in enumerate(shape) if axis not in axes]
    _require(summed[0] == summed[1])
    return tuple(kept)


_RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE.split(), _broadcast),
    **dict.fromkeys(LIKE_THE_FIRST.split(), lambda shapes, _: shapes[0]),
    **dict.fromkeys(REDUCTIONS.split(), _reduced),
    **{f"cumulative_{kind}": _cumulative for kind in ("max", "min", "prod", "sum")},
    **dict.fromkeys(CREATIONS.split(), lambda _, attributes: _integers(attributes["shape"])),
    **dict.fromkeys(("clip", "layer_norm", "rms_norm"), _fitting_the_first),
    "arange": _arange,
    "random_integers": _drawn,
    **dict.fromkeys(("roll", "tril", "triu"), _shifted),
    "broadcast_to": _broadcast_to,
    "searchsorted": _searchsorted,
    "take_along_axis": _take_along_axis,
    "tile": _tile,
    "vecdot": _vecdot,
    "concat": _concat,
    "diff": _diff,
    "eye": _eye,
    "linspace": _linspace,
    "reshape": _reshaped,
    "tensordot": _tensordot,
    "matmul": _matmul,
    "attention": _attention,
    "select_index": _selected,
    "stack": _stack,
    "take": _take,
    "top_k": _top_k,
    **dict.fromkeys(("accumulate_index", "update_index"), _update_index),
    "update_mask": _update_mask,
}


def result_shape(op: str, shapes: Sequence[Shape], attributes: Attributes) -> Shape | None:
    """None if only the server can say. It has the say on empty, unknown and huge shapes."""

    def is_ordinary(shape: Shape) -> bool:
        return min(shape, default=1) > 0 and math.prod(shape) < 2**40 and len(shape) < 16

    if op not in _RULES or not all(map(is_ordinary, shapes)):
        return None
    try:
        shape = _RULES[op](shapes, attributes)
    except ValueError:
        return None
    return shape if is_ordinary(shape) else None
