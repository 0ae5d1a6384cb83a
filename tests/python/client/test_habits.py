"""The standard's functions and the array's methods, called as NumPy programs call them."""

import pickle

import numpy as np
import pytest

import tensord as td

from .checks import assert_same

pytestmark = [
    pytest.mark.usefixtures("client"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

ARRAYS = {
    "a": np.random.default_rng(0).normal(size=(3, 4)) * 10,
    "v": np.array([3.5, -1.25, np.nan, 0.0, np.inf]),
    "n": np.array([[12, 18, -7], [0, 35, 125]], np.int32),
    "z": np.array([1 + 2j, -3j, 4], np.complex64),
    "i": np.array([2, 0, 2]),
}

EXPRESSIONS = """
np.sum(a, 0), np.sum(n, 1, np.int8), np.sum(a, 1, None, None, True), a.sum(0, np.float32)
np.sum(a, where=a > 0), np.prod(n, 0, initial=2), np.sum(n, initial=5), np.sum([[1, 2], [3, 4]])
np.max(a, 1, initial=5), np.min(a, where=a > 0, initial=99), np.max(a[:0], 0, initial=-1)
np.amax(n, 0), np.amin(n), np.all(n, 0), np.any(n, where=n < 0), np.count_nonzero(n, 1)
np.mean(a, 0), np.mean(n, dtype=np.float32), np.std(a, ddof=1), np.var(a, 1, None, None, 1)
np.mean(a, 1, where=a > -5), np.std(v, where=np.isfinite(v)), np.mean(v, where=v != 0)
np.argmax(a, 1), np.argmin(a), np.cumsum(n), np.cumsum(a, 1), np.cumprod(n, 0, float), a.cumsum()
np.diff(a, 2), np.diff(n, 1, 0), np.diff(i, prepend=0), np.tensordot(a, a.T, 1)
np.zeros(2, int), np.ones((2, 1), bool), np.full(3, 7, "f4"), np.full((2, 3), i), np.empty(0, "u1")
np.zeros_like(a, int), np.ones_like([1, 2]), np.full_like(n, 3, shape=2), np.ndarray(0, np.int8)
np.eye(2, 3, 1, int), np.eye(N=2), np.identity(3), np.identity(2, int), np.arange(1, 7, 2, float)
np.linspace(0, 1), np.linspace(0, 9, 3, False), np.linspace(0, 1, 5, retstep=True)[0]
np.linspace(a.min(), a.max(), 7), np.linspace(i, 10, 4, axis=1), np.linspace(i, i * 3, 3, dtype=int)
np.meshgrid(i, v, sparse=True), np.meshgrid(i, [1, 2], v, indexing="ij", sparse=True)
np.asarray(n, float), np.asarray([a[0, 0], 1]), np.asarray([[a[0], a[1]], [a[2], [1, 2, 3, 4]]])
np.round(a, 2), np.round(n, -1), np.around(n, 1), a.round(), np.round(2.567, 1), np.round(z / 3, 2)
np.where(n > 10), np.where(n, n, -1), np.clip(a, a_min=-1, a_max=1), a.clip(0), a.clip(max=2)
np.reshape(a, (2, 6), "F"), a.reshape(2, 6, order="F"), a.T.reshape(-1, order="A"), a.flatten("F")
np.flip(a, 0), np.roll(a, 1, 1), np.tile(i, reps=2), np.tril(a, 1), np.triu(a, -1)
np.repeat(a, 2, 1), np.repeat(n, 3), np.repeat(a, 0, 0), np.repeat(5, 2), np.repeat(i, i)
a.repeat(2)
np.concat([a, a], 1), np.stack([i, i], 1, dtype=float), np.concat(a), np.stack(n, -1)
np.take(a, [1, 11]), np.take(a, i, 1), np.take(i, [7, -5], mode="wrap")
a.take([-2, 99], mode="clip")
np.take_along_axis(a, np.argsort(a, 1), 1), np.sort(a, 0), np.argsort(n, None, "stable")
np.searchsorted(np.sort(i), [0, 2], "right"), np.isin(n, [0, 12], invert=True), n.nonzero()
a.T, i.T, a[None].T, a.sum().T, a.transpose(), a[None].transpose(2, 0, 1), a.transpose((1, 0))
z.real, z.imag, a.real, n.imag, z.conj(), a.ravel(), a.dot(a.T), a.trace(), a.swapaxes(0, 1)
a.flat[5], a.T.flat[2:7], n.view(np.uint32), n.view(), a.astype("f4", casting="same_kind")
a.compress(i[:3] > 0, 0), i.choose([i, i * 2, i * 3]), a.diagonal(1), a[None].squeeze(), n.argsort()
np.add(n, 1, dtype=float), np.sqrt(n, dtype=np.float32), np.less(a, 1, dtype=bool), np.power(n, 2)
np.add.outer(i, n), np.minimum.outer(i, i), np.add.reduce(n), np.maximum.reduce(a, None)
np.add.reduce([i, i, i]), np.logical_and.reduce([n > 0, n < 20])
np.multiply.reduce(n, 1, keepdims=True)
np.subtract.reduce(a), np.bitwise_or.reduce(n, (0, 1)), np.bitwise_and.reduce(n[:0])
np.gcd.reduce(n[0, :2])
np.logaddexp.reduce(a, 1), np.fmax.reduce(v), np.logical_xor.reduce(n[:1])
np.hypot.reduce(a, 1, where=a > 0)
np.add.accumulate(n, 1), np.maximum.accumulate(a), np.logical_or.accumulate(n == 0, 1)
np.subtract.accumulate(a, 1), np.logaddexp.accumulate(a.ravel()), np.add.reduceat(a, [0, 3, 1], 1)
np.absolute(z), np.arctan2(a, 2), np.arcsinh(a), np.mod(n, 5), np.invert(n), np.left_shift(n, 1)
np.fabs(n), np.fabs(v), np.rint(n), np.rint(v), np.fix(a), np.deg2rad(n), np.degrees(a)
np.spacing(v)
np.fmax(v, 1), np.fmin(v, v[::-1]), np.heaviside(v, 0.5), np.float_power(n, 2)
np.logaddexp2(v, v[::-1])
np.logaddexp2(-v, -v), np.gcd(n, 30), np.lcm(n, n[::-1]), np.modf(v), np.divmod(a, 3)
divmod(100, n[0])
np.gcd(np.asarray(7540113804746346429), 4660046610375530309), np.cbrt(a), np.exp2(a), np.fmod(n, -4)
a == None, n != "text", np.full(2, -2.5, int), np.sort(z * z), np.argsort(z * z), np.argmax(z * z)
np.max(z[i] * 1j), np.argmin(np.stack([z, z.conj()]), 0), np.min(np.stack([z, z.conj()]), 0)
np.float32(2) * n, np.float64(2) * a.astype("f4"), np.float64(2) * a, n.astype(np.intp)
"""

STATEMENTS = """
np.multiply(a, a, a)
np.add(a, 1, out=a, where=a > 0)
np.negative(a[0], out=(a[1],))
np.add(n, 0.5, out=n, casting="unsafe")
np.sum(a, 0, out=a[0]); np.clip(n, 0, 9, out=n); np.cumsum(i, out=i)
np.matmul(a[:, :3], a, out=a); np.take(v, [0, 0, 1], out=a[0, :3]); np.stack([i, i], out=n)
np.add.at(v, i, 1); np.subtract.at(n, (0, i), 2); np.multiply.at(a, ([0, 0], [1, 1]), [2, 3])
np.maximum.at(a.T, i, 0); np.add.at(a, (slice(None), i), 1); np.minimum.at(n, n > 12, 5)
a.sort(0); n[0].sort(); v.fill(2); i.put([0, 1], 7)
a.shape = 2, 6; b = n[:]; b.shape = -1; b[4] = 9
z.real = 5; z.imag = [np.inf, 1, 2]; a.real = 1
a.T.flat[[1, 5]] = 0; n.flat[::2] = 1; v.flat = [1, 2]
n[0, 0] = 7 / 2; n[1] = -2.5; i[i > 0] = 1.9
z.real[0] = 7; z.imag *= 2; r = z[::-1].real; z += 1; r[1:] -= r.mean(); np.imag(z)[2] = r[0]
np.real(a)[0] = 1; a.conj()[1] = 2; np.einsum("ii->i", a[:, :3])[:] = 9; np.einsum("ji", n)[0] = 0
a[0] = [v[0], 1, 2, n[0, 0]]
"""


def named(xp):
    return {"np": xp, **{name: xp.asarray(x, copy=True) for name, x in ARRAYS.items()}}


def assert_all_same(ours, expected):
    if isinstance(expected, tuple):
        assert isinstance(ours, tuple)
        for pair in zip(ours, expected, strict=True):
            assert_all_same(*pair)
    else:
        assert_same(ours, expected, 4 * td.finfo(ours).eps if ours.dtype.kind in "fc" else 0)
        assert isinstance(ours, td.ndarray) == isinstance(expected, np.ndarray)


@pytest.mark.parametrize("code", EXPRESSIONS.strip().splitlines())
def test_expression(code):
    assert_all_same(eval(code, named(td)), eval(code, named(np)))


@pytest.mark.parametrize("code", STATEMENTS.strip().splitlines())
def test_statement(code):
    ours, expected = named(td), named(np)
    exec(code, ours)
    exec(code, expected)
    for name in ARRAYS:
        assert_all_same(ours[name], expected[name])


@pytest.mark.parametrize(
    "code, kind",
    [
        ("np.add(n, 0.5, out=n)", TypeError),
        ("np.add(a, 1, out=v)", ValueError),
        ("np.add(a[None, 0], 1, out=a[0])", ValueError),
        ("np.max(a, where=a > 0)", ValueError),
        ("np.subtract.reduce(a, (0, 1))", ValueError),
        ("np.fmax.reduce(a[:0])", ValueError),
        ("np.gcd(a, 2)", TypeError),
        ("np.repeat(a, -1)", ValueError),
        ("np.take(a, 0, mode='nearest')", ValueError),
        ("np.var(a, ddof=1, correction=1)", ValueError),
        ("a.astype(int, casting='safe')", TypeError),
        ("a.imag = 1", TypeError),
    ],
)
def test_an_error_is_of_numpys_kind(code, kind):
    for xp in np, td:
        with pytest.raises(kind):
            exec(code, named(xp))


@pytest.mark.parametrize(
    "code",
    [
        "a.item(5), a.item(1, 2), a.item((2, 0)), a[:1, :1].item(), a.tobytes(), a.T.tobytes('F')",
        "a.itemsize, a.strides, a.T.strides, a[::-1, 1].strides, len(a.flat), float(sum(a.T.flat))",
        "[(x.flags.c_contiguous, x.flags['F'], x.flags.writeable) for x in (a, a.T, a[:, 1], i)]",
        "[x.strides for x in (np.zeros((2, 3), order='F'), a.copy('F'), np.copy(a, 'F'))]",
        "np.asarray(a.T, order='C').strides, np.full_like(a, [1, 2, 3, 4], order='F').strides",
        "v[0].is_integer(), a.T.flags.owndata",
        "isinstance(a, np.ndarray), isinstance(a[0, 0], np.ndarray), isinstance([], np.ndarray)",
        "np.issubdtype(a.dtype, np.floating), np.dtype(np.int8).name, np.finfo(float).tiny",
        "np.can_cast(np.int64, np.int8, 'same_kind'), np.can_cast(n, np.int8), np.add.identity",
    ],
)
def test_what_an_array_says_of_itself(code):
    assert eval(code, named(td)) == eval(code, named(np))


@pytest.mark.parametrize("code", ["a.imag[0] = 1", "n.view('u4')[0] = 1"])
def test_a_write_to_what_numpy_would_share_and_we_copy_raises(code):
    with pytest.raises(ValueError, match="read-only"):
        exec(code, named(td))


def test_a_function_can_be_pickled():
    functions = [td.add, td.fmax, td.sum, td.amax, td.softmax]
    assert pickle.loads(pickle.dumps(functions)) == functions


def test_a_scalar_shows_its_dtype_and_all_its_digits():
    x = td.asarray([1 / 3, 2])
    assert repr([x[0], x.argmax(), x[1] * 1j]) == (
        "[td.float64(0.3333333333333333), td.int64(1), td.complex128(2j)]"
    )


def test_a_missing_name_says_what_to_use():
    with pytest.raises(AttributeError, match="'matrix'; use arrays of two axes"):
        td.matrix  # noqa: B018
    with pytest.raises(AttributeError, match=r"use numpy\.busday_count, which downloads"):
        td.busday_count  # noqa: B018
    assert not hasattr(td, "no_such_name") and td.testing is np.testing
