"""`td.compile(f).save`: the server runs the file as the function would run, or it is refused."""

import collections
import itertools
import math
import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import start
from test_docs import blocks
from test_models import reload

import tensord as td
from tensord import _onnx

from .checks import assert_same

RANDOM = np.random.default_rng(0)
W, TABLE = RANDOM.normal(size=(4, 20)), RANDOM.normal(size=(50, 4))
ROWS = {"x": {0: "n"}}
BOTH = {"x": {0: "n", 1: "m"}}
ODD_SIZE = 777


def values(*shape):
    return np.random.default_rng(shape).normal(size=shape)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saving")
    (folder / "models").mkdir()
    with ExitStack() as stack:
        yield start(stack, folder, f"--models={folder}/models")


@pytest.fixture(scope="module", autouse=True)
def client(server):
    with td.connect(server.address) as connected:
        yield connected


@pytest.fixture
def path(server):
    path = server.log_file.parent / "models/f.onnx"
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture
def served(server, client, path):
    def call(function, example, **options):
        td.compile(function).save(path, example, **options)
        reload(server)
        return client.model("f")

    return call


def updated(x):
    y = x * 2
    y[0] = 7
    y[1:, -1] += x[:-1, 0]
    y.T[1] *= 3
    row = y[-1]
    y += 1
    return y + row


def attention(x):
    heads = (x @ W).reshape(len(x), 2, 10).swapaxes(0, 1)
    scores = heads @ heads.mT / math.sqrt(heads.shape[-1])
    causal = td.tril(td.ones((len(x), len(x)), dtype=bool))
    return (td.softmax(td.where(causal, scores, -np.inf)) @ heads).swapaxes(0, 1).reshape(-1, 20)


FREE_ROWS = {
    "layer": lambda x: td.tanh(x @ W + 0.1).sum(axis=1),
    "attention": attention,
    "updates": updated,
    "positions": lambda x: x + TABLE[:3].sum(0) * td.arange(len(x))[:, None],
    "mask": lambda x: x[x > 0].sum(),
    "linalg": lambda x: td.linalg.qr(x.T @ x + td.eye(4)).R,
    "fft": lambda x: td.fft.rfft(x, axis=0),
    "pad": lambda x: td.pad(x, ((0, -len(x) % 8), (0, 0))),
}
FREE_AXES = {
    "slices": lambda x: x[1:, ::2] - x[:-1, ::2] + x[-1, 0],
    "clamped": lambda x: x[:10, -3:],
    "flip": lambda x: x[::-1].T,
    "flat": lambda x: x.reshape(-1)[::3],
    "ravel": lambda x: x.T.ravel(),
    "half": lambda x: x[: len(x) // 2],
    "mean": lambda x: x.sum() / x.size,
    "root": lambda x: x / math.sqrt(x.shape[1]),
    "var": lambda x: x.std(axis=0) + x.var(),
    "like": lambda x: td.concat([td.zeros_like(x), x, td.ones((1, x.shape[1]))]),
    "sort": lambda x: td.take_along_axis(x, td.argsort(x, axis=0), axis=0).cumsum(1),
    "size": lambda x: len(x) * 2 + x.shape[1],
}


@pytest.mark.parametrize("name", [*FREE_ROWS, *FREE_AXES])
def test_a_saved_function_holds_at_other_sizes(served, name):
    function = (FREE_ROWS | FREE_AXES)[name]
    model = served(function, (values(6, 4),), free=ROWS if name in FREE_ROWS else BOTH)
    # Small ones, the example's, and some that `save` does not try.
    for shape in itertools.product([1, 2, 6, 43, 101], [4] if name in FREE_ROWS else [1, 6, 23]):
        x = values(*shape)
        assert_same(model(x), function(td.asarray(x)), 1e-12)


@dataclass
class Batch:
    ids: td.Array
    mask: td.Array


def test_arguments_and_results_give_the_ports_their_names(served):
    def pool(batch, scale, power):
        rows = td.asarray(TABLE)[batch.ids] * batch.mask[..., None]
        return {"sum": rows.sum(axis=1) ** power * scale, "count": batch.mask.sum(axis=1)}

    axes = {0: "batch", -1: "length"}
    example = Batch(np.zeros((2, 5), np.int32), np.ones((2, 5), bool)), np.float64(1), 2
    model = served(pool, example, free={"batch_ids": axes, "batch_mask": axes})
    assert model.inputs == (
        ("batch_ids", np.int32, (-1, -1)),
        ("batch_mask", bool, (-1, -1)),
        ("scale", np.float64, ()),
    )
    assert model.outputs == (("sum", np.float64, (-1, 4)), ("count", np.int64, (-1,)))
    result = model([[3, 4, 9]], [[True, True, False]], scale=0.5)
    assert_same(result.sum, (TABLE[[3]] + TABLE[[4]]) ** 2 * 0.5, 1e-12)
    assert_same(result.count, [2])
    with pytest.raises(ValueError, match="length must be the same in batch_ids and batch_mask"):
        model([[3, 4, 9]], [[True]], 1)


def test_outputs_may_be_inputs_constants_and_each_other(served):
    pair = collections.namedtuple("Pair", "a b")
    model = served(lambda x, unused: (x, pair(x, W), 2.5), (values(3), values(2)), free=ROWS)
    assert [x.name for x in model.outputs] == ["output_0", "output_1_a", "output_1_b", "output_2"]
    x = values(5)
    for ours, expected in zip(model(x, values(2)), [x, x, W, 2.5], strict=True):
        assert_same(ours, expected)


@pytest.mark.parametrize("dtype", [bool, "i1", "u8", "f2", td.bfloat16, "f8", "c8"])
def test_weights_keep_their_bits(served, dtype):
    weight = (abs(values(40)) * 9).astype(dtype)
    model = served(lambda x: td.concat([x, weight, weight[:2]]), (weight[:1],))
    assert np.asarray(model(weight[:1])).tobytes() == weight[np.r_[0, :40, :2]].tobytes()


def test_a_method_is_saved_with_the_present_value_of_its_weights(served, server, client, path):
    class Layer:
        w = td.asarray(W)

        @td.compile
        def __call__(self, x):
            return x @ self.w + x @ self.w[:, ::-1]

    layer = Layer()
    layer.w *= 2
    layer.__call__.save(path, {"x": td.ones((3, 4))}, free=ROWS)
    reload(server)
    model, x = client.model("f"), values(5, 4)
    assert model.info.weight_bytes < 2 * W.nbytes
    assert_same(layer.w, 2 * W)
    layer.w[...] = 0
    assert_same(model(x), x @ (2 * W) + x @ (2 * W[:, ::-1]), 1e-12)


def test_the_file_refuses_sizes_that_the_function_does_not_take(served):
    def bounded(x):
        if len(x) > 40:
            raise ValueError("too long")
        return x + 1

    with pytest.raises(ValueError, match="n must be at most 40.* but is 41"):
        served(bounded, (values(5),), free=ROWS)(values(41))

    model = served(
        lambda x: x + 1 if 3 <= len(x) <= 9 else x, (values(5),), free=ROWS, limits={"n": (3, 9)}
    )
    assert_same(model(values(9)), values(9) + 1)
    for size, message in (2, "at least 3"), (10, "at most 9"):
        with pytest.raises(ValueError, match=f"n must be {message}"):
            model(values(size))

    model = served(lambda x: td.stack(td.split(x, 3)), (values(6),), free=ROWS)
    assert_same(model(values(57)), values(57).reshape(3, 19))
    with pytest.raises(ValueError, match="n must be a multiple of 3"):
        model(values(58))

    model = served(lambda x: x + td.asarray(TABLE)[: len(x)], (values(5, 4),), free=ROWS)
    assert_same(model(values(50, 4)), values(50, 4) + TABLE)
    with pytest.raises(ValueError, match="shape"):
        model(values(51, 4))


def test_an_empty_input_works_or_is_refused(served):
    assert_same(served(lambda x: x @ W, (values(3, 4),), free=ROWS)(values(0, 4)), values(0, 20))
    with pytest.raises(ValueError, match="n must be at least 1"):
        served(lambda x: x + 1 if len(x) else x - 1, (values(3),), free=ROWS)(values(0))


def in_place(x):
    x += 1
    return x


class Settings:
    special = 1234

    def scale(self, size):
        return 2 if size == self.special else 1


def superstitious(x):
    if len(x) == 13:
        raise ValueError("unlucky")
    return x


def with_memory(x, earlier=[]):  # noqa: B006
    earlier.append(x)
    return earlier[0] + x


BOTH_SIZES = "cannot save the function for both n=6 and "
NO_FORMULA = "test_saving.py:.* depends on the sizes by no formula"
REFUSED = {
    "loop": (lambda x: sum(row for row in x), BOTH_SIZES),
    "branch": (lambda x: x + 1 if len(x) < 3000 else x - 1, BOTH_SIZES),
    "far branch": (lambda x: x + 1 if len(x) < 10**8 else x - 1, BOTH_SIZES),
    "one size": (lambda x: x + 1 if len(x) != ODD_SIZE else x - 1, BOTH_SIZES + "n=777"),
    "one product": (lambda x: x + 1 if x.size != 4 * ODD_SIZE else x - 1, BOTH_SIZES + "n=777"),
    "one size in a method": (lambda x: x * Settings().scale(len(x)), NO_FORMULA),
    "multiples": (lambda x: x + 1 if len(x) % 97 else x - 1, BOTH_SIZES),
    "check": (superstitious, "at n=13 it raises ValueError"),
    "host array": (lambda x: x * np.arange(len(x))[:, None], "td.arange could make"),
    "formula": (lambda x: x * math.sin(len(x)), NO_FORMULA),
    "fixed": (lambda x: x + values(6, 4)[:, :1].repeat(4, 1), "n cannot be free"),
    "value": (lambda x: x if x.sum() > 0 else -x, "reads values at .*test_saving.py"),
    "download": (lambda x: np.asarray(x) + 1, "reads values"),
    "count": (lambda x: x / len(x[x > 0]), "reads values"),
    "random": (lambda x: x + td.random.random(4), "differs from call to call"),
    "update": (in_place, "updates its arguments"),
    "state": (with_memory, "keeps state"),
    "nothing": (lambda x: None, "returns no array"),
    "text": (lambda x: (x, "label"), "returns a str"),
    "same name": (lambda x: {"x": x}, "both have the name 'x'"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_be_wrong_is_refused(path, name):
    function, message = REFUSED[name]
    with pytest.raises((TypeError, ValueError), match=message):
        td.compile(function).save(path, (values(6, 4),), free=ROWS)
    assert not list(path.parent.iterdir())
    assert (td.arange(3)[::-1] + 1).tolist() == [3, 2, 1]


def test_a_saved_function_calls_the_model_that_is_in_force(served, server, client, path):
    def serve_inner(function):
        td.compile(function).save(inner_path, (values(2, 4),), free=ROWS)
        reload(server)

    inner_path, x = path.with_name("inner.onnx"), values(5, 4)
    serve_inner(lambda x: x + 1)
    inner = client.model("inner")
    outer = served(lambda x: inner(x * 2).sum(axis=0) / len(x), (values(2, 4),), free=ROWS)
    assert_same(outer(x), (x * 2 + 1).mean(axis=0), 1e-12)
    serve_inner(lambda x: x * x)
    assert_same(outer(x), (4 * x * x).mean(axis=0), 1e-12)

    serve_inner(lambda x: x + outer(x))
    with pytest.raises(ValueError, match="more than 8 deep"):
        np.asarray(client.model("f")(x))
    inner_path.unlink()
    reload(server)
    with pytest.raises(KeyError, match='there is no model "inner"'):
        np.asarray(client.model("f")(x))


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"free": {"z": {0: "n"}}}, ValueError, r"the inputs are \['x', 'y'\]"),
        ({"free": {"x": [0]}}, TypeError, "must name each axis"),
        ({"free": {"x": {2: "n"}}}, IndexError, "no axis 2"),
        ({"free": {"x": {0: "n", -2: "m"}}}, ValueError, "twice"),
        ({"free": {"x": {0: "n", 1: "n"}}}, ValueError, "n is both 3 and 4"),
        ({"free": {"x": {0: "n"}, "y": {0: "m"}}}, ValueError, "must be equal need one name"),
        ({"limits": {"n": (1, 2)}}, ValueError, "limits names 'n'"),
        ({"free": ROWS, "limits": {"n": (1, 2)}}, ValueError, "within its limits"),
    ],
)
def test_a_mistake_in_the_extents_is_named(path, options, error, message):
    with pytest.raises(error, match=message):
        td.compile(lambda x, y: x + y).save(path, (values(3, 4), values(3, 4)), **options)


def test_a_name_that_no_server_would_load_is_refused(path):
    with pytest.raises(ValueError, match=r"end in \.onnx"):
        td.compile(lambda x: x + 1).save(path.with_suffix(""), (values(4),))


def test_weights_that_do_not_fit_the_file_go_beside_it(served, path, monkeypatch):
    x = values(4)
    with monkeypatch.context() as patch:
        patch.setattr(_onnx, "MOST_BYTES", W.nbytes)
        for factor in 2, 3:
            model = served(lambda x, factor=factor: x @ (W * factor) + W[1], (x,))
            assert_same(model(x), x @ (W * factor) + W[1], 1e-12)
            assert len(list(path.parent.glob("f.onnx.*.data"))) == 1
        onnx.checker.check_model(path)
    assert_same(served(lambda x: x @ W, (x,))(x), x @ W, 1e-12)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("is_large", [False, True])
def test_a_failed_save_leaves_the_old_file(path, monkeypatch, is_large):
    td.compile(lambda x: x + 1).save(path, (values(4),))
    old, syncs = path.read_bytes(), itertools.count()

    def interrupt_the_last(descriptor):
        if next(syncs) == is_large:
            raise KeyboardInterrupt

    monkeypatch.setattr(_onnx, "MOST_BYTES", W.nbytes if is_large else _onnx.MOST_BYTES)
    monkeypatch.setattr(os, "fsync", interrupt_the_last)
    with pytest.raises(KeyboardInterrupt):
        td.compile(lambda x: x @ W).save(path, (values(4),))
    assert path.read_bytes() == old and list(path.parent.iterdir()) == [path]


def test_the_file_is_valid_onnx(path):
    td.compile(attention).save(path, (values(6, 4),), free=ROWS)
    onnx.checker.check_model(path)
    (port,) = onnx.load(path).graph.output
    assert [x.dim_param or x.dim_value for x in port.type.tensor_type.shape.dim] == ["n", 20]


def test_the_docs_save_a_function_and_call_it(python, serve, address, tmp_path):
    (saving,), (calling,) = blocks("docs/saving.md", "python"), blocks("docs/python.md", "py")
    python("-c", saving.replace("gpu-box:50051", address))
    with td.connect(serve(f"--models={tmp_path}/models").address) as client:
        exec(calling, names := {"td": td, "client": client})
        assert_same(names["label"], np.zeros(5, int))
        assert_same(names["confidence"], np.full(5, 1 / 3, "f"), 1e-6)


def first_format(x, mask):
    """tests/python/models/format-1 has this, as the first release saved it. Change neither."""
    xp = x.__array_namespace__()
    y = x @ np.arange(20.0).reshape(4, 5) + np.array([1, 0, 2, 0, 3])
    y = xp.where(mask[:, None], xp.clip(y, None, 30.0), 0.5)
    rows = xp.concat([y[1:], xp.zeros((len(x), 5))]).astype(xp.float32)
    return {"rows": rows, "mean": xp.sum(y, axis=0, keepdims=True) / len(x)}


def test_a_file_of_the_first_format_still_runs(serve):
    folder = Path(__file__).parents[1] / "models/format-1"
    with td.connect(serve(f"--models={folder}").address) as client:
        model = client.model("saved")
        x, mask = values(7, 4), values(7) > 0
        for name, ours in model(x, mask)._asdict().items():
            assert_same(ours, first_format(x, mask)[name], 1e-6)
        with pytest.raises(ValueError, match="n must be the same in x and mask"):
            model(x, mask[:1])
