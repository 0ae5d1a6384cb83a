"""What the ops must compute, where NumPy has no function for it."""

import mpmath
import numpy as np
from compare import is_inexact, widen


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


def as_slices(starts, stops, axes=None, steps=None):
    slices = map(slice, starts, stops, steps or [1] * len(starts))
    by_axis = {axis % 3: s for axis, s in zip(axes or range(len(starts)), slices, strict=True)}
    return tuple(by_axis.get(axis, slice(None)) for axis in range(3))


def updated(x, where, values):
    x = x.copy()
    x[where] = values
    return x


def make_complex(real, imag):
    like = np.hypot(real, imag)
    joined = np.empty(like.shape, np.complex128 if like.itemsize == 8 else np.complex64)
    joined.real, joined.imag = real, imag
    return joined


def strided_places(shift, shape, strides, offset=0):
    steps = (index * stride for index, stride in zip(np.indices(shape), strides, strict=True))
    return np.asarray(sum(steps, offset + int(shift)))


def select_index(x, *indices, axis=0):
    return x[(slice(None),) * axis + indices]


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


def in_float64(function):
    return lambda dtype, **attributes: function(**attributes).astype(dtype)


def linspace(dtype, **attributes):
    values = np.linspace(**attributes)
    return (values if is_inexact(dtype) else np.floor(values)).astype(dtype)
