"""Small models, and clients of the Open Inference Protocol."""

import json
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from onnx_models import graph, model, save, step
from remote import DTYPES
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

REAL_DTYPES = [dtype for dtype in DTYPES if dtype.kind != "c"]


def affine(scale=2):
    """y = scale * x + 1"""
    steps, rows = [step("Mul", "x a", "ax"), step("Add", "ax b", "y")], ("f", ["n", 2])
    return model(steps, {"x": rows}, {"y": rows}, a=np.float32(scale), b=np.float32(1))


def spin():
    """Counts to `n`, which takes as long as a test likes."""
    count, flag = ("l", []), ("?", [])
    steps = [step("Identity", "go", "on"), step("Add", "c one", "d")]
    body = graph(steps, {"i": count, "go": flag, "c": count}, {"on": flag, "d": count})
    loop = step("Loop", "n - one", "count", body=body)
    return model([loop], {"n": count}, {"count": count}, one=np.int64(1))


def compare():
    steps = [step("Sub", "a b", "difference"), step("Less", "a b", "less")]
    steps.append(step("NonZero", "less", "where"))
    vector = "i", ["n"]
    outputs = {"difference": vector, "less": ("?", ["n"]), "where": ("l", [1, None])}
    return model(steps, {"a": vector, "b": vector}, outputs)


def fill():
    ports = {"shape": ("l", [1])}, {"y": ("f", [None])}
    return model([step("Expand", "half shape", "y")], *ports, half=np.float32(0.5))


def classify():
    """Its sums would show any change in their order, and an id that is too large fails it."""
    steps = [step("Gather", "table ids", "rows"), step("MatMul", "rows w", "logits")]
    steps.append(step("Softmax", "logits", "y"))
    table, w = np.random.default_rng(0).normal(0, 0.3, (2, 256, 256)).astype("f")
    return model(steps, {"ids": ("l", ["n"])}, {"y": ("f", ["n", 256])}, table=table, w=w)


def save_models(folder):
    for version in 1, 3:
        save(affine(version + 1), folder / f"affine/{version}/model.onnx")
    (folder / "affine/config.pbtxt").write_text("max_batch_size: 8")
    save(affine(), folder / "two words é.onnx")
    for make in spin, compare, fill, classify:
        save(make(), folder / f"{make.__name__}.onnx")
    for dtype in REAL_DTYPES:
        identity = model([step("Identity", "x", "y")], {"x": dtype}, {"y": dtype})
        save(identity, folder / f"{dtype}.onnx")
    (folder / "broken.onnx").write_text("This is no model.")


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


def infer(client, name, arrays, outputs=(), **options):
    """The outputs by name, in the reply's order, from either of Triton's clients."""
    module = module_of(client)
    wanted = [module.InferRequestedOutput(output) for output in outputs] or None
    result = client.infer(name, inputs_for(module, arrays), outputs=wanted, **options)
    reply = result.get_response(as_json=True) if module is triton_grpc else result.get_response()
    return {x["name"]: result.as_numpy(x["name"]) for x in reply["outputs"]}


def refusal(call, *arguments, **options):
    """The message, after gRPC's code or HTTP's status."""
    with pytest.raises(InferenceServerException) as caught:
        call(*arguments, **options)
    return f"{caught.value.status().removeprefix('StatusCode.')} {caught.value.message()}"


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
    command = ["curl", "--disable", "--noproxy", "*", "-sv", "-m30", "-w%{http_code}"]
    command += [*options, url]
    if body is not None:
        command += ["--data-binary", "@-"]
        body = json.dumps(body) if isinstance(body, dict) else body
        body = body.encode() if isinstance(body, str) else body
    result = subprocess.run(command, input=body, capture_output=True)
    trace = result.stderr.decode(errors="replace")
    return Reply(int(result.stdout[-3:]), result.stdout[:-3], trace)
