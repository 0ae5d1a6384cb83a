"""Small models, and clients of the Open Inference Protocol."""

import json
import subprocess
from dataclasses import dataclass

import numpy as np
import onnx
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from onnx import TensorProto
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from onnx.numpy_helper import from_array
from remote import DTYPES
from tritonclient.utils import np_to_triton_dtype

REAL_DTYPES = [dtype for dtype in DTYPES if dtype.kind != "c"]


def port(name, dtype, shape):
    return make_tensor_value_info(
        name, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def save(path, nodes, inputs, outputs, **weights):
    weights = [from_array(np.asarray(x), name) for name, x in weights.items()]
    graph = make_graph(nodes, "graph", inputs, outputs, weights)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(make_model(graph, opset_imports=[make_opsetid("", 17)]), path)


def save_affine(path, scale=2):
    """y = scale * x + 1"""
    nodes = [make_node("Mul", ["x", "a"], ["ax"]), make_node("Add", ["ax", "b"], ["y"])]
    x, y = (port(name, "f", ["n", 2]) for name in "xy")
    save(path, nodes, [x], [y], a=np.float32(scale), b=np.float32(1))


def save_spin(path):
    """Counts to `n`, which takes as long as a test likes."""
    nodes = [make_node("Identity", ["go"], ["on"]), make_node("Add", ["c", "one"], ["d"])]
    inputs = [port("i", "l", []), port("go", "?", []), port("c", "l", [])]
    body = make_graph(nodes, "body", inputs, [port("on", "?", []), port("d", "l", [])])
    loop = make_node("Loop", ["n", "", "one"], ["count"], body=body)
    save(path, [loop], [port("n", "l", [])], [port("count", "l", [])], one=np.int64(1))


def save_models(folder):
    for version in 1, 3:
        save_affine(folder / f"affine/{version}/model.onnx", scale=version + 1)
    (folder / "affine/config.pbtxt").write_text("max_batch_size: 8 version_policy { all {} }")
    save_affine(folder / "two words é.onnx")
    save_spin(folder / "spin.onnx")
    (folder / "broken.onnx").write_text("This is no model.")
    for dtype in REAL_DTYPES:
        ports = [port("x", dtype, None)], [port("y", dtype, None)]
        save(folder / f"{dtype}.onnx", [make_node("Identity", ["x"], ["y"])], *ports)
    nodes = [
        make_node("Sub", ["a", "b"], ["difference"]),
        make_node("Less", ["a", "b"], ["less"]),
        make_node("NonZero", ["less"], ["where"]),
    ]
    inputs = [port(name, "i", ["n"]) for name in "ab"]
    outputs = [
        port("difference", "i", ["n"]),
        port("less", "?", ["n"]),
        port("where", "l", [1, None]),
    ]
    save(folder / "compare.onnx", nodes, inputs, outputs)
    nodes = [make_node("Expand", ["half", "shape"], ["y"])]
    ports = [port("shape", "l", [1])], [make_tensor_value_info("y", TensorProto.FLOAT, [None])]
    save(folder / "fill.onnx", nodes, *ports, half=np.float32(0.5))


def inputs_for(module, arrays, **how):
    """Triton's inputs, for its gRPC or its HTTP module."""
    inputs = [
        module.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)) for name, x in arrays.items()
    ]
    for given, x in zip(inputs, arrays.values(), strict=True):
        given.set_data_from_numpy(x, **how)
    return inputs


def module_of(client):
    return triton_grpc if isinstance(client, triton_grpc.InferenceServerClient) else triton_http


def infer(client, model, arrays, outputs=(), **options):
    """The outputs by name, in the reply's order, from either of Triton's clients."""
    module = module_of(client)
    wanted = [module.InferRequestedOutput(name) for name in outputs] or None
    result = client.infer(model, inputs_for(module, arrays), outputs=wanted, **options)
    reply = result.get_response(as_json=True) if module is triton_grpc else result.get_response()
    return {x["name"]: result.as_numpy(x["name"]) for x in reply["outputs"]}


def tensor(name, x, **members):
    """An input of a JSON request."""
    datatype = np_to_triton_dtype(x.dtype)
    return {"name": name, "datatype": datatype, "shape": x.shape, "data": x.tolist()} | members


@dataclass
class Reply:
    # Zero if none came.
    status: int
    body: bytes
    # With the headers of both directions.
    trace: str

    @property
    def json(self):
        def refuse(word):
            raise ValueError(f"{word} is not JSON")

        return json.loads(self.body, parse_constant=refuse)


def curl(url, *options, body=None):
    """With a body, which is bytes, text or what to make JSON of, it posts."""
    command = [
        "curl",
        "--disable",
        "--noproxy",
        "*",
        "-sv",
        "-m30",
        "-w%{http_code}",
        *options,
        url,
    ]
    if body is not None:
        command.append("--data-binary")
        command.append("@-")
        body = json.dumps(body) if isinstance(body, dict) else body
        body = body.encode() if isinstance(body, str) else body
    result = subprocess.run(command, input=body, capture_output=True)
    return Reply(
        int(result.stdout[-3:]), result.stdout[:-3], result.stderr.decode(errors="replace")
    )
