"""Decompositions, solves, and the other functions of matrices.

NumPy has none of these in long double. So each result is put back into the equations that define
it, which are evaluated in higher precision, and must satisfy them to a few roundings of its terms.
"""

import ml_dtypes
import numpy as np
from compare import assert_close, is_inexact, widen
from op_calls import WIDE, call, listed, with_attributes

from . import Row


def precise(x):
    """In double if that is wider, since products in long double are slow."""
    if x.dtype in (np.float32, np.complex64):
        return x.astype(np.promote_types(x.dtype, float))
    return widen(x if is_inexact(x.dtype) else x.astype(float))


def adjoint(x):
    return x.conj().mT


def size(x):
    """At least the largest singular value of each matrix."""
    return np.sqrt((abs(x) ** 2).sum((-2, -1), keepdims=True))


def assert_near(got, want, scale, like, neglected=0):
    """To a few roundings of `scale` in the dtype of `like`. A half type is rounded only once."""
    order = max(like.shape[-2:], default=1)
    roundings = 2 if like.itemsize == 2 else 8 + np.sqrt(order) + neglected
    error = abs(got - want)
    bound = roundings * float(ml_dtypes.finfo(like.dtype).eps) * np.asarray(scale)
    assert (error <= bound).all(), f"{np.max(error / bound):.3g} times the bound"


def assert_orthonormal(q):
    assert_near(adjoint(precise(q)) @ precise(q), np.eye(q.shape[-1]), 1 + (q.itemsize > 2), q)


def hermitian(x):
    lower = np.tril(precise(x), -1)
    return lower + adjoint(lower) + precise(x).real * np.eye(x.shape[-1])


def eliminated(a, b):
    """The solution and the determinant, by Gauss and Jordan's method."""
    if a.ndim > 2:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
        x, det = np.empty(b.shape, np.result_type(a, b)), np.empty(batch, a.dtype)
        for index in np.ndindex(batch):
            x[index], det[index] = eliminated(a[index], b[index])
        return x, det
    rows, det = np.concatenate([a, b], axis=1), a.dtype.type(1)
    for i in range(len(a)):
        pivot = i + abs(rows[i:, i]).argmax()
        rows[[i, pivot]] = rows[[pivot, i]]
        det *= rows[i, i] if pivot == i else -rows[i, i]
        row = rows[i] / rows[i, i]
        rows -= np.outer(rows[:, i], row)
        rows[i] = row
    return rows[:, len(a) :], det if a.dtype.kind == "c" else det.real


def inverse(x):
    return eliminated(x, np.eye(x.shape[-1]))[0]


def typed(function):
    """NumPy's function in double, with the dtypes that it would give if it had the half types."""

    def reference(*operands, **attributes):
        matrices = [x for x in operands[: 1 if function in WITH_TOLERANCES else 2]]
        dtype = np.result_type(*(x.dtype if x.dtype.kind in "fc" else float for x in matrices))
        wide = [x.astype(np.promote_types(dtype, float)) for x in matrices]
        results = function(*wide, *operands[len(wide) :], **attributes)
        narrow = {"f": np.finfo(dtype).dtype, "c": np.promote_types(dtype, np.complex64)}
        results = map(np.asarray, results if isinstance(results, tuple) else [results])
        return [x.astype(narrow.get(x.dtype.kind, x.dtype)) for x in results]

    return reference


def check_cholesky(results, operands, attributes):
    (factor,), (x,) = results, operands
    lower, x = (factor.mT, x.mT) if attributes.get("upper") else (factor, x)
    lower = precise(lower)
    diagonal = np.diagonal(lower, 0, -2, -1)
    assert not np.triu(lower, 1).any() and (diagonal.real > 0).all() and not diagonal.imag.any()
    assert_near(lower @ adjoint(lower), hermitian(x), abs(lower) @ abs(lower).mT, factor)


def lu(x):
    k = min(x.shape[-2:])
    return np.zeros(x.shape[:-1], np.int64), x[..., :k], x[..., :k, :]


def check_lu(results, operands, _):
    rows, lower, upper = results[0], *map(precise, results[1:])
    assert (np.sort(rows) == np.arange(rows.shape[-1])).all()
    assert (np.triu(lower) == np.eye(*lower.shape[-2:])).all() and not np.tril(upper, -1).any()
    # A complex pivot is chosen by the sum of its parts' sizes.
    assert (abs(lower) <= (1.42 if lower.dtype.kind == "c" else 1)).all()
    permuted = np.take_along_axis(precise(operands[0]), rows[..., None], -2)
    assert_near(lower @ upper, permuted, size(abs(lower) @ abs(upper)), results[1])


def qr(x, mode="reduced"):
    return (x[..., :0], np.linalg.qr(x, "r")) if mode == "r" else tuple(np.linalg.qr(x, mode))


def check_qr(results, operands, attributes):
    (q, r), x = map(precise, results), precise(operands[0])
    assert not np.tril(r, -1).any()
    if attributes.get("mode") == "r":
        return assert_near(adjoint(r) @ r, adjoint(x) @ x, size(x) ** 2, results[1])
    assert_orthonormal(results[0])
    assert_near(q @ r, x, size(x), results[0])


def in_double(x):
    return precise(x).astype(complex if x.dtype.kind == "c" else float)


def assert_values(got, x, function, neglected=0):
    """Each is within a few roundings of the largest. NumPy's own in double may be as far off."""
    want = function(in_double(x))
    largest = abs(want).max(-1, keepdims=True, initial=0)
    assert_near(precise(got), want, 2 * largest, got, neglected / 2)


def check_eigh(results, operands, _):
    x = hermitian(operands[0])
    assert_values(results[0], x, np.linalg.eigvalsh)
    assert (np.diff(precise(results[0])) >= 0).all()
    if len(results) > 1:
        values, vectors = map(precise, results)
        assert_orthonormal(results[1])
        assert_near(x @ vectors, vectors * values[..., None, :], size(x), results[1])


def eig(x):
    return tuple(each.astype(complex) for each in np.linalg.eig(x))


def check_eig(results, operands, _):
    x, values = precise(operands[0]), precise(results[0])
    identity, scale = np.eye(x.shape[-1]), size(x)[..., 0, 0]
    assert_near(values.sum(-1), np.trace(x, 0, -2, -1), 2 * scale, results[0])
    if len(results) > 1:
        vectors = precise(results[1])
        assert_near((abs(vectors) ** 2).sum(-2), 1, 1, results[1])
        assert_near(x @ vectors, vectors * values[..., None, :], 2 * size(x), results[1])
    elif x.size:
        shifted = in_double(x[..., None, :, :] - values[..., None, None] * identity)
        assert_near(np.linalg.svdvals(shifted)[..., -1], 0, 2 * scale[..., None], results[0])


def check_svd(results, operands, _):
    x, s = precise(operands[0]), results[len(results) // 2]
    # What LAPACK's iteration on a bidiagonal matrix takes for 0. It shows where values cluster.
    neglected = 49 if s.dtype == np.float64 else 0
    assert_values(s, x, np.linalg.svdvals, neglected)
    assert (np.diff(precise(s)) <= 0).all() and not np.signbit(precise(s)).any()
    if len(results) > 1:
        (u, s, vh), k = map(precise, results), s.shape[-1]
        assert_orthonormal(results[0])
        assert_orthonormal(results[2].mT)
        assert_near(
            u[..., :k] * s[..., None, :] @ vh[..., :k, :], x, size(x), results[0], neglected
        )


def triangle(x, lower=False, unit_diagonal=False):
    part = np.tril(x, -unit_diagonal) if lower else np.triu(x, +unit_diagonal)
    return part + unit_diagonal * np.eye(x.shape[-1])


def columns(x, b):
    """With an axis for them, if `b` is a vector."""
    return precise(x)[..., None] if b.ndim == 1 else precise(x)


def check_solve(results, operands, _=None):
    a, (x, b) = precise(operands[0]), (columns(y, operands[1]) for y in (*results, operands[1]))
    assert_near(a @ x, b, size(a) * size(x), results[0])


def check_triangular(results, operands, attributes):
    check_solve(results, [triangle(precise(operands[0]), **attributes), operands[1]])


def check_inv(results, operands, _):
    check_solve(results, [operands[0], np.eye(operands[0].shape[-1])])


def check_det(results, operands, _):
    x = precise(operands[0])
    inverted, det = eliminated(x, np.eye(x.shape[-1]))
    condition = 1 + (size(x) * size(inverted))[..., 0, 0]
    if len(results) == 1:
        return assert_near(precise(results[0]), det, abs(det) * condition, results[0])
    assert_near(precise(results[0]), det / abs(det), condition, results[0])
    logarithm = np.log(abs(det))
    assert_near(precise(results[1]), logarithm, condition + abs(logarithm), results[1])


def matrix_power(x, n):
    return typed(np.linalg.inv)(x)[0] if n < 0 else np.linalg.matrix_power(x, n)


def check_power(results, operands, attributes):
    (got,), (x,), n = results, operands, attributes["n"]
    if not is_inexact(got.dtype):
        return np.testing.assert_array_equal(got, np.linalg.matrix_power(x, n))
    base = precise(x) if n >= 0 else inverse(precise(x))
    scale = size(base) ** abs(n) * (1 if n >= 0 else size(base) * size(precise(x)))
    assert_near(precise(got), np.linalg.matrix_power(base, abs(n)), scale, got)


def pinv(x, rtol=None):
    return np.linalg.pinv(x, rtol=1e-6 if rtol is None else rtol)


def sensitivity(x, rtol=None):
    """Of pinv. It grows as the singular values that count come close to those that do not, or 0."""
    s, rank = np.linalg.svdvals(x), matrix_rank(x, rtol)[..., None]
    counts = np.arange(s.shape[-1]) < rank
    gap = s.min(-1, where=counts, initial=np.inf) - s.max(-1, where=~counts, initial=0)
    return size(pinv(x, rtol)) * size(x) / gap[..., None, None]


def check_pinv(results, operands, _):
    x, rest = in_double(operands[0]), operands[1:]
    assert_near(precise(results[0]), pinv(x, *rest), sensitivity(x, *rest), results[0])


def matrix_rank(x, rtol=None, atol=None):
    s = np.linalg.svdvals(x)
    relative = np.asarray(1e-6 if rtol is None else rtol) * s.max(-1, initial=0)
    return (s > np.maximum(relative, 0 if atol is None else atol)[..., None]).sum(-1)


def lstsq(a, b, rtol=None):
    x = pinv(a, rtol) @ b
    errors = (a @ x[..., None])[..., 0] - b if b.ndim == 1 else (a @ x - b).mT
    return x, (abs(errors) ** 2).sum(-1), matrix_rank(a, rtol), np.linalg.svdvals(a)


def check_lstsq(results, operands, _):
    a, b = map(in_double, operands[:2])
    x, residuals, rank, _ = lstsq(a, b, *operands[2:])
    scale = sensitivity(a, *operands[2:]) * size(columns(b, b))
    assert_near(columns(results[0], b), columns(x, b), scale, results[0])
    squares = (scale * size(a) * size(columns(b, b)) + size(columns(b, b)) ** 2)[..., 0]
    assert_near(columns(results[1], b), columns(residuals, b), squares, results[1])
    np.testing.assert_array_equal(results[2], rank)
    assert_values(results[3], a, np.linalg.svdvals)


def matrix_norm(x, nuclear=False, **attributes):
    return np.linalg.matrix_norm(x, **{"ord": "nuc" if nuclear else "fro", **attributes})


def check_norm(results, operands, attributes):
    (got,), x = results, operands[0]
    if attributes.get("nuclear") or attributes.get("ord") in (2, -2):
        scale = 4 * size(precise(x)).reshape(got.shape)
        return assert_near(precise(got), matrix_norm(in_double(x), **attributes), scale, got)
    assert_close(got, matrix_norm(widen(precise(x)), **attributes), 4)


def check_rank(results, operands, _):
    np.testing.assert_array_equal(results[0], matrix_rank(in_double(operands[0]), *operands[1:]))


WITH_TOLERANCES = pinv, matrix_rank


def regular(x, *shape):
    """Each triangle is regular too, and is that of a positive definite matrix."""
    n = shape[-1]
    if x.dtype.kind == "b":
        return np.broadcast_to(np.eye(n, dtype=bool), shape).copy()
    a = x(*shape)
    a[..., range(n), range(n)] = 24
    return a


def shuffled(x, *shape):
    """Regular, and in need of pivoting."""
    return x.rng.permutation(regular(x, *shape), axis=-2)


def deficient(x, *shape):
    a = x(*shape)
    a[..., -1] = a[..., 0]
    return a


SQUARES = [(2, 4, 4), (3, 3), (1, 1), (2, 1, 2, 2), (0, 0), (0, 3, 3), (2, 0, 0)]
RECTANGLES = [
    (2, 5, 3),
    (3, 7),
    (9, 2),
    (4, 4),
    (1, 1),
    (3, 1),
    (1, 3),
    (0, 2),
    (2, 3, 0),
    (0, 3, 2),
]


def of_shapes(shapes, *choices, make=lambda x, *shape: x(*shape)):
    return lambda x: (
        call(make(x, *shape), **attributes) for attributes in choices or [{}] for shape in shapes
    )


def systems(make, *choices):
    def calls(x):
        for attributes in choices:
            for a, b in [
                ((2, 4, 4), (2, 4, 3)),
                ((3, 3), (3,)),
                ((2, 3, 3), (3,)),
                ((3, 3), (2, 3, 1)),
                ((2, 1, 2, 2), (3, 2, 5)),
                ((1, 1), (1,)),
                ((1, 1), (2, 1, 2)),
                ((3, 3), (3, 0)),
                ((0, 0), (0, 2)),
            ]:
                yield call(make(x, *a), x(*b), **attributes)
        yield call(make(x, 2, 2), x(2).astype(np.complex128))

    return calls


def truncations(x):
    yield from of_shapes(RECTANGLES)(x)
    yield from [call(deficient(x, 6, 3)), call(np.zeros((2, 2), x.dtype))]
    yield from [call(x(5, 4), 0.43), call(x(2, 4, 5), np.array([0.01, 0.61]))]


def ranks(x):
    yield from truncations(x)
    yield from [call(x(5, 4), None, 1.7), call(x(2, 4, 5), 0.33, np.array([0.1, 5.3]))]


def fits(x):
    yield from [call(x(2, 6, 3), x(2, 6, 2)), call(x(5, 2), x(5)), call(x(2, 4), x(3, 2, 1))]
    yield from [call(deficient(x, 6, 3), x(6, 2)), call(x(2, 5, 4), x(5), 0.43)]
    yield from [call(x(0, 2), x(0)), call(x(3, 0), x(3, 2)), call(x(3, 2), x(3, 0))]


def norms(x):
    yield from of_shapes([(2, 3, 4)], {"ord": 1}, {"nuclear": True, "keepdims": True})(x)
    yield from of_shapes([(5, 2)], {}, *({"ord": p} for p in (2, np.inf, -1, -2, -np.inf)))(x)
    yield from of_shapes([(0, 2, 3), (2, 0)], {}, {"ord": 1}, {"ord": 2}, {"nuclear": True})(x)


def powers(x):
    yield from of_shapes([(2, 3, 3), (0, 0)], {"n": 3}, {"n": 0}, {"n": 1}, {"n": 4})(x)
    yield from of_shapes([(2, 3, 3), (1, 1)], {"n": -1}, {"n": -2}, make=shuffled)(x)


def checked(function, calls, check):
    return Row(typed(function), calls, check=check)


OFFSETS = [{}, {"offset": 1}, {"offset": -2}, {"offset": 9}]
REGULAR = of_shapes(SQUARES, make=shuffled)
TRIANGLES = {"lower": True}, {}, {"unit_diagonal": True}, {"lower": True, "unit_diagonal": True}

ROWS = {
    "cholesky": checked(
        lambda x, **_: x, of_shapes(SQUARES, {}, {"upper": True}, make=regular), check_cholesky
    ),
    "lu": checked(lu, of_shapes(RECTANGLES), check_lu),
    "qr": checked(qr, of_shapes(RECTANGLES, {}, {"mode": "complete"}, {"mode": "r"}), check_qr),
    "eigh": checked(np.linalg.eigh, of_shapes(SQUARES), check_eigh),
    "eigvalsh": checked(np.linalg.eigvalsh, of_shapes(SQUARES), check_eigh),
    "eig": checked(eig, of_shapes(SQUARES), check_eig),
    "eigvals": checked(lambda x: eig(x)[0], of_shapes(SQUARES), check_eig),
    "svd": checked(np.linalg.svd, of_shapes(RECTANGLES, {}, {"full_matrices": False}), check_svd),
    "svdvals": checked(np.linalg.svdvals, of_shapes(RECTANGLES), check_svd),
    "solve": checked(np.linalg.solve, systems(shuffled, {}), check_solve),
    "solve_triangular": checked(
        lambda a, b, **_: np.linalg.solve(a, b), systems(regular, *TRIANGLES), check_triangular
    ),
    "inv": checked(np.linalg.inv, REGULAR, check_inv),
    "det": checked(np.linalg.det, of_shapes(SQUARES[1:], make=shuffled), check_det),
    "slogdet": checked(np.linalg.slogdet, REGULAR, check_det),
    "matrix_power": Row(matrix_power, powers, check=check_power),
    "pinv": checked(pinv, truncations, check_pinv),
    "matrix_rank": checked(matrix_rank, ranks, check_rank),
    "lstsq": checked(lstsq, fits, check_lstsq),
    "matrix_norm": checked(matrix_norm, norms, check_norm),
    "diagonal": Row(np.linalg.diagonal, with_attributes((2, 3, 5), *OFFSETS, {"offset": -3})),
    "trace": Row(np.linalg.trace, with_attributes((2, 3, 5), *OFFSETS, WIDE), 4, floor=4),
    "outer": Row(
        np.linalg.outer, listed(lambda x: call(x(5), x(19)), lambda x: call(x(0), x(2))), 0.5
    ),
    "cross": Row(
        np.linalg.cross,
        listed(
            lambda x: call(x(2, 1, 3), x(5, 3)),
            lambda x: call(x(3), x(3)),
            lambda x: call(x(3, 4), x(2, 3, 1), axis=-2),
            lambda x: call(x(3, 0), x(3), axis=0),
        ),
        2,
        floor=8,
    ),
}
