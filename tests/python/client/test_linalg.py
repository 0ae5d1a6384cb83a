"""tensord.linalg takes NumPy's calls, and gives its results."""

from pathlib import Path

import numpy as np
import pytest
import scipy.linalg

import tensord as td

pytestmark = pytest.mark.usefixtures("client")

RNG = np.random.default_rng(6)
A, TALL, STACK = RNG.normal(size=(4, 4)), RNG.normal(size=(6, 3)), RNG.normal(size=(2, 3, 4, 4))
Z = A + 1j * RNG.normal(size=(4, 4))
SINGULAR = np.array([[1.0, 2], [2, 4]])


def sent(x):
    if isinstance(x, list):
        return list(map(sent, x))
    return td.asarray(x) if isinstance(x, np.ndarray) else x


def assert_alike(ours, theirs):
    if isinstance(theirs, tuple):
        assert getattr(theirs, "_fields", None) in (None, getattr(ours, "_fields", None))
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    else:
        assert isinstance(ours, td.Array) and ours.shape == np.shape(theirs)
        np.testing.assert_allclose(np.asarray(ours), theirs, 1e-11, 1e-12)


def calls(name, *each):
    """A call's last argument may be a dict of its keywords."""
    for number, call in enumerate(each):
        call = call if isinstance(call, tuple) else (call,)
        *arguments, options = call if isinstance(call[-1], dict) else (*call, {})
        yield pytest.param(name, arguments, options, id=f"{name}-{number}")


@pytest.mark.parametrize(
    "name, arguments, options",
    [
        *calls("cholesky", A @ A.T, (Z @ Z.conj().T, {"upper": True})),
        *calls("qr", TALL, (TALL, "complete"), (STACK, {"mode": "r"})),
        *calls("eigh", A),
        *calls("eigvalsh", Z, (Z, "U"), (STACK, {"UPLO": "u"})),
        *calls("eig", A),
        *calls("eigvals", Z),
        *calls("svd", A, (TALL, False), (TALL, True, False), (Z.T @ Z.conj(), False, False, True)),
        *calls("svdvals", STACK),
        *calls("solve", (A, A[0]), (STACK, Z), ([[1, 2], [3, 5]], [1, 2])),
        *calls("inv", STACK),
        *calls("det", Z, SINGULAR),
        *calls("slogdet", STACK, SINGULAR),
        *calls("matrix_power", (A, -2), (A, np.int8(3))),
        *calls("pinv", SINGULAR, (TALL, 0.5), (STACK, {"rtol": np.full(3, 0.3)}), (A, None, True)),
        *calls("matrix_rank", SINGULAR, A[0], (STACK, 1.0), (A, {"rtol": 0.4})),
        *calls("lstsq", (TALL, TALL[:, 0] ** 2), (TALL, TALL**2, -1), (TALL.T, TALL[0], None)),
        *calls("lstsq", (TALL[:, [0, 1, 0]], TALL**2), (A, A[0], {"rcond": 0.4})),
        *calls("matrix_norm", STACK, (Z, {"ord": "nuc"}), (A, {"ord": -np.inf, "keepdims": True})),
        *calls("norm", STACK, (A, 2), (A, "fro"), (A[0], 3), (STACK, 1, 1), (STACK, None, (0, 2))),
        *calls("norm", (STACK, 1, (3, 1), True), (STACK, "nuc", (0, -1)), (Z, {"keepdims": True})),
        *calls("cond", TALL, (STACK, -2), (STACK, "fro"), (Z, 1), (SINGULAR, 1), np.zeros((2, 2))),
        *calls("diagonal", (STACK, {"offset": 1})),
        *calls("trace", (STACK, {"offset": -1, "dtype": complex})),
        *calls("outer", (A[0], TALL[0])),
        *calls("cross", (TALL, TALL[1])),
        *calls("multi_dot", [A, A], [TALL[:, 0], TALL, TALL.T, TALL, A[:3], A[0]]),
        *calls("tensorinv", A.reshape(2, 2, 4), (A.reshape(4, 2, 2), 1)),
        *calls("tensorsolve", (A.reshape(4, 2, 2), A[0]), (A.reshape(2, 4, 2), A[0], (0, 2))),
    ],
)
def test_as_numpy(name, arguments, options):
    ours = getattr(td.linalg, name)(*sent(arguments), **options)
    theirs = getattr(np.linalg, name)(*arguments, **options)
    if name in ("eig", "eigh", "svd") and isinstance(theirs, tuple):  # Signs are free.
        ours, theirs = (type(x)(*map(abs, x)) for x in (ours, theirs))
    assert_alike(ours, theirs)


@pytest.mark.parametrize(
    "name, arguments, options",
    [
        *calls("lu", STACK, TALL, (Z, True), (TALL.T, {"p_indices": True})),
        *calls("solve_triangular", (A, A[0]), (Z, A, "C", True), (Z, A, 1, False, True)),
    ],
)
def test_as_scipy(name, arguments, options):
    ours = getattr(td.linalg, name)(*sent(arguments), **options)
    assert_alike(ours, getattr(scipy.linalg, name)(*arguments, **options))


def test_the_manuals_example(python):
    page = (Path(__file__).parents[3] / "docs/linalg.md").read_text()
    example = page.split("```python\n")[1].split("```")[0]
    assert example.rpartition("# ")[2].removesuffix("...\n") in python("-c", example)


def test_multi_dot_takes_the_cheapest_order():
    # Either other order would make a matrix of 8 TB.
    column = td.ones((10**6, 1))
    assert float(td.linalg.multi_dot([column, column.mT, column, td.ones((1, 1))])[0, 0]) == 10**6


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("cholesky", [-SINGULAR], "not positive definite"),
        ("inv", [SINGULAR], "singular"),
        ("solve", [SINGULAR, SINGULAR], "singular"),
        ("solve_triangular", [0 * A, A], "singular"),
        ("matrix_power", [SINGULAR, -1], "singular"),
        ("det", [TALL], "square"),
        ("eigh", [TALL], "square"),
        ("svd", [A[0]], "expected matrices"),
        ("lstsq", [TALL, A], "count of rows"),
    ],
)
def test_errors_are_numpys_and_come_at_their_line(name, arguments, message):
    with pytest.raises(np.linalg.LinAlgError, match=message):
        getattr(td.linalg, name)(*sent(arguments))
    assert_alike(td.linalg.inv(A), np.linalg.inv(A))


def test_a_matrix_that_is_not_finite_fails_where_its_result_is_read():
    values = td.linalg.svdvals(td.asarray(A) * np.nan)
    with pytest.raises(td.linalg.LinAlgError, match="not finite"):
        np.asarray(values)


def test_a_compiled_function_does_not_wait():
    inverse = td.compile(lambda x: td.linalg.inv(x) + 1)
    assert_alike(inverse(td.asarray(A)), np.linalg.inv(A) + 1)
    with pytest.raises(td.linalg.LinAlgError, match="singular"):
        np.asarray(inverse(td.asarray(SINGULAR)))
