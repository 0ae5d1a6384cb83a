"""Accumulating scatter, statistics, special functions and random draws."""

import math

import mpmath
import numpy as np
from compare import is_inexact, widen
from op_answers import inexact, threefry
from op_calls import SEVERAL, WIDE, binary, call, index_updates, reductions, unary
from remote import BFLOAT16

from . import Row

UFUNCS = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}
METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf
closest_observation interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased"""


def accumulate_index(x, *rest, axis=0, combine="add"):
    x = x.copy()
    indices = (np.asarray(index).real.astype(int) for index in rest[:-1])
    UFUNCS[combine].at(x, (*(slice(None),) * axis, *indices), np.asarray(rest[-1], x.dtype))
    return x


def accumulations(x):
    yield call(x(3, 5, 9), x.indices(5, 12), x(3, 12, 9), axis=1)
    for combine in ["add", "multiply"] if x.dtype.kind == "c" else UFUNCS:
        yield from (call(*operands, **how, combine=combine) for operands, how in index_updates(x))
        yield call(x(2, 90, 3), x.indices(2, 5), x(5, 3), axis=1, combine=combine)
    if x.dtype.kind != "c":
        ids = x.indices(9, len(x.special()))
        yield from (call(x(9), ids, x.special(), combine=name) for name in ("max", "min"))


def bincount(x, weights=None, length=None, minlength=0):
    return np.bincount(x.astype(int), weights, length or minlength)


def counts(x):
    yield from [call(abs(x(70))), call(abs(x(70)), x.rng.normal(size=70), minlength=12)]
    yield from [call(abs(x(9)), x(9), 11), call(x(0)), call(x(0), None, 2), call(abs(x(1)))]


def histogram(x, edges=None, weights=None, bins=None):
    """NumPy has no bfloat16, and does not compute in it here."""
    if x.dtype == BFLOAT16:
        counts, edges = histogram(widen(x), widen(edges), widen(weights), bins)
        return counts, edges
    x = x.astype(np.uint8) if x.dtype == bool else x
    if bins is None:
        return np.histogram(x, edges, weights=weights)
    return np.histogram(x, bins, None if edges is None else edges.tolist(), weights=weights)


def histograms(x):
    whole = (x(70).astype(float).round() % 5).astype(x.dtype)
    yield call(x(3, 40), np.array([-2.0, 6.0]), bins=16)
    yield from [call(whole, bins=8), call(whole[:1], bins=2), call(x(0, 2), bins=4)]
    yield call(x.special(2), np.sort(x(6).astype(float)).astype(x.dtype))
    yield call(x(70), np.array([-1.0, 0, 0, 2.5]), x.rng.integers(0, 9, 70) / 4)
    yield call(x(5), np.array([1.0]))


def segments(reduce, ulps, floor=0, **how):
    def reference(x, ids, count=None):
        ids = ids.real.astype(int)
        count = ids.max(initial=-1) + 1 if count is None else count
        return np.array([reduce(x[ids == k]) for k in range(count + 1)])[:count]

    def calls(x):
        yield call(x(12, 3), x.rng.integers(0, 5, 12), 6)
        yield call(x(3, 4), x.rng.integers(0, 7, (3, 4), np.uint8))
        yield from [call(x(0, 2), np.zeros(0, int)), call(x(0), np.zeros(0, int), 2)]
        yield from [call(x(2), np.array(1)), call(x(2, 0), np.array([1, 1]))]

    return Row(reference, calls, ulps, floor, **how)


def extreme(ufunc, end):
    def reduce(x):
        if x.dtype == bool or is_inexact(x.dtype):
            initial = end == "max" if x.dtype == bool else np.inf if end == "max" else -np.inf
        else:
            initial = getattr(np.iinfo(x.dtype), end)
        return ufunc.reduce(x, initial=initial)

    return reduce


def with_nans(calls):
    """Each call again, with NaN for a third of the elements."""

    def more(x):
        for (values, *rest), attributes in calls(x):
            if is_inexact(x.dtype):
                holes = np.where(x.rng.random(values.shape) < 0.33, np.nan, values).astype(x.dtype)
                yield call(holes, *rest, **attributes)
            yield call(values, *rest, **attributes)

    return more


def places_of_extremes(x):
    values = x(4, 30)
    if is_inexact(x.dtype):
        values[x.mask(4, 30)] = np.nan
    yield from [call(values, axis=1), call(values), call(values.T, axis=0, keepdims=True)]
    yield from [call(x()), call(x(0, 3), axis=1), call(x.special(2))]


def quantile_by(function):
    def reference(x, q, method="linear", **how):
        """NumPy does not subtract bools."""
        picks = method in ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")
        if not picks and not is_inexact(x.dtype):
            x = x.astype(float)
        if np.ndim(q):
            q = q.astype(float)
        result = function(x, q, method=method, **how)
        return result.astype(x.dtype if picks or type(q) is float else np.result_type(x, q))

    return reference


def quantiles(x):
    q = np.array([[0, 0.125, 0.3], [0.5, 0.75, 1]])
    yield from [call(x(3, 21), 0.3, axis=1), call(x(3, 4, 5), q[0], axis=(2, 0), keepdims=True)]
    yield from (call(x(8, 3), q[1] * 0.75, axis=0, method=method) for method in METHODS.split())
    yield from [call(x(), 0.5), call(x(4, 2), q)]


def medians(x):
    yield from [call(x(3, 20), axis=1), call(x(3, 7)), call(x())]
    yield from [call(x(3, 4, 5), axis=(0, 2), keepdims=True), call(x(0, 3), axis=1)]


def interp(x, xp, fp, left=None, right=None):
    dtype = np.result_type(x, xp, fp)
    plain = (
        x.real.astype(float),
        xp.real.astype(float),
        fp.astype(complex if dtype.kind == "c" else float),
    )
    return np.interp(*plain, left, right).astype(dtype if is_inexact(dtype) else float)


def interpolations(x):
    points = np.unique(x(9).astype(float)).astype(x.dtype)
    yield from [call(x(3, 20), points, x(len(points))), call(x(), points[:1], x(1))]
    yield call(np.concatenate([x.special(), points]), points, x(len(points)), -7, 0.5)
    yield from [call(x(9), points, x(len(points)).astype(complex) * 1j), call(x(0), x(1), x(1))]


def precisely(function, special_values):
    """By mpmath, but for the arguments to which `special_values` gives a result."""

    def one(x):
        if (result := math.nan if math.isnan(x) else special_values(x)) is not None:
            return np.longdouble(result)
        with mpmath.workprec(150):
            return np.longdouble(mpmath.nstr(function(mpmath.mpf(x)), 25))

    return inexact(lambda x: np.vectorize(one, [np.longdouble])(x.astype(float)).astype(x.dtype))


def erfc_ends(x):
    return 1 - math.copysign(1, x) if abs(x) > 30 else None


def erfinv_ends(x):
    return math.nan if abs(x) > 1 else x * math.inf if abs(x) == 1 else None


def is_pole(x):
    return math.isinf(x) or (x <= 0 and x % 1 == 0)


def digamma_poles(x):
    if not is_pole(x):
        return None
    return math.nan if x < 0 else -math.copysign(math.inf, x) if x == 0 else x


def ldexp(x, n):
    return np.ldexp(x, np.clip(n, -9999, 9999).astype(np.int32))


def scalings(x):
    yield from [call(x(3, 1, 23), x.indices(5, 2, 23)), call(x(0), np.array(1)), call(x(), -2)]
    yield call(x.special()[:, None], np.array([-(2**40), -1075, -149, -24, -1, 0, 16, 128, 2048]))


def frexp(x):
    mantissa, exponent = np.frexp(x.astype(np.float32) if x.dtype == BFLOAT16 else x)
    return mantissa, np.where(np.isfinite(mantissa), exponent, 0).astype(np.int32)


def bits(shape, seed, start=0):
    """As Python's integers."""
    counters = np.arange(math.prod(shape), dtype=np.uint64) + np.uint64(start)
    return threefry(counters, int(seed)).astype(object).reshape(shape)


def random_integers(low, high, key=None, *, shape, dtype, seed=None, endpoint=False):
    seed = key if seed is None else seed
    low, high = (np.asarray(bound).astype(object) for bound in (low, high))
    count = high - low + endpoint
    rest = (bits(shape, seed, 2**62) >> 32) * (count % 2**64 >> 32)
    return np.array(low + (bits(shape, seed) * count + rest >> 64)).astype(dtype)


def integer_draws(x):
    least, most = (0, 1) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    ends = np.array([[least], [0]], x.dtype), np.array([1, most // 3 + 1, most], x.dtype)
    yield call(*ends, shape=(20, 2, 3), seed=-5, dtype=x.dtype, endpoint=True)
    yield call(least, most, 2**64 - 2, shape=(50,), dtype=x.dtype)
    yield call(0, 2, np.array(7, np.uint8), shape=(50,), dtype=x.dtype)
    yield from (call(0, 1, shape=shape, seed=1, dtype=x.dtype) for shape in [(), (0, 2)])


def random_permutation(key=None, *, shape, dtype, seed=None):
    return np.argsort(bits(shape, key if seed is None else seed), kind="stable").astype(dtype)


def permutations(x):
    yield call(shape=(3, 2 if x.dtype == bool else 50), seed=4, dtype=x.dtype)
    yield from (call(-1, shape=shape, dtype=x.dtype) for shape in [(20, 2), (1,), (0, 2), (2, 0)])


def random_categorical(x, key=None, *, shape=(), seed=None, logits=True):
    x = x.astype(float).astype(np.longdouble)
    totals = np.cumsum(np.exp(x - x.max(-1, keepdims=True)) if logits else x, axis=-1)
    shares = (totals / totals[..., -1:]).reshape(*x.shape[:-1], *[1] * len(shape), x.shape[-1])
    drawn = bits((*x.shape[:-1], *shape), key if seed is None else seed)
    return np.sum(shares <= drawn.astype(float)[..., None] / 2**64, axis=-1)


def categories(x):
    weights = abs(x(2, 3, 11))
    weights[..., 4] = 1
    yield from [call(x(3, 9), shape=(2, 20), seed=3), call(weights, 8, shape=(30,), logits=False)]
    yield from [call(x(5), seed=1), call(x(4, 1), 2), call(x(0, 3), 1), call(x(3), 1, shape=(0,))]


ROWS = {
    "accumulate_index": Row(accumulate_index, accumulations, 8, floor=8),
    "bincount": Row(bincount, counts),
    "histogram": Row(histogram, histograms),
    "segment_sum": segments(lambda x: x.sum(0), 1, floor=4),
    "segment_prod": segments(lambda x: x.prod(0), 4),
    "segment_mean": segments(lambda x: x.mean(0), 2, floor=2),
    "segment_max": segments(extreme(np.maximum, "min"), 0),
    "segment_min": segments(extreme(np.minimum, "max"), 0),
    "nansum": Row(np.nansum, with_nans(reductions(*SEVERAL, WIDE)), 4, floor=8),
    "nanprod": Row(np.nanprod, with_nans(reductions(*SEVERAL, WIDE)), 8),
    "nanmean": Row(np.nanmean, with_nans(reductions(*SEVERAL)), 4, floor=2),
    "nanvar": Row(np.nanvar, with_nans(reductions(*SEVERAL, {"correction": 1})), 8, floor=1),
    "nanstd": Row(np.nanstd, with_nans(reductions(*SEVERAL, {"correction": 1.5})), 8, floor=1),
    **{
        name: Row(getattr(np, name), with_nans(reductions(*SEVERAL, special_values=True)), 0.501)
        for name in ("nanmax", "nanmin")
    },
    **{
        name: Row(
            lambda x, name=name, **how: getattr(np, name)(widen(x), **how), places_of_extremes
        )
        for name in ("nanargmax", "nanargmin")
    },
    "quantile": Row(quantile_by(np.quantile), with_nans(quantiles), 4, floor=4),
    "nanquantile": Row(quantile_by(np.nanquantile), with_nans(quantiles), 4, floor=4),
    "median": Row(np.median, with_nans(medians), 0.501),
    "nanmedian": Row(np.nanmedian, with_nans(medians), 0.501),
    "interp": Row(interp, interpolations, 1, floor=1),
    "cbrt": Row(np.cbrt, unary, 4),
    "exp2": Row(np.exp2, unary, 4),
    "erfc": Row(precisely(mpmath.erfc, erfc_ends), unary, 4),
    "erfinv": Row(
        precisely(mpmath.erfinv, erfinv_ends),
        lambda x: [call(np.tanh(x(70).astype(float)).astype(x.dtype)), *unary(x)],
        4,
    ),
    "lgamma": Row(
        precisely(lambda x: mpmath.loggamma(x).real, lambda x: math.inf if is_pole(x) else None),
        unary,
        4,
    ),
    "digamma": Row(precisely(mpmath.digamma, digamma_poles), unary, 8, floor=1),
    "fmod": Row(np.fmod, binary, 0.501),
    "ldexp": Row(inexact(ldexp), scalings),
    "frexp": Row(frexp, unary),
    "random_integers": Row(random_integers, integer_draws),
    "random_permutation": Row(random_permutation, permutations),
    "random_categorical": Row(random_categorical, categories),
}
