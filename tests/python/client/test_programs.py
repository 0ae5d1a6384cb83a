"""Our examples, the docs' snippets and the package as it is installed."""

import re
import shutil
import sys
from pathlib import Path

import kmeans
import nearest_neighbours
import numpy as np
import preprocess_images
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from sklearn.metrics.pairwise import cosine_similarity
from test_docs import ROOT, blocks

import tensord as td

from .checks import assert_same

PACKAGE = ROOT / "client/python"


def test_nearest_neighbours(client):
    random = np.random.default_rng(0)
    embeddings, queries = random.normal(size=(500, 24)), random.normal(size=(6, 24))
    embeddings[7] = 0
    scores, rows = nearest_neighbours.Index(embeddings).search(queries, k=5)
    similarities = cosine_similarity(queries, embeddings)
    np.testing.assert_array_equal(rows, np.argsort(-similarities)[:, :5])
    np.testing.assert_allclose(scores, np.take_along_axis(similarities, rows, 1))


def test_preprocess_images(client):
    images = np.random.default_rng(0).integers(0, 256, (2, 9, 11, 3), np.uint8)
    expected = (images.astype(np.float32) / 255 - preprocess_images.MEAN) / preprocess_images.STD
    result = preprocess_images.preprocess(td.asarray(images))
    assert_same(result, expected.astype(np.float16).transpose(0, 3, 1, 2))
    assert len(preprocess_images.preprocess.explain(images).steps) == 1


def test_kmeans(client):
    points = np.random.default_rng(0).normal(size=(300, 2))
    centres, labels = kmeans.kmeans(points, 5)
    np.testing.assert_allclose(centres, [points[labels == i].mean(axis=0) for i in range(5)])
    np.testing.assert_array_equal(
        labels, np.linalg.norm(points[:, None] - centres, axis=2).argmin(1)
    )
    our_centres, our_labels = kmeans.kmeans(td.asarray(points), 5)
    assert_same(our_centres, centres, 1e-12)
    assert_same(our_labels, labels)


@pytest.mark.parametrize(
    "command, printed",
    [
        ("nearest_neighbours.py --rows=100", r"query 3: row 3, similarity 0\.[67]"),
        ("preprocess_images.py --batch=1", r"float16\[1, 3, 224, 224\], from -2.12 to 2.64"),
        ("kmeans.py --points=200", r"by (0\.0e\+00|\d\.\de-1\d)"),
    ],
)
def test_the_examples_run_as_programs(python, command, printed):
    script, option = command.split()
    assert re.search(printed, python(ROOT / "client/examples" / script, option))


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/python.md",
        "docs/numpy.md",
        "docs/fft.md",
        "docs/linalg.md",
        "docs/networks.md",
    ],
)
def test_the_docs_snippets_print_what_their_comments_say(python, address, page):
    script = "".join(blocks(page, "python")).replace("gpu-box:50051", address)
    expected = re.findall(r"^ *print\(.*\)  # (.*)$", script, re.M)
    assert python("-c", script).splitlines() == expected != []


def test_the_packages_descriptors_are_not_stale(env):
    def files(path):
        found = FileDescriptorSet.FromString(path.read_bytes()).file
        return [x for x in found if x.name.startswith("tensord/")]

    built = Path(env["PATH"].partition(":")[0]).parent / "share/tensord.protoset"
    assert files(PACKAGE / "tensord/tensord.protoset") == files(built), f"copy {built} over it"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_works_outside_the_checkout(run, env, tmp_path, ctl, source):
    def check(*command):
        result = run(*command)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout.decode()

    pip, offline = (
        (sys.executable, "-m", "pip"),
        ("--no-build-isolation", "--no-deps", "--no-index"),
    )
    if source == "wheel":
        check(*pip, "wheel", *offline, PACKAGE)
        (what,) = tmp_path.glob("tensord-*-py3-none-any.whl")
    else:
        shutil.copytree(PACKAGE, tmp_path / "repo/client/python")
        check("git", "init", "repo")
        check("git", "-C", "repo", "add", ".")
        check("git", "-C", "repo", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", ".")
        what = f"git+file://{tmp_path}/repo#subdirectory=client/python"
    check(*pip, "install", *offline, "--target=site", what)
    assert (tmp_path / "site/tensord/py.typed").exists()
    env["PYTHONPATH"] = str(tmp_path / "site")
    script = "import tensord as td; print(td.__file__, td.__version__, td.arange(4).sum())"
    file, version, total = check(sys.executable, "-c", script).split()
    assert file.startswith(str(tmp_path)) and version in ctl("info") and total == "6"
