"""Linear algebra: the Array API standard's extension, which also takes NumPy's spelling.

Matrices are the last two axes, and the others are a batch. The functions that fail on an ordinary
matrix, such as `cholesky` and `solve`, wait for their result so that `except LinAlgError` works.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import DTypeLike

from ._array import Array, ArrayLike, Axes, apply, apply_many
from ._axes import not_none
from ._manipulation import matrix_transpose
from ._pipeline import mode as _mode
from ._reductions import matmul, tensordot, vecdot, vector_norm

__all__ = [
    "EigResult", "EighResult", "LinAlgError", "LstsqResult", "QRResult", "SVDResult",
    "SlogdetResult", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "inv", "lstsq", "lu", "matmul", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "qr", "slogdet", "solve",
    "solve_triangular", "svd", "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace",
    "vecdot", "vector_norm",
]  # fmt: skip


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class LstsqResult(NamedTuple):
    solution: Array
    residuals: Array
    rank: Array
    s: Array


def _shape(x: ArrayLike) -> tuple[int, ...]:
    return x.shape if isinstance(x, Array) else np.shape(x)


def _matrices(function: str, x: ArrayLike, *, square: bool = False) -> ArrayLike:
    shape = _shape(x)
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise LinAlgError(f"{function}: expected {kind}, not shape {shape}")
    return x


def _awaited(x: Array) -> Array:
    """Raises the op's error at its line. A compiled function keeps its ops together instead."""
    if _mode.get() is None:
        value = x._value
        value.session.pipeline.wait_for(value.cell)
    return x


def _either(function: str, **given: Any) -> Any:
    """Of two names for one parameter."""
    values = [x for x in given.values() if x is not None]
    if len(values) > 1:
        raise ValueError(f"{function} takes either {' or '.join(given)}")
    return values[0] if values else None


def _with_lower_triangle(function: str, x: ArrayLike, triangle: str) -> ArrayLike:
    _matrices(function, x, square=True)
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f'UPLO must be "L" or "U", not {triangle!r}')
    return x if triangle.upper() == "L" else apply("conj", apply("matrix_transpose", x))


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Array:
    """The lower triangular l of x = l @ conj(l).mT or, with upper, conj(l).mT."""
    return _awaited(apply("cholesky", _matrices("cholesky", x, square=True), upper=upper))


def lu(a: ArrayLike, /, permute_l: bool = False, *, p_indices: bool = False) -> tuple[Array, ...]:
    """As SciPy's: p, l and u, where a = p @ l @ u or, with p_indices, a = l[p] @ u.

    With permute_l, it gives p @ l and u.
    """
    rows, lower, upper = apply_many("lu", 3, _matrices("lu", a))
    places = apply("argsort", rows)
    if permute_l:
        return apply("take_along_axis", lower, places[..., None], axis=-2), upper
    if p_indices:
        return places, lower, upper
    is_one = places[..., None] == apply("sort", rows)[..., None, :]
    return apply("cast", is_one, dtype=apply("real", lower).dtype), lower, upper


@overload
def qr(x: ArrayLike, /, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(x: ArrayLike, /, mode: Literal["r"]) -> Array: ...
def qr(x: ArrayLike, /, mode: str = "reduced") -> QRResult | Array:
    """x = Q @ R, for orthonormal columns Q and an upper triangle R. The mode "r" gives only R."""
    result = QRResult(*apply_many("qr", 2, _matrices("qr", x), mode=mode))
    return result.R if mode == "r" else result


def eigh(x: ArrayLike, /, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of a Hermitian matrix, and a column that is a vector for each."""
    return EighResult(*apply_many("eigh", 2, _with_lower_triangle("eigh", x, UPLO)))


def eigvalsh(x: ArrayLike, /, UPLO: str = "L") -> Array:
    """The eigenvalues of eigh."""
    return apply("eigvalsh", _with_lower_triangle("eigvalsh", x, UPLO))


def eig(x: ArrayLike, /) -> EigResult:
    """The eigenvalues of a square matrix, and a column that is a vector for each; all complex."""
    return EigResult(*apply_many("eig", 2, _matrices("eig", x, square=True)))


def eigvals(x: ArrayLike, /) -> Array:
    """The eigenvalues of eig."""
    return apply("eigvals", _matrices("eigvals", x, square=True))


@overload
def svd(
    x: ArrayLike,
    /,
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    hermitian: bool = False,
) -> SVDResult: ...
@overload
def svd(
    x: ArrayLike,
    /,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
) -> SVDResult | Array: ...
def svd(
    x: ArrayLike, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Array:
    """x = U @ diag(S) @ Vh, with descending S. Without compute_uv, it gives only S."""
    x = _whole("svd", x, hermitian)
    if not compute_uv:
        return apply("svdvals", x)
    return SVDResult(*apply_many("svd", 3, x, full_matrices=bool(full_matrices)))


def _whole(function: str, x: ArrayLike, hermitian: bool) -> ArrayLike:
    """As in NumPy, a matrix that is said to be Hermitian is read from its lower triangle."""
    _matrices(function, x, square=hermitian)
    if not hermitian:
        return x
    return apply("tril", x) + apply("conj", apply("tril", x, k=-1).mT)


def svdvals(x: ArrayLike, /) -> Array:
    """The singular values of svd."""
    return apply("svdvals", _matrices("svdvals", x))


def solve(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The x of x1 @ x = x2, for square matrices x1. x2 is one vector, or matrices."""
    return _awaited(apply("solve", _matrices("solve", x1, square=True), x2))


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    /,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """As SciPy's: solve from one triangle of a. trans is "T" for its transpose, or "C"."""
    _matrices("solve_triangular", a, square=True)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f'trans must be 0, 1, 2, "N", "T" or "C", not {trans!r}')
    if trans not in (0, "N"):
        a, lower = apply("matrix_transpose", a), not lower
    if trans in (2, "C"):
        a = apply("conj", a)
    return _awaited(apply("solve_triangular", a, b, lower=lower, unit_diagonal=unit_diagonal))


def inv(x: ArrayLike, /) -> Array:
    """The inverse of each matrix."""
    return _awaited(apply("inv", _matrices("inv", x, square=True)))


def det(x: ArrayLike, /) -> Array:
    """The determinant of each matrix."""
    return apply("det", _matrices("det", x, square=True))


def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """The sign of det, and the logarithm of its size."""
    return SlogdetResult(*apply_many("slogdet", 2, _matrices("slogdet", x, square=True)))


def matrix_power(x: ArrayLike, /, n: int) -> Array:
    """Each matrix to the power n, or its inverse to the power -n."""
    power = apply("matrix_power", _matrices("matrix_power", x, square=True), n=operator.index(n))
    return _awaited(power) if n < 0 else power


def pinv(
    x: ArrayLike,
    /,
    rcond: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | None = None,
) -> Array:
    """The pseudo-inverse. Singular values of up to rtol times the largest count as 0."""
    return apply("pinv", _whole("pinv", x, hermitian), _either("pinv", rcond=rcond, rtol=rtol))


def matrix_rank(
    x: ArrayLike,
    /,
    tol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | None = None,
) -> Array:
    """How many singular values are above rtol times the largest, or above tol."""
    _either("matrix_rank", tol=tol, rtol=rtol)
    if len(_shape(x)) < 2:
        return apply("cast", apply("any", x), dtype=np.dtype(np.int64))
    return apply("matrix_rank", _whole("matrix_rank", x, hermitian), rtol, tol)


def lstsq(a: ArrayLike, b: ArrayLike, /, rcond: float | None = None) -> LstsqResult:
    """The shortest x that brings a @ x closest to b, and a's rank and singular values.

    As in NumPy, a single system has sums of squared residuals only if it has more equations than
    unknowns, and full rank. A batch always has them.
    """
    *batch, m, n = _shape(_matrices("lstsq", a))
    if (given := _shape(b))[-2:][:1] != (m,):
        raise LinAlgError(f"lstsq: shapes {_shape(a)} and {given} differ in their count of rows")
    if rcond is not None and rcond < 0:
        rcond = math.ulp(1.0) / 2
    solution, residuals, rank, s = apply_many("lstsq", 4, a, b, rcond)
    if not batch and len(given) <= 2:
        residuals = apply("reshape", residuals, shape=-1)
        is_unique = apply("broadcast_to", rank == n, shape=residuals.shape)
        residuals = residuals[is_unique] if m > n else residuals[:0]
    return LstsqResult(solution, residuals, rank, s)


def matrix_norm(
    x: ArrayLike, /, *, keepdims: bool = False, ord: float | str | None = "fro"
) -> Array:
    """The norm of each matrix. ord is "fro", "nuc", 1, 2, inf, -1, -2 or -inf."""
    if not isinstance(ord, str):
        return apply("matrix_norm", x, keepdims=keepdims, ord=ord)
    if ord not in ("fro", "f", "nuc"):
        raise ValueError(f'ord must be a number, "fro" or "nuc", not {ord!r}')
    return apply("matrix_norm", x, keepdims=keepdims, nuclear=ord == "nuc")


def norm(
    x: ArrayLike, ord: float | str | None = None, axis: Axes | None = None, keepdims: bool = False
) -> Array:
    """vector_norm along one axis, or matrix_norm over two. Without ord, it takes any number."""
    if ord is None:
        return apply("vector_norm", x, axis=axis, keepdims=bool(keepdims))
    every = range(len(_shape(x))) if axis is None else axis
    axes = tuple(every) if isinstance(every, Sequence) else (every,)
    if len(axes) == 1 and not isinstance(ord, str):
        return apply("vector_norm", x, axis=axes, keepdims=bool(keepdims), ord=ord)
    if len(axes) != 2:
        raise ValueError(f"norm: ord {ord!r} has no meaning over {len(axes)} axes")
    matrices = apply("moveaxis", x, source=axes, destination=(-2, -1))
    norms = matrix_norm(matrices, keepdims=bool(keepdims), ord=ord)
    return apply("moveaxis", norms, source=(-2, -1), destination=axes) if keepdims else norms


def cond(x: ArrayLike, p: float | str | None = None) -> Array:
    """The condition number of each matrix in the norm p, which is 2 by default."""
    by_svd = p is None or p in (2, -2)
    *_, m, n = _shape(_matrices("cond", x, square=not by_svd))
    if m * n == 0:
        raise LinAlgError("cond: an empty matrix has no condition number")
    if by_svd:
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        return apply("where", s[..., 0] == 0, math.inf, ratio)
    is_singular = slogdet(x).sign == 0
    regular = apply("where", is_singular[..., None, None], np.eye(n, dtype=bool), x)
    product = matrix_norm(x, ord=p) * matrix_norm(apply("inv", regular), ord=p)
    return apply("where", is_singular, math.inf, product)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """The diagonal of each matrix, or the one that is offset columns to its right."""
    return apply("diagonal", x, offset=offset)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """The sum of diagonal; integers give 64 bits."""
    return apply("trace", x, offset=offset, dtype=dtype)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The matrix of x1[i] * x2[j], for two vectors."""
    return apply("outer", x1, x2)


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross product along an axis of 3 elements; the others broadcast."""
    return apply("cross", x1, x2, axis=not_none("cross", axis))


def multi_dot(arrays: Sequence[ArrayLike]) -> Array:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
    shapes = [_shape(x) for x in arrays]
    if len(shapes) < 2:
        raise ValueError("multi_dot takes at least two arrays")
    if len(shapes[0]) == 1:
        shapes[0] = (1, *shapes[0])
    if len(shapes[-1]) == 1:
        shapes[-1] = (*shapes[-1], 1)
    if any(len(shape) != 2 for shape in shapes):
        raise LinAlgError(f"multi_dot: expected matrices, not shapes {shapes}")
    extents = [shapes[0][0], *(shape[1] for shape in shapes)]
    # For the arrays from i up to j: the least multiplications, and where to cut for those.
    best = {(i, i + 1): (0, i) for i in range(len(shapes))}
    runs = itertools.combinations(range(len(extents)), 2)
    for i, j in sorted(runs, key=lambda run: run[1] - run[0])[len(shapes) :]:
        best[i, j] = min(
            (best[i, cut][0] + best[cut, j][0] + extents[i] * extents[cut] * extents[j], cut)
            for cut in range(i + 1, j)
        )

    def product(i: int, j: int) -> Array:
        cut = best[i, j][1]
        halves = (arrays[a] if b == a + 1 else product(a, b) for a, b in ((i, cut), (cut, j)))
        return apply("matmul", *halves)

    return product(0, len(shapes))


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """The x of tensordot(a, x, x.ndim) = b. The axes of a that are listed go last."""
    if axes is not None:
        a = apply("moveaxis", a, source=tuple(axes), destination=tuple(range(-len(axes), 0)))
    unknowns = _shape(a)[len(_shape(b)) :]
    x = solve(_folded(a, len(_shape(b))), apply("reshape", b, shape=-1))
    return apply("reshape", x, shape=unknowns)


def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of a under tensordot over its first `ind` axes."""
    if ind <= 0:
        raise ValueError(f"ind must be positive, not {ind}")
    return apply("reshape", inv(_folded(a, ind)), shape=(*_shape(a)[ind:], *_shape(a)[:ind]))


def _folded(x: ArrayLike, count: int) -> Array:
    """As a matrix, whose rows are the first axes."""
    shape = _shape(x)
    return apply("reshape", x, shape=(math.prod(shape[:count]), math.prod(shape[count:])))
