"""Inputs for ops, and how close a result must be to its reference."""

import ml_dtypes
import numpy as np
from remote import BFLOAT16


def is_inexact(dtype):
    return dtype.kind in "fc" or dtype == BFLOAT16


def widen(x):
    """To long double, which is exact and has 11 bits more than float64."""
    if not isinstance(x, np.ndarray | np.generic) or not is_inexact(x.dtype):
        return x
    if x.dtype == BFLOAT16:
        x = x.astype(np.float32)
    return x.astype(np.clongdouble if x.dtype.kind == "c" else np.longdouble)


def ordinary(rng, dtype, shape):
    """Small numbers, with zeros and repeats among the integers."""
    if dtype.kind == "c":
        return np.array(rng.normal(size=shape) + 1j * rng.normal(size=shape), dtype)
    if is_inexact(dtype):
        return np.array(rng.normal(size=shape) * 1.5).astype(dtype)
    low, high = {"b": (0, 2), "u": (0, 9), "i": (-6, 7)}[dtype.kind]
    return np.array(rng.integers(low, high, shape)).astype(dtype)


def special(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if not is_inexact(dtype):
        info = np.iinfo(dtype)
        values = [0, 1, 2, 3, info.bits - 1, info.bits, info.max - 1, info.max]
        return np.array(values + ([-1, -2, info.min + 1, info.min] if info.min else []), dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.5, 1, 2, 2.5, np.inf]
    if dtype.kind != "c":
        sizes += [float(info.smallest_subnormal), float(info.smallest_normal), float(info.max), 3]
    parts = np.array([*sizes, *(-np.array(sizes)), np.nan])
    if dtype.kind != "c":
        return parts.astype(dtype)
    pairs = np.stack(np.meshgrid(parts, parts), axis=-1).astype(info.dtype)
    return pairs.view(dtype).ravel()


def anywhere(rng, dtype, count):
    """Half from all bit patterns, and half of moderate size."""
    bits = rng.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    moderate = (widen(ordinary(rng, dtype, count)) * 2.0 ** rng.integers(-8, 10, count)).astype(
        np.complex128 if dtype.kind == "c" else np.float64
    )
    return np.where(rng.random(count) < 0.5, bits, moderate.astype(dtype))


def parts_of(x):
    return np.stack([x.real, x.imag]) if x.dtype.kind == "c" else x[np.newaxis]


def errors(got, want, floor=0):
    """In units in the last place of `want`'s larger part, or of `floor` if that is larger."""
    info = ml_dtypes.finfo(got.dtype)
    got, want = parts_of(widen(got)), parts_of(np.asarray(want) + widen(np.zeros((), got.dtype)))
    # Infinity counts as the number after the largest.
    limit = np.longdouble(2) ** info.maxexp
    size = np.where(np.isfinite(want), np.minimum(abs(want), float(info.max)), 0).max(axis=0)
    size = np.maximum(np.maximum(size, floor), float(info.smallest_normal))
    unit = np.longdouble(2) ** (np.frexp(size)[1] - 1 - info.nmant)
    error = abs(np.clip(got, -limit, limit) - np.clip(want, -limit, limit)) / unit
    error = np.where(np.isnan(got) & np.isnan(want), 0, np.nan_to_num(error, nan=np.inf))
    return error.max(axis=0)


def assert_close(got, want, ulps, floor=0, operands=()):
    want = np.asarray(want)
    assert got.shape == want.shape
    error = errors(got, want, floor) if is_inexact(got.dtype) else (got != want) * (ulps + 1)
    if error.size and error.max() > ulps:
        at = np.unravel_index(error.argmax(), error.shape)
        given = [x[at] for x in operands if np.shape(x) == got.shape and np.ndim(x)]
        raise AssertionError(
            f"{got.dtype}{got.shape} at {at} from {given}: {got[at]!r}, not {want[at]!r}; "
            f"{error.max():.1f} ULP, and {(error > ulps).sum()} past {ulps}"
        )


def assert_same(got, want):
    """The same bits, but that any NaN equals any other."""
    want = np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    got, want = parts_of(widen(got)), parts_of(widen(want))
    np.testing.assert_array_equal(got, want)
    numbers = want == want
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(want[numbers]))
