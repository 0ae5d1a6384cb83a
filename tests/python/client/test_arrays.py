"""What an array does beside computing."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import tensord as td

from .checks import assert_same

pytestmark = pytest.mark.usefixtures("client")


def test_every_op_is_a_function_with_the_servers_parameters_and_defaults(cpu):
    as_in_numpy = {"n_rows": "N", "n_cols": "M", "repetitions": "reps"}
    for op in cpu.call("ListOps").ops:
        if op.name == "resize":  # NumPy means something else by it, and PyTorch has other options.
            continue
        if op.name == "call":  # It is `Client.model`.
            continue
        homes = [x for x in (td.linalg, td.fft, td) if op.name in x.__all__]
        parameters = inspect.signature(getattr(homes[0], op.name)).parameters
        for attribute in op.attributes:
            if attribute.name in ("axes1", "axes2", "nuclear"):
                continue
            default = parameters[as_in_numpy.get(attribute.name, attribute.name)].default
            if kind := attribute.default_value.WhichOneof("value"):
                value = getattr(attribute.default_value, kind)
                value = value.int_value if kind == "scalar" else value
                assert default == (value.values[0] if kind == "ints" else value), op.name


def test_the_ops_beyond_the_standard(client):
    x, w, i = np.arange(6.0).reshape(2, 3) - 2, np.array([1.0, 2, 3]), np.array([1, 0])
    bounds = {"axes": [1], "starts": [0], "stops": [3], "steps": [2]}
    for op, operands, attributes in [
        ("layer_norm", (x, None, w), {"eps": 0.5}),
        ("rms_norm", (x, w), {"axis": 0}),
        ("gelu", (x,), {"approximate": "tanh"}),
        ("softmax", (x,), {"axis": 0}),
        ("log_softmax", (x,), {"axis": (0, 1)}),
        ("logsumexp", (x,), {"axis": 1, "keepdims": True}),
        ("vector_norm", (x,), {"ord": 1, "axis": 0}),
        ("matmul", (x.astype("i1"), w.astype("i1")), {"dtype": td.int32}),
        ("cast", (x,), {"dtype": td.int8}),
        ("slice", (x,), bounds),
        ("update_slice", (x, 9), bounds),
        ("select_index", (x, i), {"axis": 1}),
        ("update_index", (x, i, 9), {"axis": 1}),
        ("select_mask", (x, x > 0), {}),
        ("update_mask", (x, x > 0, 9), {}),
        ("random_normal", (), {"shape": (2, 3), "seed": 2**64 - 1}),
        ("random_uniform", (), {"shape": 4, "seed": 1, "dtype": td.float16}),
    ]:
        expected = client.execute(op, *operands, **attributes)
        assert_same(getattr(td, op)(*operands, **attributes), expected)
    best = td.top_k(x, 2, largest=False)
    assert (best.values.tolist(), best.indices.tolist()) == ([[-2, -1], [1, 2]], [[0, 1], [0, 1]])


def test_half_types():
    x = td.asarray([1, 257, 0.1], dtype=td.bfloat16)
    assert np.asarray(x).dtype == td.bfloat16 and x.tolist() == [1, 256, 0.10009765625]
    assert (x * 2.5).dtype == td.bfloat16 and (x + x.astype(td.float16)).dtype == td.float32
    assert td.finfo(x).eps == 2**-7 and td.finfo(td.float16).max == 65504
    assert td.isdtype(td.bfloat16, "real floating") and not td.isdtype(td.bfloat16, "integral")
    x += td.ones(3)
    assert repr(x[:2]) == "Array([  2., 256.], shape=(2,), dtype=bfloat16, device='cpu')"
    large = np.arange(100_000).astype(td.bfloat16)[::-1]
    assert np.asarray(td.asarray(large)).tobytes() == large.tobytes()


def test_an_array_may_be_assigned_to_itself():
    x = td.arange(2000)
    x[1:] = x[:-1]
    x[::-1] = x
    assert_same(x, np.r_[0, :1999][::-1])


@pytest.mark.parametrize(
    "code, kind, words",
    [
        ("x + td.ones(2)", ValueError, r"add: .*\[2, 3\].*\[2\]"),
        ("x & x", TypeError, "bitwise_and: .*float64"),
        ("x + 'a'", TypeError, "unsupported operand"),
        ("td.erf('a')", TypeError, "no dtype <U1"),
        ("td.sin(None)", TypeError, "sin"),
        ("td.asarray([None])", TypeError, "no dtype object"),
        ("td.asarray(np.ma.masked_equal([1, 2], 1))", TypeError, "masked"),
        ("td.asarray([300], dtype=td.uint8)", OverflowError, "300"),
        ("td.asarray(np.ones(2), copy=False)", ValueError, "copy"),
        ("td.asarray(x, dtype=td.int8, copy=False)", ValueError, "copy"),
        ("td.arange(3) + 2**64", OverflowError, "64 bits"),
        ("x[2]", IndexError, "2"),
        ("x[[0, 5]]", IndexError, "5"),
        ("x[0] = td.ones(3) * 1j", TypeError, "complex"),
        ("y = td.arange(3); y[0] = 1.0; y[0] = 1e20", ValueError, "1e\\+20"),
        ("y = td.arange(3); y[y > 0] = 1.0; y[y > 0] = np.nan", ValueError, "nan"),
        ("y = x > 0; y[:1] = 1; y[:1] = 2", ValueError, "2"),
        ("td.full(2, 1.0, dtype=td.int8); td.full(2, 1e9, dtype=td.int8)", ValueError, "int8"),
        ("td.reshape(x.T, -1, copy=False)", ValueError, "without a copy"),
        ("x[:, [0, -4]] = 1", IndexError, "-4"),
        ("td.take(x, [0], axis=1); td.take(x, [3], axis=1)", IndexError, "3"),
        ("x + td.ones(3); x + td.ones(4)", ValueError, "add: "),
        ("y = x.astype(td.uint8); y + 255; y + 256", ValueError, "256"),
        ("y = x.astype(td.uint8); y[0] = 255; y[0] = 256", ValueError, "256"),
        ("td.arange(3) ** 2; td.arange(3) ** -2", ValueError, "-2"),
        ("x[2**70]", IndexError, "out of range"),
        ("x[0, 0, 0]", IndexError, "too many"),
        ("x[..., ...]", IndexError, "ellipsis"),
        ("x[0.5]", IndexError, "float64"),
        ("x[:, td.asarray([True])]", IndexError, "mask"),
        ("x[::0]", ValueError, "step"),
        ("x[0] = td.ones(2)", ValueError, "values"),
        ("x[0] = 1j", TypeError, "complex"),
        ("x += 1j", TypeError, "float64 would become complex128"),
        ("x += td.ones((2, 2, 3))", ValueError, "would become"),
        ("x += td.ones(2)", ValueError, "^add: "),
        ("td.sum(x, axis=2)", IndexError, "axis"),
        ("td.sum(x, axis='rows')", TypeError, "axis"),
        ("td.unstack(x, axis=2)", IndexError, "axis"),
        ("td.zeros((2, 0.5))", TypeError, "shape"),
        ("td.zeros(2, device='cuda')", ValueError, "no device 'cuda'; it has cpu"),
        ("bool(x)", ValueError, "any or all"),
        ("float(x)", TypeError, "not a scalar"),
        ("range(x[0, 0])", TypeError, "not an integer"),
        ("list(x[0, 0])", TypeError, "no axes"),
        ("hash(x)", TypeError, "unhashable"),
        ("x[0].mT", ValueError, "rank 2"),
        ("np.random.default_rng(0).shuffle(td.ones((9, 2)))", TypeError, "tensord.random.shuffle"),
        ("np.random.RandomState(0).shuffle(td.ones((9, 2)))", TypeError, "overwrite rows"),
        ("x.__array_namespace__(api_version='2099.12')", ValueError, "2099"),
    ],
)
@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_an_error_comes_at_its_line_and_changes_nothing(code, kind, words):
    x = td.ones((2, 3))
    with pytest.raises(kind, match=words):
        exec(code, {"np": np, "td": td, "x": x})
    assert_same(x + 0, np.ones((2, 3)))


def test_an_error_tells_the_servers_reason():
    with pytest.raises(ValueError) as error:
        td.reshape(td.ones(3), 2)
    assert td.reason_of(error.value) == "SHAPE" and td.reason_of(ValueError()) is None


def test_numpy_on_the_left():
    x, here = td.arange(3.0), np.zeros((2, 3))
    for row in here:
        row += x
    assert here.tolist() == [[0, 1, 2]] * 2
    assert_same(np.float32(2) * x - (here @ x)[0], [-5.0, -3, -1])
    assert_same(np.mean(x, dtype=np.float32), np.float32(1))
    assert_same(np.sqrt(x), np.sqrt(here[0]))


def test_a_list_is_assigned_in_the_arrays_dtype():
    x = td.zeros(2, dtype=td.uint64)
    x[:] = [2**63 + 1, 1]
    assert x.tolist() == [2**63 + 1, 1]
    with pytest.raises(OverflowError):
        x[:] = [-1, 1]


def test_python_numbers():
    x = td.arange(4)
    assert (int(x[3]), float(x[1] / 2), complex(x[1] * 1j), bool(x[:1])) == (3, 0.5, 1j, False)
    assert "abcd"[x[2]] == "c" and f"{x.mean():.2f}" == "1.50" and x[x[1] :].tolist() == [1, 2, 3]
    assert [each.item() for each in x] == [0, 1, 2, 3] and 3 in x and 4 not in x
    assert td.zeros((x[2], 1)).shape == (2, 1) and x[[]].shape == (0,)
    assert round(x[1] / 3, 2) == 0.33 and divmod(x[3], 2) == (1, 1) and not td.eye(2, k=2**70).any()
    assert (x == object()) is False
    assert (x.astype(td.float32) * np.float64(2)).dtype == td.float64


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (1001,), (7, 6, 30), (2, 2000), (300, 300)])
def test_text_is_numpys(shape):
    x = np.random.default_rng(0).normal(size=shape)
    assert str(td.asarray(x)) == str(x)
    body = np.array2string(x, separator=", ", prefix="Array(")
    assert repr(td.asarray(x)) == f"Array({body}, shape={shape}, dtype=float64, device='cpu')"


def test_showing_a_huge_array_fetches_only_its_edges():
    assert str(td.broadcast_to(td.asarray(1), (2**40,))) == "[1 1 1 ... 1 1 1]"


def test_dlpack():
    x = np.arange(6, dtype=np.float32).reshape(2, 3).T
    ours = td.from_dlpack(x)
    np.testing.assert_array_equal(np.from_dlpack(ours), x, strict=True)
    with pytest.raises(BufferError):
        np.from_dlpack(ours, copy=False)
    with pytest.raises(BufferError):
        td.from_dlpack(x, copy=False)


def test_what_is_fetched_or_copied_is_independent():
    x = td.arange(3)
    np.array(x)[0] = 9
    for other in copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x)), +x:
        other[1] = 9
        assert other.tolist() == [0, 9, 2]
    assert x.tolist() == [0, 1, 2] and td.asarray(x) is x and td.asarray(x, copy=True) is not x


def test_inspection(client):
    info, x = td.__array_namespace_info__(), td.zeros(1)
    assert x.__array_namespace__(api_version="2025.12") is td
    assert info.devices() == client.devices == (info.default_device(),) == (x.device,) == ("cpu",)
    assert info.default_dtypes()["real floating"] == x.dtype
    assert info.default_dtypes()["indexing"] == td.argmax(x).dtype
    assert list(info.dtypes(kind=("bool", "complex floating"))) == [
        "bool",
        "complex64",
        "complex128",
    ]
    assert td.iinfo(td.uint64).max == 2**64 - 1 and td.finfo(td.complex64).dtype == td.float32
    most = info.capabilities()["max dimensions"]
    assert td.zeros((1,) * most).ndim == most
    with pytest.raises(ValueError, match=str(most)):
        td.zeros((1,) * (most + 1))
