"""ONNX files as they are really saved, and those that must be refused."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_cases import f
from onnx_models import graph, model, run, save, scaling, step
from remote import DTYPES, RefusedError, Remote

X = f(16)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("size", [0, 3, 2000])
def test_a_tensor_may_be_a_list_of_numbers(cpu, dtype, size):
    values = (np.arange(size) % 100 - 3 * (dtype.kind != "u")).astype(dtype)
    made = model([], {}, {"w": values})
    number = helper.np_dtype_to_tensor_dtype(dtype)
    made.graph.initializer.append(helper.make_tensor("w", number, [size], values))
    assert not made.graph.initializer[0].raw_data
    assert run(cpu, made)[0].tobytes() == values.tobytes()


def test_a_list_may_have_millions_of_numbers(cpu):
    made = model([step("ReduceSum", "w", "y")], {}, {"y": "f"})
    made.graph.initializer.add(name="w", data_type=1, dims=[5 << 20], float_data=[1] * (5 << 20))
    assert run(cpu, made)[0].tolist() == [5 << 20]


def test_an_input_that_has_an_initializer_is_a_weight(cpu):
    made = scaling(2)
    made.graph.input.insert(0, helper.make_tensor_value_info("w", TensorProto.FLOAT, [16]))
    made.graph.node[0].domain = made.opset_import[0].domain = "ai.onnx"
    assert np.array_equal(run(cpu, made, X)[0], 2 * X)


def changed(change):
    made = scaling(2)
    change(made)
    return made


def of(*steps, opset=22, output="f"):
    return model(list(steps), {"x": X}, {"y": output}, opset)


def nested(depth):
    """As bytes, since protobuf's own writer would give up."""

    def field(number, content):
        size, prefix = len(content), bytes([number << 3 | 2])
        while size > 127:
            prefix, size = prefix + bytes([size & 127 | 128]), size >> 7
        return prefix + bytes([size]) + content

    inner = b""
    for _ in range(depth):
        inner = field(1, field(5, field(6, inner)))
    return field(7, inner)


def calling(count, callee):
    """Functions of which number i calls callee(i) twice."""
    opsets = [helper.make_opsetid("", 22), helper.make_opsetid("ours", 1)]
    functions = [helper.make_function("ours", "F0", ["a"], ["c"], [step("Neg", "a", "c")], opsets)]
    for i in range(1, count + 1):
        steps = [step(f"F{callee(i)}", a, b, domain="ours") for a, b in ("ab", "bc")]
        functions.append(helper.make_function("ours", f"F{i}", ["a"], ["c"], steps, opsets))
    first = step(f"F{count}", "x", "y", domain="ours")
    return model([first], {"x": X}, {"y": X}, functions=functions)


def sequence_input(made):
    made.graph.input[0].CopyFrom(helper.make_tensor_sequence_value_info("x", 1, None))


BRANCH = graph([step("StringSplit", "x", "a b")], {}, {"a": "f"})
REFUSED = {
    "empty": (b"", "no ONNX model"),
    "text": (b"<html>Not found</html>", "no ONNX model"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "cut short": (scaling(2, 999).SerializeToString()[:-999], "cut short"),
    "nested": (nested(3000), "LIMIT.*nested more than"),
    "recursive": (calling(1, lambda i: i), "LIMIT.*nested more than"),
    "exponential": (calling(30, lambda i: i - 1), "LIMIT.*too many nodes"),
    "op": (of(step("Frobnicate", "x", "y", name="n1")), 'Frobnicate "n1": this op is not'),
    "op in a branch": (of(step("If", "x", "y", then_branch=BRANCH)), 'then_branch": StringSplit'),
    "domain": (of(step("Gelu", "x", "y", domain="com.microsoft")), '"com.microsoft" are not'),
    "call": (of(step("call", "x", "y", domain="tensord", model="m")), 'no model "m"'),
    "calls itself": (of(step("call", "x", "y", domain="tensord", model="")), "LIMIT.*8 deep"),
    "attribute": (of(step("Add", "x x", "y", broadcast=1)), '"broadcast": it is not supported'),
    "mode": (of(step("Pad", "x x", "y", mode="mirror")), '"mirror" is not supported'),
    "new opset": (of(step("Neg", "x", "y"), opset=99), "opset 99"),
    "old opset": (of(step("Resize", "x x", "y"), opset=10), "opset 10.*from 11"),
    "cast": (of(step("Cast", "x", "y", to=TensorProto.FLOAT8E5M2)), "float8e5m2 is not"),
    "strings": (of(step("Neg", "x", "y"), output=object), 'output "y".*string is not'),
    "sequence": (changed(sequence_input), 'input "x": it is a sequence'),
    "sparse": (changed(lambda m: m.graph.sparse_initializer.add()), "sparse"),
    "unsorted": (of(step("Neg", "a", "y"), step("Neg", "x", "a")), '"a" is no input'),
    "twice": (of(step("Neg", "x", "y"), step("Abs", "x", "y")), '"y" is given twice'),
    "huge": (changed(lambda m: m.graph.initializer[0].dims.append(1 << 40)), '"w".*bytes'),
    "negative": (changed(lambda m: m.graph.initializer[0].dims.append(-1)), "SHAPE"),
    "declared": (of(step("Neg", "x", "y"), output="d"), '"y" is declared as float64'),
    "missing": (of(step("Add", "x -", "y")), "left out"),
    "wrong type": (of(step("Softmax", "x", "y", axis=0.5)), '"axis" has the wrong type'),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_is_refused_with_its_cause(cpu, name):
    made, message = REFUSED[name]
    with pytest.raises(RefusedError, match=message):
        run(cpu, made, X, timeout=20)


def with_data_in(location, **entries):
    made = scaling(0)
    weight = made.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    return made.SerializeToString()


def test_external_data_is_read_from_the_models_folder_alone(serve, tmp_path):
    folder, outside = tmp_path / "models", tmp_path / "outside.bin"
    outside.write_bytes(X.tobytes())
    external = {"save_as_external_data": True, "size_threshold": 0}
    save(scaling(2), folder / "together/1/model.onnx", location="weights", **external)
    save(scaling(2), folder / "apart.onnx", all_tensors_to_one_file=False, **external)
    (folder / "data.bin").write_bytes(np.repeat(np.float32([1, 2]), 16).tobytes())
    (folder / "inner.bin").symlink_to("data.bin")
    (folder / "link.bin").symlink_to(outside)
    os.mkfifo(folder / "pipe")
    (folder / "linked.onnx").write_bytes(with_data_in("./inner.bin", offset=64))
    refused = {
        "up": (with_data_in("../outside.bin"), "not in the model's folder"),
        "around": (with_data_in("together/../../outside.bin"), "not in the model's folder"),
        "absolute": (with_data_in(outside), "not in the model's folder"),
        "link": (with_data_in("link.bin"), "a link out of the model's folder"),
        "pipe": (with_data_in("pipe"), "no regular file"),
        "absent": (with_data_in("absent.bin"), '"absent.bin", which cannot be read'),
        "beyond": (with_data_in("data.bin", offset=100, length=64), "too few"),
        "short": (with_data_in("data.bin", length=60), "60"),
    }
    for name, (content, _) in refused.items():
        (folder / f"{name}.onnx").write_bytes(content)
    remote = Remote(serve(f"--models={folder}").address, "cpu")
    for name in "together", "apart", "linked":
        assert np.array_equal(run(remote, name, X)[0], 2 * X)
    for name, (_, message) in refused.items():
        with pytest.raises(RefusedError, match=f'MODEL_NOT_READY.*{name}.onnx.*"w".*{message}'):
            run(remote, name, X)
    with pytest.raises(RefusedError, match="a request cannot bring"):
        run(remote, with_data_in(outside), X)


def test_a_file_past_the_budget_or_past_2_gib_is_not_read(serve, tmp_path):
    for name, size in ("large", 200 << 20), ("huge", 3 << 30):
        with (tmp_path / f"{name}.onnx").open("wb") as file:
            file.truncate(size)
    onnx.save(scaling(2), tmp_path / "small.onnx")
    remote = Remote(serve(f"--models={tmp_path}", "--memory-limit=128MiB").address, "cpu")
    errors = {x.name: x.error for x in remote.call("ListModels").models}
    assert "memory-limit" in errors["large"]
    assert "past 2 GiB" in errors["huge"]
    assert not errors["small"]
