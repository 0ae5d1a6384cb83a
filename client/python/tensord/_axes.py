"""What `axis=None` means. If it were sent, it would be left out, and give the default axis."""

from typing import TypeVar

import numpy as np

from ._array import ArrayLike, Axes, apply

T = TypeVar("T")


def flat_if_none(x: ArrayLike, axis: int | None) -> tuple[ArrayLike, int]:
    """For a function along one axis, None is the axis of the flattened x."""
    if axis is not None:
        return x, axis
    return x if getattr(x, "ndim", None) == 1 else apply("reshape", x, shape=-1), 0


def all_if_none(x: ArrayLike, axis: Axes | None) -> Axes:
    """For a function over axes that keeps the shape, None is all of them."""
    return tuple(range(np.ndim(x))) if axis is None else axis


def not_none(op: str, axis: T | None) -> T:
    """For the rest, None means nothing."""
    if axis is None:
        raise TypeError(f"{op} needs an axis, and None is not one")
    return axis
