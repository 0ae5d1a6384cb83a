"""The proto files serve other languages. The examples run by the commands of their pages."""

import re
import shutil

import numpy as np
import pytest
from test_docs import ROOT, blocks, transcript
from test_monitoring import get

TOKEN = "example-0123456789abcdef"


@pytest.fixture(params=["go", "ruby"])
def page(request):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    (text,) = blocks(f"docs/{request.param}.md", "console")
    return transcript(text)


@pytest.fixture
def example(page, run, tmp_path):
    """Runs the page's commands in a stand-in for the checkout, which they write to."""
    for folder in ("client", "proto"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    return lambda: run("bash", "-ec", page[0])


def test_the_example_agrees_with_numpy_and_its_page(example, page):
    result = example()
    assert result.returncode == 0, result.stderr.decode()
    printed = result.stdout.decode()
    assert printed == page[1]
    x = np.float32([0, 1, 2])
    w = np.float32([[1, 2, 3], [4, 5, 6]])
    expected = {"op": np.sin(x), "graph": np.tanh(np.sin(x) * 2), "resident": w @ x}
    shown = dict(re.findall(r"(\w+): \[(.*)\]", printed))
    for title, values in expected.items():
        np.testing.assert_allclose(np.float64(shown[title].split()), values, atol=1e-6)


def test_the_example_sends_its_token_and_closes_its_session(example, serve, env, tmp_path):
    (tmp_path / "tokens").write_text(f"example {TOKEN}\n")
    server = serve("--tokens", tmp_path / "tokens")
    env.update(TENSORD_SERVER=server.address, TENSORD_TOKEN="")
    refused = example()
    assert refused.returncode == 1 and refused.stderr.startswith(b"ERROR_REASON_CREDENTIALS: ")

    env["TENSORD_TOKEN"] = TOKEN
    result = example()
    assert result.returncode == 0 and b"resident: " in result.stdout, result.stderr.decode()
    assert "tensord_sessions 0" in get(server, "/metrics").splitlines()

    # The system takes this to loopback, but it is not one of loopback's addresses.
    env["TENSORD_SERVER"] = server.address.replace("127.0.0.1", "0.0.0.0")
    assert b"unencrypted" in example().stderr


def test_java_and_csharp_are_generated_into_their_packages(run, tmp_path):
    protos = sorted((ROOT / "proto/tensord/v1").glob("*.proto"))
    result = run("protoc", "-I", ROOT / "proto", "--java_out=.", "--csharp_out=.", *protos)
    assert result.returncode == 0, result.stderr.decode()
    classes = {file.stem for file in (tmp_path / "tensord/v1").glob("*.java")}
    assert classes >= {"Tensor", "TensorProto", "Graph", "GraphProto", "TensorServiceProto"}
    namespaces = [
        re.findall(r"^namespace (\S+)", f.read_text(), re.M) for f in tmp_path.glob("*.cs")
    ]
    assert namespaces == [["Tensord.V1"]] * len(protos)
