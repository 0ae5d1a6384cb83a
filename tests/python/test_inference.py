"""The Open Inference Protocol, through Triton's own clients."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from conftest import start
from inference_support import (
    REAL_DTYPES,
    affine,
    infer,
    inputs_for,
    module_of,
    refusal,
    save_models,
    triton_grpc,
    triton_http,
)
from onnx_models import save
from test_models import reload
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype

X = np.array([[1, 2], [3, 4]], np.float32)
A, B = np.array([[1, 5, 2], [4, 3, 7]], np.int32)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    save_models(folder := tmp_path_factory.mktemp("models"))
    return folder


@pytest.fixture(scope="session")
def server(models, tmp_path_factory):
    with ExitStack() as stack:
        flags = f"--models={models}", "--http-listen=127.0.0.1:0"
        yield start(stack, tmp_path_factory.mktemp("server"), *flags)


@pytest.fixture(params=["grpc", "http"])
def connect(request):
    """Gives Triton's client of each form for a server."""
    with ExitStack() as stack:
        yield lambda server: stack.enter_context(
            triton_grpc.InferenceServerClient(server.address)
            if request.param == "grpc"
            else triton_http.InferenceServerClient(server.http)
        )


@pytest.fixture
def client(connect, server):
    return connect(server)


def as_json(client):
    return {"as_json": True} if module_of(client) is triton_grpc else {}


def test_a_model_that_is_not_ready_leaves_the_server_ready(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("affine") and client.is_model_ready("affine", "1")
    assert client.is_model_ready("two words é")
    for name, version in ("broken", ""), ("absent", ""), ("affine", "2"), ("affine/1", ""):
        assert not client.is_model_ready(name, version)
    message = refusal(infer, client, "broken", {"x": X})
    assert message.startswith(("FAILED_PRECONDITION", "400")) and "broken.onnx" in message
    assert refusal(client.get_model_metadata, "absent").startswith(("NOT_FOUND", "404"))


def test_metadata(client):
    def numbers(extents):
        return list(map(int, extents))

    server = client.get_server_metadata(**as_json(client))
    assert server["name"] == "tensord" and "binary_tensor_data" in server["extensions"]
    model = client.get_model_metadata("affine", **as_json(client))
    assert (model["name"], model["versions"]) == ("affine", ["1", "3"])
    for (x,), name in (model["inputs"], "x"), (model["outputs"], "y"):
        assert (x["name"], x["datatype"], numbers(x["shape"])) == (name, "FP32", [-1, 2])
    assert client.get_model_metadata("affine", "1", **as_json(client))["versions"] == ["1"]

    for name, batch, dims in ("affine", 8, [2]), ("two words é", 0, [-1, 2]):
        config = client.get_model_config(name, **as_json(client))
        config = config.get("config", config)
        assert (config["name"], config.get("max_batch_size", 0)) == (name, batch)
        for (x,) in config["input"], config["output"]:
            assert (x["data_type"], numbers(x["dims"])) == ("TYPE_FP32", dims)


def test_the_index(client):
    index = client.get_model_repository_index(**as_json(client))
    rows = index["models"] if isinstance(index, dict) else index
    rows = {(row["name"], row["version"]): row for row in rows}
    assert rows["affine", "3"]["state"] == "READY"
    assert rows["broken", "1"]["state"] == "UNAVAILABLE"
    assert "broken.onnx" in rows["broken", "1"]["reason"]


@pytest.mark.parametrize("asked, version, scale", [("", "3", 4), ("1", "1", 2)])
def test_versions_and_the_id(client, asked, version, scale):
    inputs = inputs_for(module_of(client), {"x": X})
    result = client.infer("affine", inputs, asked, request_id='a "b"', priority=1, timeout=10**6)
    assert np.array_equal(result.as_numpy("y"), scale * X + 1)
    reply = result.get_response(**as_json(client))
    assert (reply["model_name"], reply["model_version"]) == ("affine", version)
    assert reply["id"] == 'a "b"'


@pytest.mark.parametrize("dtype", REAL_DTYPES, ids=str)
def test_raw_elements_keep_their_bits(client, dtype):
    random = np.random.default_rng(0)
    for shape in (), (0, 3), (2, 3), (300, 500):
        size = int(np.prod(shape)) * dtype.itemsize
        x = random.integers(2 if dtype.kind == "b" else 256, size=size, dtype=np.uint8)
        x = x.view(dtype).reshape(shape)
        (y,) = infer(client, str(dtype), {"x": x}).values()
        assert (y.dtype, y.shape, y.tobytes()) == (dtype, shape, x.tobytes())


def test_inputs_and_outputs_go_by_name(client):
    expected = {"difference": [-3, 2, -5], "less": [True, False, True], "where": [[0, 2]]}
    # Each choice twice, since its plan is cached.
    for choice in 2 * ["", "less", "difference", "where difference", "difference where"]:
        names = choice.split()
        outputs = infer(client, "compare", {"b": B, "a": A}, names)
        assert list(outputs) == (names or list(expected))
        assert all(x.tolist() == expected[name] for name, x in outputs.items())


@pytest.mark.parametrize(
    "arrays, options, cause",
    [
        ({"a": A}, {}, 'input "b", which is int32[-1], is missing'),
        ({"a": A, "c": B}, {}, 'no input "c"; there are: "a", "b"'),
        ({"a": A, "b": B.astype("l")}, {}, 'input "b" must be int32[-1], not int64[3]'),
        ({"a": A, "b": B[None]}, {}, "not int32[1, 3]"),
        ({"a": A, "b": B[:2]}, {}, "[2]"),
        ({"a": A, "b": np.array([b"]"], object)}, {}, '"BYTES" is not supported'),
        ({"a": A, "b": B}, {"outputs": ["sum"]}, 'no output "sum"'),
        ({"a": A, "b": B}, {"outputs": ["less", "less"]}, "twice"),
        ({"a": A, "b": B}, {"sequence_id": 7}, "sequence_id is not supported"),
        ({"a": A, "b": B}, {"sequence_id": "x"}, "sequence_id is not supported"),
    ],
)
def test_mistakes_are_named(client, arrays, options, cause):
    message = refusal(infer, client, "compare", arrays, **options)
    assert message.startswith(("INVALID_ARGUMENT", "400")) and cause in message


def test_what_is_not_honoured_is_refused(client):
    module = module_of(client)
    (x,) = inputs_for(module, {"x": X})
    classes = module.InferRequestedOutput("y", class_count=1)
    assert "classification" in refusal(client.infer, "affine", [x], outputs=[classes])
    shared = module.InferRequestedOutput("y")
    shared.set_shared_memory("region", 16)
    assert "shared_memory_region" in refusal(client.infer, "affine", [x], outputs=[shared])
    assert "twice" in refusal(client.infer, "affine", [x, x])
    x.set_shared_memory("region", 16)
    assert "shared_memory_region" in refusal(client.infer, "affine", [x])


def test_a_result_does_not_depend_on_who_else_is_calling(server):
    forms = (triton_grpc, server.address), (triton_http, server.http)

    def call(number):
        """Each has a size of its own, and every third one fails while it runs."""
        ids = {"ids": np.arange(number**2) % 256 + (0 if number % 3 else 256)}
        module, address = forms[number % 2]
        with module.InferenceServerClient(address) as client:
            if number % 3 == 0:
                return refusal(infer, client, "classify", ids)
            return infer(client, "classify", ids)["y"].tobytes()

    numbers = list(range(1, 25))
    alone = list(map(call, numbers))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, 4 * numbers)) == 4 * alone


def test_a_reload_reaches_the_next_call(serve, connect, tmp_path):
    save(affine(2), tmp_path / "affine.onnx")
    server = serve(f"--models={tmp_path}", "--http-listen=127.0.0.1:0")
    client = connect(server)
    assert np.array_equal(infer(client, "affine", {"x": X})["y"], 2 * X + 1)
    save(affine(5), tmp_path / "affine.onnx")
    reload(server)
    assert np.array_equal(infer(client, "affine", {"x": X})["y"], 5 * X + 1)


def test_tritons_json_form(server):
    x = np.array([0.1, -0.0, np.nan, -np.inf, 1e-45], np.float32)
    with triton_http.InferenceServerClient(server.http) as client:
        for binary in True, False:
            inputs = inputs_for(triton_http, {"x": x}, binary_data=binary)
            wanted = [triton_http.InferRequestedOutput("y", binary_data=False)]
            y = client.infer("float32", inputs, outputs=wanted).as_numpy("y")
            assert y.tobytes() == x.tobytes()

        (a,) = inputs_for(triton_http, {"a": A}, binary_data=False)
        (b,) = inputs_for(triton_http, {"b": B})
        forms = {"difference": True, "less": False, "where": True}
        wanted = [triton_http.InferRequestedOutput(name, binary) for name, binary in forms.items()]
        result = client.infer(
            "compare", [a, b], outputs=wanted, response_compression_algorithm="gzip"
        )
        assert result.get_output("less")["data"] == [True, False, True]
        assert result.as_numpy("where").tolist() == [[0, 2]]
        message = refusal(client.infer, "compare", [a, b], request_compression_algorithm="gzip")
        assert message.startswith("415 compressed")


@pytest.fixture
def typed(server):
    """Sends one input of three elements in `contents`, as KServe's client does."""

    def call(dtype, raw=(), **contents):
        x = {"name": "x", "datatype": np_to_triton_dtype(np.dtype(dtype)), "shape": [3]}
        request = service_pb2.ModelInferRequest(
            model_name=dtype, inputs=[x | {"contents": contents}], raw_input_contents=raw
        )
        try:
            return np.frombuffer(stub.ModelInfer(request).raw_output_contents[0], dtype).tolist()
        except grpc.RpcError as error:
            return error.details()

    with grpc.insecure_channel(server.address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        yield call


def test_typed_contents(typed):
    assert typed("bool", bool_contents=[True, False, True]) == [True, False, True]
    assert typed("float32", fp32_contents=[0.5, -1, np.inf]) == [0.5, -1, np.inf]
    assert typed("float64", fp64_contents=[0.1, 1e300, 0]) == [0.1, 1e300, 0]
    for dtype in (dtype for dtype in REAL_DTYPES if dtype.kind in "iu"):
        name = dtype.name if dtype.itemsize == 8 else dtype.name.rstrip("0123456789")
        values = [np.iinfo(dtype).min, 1, np.iinfo(dtype).max]
        assert typed(dtype.name, **{f"{name}_contents": values}) == values


def test_contents_that_do_not_fit(typed):
    assert "128 does not fit in int8" in typed("int8", int_contents=[1, 2, 128])
    assert "needs 3 values, but 2 came" in typed("int32", int_contents=[1, 2])
    assert "not for int32" in typed("int32", int64_contents=[1, 2, 3])
    assert "use raw_input_contents" in typed("float16", fp32_contents=[1, 2, 3])
    assert "no `contents`" in typed("int8", [b"abc"], int_contents=[1, 2, 3])
    assert "one entry" in typed("int8", [b"abc", b"abc"])
    assert "3 bytes" in typed("int8", [b"ab"])


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_reflection_describes_it(server, run):
    service = "inference.GRPCInferenceService"
    assert service.encode() in run("grpcurl", "-plaintext", server.address, "list").stdout
    call = "-d", '{"name": "affine"}', server.address, f"{service}/ModelReady"
    assert b'"ready": true' in run("grpcurl", "-plaintext", *call).stdout
