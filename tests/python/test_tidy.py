"""scripts/tidy.py reuses a clean result only while nothing that it depends on has changed."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from conftest import ROOT

TIDY = Path(shutil.which("clang-tidy") or "/missing/clang-tidy").resolve()
pytestmark = pytest.mark.skipif(
    not (TIDY.parents[1] / "include/clang").exists(), reason="needs clang-tidy and clang's headers"
)

FAULT = "inline int* Nothing() { return 0; }"
SETTINGS = "{Checks: '-*,%s', WarningsAsErrors: '*', HeaderFilterRegex: '.*'}"
FILES = {
    ".clang-tidy": SETTINGS % "modernize-use-nullptr",
    "a.cc": '#include "outer.h"\n',
    "b.cc": f"#include <library.h>\ntypedef int Count;\n#if LOUD\n{FAULT}\n#endif\n",
    "outer.h": '#include "inner.h"\n',
    "inner.h": f"{FAULT}  // NOLINT\n",
    "system/library.h": "inline int* FromLibrary() { return 0; }\n",
}


@dataclass
class Project:
    root: Path
    cache: Path

    def __post_init__(self):
        for name, text in FILES.items():
            self.write(name, text)
        self.configure()

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def configure(self, flags=""):
        command = f'/usr/bin/c++ {flags} -isystem "{self.root}/system" -c'
        entries = [
            {"directory": f"{self.root}/build", "command": f'{command} "{x}"', "file": str(x)}
            for x in self.root.glob("*.cc")
        ]
        self.write("build/compile_commands.json", json.dumps(entries))

    def lint(self, *flags):
        """How many sources were checked, and the files that have findings."""
        command = sys.executable, ROOT / "scripts/tidy.py", "build", self.cache, *flags
        result = subprocess.run(command, cwd=self.root, stdout=subprocess.PIPE, text=True)
        faulty = re.findall(r"([\w.]+):\d+:\d+: error", result.stdout)
        assert result.returncode == bool(faulty), result.stdout
        return int(re.search(r"(\d+) not cached", result.stdout)[1]), faulty


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("first"), tmp_path_factory.mktemp("cache"))
    assert project.lint() == (2, [])
    return project


@pytest.fixture
def clone(first, tmp_path):
    """The same files at another path, with the cache as the first run left it."""
    return Project(tmp_path / "a clone", shutil.copytree(first.cache, tmp_path / "cache"))


def test_unchanged_files_are_not_checked_again(clone):
    assert clone.lint() == (0, [])


def test_a_finding_appears_when_a_header_loses_a_comment_and_stays(clone):
    clone.write("inner.h", f"{FAULT}\n")
    assert clone.lint() == (1, ["inner.h"])
    assert clone.lint() == (1, ["inner.h"])


def test_system_headers_count(clone):
    clone.write("system/library.h", "#define LOUD 1\n")
    assert clone.lint() == (1, ["b.cc"])


def test_flags_count(clone):
    clone.configure("-DLOUD")
    assert clone.lint() == (2, ["b.cc"])


def test_settings_count(clone):
    clone.write(".clang-tidy", SETTINGS % "modernize-use-using")
    assert clone.lint() == (2, ["b.cc"])


def test_the_cache_keeps_what_was_used_last(clone):
    clone.write("a.cc", "")
    assert clone.lint("--keep=3") == (1, [])
    assert len(list(clone.cache.iterdir())) == 3  # The plugin and two results.
    assert clone.lint() == (0, [])


def test_the_plugin_keeps_checks_out_of_system_headers(first):
    def findings(*flags):
        command = TIDY, "--system-headers", "-p=build", *flags, "b.cc"
        return subprocess.run(command, cwd=first.root, capture_output=True).stdout

    (plugin,) = first.cache.glob("*.so")
    assert b"library.h" in findings()
    assert findings(f"--load={plugin}") == b""
