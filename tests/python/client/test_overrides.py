"""NumPy's own functions, and libraries that call them, on our arrays."""

import warnings

import numpy as np
import pandas
import pytest
import scipy.special
import xarray
from sklearn.utils import check_array

import tensord as td
from tensord import _overrides

from .checks import assert_same

pytestmark = pytest.mark.filterwarnings("error::tensord.DownloadWarning")

HOST = np.random.default_rng(0).random((300, 200))


@pytest.mark.parametrize(
    "code",
    [
        "np.sin(x)",
        "np.concatenate([x, HOST[:2]], axis=0)",
        "np.add.reduce(np.power(x, 2), axis=1)",
        "np.where(x > 0.5, x, HOST[0])",
        "np.mean(x, axis=0, keepdims=True)",
        "np.linalg.norm(x, axis=1)",
        "np.fft.rfft(x)",
        "np.einsum('ij,kj->ik', x, x)",
        "np.nanmedian(x, axis=0)",
        "np.zeros(3, like=x)",
        "special.erf(x)",
    ],
)
def test_a_function_of_numpys_stays_on_the_server(client, code):
    names = {"np": np, "special": scipy.special._ufuncs, "HOST": HOST}
    x, before = td.asarray(HOST), client.stats().bytes_received
    ours = eval(code, names | {"x": x})
    client.synchronize()
    assert client.stats().bytes_received - before < 5000
    assert_same(ours, eval(code, names | {"x": HOST}), 1e-12)


def test_a_result_goes_to_whichever_array_is_out(client):
    x, here = td.arange(3.0), np.zeros(3)
    assert np.add(here, 1, out=x) is x and np.add(x, x, out=here) is here
    np.add.at(x, [0, 0], 1)
    np.copyto(here[:1], x[:1])
    np.sum(x[None, 1:], axis=0, out=here[1:])
    assert x.tolist() == here.tolist() == [3, 1, 1]


def test_a_download_is_told_once_with_its_name_and_size(client, monkeypatch):
    monkeypatch.setattr(_overrides, "_told", set())
    x = td.asarray(HOST)
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        for _ in range(2):
            np.testing.assert_array_equal(np.emath.sqrt(x), np.sqrt(HOST), strict=True)
            assert scipy.special._ufuncs.j0(x[0])[0] == scipy.special.j0(HOST[0, 0])
    assert [str(each.message) for each in told] == [
        "numpy.lib.scimath.sqrt cannot run on the server, so it has downloaded 480,000 bytes",
        "j0 cannot run on the server, so it has downloaded 1,600 bytes",
    ]
    assert {each.filename for each in told} == {__file__}


@pytest.mark.parametrize(
    "code",
    [
        "d.mean('time')",
        "d.sum('place', skipna=False)",
        "d.where(d > 0.1).std('time', ddof=1)",
        "(d - d.min('place')) / d.max()",
        "d.median('place')",
        "d.cumsum('time').isel(place=slice(5))",
        "np.sin(d).T",
        "xarray.concat([d, d], 'time').var('time')",
    ],
)
def test_xarray_stays_on_the_server(client, code):
    def run(data):
        d = xarray.DataArray(data, dims=("time", "place"))
        return eval(code, {"np": np, "xarray": xarray, "d": d}).data

    x, before = td.asarray(HOST), client.stats().bytes_received
    ours = run(x)
    client.synchronize()
    assert client.stats().bytes_received - before < 5000
    assert_same(ours, run(HOST), 1e-12)


@pytest.mark.parametrize(
    "code",
    [
        "np.mean(s), np.argmax(s), np.cumsum(s), np.sqrt(s), np.maximum(s, 2), s[np.isnan(s)]",
        "np.mean(xarray.DataArray(s.values)), np.add(s, s[::-1], dtype='f4')",
        "np.unique(['b', 'a', 'b']), np.array([None]), np.ravel([[len]]), np.zeros(1, object)",
    ],
)
def test_what_has_labels_or_is_no_number_is_left_to_numpy(client, code):
    names = {"xarray": xarray, "s": pandas.Series([4.0, np.nan, 1], [2, 0, 1])}
    assert repr(eval(code, names | {"np": td})) == repr(eval(code, names | {"np": np}))


@pytest.mark.parametrize(
    "code",
    [
        "np.where(x, 'a', 'b')",
        "np.broadcast_arrays(x, None)[1]",
        "np.datetime64('2020-01-01') + x",
        "np.pad(x, 1, 'median')",
    ],
)
def test_what_the_server_cannot_take_is_downloaded(client, monkeypatch, code):
    monkeypatch.setattr(_overrides, "_told", set())
    with pytest.warns(td.DownloadWarning, match="24 bytes"):
        ours = eval(code, {"np": np, "x": td.arange(3)})
    np.testing.assert_array_equal(ours, eval(code, {"np": np, "x": np.arange(3)}), strict=True)


def test_an_array_that_gives_only_its_shape_is_not_downloaded(client):
    x = td.ones((2, 3))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        dates = np.zeros_like(x, "M8[s]")
    np.testing.assert_array_equal(dates, np.zeros((2, 3), "M8[s]"), strict=True)


def test_a_library_that_wants_a_copy_gets_one_that_it_can_write(client):
    assert check_array(td.ones((2, 2)), copy=True).flags.writeable
