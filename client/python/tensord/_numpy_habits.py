"""What the functions with NumPy's signatures have in common."""

from typing import Any

import numpy as np

from . import _dispatch
from ._array import Array, ArrayLike, as_operand


def on_server(x: ArrayLike, *near: object) -> Array:
    """`x` as one of our arrays, on the device of the first of `near` that is one."""
    if isinstance(x, Array):
        return x
    device = next((each.device for each in near if isinstance(each, Array)), None)
    (value,) = _dispatch.record("identity", [as_operand(x)], device=device)
    return Array(_dispatch.finish(value))


def into(out: Any, result: Array) -> Array:
    """The result or, if there is one, `out` with the result's elements."""
    if out is None:
        return result
    if np.shape(out) != result.shape:
        raise ValueError(f"out has shape {np.shape(out)}, but the result has {result.shape}")
    out[...] = result
    filled: Array = out
    return filled
