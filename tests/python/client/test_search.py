"""The examples of semantic search in Python and in Go, on a small model with MiniLM's ports."""

import shutil
import sys

import numpy as np
import pytest
import semantic_search
from onnx_models import expected, model, save, step
from test_docs import ROOT, block, blocks

import tensord as td

from .checks import calls

RANDOM = np.random.default_rng(0)
TOKENS = np.int64, ["batch_size", "sequence_length"]
# Each token attends to the others, but not to the padding.
ENCODER = model(
    [
        step("Gather", "words input_ids", "word"),
        step("Gather", "types token_type_ids", "type"),
        step("Add", "word type", "x"),
        step("Einsum", "x x", "scores", equation="bqd,bkd->bqk"),
        step("Gather", "penalties attention_mask", "penalty"),
        step("Unsqueeze", "penalty one", "bias"),
        step("Add", "scores bias", "masked"),
        step("Softmax", "masked", "shares"),
        step("MatMul", "shares x", "last_hidden_state"),
    ],
    {"input_ids": TOKENS, "attention_mask": TOKENS, "token_type_ids": TOKENS},
    {"last_hidden_state": ("f", [*TOKENS[1], 12])},
    words=RANDOM.normal(0, 0.5, (200, 12)).astype("f"),
    types=RANDOM.normal(0, 0.1, (2, 12)).astype("f"),
    penalties=np.float32([-1e9, 0]),
    one=[1],
)
DOCUMENTS = [RANDOM.integers(1, 200, RANDOM.integers(1, 12)) for _ in range(70)]
QUERIES = [DOCUMENTS[66], [5], [9, 8, 7, 6, 5, 4, 3]]


def embeddings(sentences):
    """By ONNX Runtime and NumPy, one at a time and so with no padding."""
    batches = (np.array([ids]) for ids in sentences)
    means = np.array([expected(ENCODER, x, x**0, x * 0)[0][0].mean(axis=0) for x in batches])
    return means / np.linalg.norm(means, axis=1, keepdims=True)


@pytest.fixture
def server(serve, env, tmp_path):
    """The scratch folder stands in for the checkout, and has the files that the pages name."""
    for folder in "client", "proto":
        (tmp_path / folder).symlink_to(ROOT / folder)
    for name, sentences in {"documents": DOCUMENTS, "queries": QUERIES}.items():
        lines = (" ".join(map(str, ids)) + "\n" for ids in sentences)
        (tmp_path / f"{name}.ids").write_text("".join(lines))
    save(ENCODER, tmp_path / "models/minilm.onnx")
    (tmp_path / "preload").mkdir()
    np.save(tmp_path / "preload/documents.npy", embeddings(DOCUMENTS))
    server = serve(f"--models={tmp_path}/models", f"--preload={tmp_path}/preload")
    env.update(TENSORD_SERVER=server.address, PYTHONPATH=str(ROOT / "client/python"))
    env["PATH"] = f"{sys.prefix}/bin:{env['PATH']}"
    return server


def assert_finds_the_best(result):
    assert result.returncode == 0, result.stderr.decode()
    lines = result.stdout.decode().splitlines()
    found = np.float64([[pair.split(":") for pair in line.split()] for line in lines])
    similarities = embeddings(QUERIES) @ embeddings(DOCUMENTS).T
    np.testing.assert_array_equal(found[..., 0], np.argsort(-similarities)[:, :10])
    np.testing.assert_allclose(found[..., 1], -np.sort(-similarities)[:, :10], atol=1e-4)


def test_from_python(server, run, tmp_path):
    lines = block("docs/search.md", "python").splitlines()
    saving, searching = (line for line in lines if line.startswith("python"))
    (tmp_path / "preload/documents.npy").unlink()
    assert run("bash", "-ec", saving).returncode == 0
    saved = np.load(tmp_path / "preload/documents.npy")
    np.testing.assert_allclose(saved, embeddings(DOCUMENTS), atol=1e-5)
    assert_finds_the_best(run("bash", "-ec", searching))


def test_python_sends_one_graph(server):
    with td.connect(server.address) as client:
        given = client.model("minilm"), client.load("shared/documents")
        # The first call learns the ops' types.
        for _ in range(2):
            before = client.stats().graphs
            _, rows = semantic_search.search(*given, *semantic_search.padded(QUERIES))
            assert np.asarray(rows)[0, 0] == 66
        assert client.stats().graphs == before + 1


@pytest.mark.skipif(not shutil.which("go"), reason="go is not installed")
def test_from_go(server, run):
    (commands,) = blocks("docs/go.md", "sh")
    assert_finds_the_best(run("bash", "-ec", commands))
    assert calls(server) == calls(server, "Run") == 1
