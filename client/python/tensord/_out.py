"""NumPy's `out` and `where` arguments."""

from typing import Any

import numpy as np

from ._array import Array, apply


def deliver(result: Array, out: Any, where: Any = True, casting: Any = "same_kind") -> Array:
    """Assigns the result to `out` and returns that, if there is one."""
    if isinstance(out, tuple):
        (out,) = out
    if out is None:
        return result if where is True else apply("where", where, result, False)
    if not isinstance(out, Array | np.ndarray):
        raise TypeError(f"out must be an array, and not {type(out).__name__}")
    if result.dtype != out.dtype and not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"cannot cast {result.dtype} to the {out.dtype} of out by rule {casting!r}")
    if result.ndim > out.ndim:
        raise ValueError(f"a result of shape {result.shape} cannot go to out of shape {out.shape}")
    out[...] = result if where is True else apply("where", where, result.astype(out.dtype), out)
    return out  # type: ignore[return-value]


def written(result: Array, out: Any, casting: str = "same_kind") -> Array:
    """What `out=` does where the result may not be broadcast to it."""
    if isinstance(out, tuple):
        (out,) = out
    if isinstance(out, Array | np.ndarray) and out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, and the result has shape {result.shape}")
    return deliver(result, out, casting=casting)
