#!/usr/bin/env python3
"""Runs clang-tidy on each source that a build compiles, unless it was found clean as it is now.

A clean run leaves an empty file in the cache. The file's name is a hash of all that the result
depends on: the tool, its settings, the compiler's flags, and the text of the source and of every
header that it includes. The project's own path is left out, so that clones share the results.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

PLUGIN_SOURCE = Path(__file__).with_name("tidy_plugin.cc")
JOBS = len(os.sched_getaffinity(0))


def output_of(*command: str | Path) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(f"{command[0]} failed")
    return result.stdout


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_of_file(path: Path) -> str:
    return digest_as_of(path, path.stat().st_mtime_ns)


@cache
def digest_as_of(path: Path, modified: int) -> str:
    return digest(path.read_bytes())


class Cache:
    """A folder that keeps only the files that were used last."""

    def __init__(self, folder: Path, limit: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.limit = folder, limit

    def use(self, name: str) -> bool:
        """Returns whether the file is there."""
        if found := (self.folder / name).exists():
            (self.folder / name).touch()
        return found

    def trim(self) -> None:
        files = sorted(self.folder.iterdir(), key=lambda file: file.stat().st_mtime_ns)
        for file in files[: -self.limit]:
            file.unlink(missing_ok=True)


class Linter:
    def __init__(self, build: Path, results: Cache) -> None:
        self.root, self.build, self.results = Path.cwd(), build.resolve(), results
        # The other tools and the plugin's headers must be of the same release.
        self.tool = Path(shutil.which("clang-tidy") or sys.exit("No clang-tidy")).resolve()
        programs = self.tool, PLUGIN_SOURCE, Path(__file__)
        self.version = digest("".join(map(digest_of_file, programs)).encode())
        self.plugin = results.folder / f"{self.version}.so"
        self.commands: dict[Path, list[dict[str, str]]] = defaultdict(list)
        for entry in json.loads((build / "compile_commands.json").read_text()):
            source = Path(entry["file"]).resolve()
            if not source.is_relative_to(self.build):  # Generated code is not ours to tidy.
                self.commands[source].append(entry)
        self.inputs = self.find_inputs()
        folders = {x.parent for xs in self.inputs.values() for x in xs if self.root in x.parents}
        self.settings = {x: output_of(self.tool, "--dump-config", x / "any", "--") for x in folders}

    def find_inputs(self) -> dict[Path, set[Path]]:
        """Each source with all that it includes. The scanner prints them as rules for make."""
        scanner = self.tool.with_name("clang-scan-deps")
        with NamedTemporaryFile("w") as database:
            json.dump([x for entries in self.commands.values() for x in entries], database)
            database.flush()
            rules = output_of(scanner, f"--compilation-database={database.name}", f"-j={JOBS}")
        resolve = cache(lambda word: Path(re.sub(r"\\(.)", r"\1", word)).resolve())
        inputs: dict[Path, set[Path]] = defaultdict(set)
        for rule in rules.replace("\\\n", " ").splitlines():
            _target, *words = re.findall(r"(?:\\.|\S)+", rule)
            inputs[resolve(words[0])].update(map(resolve, words))
        return {source: inputs[source] for source in self.commands}

    def key(self, source: Path) -> str:
        inputs = self.inputs[source]
        parts = [self.version, *(entry["command"] for entry in self.commands[source])]
        parts += [f"{x} {digest_of_file(x)} {self.settings.get(x.parent)}" for x in inputs]
        return digest(repr(sorted(x.replace(str(self.root), "") for x in parts)).encode())

    def build_plugin(self) -> None:
        if self.results.use(self.plugin.name):
            return
        headers = self.tool.parents[1] / "include"
        with TemporaryDirectory(dir=self.results.folder.parent) as scratch:
            built = Path(scratch, "plugin.so")
            flags = "-std=c++17", "-shared", "-fPIC", "-fno-rtti", f"-isystem{headers}"
            output_of("c++", *flags, PLUGIN_SOURCE, "-o", built)
            built.replace(self.plugin)

    def check(self, source: Path) -> bool:
        """Returns whether it is clean, and prints its findings if not."""
        key = self.key(source)
        command = self.tool, f"--load={self.plugin}", "--quiet", "-p", self.build, source
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode or result.stdout:
            print(result.stdout, result.stderr, sep="", end="", flush=True)
            return False
        if key == self.key(source):  # Or else it was edited meanwhile.
            (self.results.folder / key).touch()
        return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="has compile_commands.json")
    parser.add_argument("cache", type=Path, help="the folder for clean results")
    parser.add_argument("--keep", type=int, default=10_000, help="the most results to keep")
    arguments = parser.parse_args()

    results = Cache(arguments.cache, arguments.keep)
    linter = Linter(arguments.build, results)
    if not (sources := list(linter.commands)):
        sys.exit(f"{arguments.build} compiles no sources")
    if changed := [source for source in sources if not results.use(linter.key(source))]:
        linter.build_plugin()
    # Those with the most headers take longest, and so start first.
    changed.sort(key=lambda source: -len(linter.inputs[source]))
    with ThreadPoolExecutor(JOBS) as pool:
        failed = list(pool.map(linter.check, changed)).count(False)
    results.trim()
    print(f"clang-tidy: {len(sources)} files, {len(changed)} not cached, {failed} with findings")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
