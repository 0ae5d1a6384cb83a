"""The names that NumPy has beside the standard's, against NumPy."""

import inspect
import io
import re
import warnings

import numpy as np
import pytest

import tensord as td
from tensord import _wrappers

from .checks import assert_same
from .wrapper_cases import ARRAYS, CASES

pytestmark = [
    pytest.mark.usefixtures("client"),
    pytest.mark.filterwarnings("ignore:Degrees of freedom", "ignore:vectorize cannot run"),
]


@pytest.fixture(scope="module")
def device(address):
    """That of a client which is not the current one, so a stray new array cannot be used."""
    other = td.connect(address)
    yield td.zeros(0).device
    other.close()


@pytest.fixture(scope="module")
def client(address, device):
    with td.connect(address) as connected:
        yield connected


def arrays_of(case):
    names = compile(case.lstrip("!"), "case", "eval").co_names
    return {name: ARRAYS[name].copy() for name in names if name in ARRAYS}


def uploaded(arrays, device):
    ours = {name: td.asarray(x, device=device) for name, x in arrays.items()}
    return {name: x[()] if np.isscalar(arrays[name]) else x for name, x in ours.items()}


def unmeasured(arrays, device):
    """The client does not know their lengths."""
    ours = uploaded(arrays, device)
    return {name: x[np.ones(len(x), bool)] if x.ndim else x for name, x in ours.items()}


def run(case, module, arrays):
    return eval(f"np.{case.lstrip('!')}", {"np": module, **arrays})


def expected_of(case, arrays):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return run(case, np, arrays)


def pairs(ours, expected):
    """Of arrays. All that is around them must be equal."""
    if isinstance(expected, np.poly1d):
        assert isinstance(ours, td.poly1d)
        return [(ours.coeffs, expected.coeffs)]
    if isinstance(expected, list | tuple):
        assert type(ours) is type(expected)
        return [pair for both in zip(ours, expected, strict=True) for pair in pairs(*both)]
    if isinstance(expected, np.ndarray | np.generic):
        return [(ours, expected)]
    assert (type(ours), ours) == (type(expected), expected)
    return []


def assert_close(ours, expected):
    is_exact = expected.dtype.kind in "biu"
    assert_same(ours, expected, 0 if is_exact else 1e-12 + 4 * float(np.finfo(expected.dtype).eps))
    assert td.isscalar(ours) == np.isscalar(expected)


@pytest.mark.parametrize("upload", [uploaded, unmeasured])
@pytest.mark.parametrize("case", [case for case in CASES if not case.startswith("!")])
def test_a_call_gives_what_numpys_does(case, upload, device):
    local = arrays_of(case)
    remote = upload(local, device)
    results = pairs(run(case, td, remote), expected_of(case, local))
    everything = [*results, *((remote[name], local[name]) for name in local)]
    for ours, expected in everything:
        assert_close(ours, expected)
        assert ours.device is device or not local
    # A write to one of the arrays shows in those that share its elements, and in no others.
    for number, (ours, expected) in enumerate(everything, 77):
        if isinstance(expected, np.ndarray) and expected.flags.writeable:
            ours[...] = expected[...] = np.asarray(number).astype(expected.dtype)
        elif isinstance(expected, np.ndarray):
            with pytest.raises(ValueError, match="read-only"):
                ours[...] = 0
    for ours, expected in everything:
        assert_close(ours, expected)


@pytest.mark.parametrize("case", [case for case in CASES if case.startswith("!")])
def test_a_call_raises_what_numpys_does(case, device):
    with pytest.raises(Exception) as expected:  # noqa: B017
        expected_of(case, arrays_of(case))
    assert not isinstance(expected.value, NameError | SyntaxError)
    for arrays in uploaded(arrays_of(case), device), arrays_of(case):
        with pytest.raises(expected.type):
            np.asarray(run(case, td, arrays))


DISPATCHED = [
    x for x in CASES if hasattr(getattr(np, x.partition("(")[0], None), "_implementation")
]


@pytest.mark.filterwarnings("error::tensord.DownloadWarning")
@pytest.mark.parametrize("case", [x for x in DISPATCHED if re.match(r"\w+\([a-z]\w*[,)]", x)])
def test_numpys_own_function_runs_ours(case, device):
    local = arrays_of(case)
    for ours, expected in pairs(run(case, np, uploaded(local, device)), expected_of(case, local)):
        assert_close(ours, expected)


# They fail, or would have to share a NumPy array's memory.
NEED_OUR_ARRAYS = re.compile(r"!|array\(.*copy=False|shares_memory.*np\.")


@pytest.mark.parametrize("case", [case for case in CASES if not NEED_OUR_ARRAYS.match(case)])
def test_a_call_takes_numpys_arrays(case):
    given, local = arrays_of(case), arrays_of(case)
    for ours, expected in pairs(run(case, td, given), expected_of(case, local)):
        is_out = any(ours is x for x in given.values())
        assert_close(td.asarray(ours) if is_out else ours, expected)
    for name, x in local.items():
        np.testing.assert_allclose(given[name], x, rtol=1e-12)


# Their shapes, dtypes or errors depend on the data, or their answers are Python's.
WAITING = """
allclose array2string array_equal array_equiv array_str asarray_chkfinite piecewise poly poly1d
polydiv polyfit polymul real_if_close roots trim_zeros vectorize
"""
# Only when indices, weights or bounds that they must check or count are on the server.
WAITING_FOR_CHECKS = """
argwhere(z0) array_split(t average( choose( column_stack(np cov(c cov(v, geomspace(w insert(v ix_(b
compress(b mgrid[: place(v ravel_multi_index( shape(v[ split(v, unique(v[ unravel_index(
"""


def may_wait(case):
    names = set(re.findall(r"\w+", case))
    return names & set(WAITING.split()) or case.startswith(("!", *WAITING_FOR_CHECKS.split()))


WITH_HOST_INDICES = [
    "average(m, 0, [1, 2, 3])", "choose([1, 0, 1], q)", "choose(j, q, mode='clip')",
    "cov(v, fweights=[1, 2, 3, 1, 2, 3])", "delete(v, [1, 3]).shape", "insert(v, [1, 3], 0).shape",
    "place(v, b, u)", "split(v, [1, 3])", "unravel_index([1, 5], (2, 3))",
]  # fmt: skip


@pytest.mark.parametrize("case", [*(x for x in CASES if not may_wait(x)), *WITH_HOST_INDICES])
def test_a_call_does_not_wait(case, client):
    for _ in range(2):  # The first asks for the types of its ops.
        arrays = uploaded(arrays_of(case), None)
        before = client.stats().round_trips
        run(case, td, arrays)
    assert client.stats().round_trips == before


# array2string passes its further options on to NumPy.
@pytest.mark.parametrize("name", sorted(set(_wrappers.__all__) & set(dir(np)) - {"array2string"}))
def test_the_parameters_are_numpys(name):
    try:
        expected = inspect.signature(getattr(np, name)).parameters
    except (TypeError, ValueError):  # It is no function, or one that does not say.
        assert callable(getattr(td, name)) == callable(getattr(np, name))
        return
    ours = inspect.signature(getattr(td, name)).parameters
    assert [(x.name, x.kind) for x in ours.values()] == [
        (x.name, x.kind) for x in expected.values()
    ]
    for key, parameter in expected.items():
        if parameter.default is not np._NoValue and key != "allow_pickle":
            assert ours[key].default == parameter.default, key


def test_each_name_is_tested():
    with open(__file__) as file:
        text = file.read() + " ".join(CASES)
    assert not [name for name in _wrappers.__all__ if not re.search(rf"\b{name}[(\[.]", text)]


def test_ndenumerate():
    x = np.arange(6).reshape(2, 3).T
    assert list(td.ndenumerate(td.asarray(x))) == list(np.ndenumerate(x))


def test_a_view_whose_place_is_on_the_server_shares_only_its_elements():
    x = td.zeros((3, 2))
    row = x[td.arange(3).argmax()]
    assert [td.shares_memory(row, each) for each in x] == [False, False, True]


def test_vectorize_says_that_it_downloads(python):
    program = "import tensord as td; td.vectorize(abs)(td.zeros(5))"
    error = python("-Werror::UserWarning", "-c", program, fails=True)
    assert "vectorize cannot run on the server, so it has downloaded 40 bytes" in error


def test_like_gives_the_device(device):
    like = td.zeros(1, device=device)
    made = [
        td.array([1], like=like),
        td.asanyarray([1], like=like),
        td.tri(2, like=like),
        td.fromiter([1], int, like=like),
        td.frombuffer(bytes(8), like=like),
        td.fromfunction(lambda x: x, (2,), like=like),
        td.asanyarray(td.zeros(1), device=device),
    ]
    assert all(x.device is device for x in made)


def test_options_that_cannot_be_honoured_are_refused():
    x = td.arange(4)
    with pytest.raises(TypeError, match="like must be"):
        td.array([1], like=np.zeros(1))
    with pytest.raises(ValueError, match="writeable"):
        td.sliding_window_view(x, 2, writeable=True)
    with pytest.raises(ValueError, match="no matrix class"):
        td.r_["r", x]
    with pytest.raises(ValueError, match="no fields"):
        td.partition(x, 1, order="a")
    with pytest.raises(ValueError, match="ndmax"):
        td.array([[1]], ndmax=1)
    with pytest.raises(ValueError, match="at most 32 axes"):
        td.sliding_window_view(td.zeros((1,) * 17), (1,) * 17)


def test_bfloat16_keeps_its_dtype():
    x = td.asarray([3, 1, np.inf, 1], dtype=td.bfloat16)
    same = [
        td.unique(x), td.r_[x, 1.0], td.insert(x, 1, 2.5), td.diag(x), td.dot(x, x), td.sinc(x),
        td.gradient(x), td.hstack([x, td.arange(2.0)], dtype=td.bfloat16), td.nan_to_num(x),
    ]  # fmt: skip
    assert all(each.dtype == td.bfloat16 for each in same)
    assert td.nan_to_num(x)[2] == td.finfo(td.bfloat16).max
    assert td.array2string(x) == "[ 3.  1. inf  1.]"
    with pytest.raises(TypeError, match="cannot cast bfloat16 to float16"):
        td.copyto(td.zeros(4, dtype=td.float16), x, "safe")


def test_a_polynomials_terms_can_be_set():
    p = td.poly1d([1, 2])
    p[0], p[3] = 5, 7
    assert (len(p), [int(x) for x in p], np.asarray(p).tolist()) == (3, *[[7, 0, 1, 5]] * 2)


def test_only_what_is_shown_is_downloaded(client):
    x = td.arange(1e6) / 3
    before = client.stats().bytes_received
    assert td.array2string(x, precision=2) == np.array2string(np.arange(1e6) / 3, precision=2)
    assert td.array_repr(x[:2], precision=1).startswith("Array([0. , 0.3], shape=(2,)")
    assert client.stats().bytes_received - before < 100_000


@pytest.mark.parametrize("dtype", [bool, np.uint16, td.bfloat16, np.float64, np.complex64])
def test_files_come_back_as_they_were_saved(dtype, tmp_path):
    local = np.arange(6).reshape(2, 3).astype(dtype)
    x = td.asarray(local)
    td.save(tmp_path / "x", x.T)
    assert_same(td.load(tmp_path / "x.npy"), local.T)
    assert np.load(tmp_path / "x.npy").tobytes() == local.T.tobytes()
    td.savez(tmp_path / "plain", x, row=x[1], names=["a", "b"])
    td.savez_compressed(tmp_path / "small", x, row=[*x[1]], names=["a", "b"])
    for name in "plain", "small":
        with td.load(tmp_path / f"{name}.npz") as archive:
            assert sorted(archive) == sorted(archive.files) == ["arr_0", "names", "row"]
            assert_same(archive["arr_0"], local)
            assert_same(archive["row"], local[1])
            assert archive["names"].tolist() == ["a", "b"]


def test_a_mapped_file_is_never_written(tmp_path):
    np.save(path := tmp_path / "x.npy", np.arange(3))
    td.load(path, "c")[0] = 5
    assert_same(td.load(path, "r"), np.arange(3))
    with pytest.raises(ValueError, match="read-only"):
        td.load(path, "r")[0] = 5
    with pytest.raises(ValueError, match="cannot reach a file"):
        td.load(path, "r+")


def test_pickles_must_be_asked_for(tmp_path):
    objects, path = np.array([{}, None]), tmp_path / "x.npy"
    for write in td.save, td.savez, td.savez_compressed:
        with pytest.raises(ValueError, match="allow_pickle"):
            write(path, objects)
    assert not list(tmp_path.iterdir())
    td.save(path, objects, allow_pickle=True)
    with pytest.raises(ValueError, match="allow_pickle"):
        td.load(path)
    assert td.load(path, allow_pickle=True).tolist() == [{}, None]


def test_tables_and_raw_files(tmp_path):
    local, text = np.arange(6.0).reshape(3, 2) / 4, io.StringIO()
    td.savetxt(text, td.asarray(local, dtype=td.bfloat16), "%g", ",", header="a,b")
    assert text.getvalue() == "# a,b\n0,0.25\n0.5,0.75\n1,1.25\n"
    assert_same(td.loadtxt(text.getvalue().split("\n"), delimiter=",", unpack=True), local.T)
    assert_same(td.genfromtxt(["1,", "3,4"], delimiter=","), [[1, np.nan], [3, 4]])
    local.tofile(tmp_path / "raw")
    assert_same(td.fromfile(tmp_path / "raw", count=2, offset=8), [0.25, 0.5])
