"""`tensord.fft` and `einsum`, called as NumPy's are, and by SciPy."""

import numpy as np
import pytest
import scipy.fft

import tensord as td

from .checks import assert_same

pytestmark = pytest.mark.usefixtures("client")
X = np.random.default_rng(0).normal(size=(3, 6, 5))


def both(compute, x=X):
    assert_same(compute(td, td.asarray(x)), compute(np, x), 100 * np.finfo(x.dtype).eps)


def test_it_has_numpys_names():
    assert sorted(td.fft.__all__) == sorted(np.fft.__all__)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", [x for x in np.fft.__all__ if "fft" in x[-4:]])
def test_numpys_positional_arguments(name):
    several = [((4, 7),), ((4, 7), [2, 0], "ortho")]
    for arguments in [(), *(several if name[-1] in "2n" else [(8,), (None, 1, None)])]:
        both(lambda xp, x, given=arguments: getattr(xp.fft, name)(x, *given))


def test_frequencies_and_shifts():
    both(lambda xp, _: xp.fft.fftfreq(np.int64(5), 2))
    both(lambda xp, _: xp.fft.rfftfreq(6, d=np.float64(0.3)))
    both(lambda xp, x: xp.fft.ifftshift(xp.fft.fftshift(x, 2), [0, 1]))
    both(lambda xp, _: xp.fft.fft([1, 2, 3]))
    assert td.fft.fftfreq(4, dtype=td.float32, device="cpu").dtype == td.float32


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name",
    [
        "fft",
        "ifft",
        "rfft",
        "irfft",
        "hfft",
        "ihfft",
        "fft2",
        "irfft2",
        "fftn",
        "ifftn",
        "rfftn",
        "irfftn",
        "fftshift",
    ],
)
def test_scipy_stays_on_the_server(client, name, dtype):
    x = np.random.default_rng(0).normal(size=(12, 30, 25)).astype(dtype)
    result = getattr(scipy.fft, name)(td.asarray(x))
    td.synchronize()
    assert client.stats().bytes_received < x.nbytes / 4
    assert_same(result, getattr(np.fft, name)(x), 1000 * np.finfo(dtype).eps)


def test_the_forms_of_einsum():
    both(lambda xp, x: xp.einsum("abc, abd", x, x, optimize=True))
    both(lambda xp, x: xp.einsum("...c,,c->...", x, 2.0, [1, 2, 3, 4, 5]), X.astype(np.float32))
    both(lambda xp, x: xp.einsum(x, [30, 1, 2], x[0], [1, 0]))
    both(lambda xp, x: xp.einsum(x, [..., 1, 2], x, [..., 1, 3], [3, ..., 2], optimize="greedy"))
    both(lambda xp, x: xp.einsum("abc->b", x, dtype=complex))
    assert td.einsum("abc->b", X, dtype=td.float32, casting="same_kind").dtype == td.float32


def test_out_is_written_and_returned():
    whole = td.zeros((2, 3), dtype=td.int64)
    row, x = whole[1], td.full((3, 4), 100, dtype=td.int8)
    assert td.einsum("ij->i", x, out=row) is row
    assert_same(whole, [[0] * 3, [400] * 3])
    spectrum = td.zeros(3, dtype=td.complex64)
    assert td.fft.rfft(td.ones(4), out=spectrum) is spectrum
    assert_same(spectrum, np.array([4, 0, 0], np.complex64))


@pytest.mark.parametrize(
    "error, message, compute",
    [
        (TypeError, "cannot cast float64 to int8", lambda: td.einsum("abc", X, dtype=td.int8)),
        (TypeError, "cannot cast complex128", lambda: td.fft.fft(X, out=td.asarray(X))),
        (ValueError, "out has shape", lambda: td.einsum("abc->", X, out=td.zeros(2))),
        (ValueError, "subscript 52", lambda: td.einsum(X, [0, 1, 52])),
        (ValueError, "do not fit operand 0", lambda: td.einsum("ab", X)),
        (TypeError, "needs an axis", lambda: td.fft.fft(X, axis=None)),
        (TypeError, "expected a real dtype", lambda: td.fft.rfft(X + 0j)),
    ],
)
def test_errors_come_at_their_line(error, message, compute):
    with pytest.raises(error, match=message):
        compute()
