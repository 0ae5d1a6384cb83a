"""The commands in the README and the docs work as pasted."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import op_reference
import pytest

ROOT = Path(__file__).parents[2]


def blocks(page, language=r"\w+"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def block(page, word):
    """The first code block of a page in which a line starts with `word`."""
    return next(text for text in blocks(page) if re.search(f"^{re.escape(word)} ", text, re.M))


def transcript(text):
    """The commands of a console block, and what it shows them to print."""
    lines = text.splitlines(keepends=True)
    commands = "".join(line[2:] for line in lines if line.startswith("$"))
    return commands, "".join(line for line in lines if not line.startswith("$"))


def test_the_readmes_tensorctl_commands(run):
    result = run("bash", "-ec", block("README.md", "tensorctl"))
    assert result.returncode == 0, result.stderr
    assert b"[1.5,   2]]" in result.stdout and b"float64[2, 3]" in result.stdout


def test_the_security_pages_commands(run, serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("bash", "-ec", block("docs/security.md", "openssl")).returncode == 0
    server = serve(*block("docs/security.md", "tensord").split()[1:])
    result = run(*block("docs/security.md", "tensorctl").split(), "--server", server.address)
    assert b"tenant-memory-limit: 4 GiB" in result.stdout


@pytest.mark.parametrize(
    "text", blocks("docs/tensorctl.md"), ids=lambda text: text.split(maxsplit=2)[1]
)
def test_the_tensorctl_page_shows_what_is_printed(run, text):
    commands, printed = transcript(text)
    assert run("bash", "-ec", f"cd '{ROOT}'\n{commands}").stdout.decode() == printed


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
@pytest.mark.parametrize(
    "page, expected", [("README.md", np.sin([0, 1, 2])), ("docs/protocol.md", [0.5, 1, 0.5, 1])]
)
def test_grpcurl_calls(run, address, page, expected):
    result = run("bash", "-c", block(page, "grpcurl").replace("127.0.0.1:50051", address))
    assert json.loads(result.stdout)["outputs"][0]["values"]["floats"] == pytest.approx(expected)


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_in_a_session(run, address):
    script = block("docs/protocol.md", "call").replace("127.0.0.1:50051", address)
    assert b"5.43656365691809" in run("bash", "-ec", script).stdout


def test_the_op_reference_is_not_stale(cpu):
    assert op_reference.PAGE.read_text() == op_reference.page(cpu), (
        "run tests/python/op_reference.py"
    )
