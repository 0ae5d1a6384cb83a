"""The ops that draw random numbers. A seed decides all, and `tensord.random` makes seeds."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from . import _dispatch
from ._array import Array, ArrayLike
from ._holder import as_operand
from ._values import Device

__all__ = [
    "random_categorical", "random_integers", "random_normal", "random_permutation",
    "random_uniform",
]  # fmt: skip

_Shape = int | Sequence[int]
_Device = Device | str | None


def draw(op: str, *operands: ArrayLike, device: _Device = None, **attributes: object) -> Array:
    """The last operand is the seed. As an operand, a new one needs no new graph or plan."""
    target = None if device is None else _dispatch.find_device(device)
    (value,) = _dispatch.record(op, list(map(as_operand, operands)), attributes, device=target)
    return Array(_dispatch.finish(value))


def random_uniform(
    shape: _Shape, *, seed: int | Array, dtype: DTypeLike | None = None, device: _Device = None
) -> Array:
    """Numbers from 0 up to 1, the same for one seed on every device."""
    return draw("random_uniform", seed, device=device, shape=shape, dtype=dtype)


def random_normal(
    shape: _Shape, *, seed: int | Array, dtype: DTypeLike | None = None, device: _Device = None
) -> Array:
    """Numbers from the normal distribution with mean 0 and variance 1."""
    return draw("random_normal", seed, device=device, shape=shape, dtype=dtype)


def random_integers(
    low: ArrayLike,
    high: ArrayLike,
    /,
    shape: _Shape,
    *,
    seed: int | Array,
    dtype: DTypeLike | None = None,
    endpoint: bool = False,
    device: _Device = None,
) -> Array:
    """Integers from low up to high, which is among them only with endpoint."""
    how = {"shape": shape, "dtype": dtype, "endpoint": endpoint}
    return draw("random_integers", low, high, seed, device=device, **how)


def random_permutation(
    shape: _Shape, *, seed: int | Array, dtype: DTypeLike | None = None, device: _Device = None
) -> Array:
    """The indices of the last axis, in a random order for each row."""
    return draw("random_permutation", seed, device=device, shape=shape, dtype=dtype)


def random_categorical(
    x: ArrayLike, /, shape: _Shape = (), *, seed: int | Array, logits: bool = True
) -> Array:
    """For each row of x, a shape of indices drawn by its softmax or else in proportion to it."""
    return draw("random_categorical", x, seed, shape=shape, logits=logits)
