"""tensorctl lists, describes, explains and runs stored graphs and .onnx files."""

import json
from copy import deepcopy

import numpy as np
import pytest
from onnx_models import model, save, scaling, step
from test_models import LOOKUP, TABLE

MINUS = model([step("Sub", "a b", "y")], {"a": ("f", ["n"]), "b": "f"}, {"y": "f"})


@pytest.fixture(autouse=True)
def server(serve, env, tmp_path):
    folder = tmp_path / "models"
    for version in 1, 2:
        save(scaling(version, 2), folder / f"scale/{version}/model.onnx")
    save(MINUS, folder / "minus.onnx")
    # Saving takes the external data out of the message.
    save(deepcopy(LOOKUP), folder / "lookup.onnx", save_as_external_data=True, location="table.bin")
    (folder / "broken.onnx").write_text("no model")
    env["TENSORD_SERVER"] = serve(f"--models={folder}", "--max-message-size=1MiB").address


def test_models_are_listed_and_described(ctl):
    broken, *_, old, new = ctl("models").splitlines()
    assert broken.startswith("broken/1 (default): not ready: ") and "broken.onnx" in broken
    assert old.startswith("scale/1: ready on cpu") and new.startswith("scale/2 (default): ready")
    assert ctl("models", "minus").splitlines()[1:] == [
        "input a: float32[-1]",
        "input b: float32[...]",
        "output y: float32[...]",
    ]
    broken, lookup, *_ = json.loads(ctl("models", "--json"))["models"]
    assert not broken["ready"] and lookup["weight_bytes"] == TABLE.nbytes
    assert lookup["inputs"] == [{"name": "ids", "dtype": "int64", "shape": [-1]}]
    assert json.loads(ctl("models", "lookup", "--json"))["models"] == [lookup]


@pytest.mark.parametrize("minus", ["minus", "minus/1", "models/minus.onnx"])
def test_text_is_read_as_the_declared_dtype(ctl, minus):
    assert ctl("call", minus, "b=1", "[5, 7]") == "y: float32[2]\n[4, 6]\n"
    plan = ctl("explain", minus, "float32[1024]", "b=1")
    assert plan.startswith("step 1: map(") and "output y: float32[1024]\n" in plan


@pytest.mark.parametrize("lookup", ["lookup", "models/lookup.onnx"])
def test_results_go_to_files_by_name(ctl, tmp_path, lookup):
    assert (tmp_path / "models/table.bin").stat().st_size == TABLE.nbytes
    ctl("call", lookup, "[3, 1]", "-o", "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        np.testing.assert_array_equal(saved["y"], np.maximum(TABLE[[3, 1]], 0))
        np.testing.assert_array_equal(saved["table"], TABLE)


def test_what_is_too_large_for_a_message_is_transferred(ctl, tmp_path):
    x = np.arange(2**19, dtype="f")
    np.save(tmp_path / "x.npy", x)
    ctl("call", "minus", "x.npy", "1", "-o", "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x - 1)


def test_a_stream_may_call_models(ctl, env):
    env["TENSORD_SESSION"] = ctl("open").strip()
    lines = b"call scale '[1, 2]' --store-as x\ncall scale/1 @x\ncall models/minus.onnx @x 1"
    assert ctl("stream", stdin=lines).splitlines()[2::2] == ["[2, 4]", "[1, 3]"]


@pytest.mark.parametrize(
    "command, message",
    [
        ("models scal", 'the server has: "broken"'),
        ("call scale/3 1", 'no version "3"'),
        ("call broken", "broken.onnx"),
        ("call models/broken.onnx", "models/broken.onnx: "),
        ("call absent.onnx", "absent.onnx"),
        ("explain absent 1", 'there is no file "absent", and '),
        ("call minus 1", "the model has 2 inputs (a, b), but 1 came"),
        ("call minus c=1 2", 'the model has no input "c"'),
        ("call lookup [0.5]", 'input "ids"'),
        ("call lookup int32:[0]", 'input "ids" must be int64'),
        ("call lookup [50]", 'Gather "embed"'),
    ],
)
def test_a_mistake_is_named(ctl, command, message):
    assert message in ctl(*command.split(), fails=1)


def test_a_file_must_fit_a_message_and_have_its_data(ctl, tmp_path):
    save(scaling(1, 2**19), tmp_path / "large.onnx", save_as_external_data=True)
    assert "put it in the server's --models" in ctl("call", "large.onnx", "1", fails=1)
    (tmp_path / "models/table.bin").unlink()
    assert "table.bin" in ctl("call", "models/lookup.onnx", "[0]", fails=1)
