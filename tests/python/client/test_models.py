"""`client.model`: the server's stored graphs as functions on arrays."""

import io

import numpy as np
import pytest
from onnx_models import model, save, scaling, step
from test_models import LOOKUP, TABLE, reload

import tensord as td
from tensord import _models

from .checks import assert_same, round_trips

X = np.arange(16, dtype="f")
VECTOR = "f", ["n"]
MODELS = {
    "scale/1/model": scaling(1),
    "scale/2/model": scaling(2),
    "lookup": LOOKUP,
    "minus": model([step("Sub", "a b", "y")], {"a": VECTOR, "b": "f"}, {"y": "f"}),
    "nonzero": model([step("NonZero", "x", "y")], {"x": VECTOR}, {"y": (np.int64, [1, "m"])}),
    "reshape": model([step("Reshape", "x to", "y")], {"x": VECTOR, "to": np.int64}, {"y": "f"}),
}


def repeating(times):
    """Its ports are the same for any number of times."""
    return model([step("Concat", "x " * times, "y", axis=0)], {"x": VECTOR}, {"y": ("f", ["m"])})


@pytest.fixture
def server(serve, tmp_path):
    for name, made in MODELS.items():
        save(made, tmp_path / f"{name}.onnx")
    (tmp_path / "broken.onnx").write_text("no model")
    return serve(f"--models={tmp_path}")


@pytest.fixture(params=["lazy", "eager"])
def client(server, request):
    with td.connect(server.address, eager=request.param == "eager") as connected:
        yield connected


@pytest.fixture
def lazy(server, monkeypatch):
    """It believes what it has learnt of a model for as long as the test lasts."""
    monkeypatch.setattr(_models, "_FRESH_SECONDS", 3600)
    with td.connect(server.address) as connected:
        yield connected


def test_models_are_listed(lazy):
    listed = {(x.name, x.version): x for x in lazy.models()}
    assert len(listed) == len(MODELS) + 1
    assert [listed["scale", n].is_default for n in (1, 2)] == [False, True]
    assert "broken.onnx" in listed["broken", 1].error
    lookup = lazy.model("lookup")
    assert lookup.info == listed["lookup", 1] and lookup.info.error is None
    assert lookup.inputs == (td.Port("ids", np.int64, (-1,)),)
    assert lazy.model("minus").outputs == (td.Port("y", np.float32, None),)


def test_a_model_takes_arrays_lists_and_numbers_in_order_or_by_name(client):
    assert_same(client.model("scale")(X), 2 * X)
    assert_same(client.model("scale", 1)(td.asarray(X)[::-1]), X[::-1])
    minus = client.model("minus")
    assert_same(minus(b=1, a=[5, 7]), np.float32([4, 6]))
    assert_same(minus(X, b=td.asarray(X).max()), X - 15)
    rows, table = result = client.model("lookup")([3, 1])
    assert_same(rows, np.maximum(TABLE[[3, 1]], 0))
    assert result.y is rows
    table += 1
    assert_same(client.model("lookup")([0]).table, TABLE)


def test_shapes_may_depend_on_data(client):
    x = td.asarray(X)
    assert_same(client.model("nonzero")(x % 5) + 1, np.array(np.nonzero(X % 5)) + 1)
    for shape in (2, 8), (4, 4), (2, 2, 4):
        assert_same(client.model("reshape")(x, shape).T, X.reshape(shape).T)
    assert_same(client.model("minus")(x[x > 12], 1), X[13:] - 1)


def test_a_call_fuses_with_the_code_around_it(lazy):
    scale = lazy.model("scale")

    def around(x):
        return td.tanh(scale(x + 1) / 50)

    x = td.asarray(X)
    (kernel,) = td.compile(around).explain(x).steps
    assert {"add", "tanh"} < set(kernel.ops)
    for function in around, td.compile(around):
        assert_same(function(x), np.tanh(2 * (X + 1) / 50), 1e-6)
    with td.profile(file=io.StringIO()) as profile:
        np.asarray(around(x))
    assert len(profile.by_kernel) == 1
    with round_trips(lazy, 1):
        for _ in range(50):
            x = around(x)
        np.asarray(x)


def test_mistakes_are_raised_at_their_line(client):
    with pytest.raises(KeyError, match='"scal"; the server has') as absent:
        client.model("scal")
    with pytest.raises(RuntimeError, match="broken.onnx") as broken:
        client.model("broken")
    assert [td.reason_of(x.value) for x in (absent, broken)] == [
        "MODEL_NOT_FOUND",
        "MODEL_NOT_READY",
    ]
    scale = client.model("scale")
    with pytest.raises(TypeError, match=r"takes \(x\), and not \(1 by position, y\)"):
        scale(X, y=X)
    with pytest.raises(TypeError, match='input "x" must be float32'):
        scale(X.astype("d"))
    with pytest.raises(TypeError, match='input "ids" must be int64'):
        client.model("lookup")([0.5])
    with pytest.raises(ValueError, match=r"must be float32\[16\]"):
        scale(X[:3])


def test_an_error_in_the_data_spoils_only_what_depends_on_it(lazy):
    lookup = lazy.model("lookup")
    bad, good = lookup([50]).y + 1, lookup([49]).y + 1
    with pytest.raises(IndexError, match='Gather "embed".*test_models.py'):
        np.asarray(bad)
    assert_same(good, np.maximum(TABLE[[49]], 0) + 1)


def test_a_model_follows_a_reload(client, server, tmp_path, monkeypatch):
    monkeypatch.setattr(_models, "_FRESH_SECONDS", 0)
    save(repeating(2), tmp_path / "repeat.onnx")
    reload(server)
    repeat, scale = client.model("repeat"), client.model("scale")
    assert_same(repeat(X), np.tile(X, 2))
    save(repeating(3), tmp_path / "repeat.onnx")
    save(scaling(3), tmp_path / "scale/3/model.onnx")
    reload(server)
    assert_same(scale(X), 3 * X)
    assert_same(repeat(X), np.tile(X, 3))

    (tmp_path / "repeat.onnx").unlink()
    reload(server)
    with pytest.raises(KeyError, match="repeat"):
        np.asarray(repeat(X))


@pytest.mark.parametrize("use", [lambda y: y, lambda y: y[-1:], lambda y: y.sum() / len(y)])
def test_a_call_that_a_reload_overtakes_fails_and_is_never_wrong(lazy, server, tmp_path, use):
    save(repeating(2), tmp_path / "repeat.onnx")
    reload(server)
    repeat = lazy.model("repeat")
    assert_same(use(repeat(X)), use(np.tile(X, 2)))
    save(repeating(3), tmp_path / "repeat.onnx")
    reload(server)
    assert_same(use(lazy.model("repeat")(X)), use(np.tile(X, 3)))
    with pytest.raises(RuntimeError, match="has been reloaded"):
        np.asarray(use(repeat(X)))
    assert_same(use(repeat(X)), use(np.tile(X, 3)))
