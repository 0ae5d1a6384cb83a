"""The values and layouts on which the sweep for cliffs tries each op."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Fill = Callable[[np.random.Generator, Any, int], Any]


def _ordinary(rng: np.random.Generator, dtype: Any, n: int) -> Any:
    if dtype.kind in "fc":
        return rng.standard_normal(n, np.float32)
    return (
        rng.integers(0, 2, n, np.uint8) if dtype.kind == "b" else rng.integers(1, 60, n, np.uint8)
    )


def _wide(rng: np.random.Generator, dtype: Any, n: int) -> Any:
    """Any bits, so that every exponent is as likely."""
    part = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
    return np.frombuffer(rng.bytes(n * part.itemsize), part)


def _scaled(scale: Callable[[Any], Any]) -> Fill:
    return lambda rng, dtype, n: rng.uniform(0.5, 1, n) * float(scale(np.finfo(dtype)))


VALUES: dict[str, Fill] = {
    "ordinary": _ordinary,
    "any bits": _wide,
    "huge": _scaled(lambda info: info.max),
    "tiny": _scaled(lambda info: info.smallest_normal * 4),
    "subnormal": _scaled(lambda info: info.smallest_normal / 4),
    "not finite": lambda rng, _, n: rng.choice(np.array([np.nan, np.inf, -np.inf], "f4"), n),
    "sorted": lambda rng, dtype, n: np.sort(_ordinary(rng, dtype, n)),
    "equal": lambda _rng, _dtype, n: np.ones(n, np.uint8),
    "zeros": lambda _rng, _dtype, n: np.zeros(n, np.uint8),
    "distinct": lambda rng, _, n: rng.permutation(n),
}


def make(values: str, dtype: str, size: int, seed: int) -> Any:
    rng, kind = np.random.default_rng(seed), np.dtype(dtype)
    x = VALUES[values](rng, kind, size).astype(kind)
    if kind.kind == "c":
        x.imag = VALUES[values](rng, kind, size)
    return x


def square(x: Any) -> Any:
    return x.reshape(math.isqrt(x.size), -1)


# Each gives a view of a vector, and the axis to work along.
LAYOUTS: dict[str, tuple[Callable[[Any], Any], int]] = {
    "one row": (lambda x: x, 0),
    "rows": (square, 1),
    "columns": (square, 0),
    "rows of 4": (lambda x: x.reshape(-1, 4), 1),
    "columns of 4": (lambda x: x.reshape(4, -1), 0),
    "4 columns": (lambda x: x.reshape(-1, 4), 0),
}
