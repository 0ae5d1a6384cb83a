"""The installed C++ client serves an outside project, which is made of docs/cpp.md."""

import os
import re
import subprocess
import sys

import pytest
from conftest import BIN
from test_docs import ROOT, blocks

BUILD = BIN.parent
PAGE = "docs/cpp.md"
INSTALL, COMPILE = blocks(PAGE, "sh")
(LISTS,) = blocks(PAGE, "cmake")
PRELUDE, *SNIPPETS = blocks(PAGE, "cpp")

PLUGIN_LISTS = """
add_library(plugin SHARED plugin.cc)
target_link_libraries(plugin PRIVATE tensord::client)
"""
PLUGIN = """
#include <tensord/client.h>
extern "C" int health() { return tensord::Client().CheckHealth().raw_code(); }
"""

pytestmark = pytest.mark.skipif(
    not re.search("^TENSORD_SANITIZE:STRING=$", (BUILD / "CMakeCache.txt").read_text(), re.M),
    reason="a sanitized build installs nothing",
)


def shell(script, folder, home):
    env = {**os.environ, "HOME": str(home), "CMAKE_GENERATOR": "Ninja"}
    subprocess.run(["bash", "-ec", script], cwd=folder, env=env, check=True)


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed in one home folder, and moved to another."""
    folder = tmp_path_factory.mktemp("install")
    (folder / "build").mkdir()
    (folder / "build/release").symlink_to(BUILD)
    shell(INSTALL, folder, home=folder / "old")
    return (folder / "old").rename(folder / "new home") / ".local"


@pytest.fixture(scope="module")
def project(prefix, tmp_path_factory):
    """The outside project's build folder."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "CMakeLists.txt").write_text(LISTS + PLUGIN_LISTS)
    (folder / "main.cc").write_text(f"{PRELUDE}\nint main() {{\n{''.join(SNIPPETS)}}}\n")
    (folder / "plugin.cc").write_text(PLUGIN)
    shell(COMPILE, folder, home=prefix.parent)
    return folder / "build"


def test_the_snippets_print_what_their_comments_say(project, run):
    result = run(project / "app")
    assert result.returncode == 0, result.stderr.decode()
    printed = [line.strip() for line in result.stdout.decode().splitlines()]
    assert printed == re.findall("// (.*)", "".join(SNIPPETS))


def test_it_works_in_a_shared_library(project, run):
    script = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).health())"
    result = run(sys.executable, "-c", script, project / "libplugin.so")
    assert result.stdout == b"0\n", result.stderr.decode()


def test_it_needs_none_of_the_servers_dependencies(project):
    found = re.findall(r"^(\w+)_DIR:PATH=", (project / "CMakeCache.txt").read_text(), re.M)
    assert "gRPC" in found
    assert not {"Boost", "CLI11", "hwy", "nlohmann_json", "spdlog", "TBB"} & set(found)


def test_no_path_leads_back(prefix):
    for name in files(prefix):
        if name.suffix != ".a":
            text = (prefix / name).read_text()
            assert str(ROOT) not in text and str(BUILD) not in text, name


def test_headers_and_protos_are_under_one_name(prefix):
    assert os.listdir(prefix / "include") == ["tensord"]
    assert files(ROOT / "proto/tensord/v1") <= files(prefix / "include/tensord/v1")
    assert not (prefix / "include/tensord/onnx").exists()


def test_a_plain_install_has_the_package(prefix, run, tmp_path):
    assert run("cmake", "--install", BUILD, "--prefix", tmp_path).returncode == 0
    assert files(prefix) <= files(tmp_path)
