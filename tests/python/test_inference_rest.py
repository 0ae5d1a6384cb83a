"""The REST form, as curl and other plain clients of HTTP use it."""

import json
import re
import socket
from decimal import Decimal, localcontext

import numpy as np
import pytest
from inference_support import REAL_DTYPES, affine, curl, tensor
from onnx_models import save
from remote import BFLOAT16
from test_docs import blocks, transcript
from test_inference import X, models, server  # noqa: F401
from tritonclient.utils import np_to_triton_dtype

AFFINE = json.dumps({"inputs": [tensor("x", X)]})


@pytest.fixture
def v2(server):  # noqa: F811
    return f"http://{server.http}/v2"


@pytest.fixture
def echo(v2):
    """Sends `data` as it is written, and gives the reply's array or its error."""

    def call(dtype, shape, data):
        dtype = np.dtype(dtype)
        # With the data first, so that the server meets it before it knows the datatype.
        rest = json.dumps({"name": "x", "shape": shape, "datatype": np_to_triton_dtype(dtype)})
        reply = curl(
            f"{v2}/models/{dtype}/infer", body=f'{{"inputs": [{{"data": {data}, {rest[1:]}]}}'
        )
        if reply.status == 400:
            return reply.json["error"]
        (y,) = reply.json["outputs"]
        assert y["shape"] == list(shape)
        values = [float(x) if isinstance(x, str) else x for x in y["data"]]
        return np.array(values, dtype).reshape(shape)

    return call


@pytest.mark.parametrize("dtype", REAL_DTYPES, ids=str)
def test_json_keeps_every_bit(echo, dtype):
    high = 2 if dtype.kind == "b" else 256
    x = np.random.default_rng(0).integers(high, size=dtype.itemsize << 16, dtype="B").view(dtype)
    if dtype.itemsize == 2:
        x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    if dtype.kind in "iu":
        x[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    elif dtype.kind != "b":
        with np.errstate(invalid="ignore"):
            x[np.isnan(x)] = np.nan
        x[-3:] = -0.0, np.inf, -np.inf
    x = x.reshape(4, -1, 8)
    for data in x, x.ravel():
        assert echo(dtype, x.shape, json.dumps(data.tolist())).tobytes() == x.tobytes()


@pytest.mark.parametrize(
    "dtype, step", [(np.float16, 2**-10), (BFLOAT16, 2**-7), (np.float32, 2**-23)]
)
def test_a_number_is_rounded_once(echo, dtype, step):
    with localcontext() as context:
        context.prec = 60
        ties = [1 + Decimal(step) * n / 2 for n in (1, 3)]
        words = [tie + Decimal(side) / 10**40 for tie in ties for side in (-1, 0, 1)]
    expected = [1 + step * n for n in (0, 0, 1, 1, 2, 2)]
    for sign in "", "-":
        y = echo(dtype, [6], f"[{', '.join(f'{sign}{word}' for word in words)}]")
        assert y.tolist() == [-x if sign else x for x in expected]


def test_other_ways_to_write_numbers(echo):
    y = echo("f", [7], '[-0, -1e-60, 1E2, "NaN", "-NaN", "Infinity", "0.5"]')
    assert y.tobytes() == np.array([-0.0, -0.0, 100, np.nan, -np.nan, np.inf, 0.5], "f").tobytes()
    assert echo("l", [2], '["9007199254740993", 3.0]').tolist() == [2**53 + 1, 3]
    assert echo("l", [], "7") == echo("l", [], "[7]") == 7
    assert echo("f", [2, 0], "[[], []]").shape == echo("f", [2, 0], "[]").shape == (2, 0)


@pytest.mark.parametrize(
    "dtype, shape, data, cause",
    [
        ("b", [2], "[1, 128]", 'element 1 is "128", which int8 cannot hold'),
        ("L", [1], "[-1]", "uint64 cannot hold"),
        ("l", [1], "[9223372036854775808]", "int64 cannot hold"),
        ("i", [1], "[1.5]", "int32 cannot hold"),
        ("f", [1], "[1e39]", "float32 cannot hold"),
        ("e", [1], "[65520]", "float16 cannot hold"),
        ("f", [1], "[null]", "float32 cannot hold"),
        ("?", [1], "[2]", "bool cannot hold"),
        ("f", [3], "[1, 2]", "needs 3 values, but 2 came"),
        ("f", [2**40], "[1]", "but 1 came"),
        ("f", [-1], "[1]", "-1"),
        ("f", [2, 2], "[[1], [2, 3, 4]]", "nested as [2, 2], but differs after 1 element"),
        ("f", [2, 3], "[[1, 2], [3, 4], [5, 6]]", "nested as [2, 3]"),
        ("f", [3], "[1, 2, ]", "differs after 2 elements"),
        ("f", [1], "null", "no `data`"),
        pytest.param("f", [1], "[" * 10**6 + "1" + "]" * 10**6, "nested as [1]", id="deep"),
    ],
)
def test_elements_that_do_not_fit(echo, dtype, shape, data, cause):
    assert cause in echo(dtype, shape, data)


@pytest.mark.parametrize(
    "body, status, cause",
    [
        ("", 400, "expected an object at byte 0"),
        ("{}", 400, "is missing"),
        (AFFINE[:-1], 400, "but it ends"),
        (AFFINE + "x", 400, "expected the end"),
        (AFFINE.replace("[2, 2]", "[2, 2.5]"), 400, "expected an integer"),
        ('{"id": 1}', 400, "expected a string"),
        (b'{"id": "\xff"}', 400, "UTF-8"),
        ('{"id": "a", "id": "b"}', 400, "twice"),
        ('{"parameters": {"binary_data_output": "yes"}}', 400, "true or false"),
        ('{"a": ' + "[" * 10**6, 400, "nested more than"),
        ('{"inputs": [' + "{}," * 10**6, 413, "too many entries"),
    ],
    ids=lambda x: str(x)[-20:],
)
def test_bad_json(v2, body, status, cause):
    reply = curl(f"{v2}/models/affine/infer", body=body)
    assert reply.status == status and cause in reply.json["error"]


def test_members_that_mean_nothing_here_are_passed_over(v2):
    parameters = {"sequence_id": 0, "sequence_start": False, "headers": {"a": [1.5]}, "t": 0.5}
    body = {"id": None, "outputs": None, "parameters": parameters, "model_name": "other"}
    body["inputs"] = [tensor("x", X, parameters={"content_type": "np"})]
    assert curl(f"{v2}/models/two%20words%20%C3%A9/versions/1/infer?a=b", body=body).json == {
        "model_name": "two words é",
        "model_version": "1",
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [2, 2], "data": [3, 5, 7, 9]}],
    }


def test_the_binary_extension(v2):
    def post(size=16, extra=b"", header=None, **members):
        x = tensor("x", X, parameters={"binary_data_size": size}, data=None) | members
        head = json.dumps({"inputs": [x], "parameters": {"binary_data_output": True}}).encode()
        option = f"-HInference-Header-Content-Length: {len(head) if header is None else header}"
        return curl(f"{v2}/models/float32/infer", option, body=head + X.tobytes() + extra)

    reply = post()
    (size,) = map(int, re.findall(r"< Inference-Header-Content-Length: (\d+)", reply.trace))
    assert json.loads(reply.body[:size])["outputs"][0]["parameters"] == {"binary_data_size": 16}
    assert reply.body[size:] == X.tobytes()
    assert "16 bytes of the body remain" in post(size=17).json["error"]
    assert "binary_data_size of -1" in post(size=-1).json["error"]
    assert "ends with 1 byte" in post(extra=b"x").json["error"]
    assert "16 bytes" in post(size=17, extra=b"x").json["error"]
    assert "has both" in post(data=[1, 2, 3, 4]).json["error"]
    for header in 0, 10**6, 10**30, "-1", "x":
        assert "must be the size of the JSON" in post(header=header).json["error"]


@pytest.mark.parametrize(
    "path, status",
    [
        ("/models/absent", 404),
        ("/models/affine/versions/2/ready", 404),
        ("/models/affine%2F1", 404),
        ("/models/%ff%00%", 404),
        ("/models/affine/stats", 404),
        ("/systemsharedmemory/status", 404),
        ("/models/broken/ready", 400),
        ("/models/affine/infer", 405),
    ],
)
def test_statuses(v2, path, status):
    reply = curl(v2 + path)
    assert reply.status == status and reply.json["error"]
    assert "< Content-Type: application/json" in reply.trace


def test_the_index_of_ready_models(v2):
    names = {row["name"] for row in curl(f"{v2}/repository/index", body={"ready": True}).json}
    assert "affine" in names and "broken" not in names


def test_curls_habits(v2):
    url = f"{v2}/models/affine/infer"
    expected = curl(url, body=AFFINE).body
    reply = curl(url, "-HExpect: 100-continue", body=AFFINE)
    assert "< HTTP/1.1 100 Continue" in reply.trace and reply.body == expected
    assert curl(url, "-HTransfer-Encoding: chunked", body=AFFINE + " " * 10**6).body == expected
    for option in "--http1.0", "--http2", "--compressed":
        assert curl(url, option, body=AFFINE).body == expected
    assert curl(url, url, body=AFFINE).trace.count("Connected to") == 1
    assert curl(f"{v2}/", "--head").body.endswith(b"\r\n\r\n")


def send(address, data):
    """All that the server says, until it closes."""
    host, port = address.split(":")
    with socket.create_connection((host, port), timeout=30) as channel:
        channel.sendall(data.encode())
        return channel.makefile("rb").read().decode()


def test_requests_may_follow_each_other_at_once(server):  # noqa: F811
    post = f"POST /v2/models/affine/infer HTTP/1.1\r\nContent-Length: {len(AFFINE)}\r\n\r\n{AFFINE}"
    wrong = "GET /v2/models/absent HTTP/1.1\r\n\r\n"
    last = "GET /v2/health/live HTTP/1.1\r\nConnection: close\r\n\r\n"
    replies = send(server.http, 100 * (post + wrong + post + "\r\n" + wrong) + last)
    assert re.findall(r"HTTP/1.1 (\d+)", replies) == 200 * ["200", "404"] + ["200"]
    assert replies.count("[5.0,9.0,13.0,17.0]") == 200


@pytest.mark.parametrize(
    "rest, status",
    [
        ("no colon\r\n\r\n", 400),
        (f"a: {'b' * 10**5}\r\n\r\n", 400),
        ("Content-Length: 2\r\nContent-Length: 3\r\n\r\n{} ", 400),
        ("Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n{}", 400),
        ("Transfer-Encoding: chunked\r\n\r\nxyz\r\n", 400),
        (f"Transfer-Encoding: chunked\r\n\r\n1;{'a' * 10**6}", 400),
        ("Transfer-Encoding: gzip\r\n\r\nGET /v2 HTTP/1.1\r\n\r\n", 501),
    ],
    ids=range(7),
)
def test_bad_http_is_answered_once(server, rest, status):  # noqa: F811
    replies = send(server.http, f"POST /v2/models/affine/infer HTTP/1.1\r\n{rest}")
    assert re.findall(r"HTTP/1.1 (\d+)", replies) == [str(status)] and '{"error":' in replies


def test_the_pages_examples(serve, run, tmp_path):
    save(affine(), tmp_path / "models/affine.onnx")
    own = serve(f"--models={tmp_path}/models", "--http-listen=127.0.0.1:0")

    def here(text):
        return text.replace("127.0.0.1:8000", own.http).replace("127.0.0.1:50051", own.address)

    commands, printed = transcript(blocks("docs/inference.md", "console")[0])
    assert run("bash", "-ec", here(commands)).stdout.decode() == printed.replace("\n", "")
    names = {}
    exec(here(blocks("docs/inference.md", "python")[0]), names)
    assert names["y"].tolist() == [[3, 5]]
