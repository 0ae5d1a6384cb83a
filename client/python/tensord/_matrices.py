"""NumPy's products, diagonals and triangles."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from ._arguments import (
    as_array,
    as_arrays,
    cast,
    counting,
    device_like,
    device_of,
    flat,
    joined,
    viewed,
    with_rank,
)
from ._array import Array, ArrayLike, apply, apply_many
from ._creation import asarray, ones, zeros
from ._inspection import result_type
from ._manipulation import broadcast_to, moveaxis, reshape
from ._out import written
from ._predicates import shape
from ._rearranging import swapaxes
from ._values import Device

__all__ = [
    "cross", "diag", "diag_indices", "diag_indices_from", "diagflat", "diagonal", "dot", "inner",
    "kron", "mask_indices", "outer", "trace", "tri", "tril_indices", "tril_indices_from",
    "triu_indices", "triu_indices_from", "vander", "vdot",
]  # fmt: skip


def dot(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    """Sums of products over the last axis of a and the last but one of b, or its only one."""
    x, y = as_arrays(a, b)
    if x.ndim == 0 or y.ndim == 0:
        result = x * y
    elif x.ndim == 1 or y.ndim <= 2:
        result = x @ y
    else:
        result = apply("tensordot", x, y, axes1=-1, axes2=-2)
    if getattr(out, "dtype", result.dtype) != result.dtype:
        raise ValueError(f"out must have the result's dtype, which is {result.dtype}")
    return written(result, out)


def vdot(a: ArrayLike, b: ArrayLike, /) -> Array:
    """sum(conj(a) * b) of the flattened arrays."""
    return apply("vecdot", *map(flat, as_arrays(a, b)))


def inner(a: ArrayLike, b: ArrayLike, /) -> Array:
    """Sums of products over the last axis of each."""
    x, y = as_arrays(a, b)
    return dot(x, swapaxes(y, -1, -2) if x.ndim and y.ndim > 1 else y)


def outer(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    """The matrix of each element of a times each element of b."""
    x, y = map(flat, as_arrays(a, b))
    return written(x[:, None] * y, out)


def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product, which has the block a[i, j] * b at each place of a."""
    x, y = as_arrays(a, b)
    if x.ndim == 0 or y.ndim == 0:
        return x * y
    rank = max(x.ndim, y.ndim)
    x, y = with_rank(x, rank), with_rank(y, rank)
    blocks = x[(slice(None), None) * rank] * y[(None, slice(None)) * rank]
    return reshape(blocks, tuple(m * n for m, n in zip(x.shape, y.shape, strict=True)))


def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Array:
    """The cross products of the vectors along an axis. Two of length 2 give only the z part."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = as_arrays(a, b)
    x = moveaxis(x, normalize_axis_index(axisa, x.ndim), 0)
    y = moveaxis(y, normalize_axis_index(axisb, y.ndim), 0)
    if not {len(x), len(y)} <= {2, 3}:
        raise ValueError(f"cross takes vectors of length 2 or 3, and not {len(x)} and {len(y)}")

    def term(i: int, j: int) -> Array | int:
        return x[i] * y[j] if i < len(x) and j < len(y) else 0

    if len(x) == len(y) == 2:
        return asarray(term(0, 1) - term(1, 0))
    parts = [as_array(term(i, j) - term(j, i)) for i, j in ((1, 2), (2, 0), (0, 1))]
    return joined(parts, normalize_axis_index(axisc, parts[0].ndim + 1), "stack")


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A read-only view of a diagonal of two axes, which becomes the last axis."""
    return viewed(a, lambda x: x.diagonal(offset, axis1, axis2))


def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """The sum along a diagonal of two axes."""
    total = apply("sum", diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype)
    return written(total, out, "unsafe")


def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """A square matrix of zeros with the flattened v on the diagonal k."""
    x = flat(as_array(v))
    n = x.size + abs(k)
    elements = zeros(n * n, dtype=x.dtype, device=x.device)
    elements[max(k, -k * n) :: n + 1][: x.size] = x
    return reshape(elements, (n, n))


def diag(v: ArrayLike, k: int = 0) -> Array:
    """The diagonal k of a matrix, or the matrix that has a vector there."""
    x = as_array(v)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag takes a vector or a matrix, and not shape {x.shape}")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


def _lower(n: int, m: int | None, k: int, device: Device | None) -> Array:
    return counting(n, device)[:, None] + k >= counting(n if m is None else m, device)


def tri(
    N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float, *, like: Array | None = None
) -> Array:
    """A matrix with ones on and below the diagonal k, and zeros above it."""
    return _lower(N, M, k, device_like(like)).astype(dtype)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and columns of the elements on and below the diagonal k."""
    return apply_many("nonzero", 2, _lower(n, m, k, None))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and columns of the elements on and above the diagonal k."""
    return apply_many("nonzero", 2, ~_lower(n, m, k - 1, None))


def _lower_of(arr: ArrayLike, k: int) -> Array:
    if len(extents := shape(arr)) != 2:
        raise ValueError(f"a triangle is part of a matrix, and not of shape {extents}")
    return _lower(extents[0], extents[1], k, device_of(arr))


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`tril_indices` for the shape of a matrix."""
    return apply_many("nonzero", 2, _lower_of(arr, k))


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`triu_indices` for the shape of a matrix."""
    return apply_many("nonzero", 2, ~_lower_of(arr, k - 1))


def mask_indices(n: int, mask_func: Callable[..., Any], k: int = 0) -> tuple[Array, ...]:
    """The rows and columns that a function such as `triu` keeps of a square matrix."""
    return apply_many("nonzero", 2, mask_func(ones((n, n), dtype=np.int64), k))


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The indices of the main diagonal of an array whose extents are all n."""
    return (counting(n, None),) * ndim


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """`diag_indices` for the shape of an array."""
    extents = shape(arr)
    if len(extents) < 2 or len(set(extents)) > 1:
        raise ValueError(f"a main diagonal needs two or more equal extents, and not {extents}")
    return (counting(extents[0], device_of(arr)),) * len(extents)


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """The matrix whose columns are the powers of a vector, from N - 1 down to 0."""
    vector = as_array(x)
    if vector.ndim != 1:
        raise ValueError(f"vander takes a vector, and not shape {vector.shape}")
    columns = vector.size if N is None else N
    vector = cast(vector, result_type(vector.dtype, np.int64))
    factors = broadcast_to(vector[:, None], (vector.size, columns))
    powers = apply("cumulative_prod", factors, axis=1, include_initial=True)[:, :-1]
    return (powers if increasing else powers[:, ::-1]).copy()
