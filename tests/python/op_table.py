"""For each of the server's ops: a reference written with NumPy, and the calls to try."""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath
import numpy as np
from compare import is_inexact, ordinary, special, widen

OPEN_END = 2**63 - 1


@dataclass
class Row:
    reference: Callable
    # Takes a Maker, and yields operands and attributes.
    calls: Callable
    # 0 for the very same values. A half type is allowed 1 wherever this is more.
    ulps: float = 0
    # For an op that can cancel, the error is relative to at least this size.
    floor: float = 0
    complex_ulps: float = 8
    in_graphs: bool = True


class Maker:
    def __init__(self, rng, dtype):
        self.rng, self.dtype = rng, dtype

    def __call__(self, *shape):
        return ordinary(self.rng, self.dtype, shape)

    def indices(self, extent, *shape, dtype=np.int64):
        low = -extent if np.dtype(dtype).kind == "i" else 0
        return np.array(self.rng.integers(low, extent, shape), dtype)

    def mask(self, *shape):
        return np.array(self.rng.random(shape) < 0.5)

    def special(self, copies=1):
        return self.rng.permutation(np.tile(special(self.dtype), copies))


def call(*operands, **attributes):
    return operands, attributes


def unary(x):
    yield from map(call, [np.concatenate([x(70), x.special()]), x(), x(0, 3), x(3, 1, 5)])


def binary(x):
    yield call(x(3, 1, 23), x(2, 23))
    yield from [call(x(), x()), call(x(0, 1), x(3)), call(x(5), True)]
    if x.dtype.kind != "c":
        yield call(*np.meshgrid(x.special(), x.special()))


def powers(x):
    for (base, exponent), _ in binary(x):
        yield call(base, np.maximum(exponent, np.int8(0)) if x.dtype.kind == "i" else exponent)
    yield from [call(x(70), 2), call(x(70), 7)]


def with_attributes(shape, *choices):
    def calls(x):
        yield from (call(x(*shape), **attributes) for attributes in choices)
        yield call(x(0, *shape[1:]), **choices[-1])

    return calls


def reductions(*more, special_values=False):
    def calls(x):
        yield call(x(3, 2, 5), axis=-1, keepdims=True)
        yield from [call(x(3, 4)), call(x()), call(x(0, 3), axis=1), call(x(5, 3), axis=0)]
        yield from (call(x(3, 2, 2), **attributes) for attributes in more)
        if special_values:
            yield call(np.stack([x.special(3) for _ in range(3)]), axis=1)
            yield call(np.stack([x.special(), x.special()]), axis=0)

    return calls


SEVERAL = ({"axis": (0, 2)}, {"axis": ()}, {"axis": (1, 0), "keepdims": True})
WIDE = {"dtype": np.dtype(np.complex128)}


def precisely(function):
    """Of real numbers, in the dtype that NumPy's own functions give."""

    def one(x):
        return np.longdouble(mpmath.nstr(function(mpmath.mpf(float(np.clip(x, -99, 99)))), 25))

    def reference(x):
        with mpmath.workprec(90):
            return np.vectorize(one, otypes=[np.longdouble])(x).astype(np.sin(x).dtype)

    return reference


def inexact(function):
    return lambda x, *more, **attributes: function(x.astype(np.sin(x).dtype), *more, **attributes)


def keeping_integers(function):
    return lambda x: function(x) if is_inexact(x.dtype) else x


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gated(x, weight):
    return np.where(x == -np.inf, 0, x * weight)


@inexact
def gelu(x, approximate="none"):
    if approximate == "none":
        return gated(x, precisely(mpmath.ncdf)(x))
    return gated(x, sigmoid(2 * (2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def floor_divide(a, b):
    """Where NumPy follows Python, this follows the standard."""
    result = np.floor_divide(a, b)
    if not is_inexact(result.dtype):
        return result
    return np.where(np.isinf(a) | np.isinf(b), a / b, result).astype(result.dtype)


def sign(x):
    result = np.sign(x)
    if x.dtype.kind != "c":
        return result
    return np.where(np.isnan(x), x.dtype.type(complex(np.nan, np.nan)), result)


def complex_by(function, formula):
    """NumPy's own complex expm1 and log1p lose digits near 0, and some special values."""
    return lambda z: formula(z) if z.dtype.kind == "c" else function(z)


@inexact
def logsumexp(x, axis=None, keepdims=False):
    return np.log(np.sum(np.exp(x), axis, keepdims=keepdims))


@inexact
def log_softmax(x, axis=-1):
    return x - logsumexp(x, axis, keepdims=True)


@inexact
def rms_norm(x, weight=None, axis=-1, eps=1e-5):
    scaled = x / np.sqrt(np.mean(x * x, axis, keepdims=True) + eps)
    return scaled if weight is None else scaled * weight.astype(x.dtype)


@inexact
def layer_norm(x, weight=None, bias=None, axis=-1, eps=1e-5):
    scaled = rms_norm(x - np.mean(x, axis, keepdims=True), weight, axis, eps)
    return scaled if bias is None else scaled + bias.astype(x.dtype)


def normalizations(*operands):
    def calls(x):
        yield call(x(3, 37), *(x(37) for _ in operands))
        yield from [call(x(5, 3), axis=0), call(x(2, 3, 4), axis=(1, 2)), call(x(0, 4))]
        if operands:
            yield call(x(3, 8), *(None for _ in operands[1:]), x(8), eps=0.5)

    return calls


def as_slices(starts, stops, axes=None, steps=None):
    slices = map(slice, starts, stops, steps or [1] * len(starts))
    by_axis = {axis % 3: s for axis, s in zip(axes or range(len(starts)), slices, strict=True)}
    return tuple(by_axis.get(axis, slice(None)) for axis in range(3))


SLICES = [
    {"starts": [1, -3], "stops": [OPEN_END, -1]},
    {"axes": [-1, 0], "starts": [OPEN_END, 0], "stops": [-OPEN_END - 1, 9], "steps": [-2, 3]},
    {"starts": [3], "stops": [1]},
    {"starts": [-99], "stops": [99], "steps": [OPEN_END]},
]


def updated(x, where, values):
    x = x.copy()
    x[where] = values
    return x


def slice_updates(x):
    for attributes in SLICES:
        yield call(x(4, 5, 6), x(*x(4, 5, 6)[as_slices(**attributes)].shape), **attributes)
    yield from [call(x(4, 5, 6), values, **SLICES[0]) for values in (True, x(1, 1, 2, 1))]


def index_selections(x):
    yield call(x(5, 4, 3), x.indices(5, 6, 1), x.indices(4, 7, dtype=np.uint8))
    yield call(x(2, 4, 20), x.indices(4, 9, dtype=np.int16), axis=1)
    yield from [call(x(3), x.indices(3)), call(x(3, 2), x.indices(3, 0))]


def select_index(x, *indices, axis=0):
    return x[(slice(None),) * axis + indices]


def index_updates(x):
    for operands, attributes in index_selections(x):
        yield call(*operands, x(*select_index(*operands, **attributes).shape), **attributes)
    yield call(x(3, 2), -1, True)


def masks(x):
    yield from [call(x(4, 3, 2), x.mask(4, 3)), call(x(70), x.mask(70)), call(x(0), x.mask(0))]
    yield from [call(x(3), np.array(True)), call(x(3), np.zeros(3, bool))]


def mask_updates(x):
    for (tensor, mask), _ in masks(x):
        yield from [call(tensor, mask, x(*tensor[mask].shape)), call(tensor, mask, True)]


def order(x, axis=-1, descending=False, nan_first=False):
    key = widen(x) if is_inexact(x.dtype) else x.astype(np.longdouble)
    nans = np.isnan(key)
    keys = (np.where(nans, 0, -key if descending else key), nans != nan_first)
    return np.lexsort(keys, axis) if x.size else np.zeros(x.shape, np.int64)


def sort(x, axis=-1, descending=False):
    return np.take_along_axis(x, order(x, axis, descending), axis)


def top_k(x, k, axis=-1, largest=True):
    indices = np.take(order(x, axis, largest, nan_first=largest), np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def sorts(x):
    yield from [call(x.special(3)), call(x.special(3), descending=True), call(x(5, 3), axis=0)]
    yield from [call(x(0, 2)), call(x(2, 1))]


def best_few(x):
    yield from [call(x.special(3), k=5), call(x(7, 3), k=2, axis=0, largest=False)]
    yield from [call(x(4), k=0), call(x(2, 4), k=4)]


def searches(x):
    values = x.special(2)
    yield from (call(sort(values), x.special(), side=side) for side in ("left", "right"))
    yield from [call(values, x(2, 3), order(values)), call(x(0), x(2)), call(sort(x(4)), True)]


def unique(*fields):
    def reference(x):
        result = np.unique_all(x)
        return tuple(getattr(result, field) for field in fields)

    def calls(x):
        values = x.special(2) if x.dtype.kind != "c" else np.round(x(60))
        yield from [call(values), call(np.tile(x(3), (2, 2))), call(x(0, 2)), call(x())]

    return Row(reference, calls, in_graphs=False)


def products(x):
    for a, b in [
        ((5, 19), (19, 7)),
        ((2, 1, 3, 4), (3, 4, 2)),
        ((2, 9, 4), (4, 6)),
        ((4,), (2, 4, 3)),
        ((3, 4), (4,)),
        ((4,), (4,)),
        ((3, 1), (1, 2)),
        ((2, 0), (0, 2)),
        ((0, 3), (3, 2)),
    ]:
        yield call(x(*a), x(*b))
    yield call(x(6, 9), x(9, 5), **WIDE)


def widened_first(function):
    def reference(a, b, dtype=None, **attributes):
        return function(a, b, **attributes) if dtype is None else function(a.astype(dtype), b)

    return reference


def tensordot(a, b, axes=2, axes1=None, axes2=None):
    return np.tensordot(a, b, axes if axes1 is None else (axes1, axes2))


def threefry(counters, seed):
    keys = [seed % 2**32, seed >> 32 & 0xFFFFFFFF]
    keys = np.array([*keys, keys[0] ^ keys[1] ^ 0x1BD11BDA], np.uint32)
    a, b = counters.astype(np.uint32) + keys[0], (counters >> 32).astype(np.uint32) + keys[1]
    for step in range(20):
        rotation = (13, 15, 26, 6, 17, 29, 16, 24)[step % 8]
        a = a + b
        b = (b << rotation | b >> 32 - rotation) ^ a
        if step % 4 == 3:
            turn = step // 4 + 1
            a, b = a + keys[turn % 3], b + keys[(turn + 1) % 3] + turn
    return b.astype(np.uint64) << 32 | a


def random_uniform(shape, seed, dtype):
    digits = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}[dtype.name]
    bits = threefry(np.arange(np.prod(shape), dtype=np.uint64), seed)
    return ((bits >> 64 - digits) / 2.0**digits).astype(dtype).reshape(shape)


def random_normal(shape, seed, dtype):
    wide = dtype.itemsize == 8
    bits = threefry(np.arange(np.prod(shape) * (1 + wide), dtype=np.uint64), seed)
    first, second = (bits[::2], bits[1::2]) if wide else (bits, bits << 32)
    digits, working = (53, np.float64) if wide else (31, np.float32)
    u, v = ((x >> 64 - digits).astype(working) / 2**digits for x in (first, second))
    radius = np.sqrt(-2 * np.log(widen(u + 2.0**-digits)))
    return (radius * np.cos(widen(v * (2 * np.pi)))).astype(dtype).reshape(shape)


def creations(*choices):
    return lambda x: (call(**attributes, dtype=x.dtype) for attributes in choices)


def in_float64(function):
    return lambda dtype, **attributes: function(**attributes).astype(dtype)


def linspace(dtype, **attributes):
    values = np.linspace(**attributes)
    return (values if is_inexact(dtype) else np.floor(values)).astype(dtype)


def listed(*calls):
    return lambda x: (make(x) for make in calls)


SHAPES = [{"shape": (2, 3)}, {"shape": ()}, {"shape": (0, 2)}]
DRAWS = creations({"shape": (3, 50), "seed": -5}, {"shape": (), "seed": 2**64 - 2})
LIKE = with_attributes((2, 3), {}, {"dtype": np.dtype(np.int8)})
CASTS = with_attributes((70,), {"dtype": np.dtype(bool)}, WIDE)
DIAGONALS = with_attributes((2, 3, 5), {}, {"k": 2}, {"k": -1})
RUNNING = with_attributes(
    (3, 9), {"axis": 1}, {"axis": 0, "include_initial": True}, {"axis": -1, **WIDE}
)

# Those that NumPy has under the same name.
SAME_UNARY = "negative positive real imag isnan isinf isfinite signbit logical_not bitwise_invert"
SAME_BINARY = (
    "equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor "
    "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift copysign"
)
FUNCTIONS = "exp log log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
# A long double result is itself rounded, by up to 2^-11 of a float64's last place.
ROUNDED = 0.501

TABLE = {
    **{name: Row(getattr(np, name), unary) for name in SAME_UNARY.split()},
    **{name: Row(getattr(np, name), binary) for name in SAME_BINARY.split()},
    **{name: Row(getattr(np, name), unary, 4) for name in FUNCTIONS.split()},
    **{
        name: Row(keeping_integers(getattr(np, name)), unary)
        for name in ("ceil", "floor", "trunc", "round", "conj")
    },
    **{
        name: Row(getattr(np, name), binary, ROUNDED)
        for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum", "remainder")
    },
    # Of two zeros the standard gives the second, and NumPy's float16 the first.
    "nextafter": Row(lambda a, b: np.where(a == b, b, np.nextafter(a, b)), binary),
    "floor_divide": Row(floor_divide, binary, 2),
    "pow": Row(np.pow, powers, 4, complex_ulps=64),
    "atan2": Row(np.atan2, binary, 4),
    "hypot": Row(np.hypot, binary, 4),
    "logaddexp": Row(np.logaddexp, binary, 4, floor=1),
    "abs": Row(np.abs, unary, 1),
    "sign": Row(sign, unary, ROUNDED),
    "sqrt": Row(np.sqrt, unary, ROUNDED),
    "square": Row(np.square, unary, ROUNDED),
    "reciprocal": Row(lambda x: 1 / x, unary, ROUNDED),
    "expm1": Row(complex_by(np.expm1, lambda z: np.exp(z) - 1), unary, 4),
    "log1p": Row(complex_by(np.log1p, lambda z: np.log(z + complex(1, -0.0))), unary, 4),
    "erf": Row(precisely(mpmath.erf), unary, 4),
    "rsqrt": Row(lambda x: 1 / np.sqrt(x), unary, 2),
    "relu": Row(lambda x: np.maximum(x, x.dtype.type(0)), unary, ROUNDED),
    "sigmoid": Row(inexact(sigmoid), unary, 4),
    "silu": Row(inexact(lambda x: gated(x, sigmoid(x))), unary, 4),
    "gelu": Row(
        gelu,
        lambda x: [
            *unary(x),
            call(x.special(), approximate="tanh"),
            call(x(70), approximate="tanh"),
        ],
        4,
        floor=0.25,
    ),
    "clip": Row(
        lambda x, low=None, high=None: x if low is high is None else np.clip(x, low, high),
        listed(
            lambda x: call(x(3, 25), x(25), x(3, 1)),
            lambda x: call(x.special(), None, x()),
            lambda x: call(x(4), x.special()[:, None]),
            lambda x: call(x(0)),
        ),
        ROUNDED,
    ),
    "where": Row(
        np.where,
        listed(
            lambda x: call(x.mask(3, 1), x(25), x(3, 25)),
            lambda x: call(x(70), x(70), True),
            lambda x: call(x.mask(), x.special(), x()),
            lambda x: call(x.mask(0), x(), x()),
        ),
    ),
    "cast": Row(lambda x, dtype: x.astype(dtype), CASTS),
    "astype": Row(lambda x, dtype: x.astype(dtype), CASTS),
    "arange": Row(
        in_float64(lambda start=0, stop=None, step=1: np.arange(start, stop, step)),
        creations(
            {"start": 99, "stop": 3, "step": -7},
            {"start": 5},
            {"stop": 4},
            {"start": 3, "stop": 1},
            {"start": 0.5, "stop": 4, "step": 0.75},
        ),
    ),
    "linspace": Row(
        linspace,
        creations(
            {"start": 1, "stop": 7.5, "num": 12},
            {"start": 9, "stop": 2, "num": 4, "endpoint": False},
            {"start": 2, "stop": 3, "num": 1},
            {"start": 2, "stop": 3, "num": 0},
        ),
    ),
    "eye": Row(
        lambda n_rows, n_cols=None, k=0, dtype=None: np.eye(n_rows, n_cols, k, dtype),
        creations({"n_rows": 3, "n_cols": 30, "k": 2}, {"n_rows": 4, "k": -1}, {"n_rows": 0}),
    ),
    "full": Row(np.full, creations(*({**shape, "fill_value": 1} for shape in SHAPES))),
    "zeros": Row(np.zeros, creations(*SHAPES)),
    "empty": Row(np.zeros, creations(*SHAPES)),
    "empty_like": Row(np.zeros_like, LIKE),
    "ones": Row(np.ones, creations(*SHAPES)),
    "full_like": Row(
        np.full_like, with_attributes((2, 3), {"fill_value": True}, {"fill_value": 2j, **WIDE})
    ),
    "zeros_like": Row(np.zeros_like, LIKE),
    "ones_like": Row(np.ones_like, LIKE),
    "tril": Row(np.tril, DIAGONALS),
    "triu": Row(np.triu, DIAGONALS),
    "meshgrid": Row(
        np.meshgrid,
        listed(
            lambda x: call(x(2), x(3), x(4)),
            lambda x: call(x(2), x(0), indexing="ij"),
            lambda x: call(x(2)),
        ),
    ),
    "random_uniform": Row(random_uniform, DRAWS),
    "random_normal": Row(random_normal, DRAWS, 8, floor=1),
    **dict.fromkeys(("identity", "copy", "to_device"), Row(np.copy, unary)),
    "reshape": Row(np.reshape, with_attributes((2, 6), {"shape": (3, 4)}, {"shape": (-1, 2, 3)})),
    "squeeze": Row(np.squeeze, with_attributes((2, 1, 3, 1), {}, {"axis": -1})),
    "expand_dims": Row(np.expand_dims, with_attributes((2, 3), {"axis": 0}, {"axis": (-1, 1)})),
    "broadcast_to": Row(
        np.broadcast_to,
        listed(lambda x: call(x(3, 1), shape=(2, 3, 4)), lambda x: call(x(), shape=(0,))),
    ),
    "broadcast_arrays": Row(
        np.broadcast_arrays, listed(lambda x: call(x(3, 1), x.mask(4), x()), lambda x: call(x(0)))
    ),
    "flip": Row(np.flip, with_attributes((2, 3, 20), {}, {"axis": (0, -2)})),
    "permute_dims": Row(np.permute_dims, with_attributes((2, 3, 4), {"axes": (2, 0, 1)})),
    "moveaxis": Row(
        np.moveaxis, with_attributes((2, 3, 4), {"source": (0, -1), "destination": (1, 0)})
    ),
    "matrix_transpose": Row(np.matrix_transpose, with_attributes((2, 300, 70), {})),
    "tile": Row(
        lambda x, repetitions: np.tile(x, repetitions),
        with_attributes((2, 3), {"repetitions": (2, 1, 3)}),
    ),
    "concat": Row(
        lambda *arrays, axis=0: np.concat(arrays, axis),
        listed(
            lambda x: call(x(3, 2), x(3, 0), x(3, 20), axis=-1),
            lambda x: call(x(2), x.mask(3), x(1)),
            lambda x: call(x(0, 2), x(0, 1), axis=1),
        ),
    ),
    "stack": Row(
        lambda *arrays, axis=0: np.stack(arrays, axis),
        listed(
            lambda x: call(x(3, 2), x(3, 2), axis=1),
            lambda x: call(x(), x(), x()),
            lambda x: call(x(0)),
        ),
    ),
    "unstack": Row(np.unstack, with_attributes((2, 3), {}, {"axis": -1})),
    "roll": Row(
        np.roll,
        with_attributes(
            (3, 5),
            {"shift": -22},
            {"shift": (1, 2, 5), "axis": (0, 1, -1)},
            {"shift": 1, "axis": (0, 1)},
        ),
    ),
    "repeat": Row(
        np.repeat,
        listed(
            lambda x: call(x(2, 4), np.array([0, 3, 0, 2]), axis=1),
            lambda x: call(x(2, 3), 2),
            lambda x: call(x(2), np.zeros(2, np.uint8)),
            lambda x: call(x(0), 3),
            lambda x: call(x(), np.array([3])),
        ),
        in_graphs=False,
    ),
    "diff": Row(
        lambda x, before=None, after=None, **attributes: np.diff(
            x,
            **attributes,
            **{k: v for k, v in (("prepend", before), ("append", after)) if v is not None},
        ),
        listed(
            lambda x: call(x(3, 9), x(3, 2), x()),
            lambda x: call(x(5, 2), axis=0, n=2),
            lambda x: call(x(2), x(1), n=0),
            lambda x: call(x(2), None, x(1), n=5),
        ),
    ),
    "sum": Row(np.sum, reductions(*SEVERAL, WIDE), 4, floor=8),
    "prod": Row(np.prod, reductions(*SEVERAL, WIDE), 8),
    "mean": Row(np.mean, reductions(*SEVERAL), 4, floor=2),
    "var": Row(np.var, reductions(*SEVERAL, {"correction": 1}), 8, floor=1),
    "std": Row(np.std, reductions(*SEVERAL, {"correction": 1.5}), 8, floor=1),
    **{
        name: Row(getattr(np, name), reductions(*SEVERAL, special_values=True), ROUNDED)
        for name in ("max", "min", "all", "any", "count_nonzero")
    },
    **{
        name: Row(getattr(np, name), reductions({"keepdims": True}, special_values=True))
        for name in ("argmax", "argmin")
    },
    "vector_norm": Row(
        np.linalg.vector_norm,
        reductions(*SEVERAL, *({"ord": p} for p in (0, 1, 3, np.inf, -np.inf))),
        8,
    ),
    "logsumexp": Row(logsumexp, reductions(*SEVERAL), 4, floor=2),
    "cumulative_sum": Row(np.cumulative_sum, RUNNING, 4, floor=8),
    "cumulative_prod": Row(np.cumulative_prod, RUNNING, 8),
    "softmax": Row(
        lambda x, axis=-1: np.exp(log_softmax(x, axis)), normalizations(), 4, floor=0.25
    ),
    "log_softmax": Row(log_softmax, normalizations(), 4, floor=1),
    "layer_norm": Row(layer_norm, normalizations("weight", "bias"), 8, floor=4),
    "rms_norm": Row(rms_norm, normalizations("weight"), 8),
    "slice": Row(lambda x, **how: x[as_slices(**how)], with_attributes((4, 5, 6), *SLICES)),
    "take": Row(
        np.take,
        listed(
            lambda x: call(x(5, 20), x.indices(5, 7), axis=0),
            lambda x: call(x(9), x.indices(9, 2, 40, dtype=np.int8)),
            lambda x: call(x(2, 3), -1, axis=-1),
            lambda x: call(x(1), x.indices(1, 3)),
            lambda x: call(x(2), x.indices(2, 0)),
        ),
    ),
    "take_along_axis": Row(
        lambda x, indices, axis=-1: np.take_along_axis(x, indices, axis),
        listed(
            lambda x: call(x(3, 5), x.indices(5, 3, 30)),
            lambda x: call(x(4, 1), x.indices(4, 2, 3), axis=0),
            lambda x: call(x(0, 2), x.indices(2, 1, 3)),
        ),
    ),
    "select_index": Row(select_index, index_selections),
    "select_mask": Row(lambda x, mask: x[mask], masks, in_graphs=False),
    "nonzero": Row(
        np.nonzero,
        listed(lambda x: call(x(3, 4, 5)), lambda x: call(x.special()), lambda x: call(x(2, 0))),
        in_graphs=False,
    ),
    "update_slice": Row(
        lambda x, values, **how: updated(x, as_slices(**how), values), slice_updates
    ),
    "update_index": Row(
        lambda x, *rest, axis=0: updated(x, (slice(None),) * axis + rest[:-1], rest[-1]),
        index_updates,
    ),
    "update_mask": Row(updated, mask_updates),
    "sort": Row(sort, sorts),
    "argsort": Row(order, sorts),
    "top_k": Row(top_k, best_few),
    "searchsorted": Row(
        lambda a, b, sorter=None, side="left": np.searchsorted(widen(a), widen(b), side, sorter),
        searches,
    ),
    "isin": Row(
        lambda a, b, invert=False: np.asarray(
            (np.expand_dims(a, -1) == np.ravel(b)).any(-1) != invert
        ),
        listed(
            lambda x: call(x.special(), x.special()[::2]),
            lambda x: call(x.special()[:2, None], x(0), invert=True),
            lambda x: call(x.special(), 1),
        ),
    ),
    "unique_values": unique("values"),
    "unique_counts": unique("values", "counts"),
    "unique_inverse": unique("values", "inverse_indices"),
    "unique_all": unique("values", "indices", "inverse_indices", "counts"),
    "matmul": Row(widened_first(np.matmul), products, 4, floor=16),
    "vecdot": Row(
        widened_first(np.vecdot),
        listed(
            lambda x: call(x(3, 1, 40), x(2, 40)),
            lambda x: call(x(2, 4, 3), x(4, 1), axis=-2),
            lambda x: call(x(2, 4), x(2), axis=0),
            lambda x: call(x(2, 0), x(0)),
        ),
        4,
        floor=32,
    ),
    "tensordot": Row(
        widened_first(tensordot),
        listed(
            lambda x: call(x(2, 3, 4), x(3, 4, 5)),
            lambda x: call(x(3, 2, 4), x(4, 5, 3), axes1=(0, -1), axes2=(2, 0)),
            lambda x: call(x(2), x(3), axes=0),
            lambda x: call(x(0, 2), x(2), axes=1),
        ),
        4,
        floor=16,
    ),
}
