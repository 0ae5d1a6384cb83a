"""The bundle's check: what it needs of a GPU host, and that it tells failure from success."""

import ast
import shutil
import sys
from importlib.metadata import packages_distributions

import pytest
from conftest import BUILD, ROOT

# What docs/testing.md asks of the host.
PACKAGES = {"grpcio", "ml_dtypes", "mpmath", "numpy", "protobuf", "pytest", "scipy"}
EMULATOR = BUILD / "emulator"


def imported_by(files, folders):
    """The outside modules that these files import as they load, through those of `folders`."""
    waiting, seen, outside = list(files), set(), set()
    while waiting:
        for statement in ast.parse(waiting.pop().read_text()).body:
            names = [x.name for x in statement.names] if isinstance(statement, ast.Import) else []
            if isinstance(statement, ast.ImportFrom) and not statement.level:
                names = [statement.module]
            for name in {name.partition(".")[0] for name in names} - seen:
                seen.add(name)
                own = [x for y in folders for x in (*y.glob(f"{name}.py"), *y.glob(f"{name}/*.py"))]
                waiting += own
                if not own and name not in sys.stdlib_module_names:
                    outside.add(name)
    return outside


@pytest.mark.parametrize(
    "folder, scripts, others",
    [
        ("tests/python", ["conftest.py", "test_op*.py"], []),
        ("bench", ["bandwidth.py", "run.py"], ["client/python"]),
    ],
)
def test_it_needs_only_the_packages_that_the_docs_name(folder, scripts, others):
    files = [file for script in scripts for file in (ROOT / folder).glob(script)]
    modules = imported_by(files, [ROOT / x for x in (folder, *others)])
    providers = packages_distributions()
    assert "numpy" in modules
    assert [x for x in modules if PACKAGES.isdisjoint(providers.get(x, []))] == []


@pytest.fixture
def check(run, env, tmp_path):
    """Runs the stage `ops`, with these tests in the place of the ops' own."""
    if not EMULATOR.exists():
        pytest.skip("built without the CUDA emulator")
    for name in "bin", "share":
        (tmp_path / name).symlink_to(BUILD / name)
    (tests := tmp_path / "tests/python").mkdir(parents=True)
    for name in "conftest.py", "remote.py", "sample.py":
        shutil.copy(ROOT / "tests/python" / name, tests)
    shutil.copy(ROOT / "scripts/check_bundle.py", tmp_path / "check")
    env["CUDA_VISIBLE_DEVICES"] = "0"

    def call(body, flags=("--emulator", EMULATOR)):
        (tests / "test_ops.py").write_text(f"def test_it(remote):\n    {body}\n")
        result = run(sys.executable, "check", "ops", *flags)
        return result.returncode, (result.stdout + result.stderr).decode()

    return call


@pytest.mark.parametrize(
    "body, code, parts",
    [
        ("assert remote.device == 'cuda'", 0, ["1 passed", "ops: passed", "no GPU was used"]),
        ("remote.one('sine', 1)", 1, ["1 failed", "sine", "ops: FAILED", "test_it[gpu]"]),
        ("import os; os._exit(3)", 1, ["did not finish"]),
        ("import pytest; pytest.skip()", 1, ["ran no test"]),
    ],
)
def test_a_stage_says_how_it_ended(check, body, code, parts):
    ended, printed = check(body)
    assert ended == code and all(part in printed for part in parts), printed


def test_a_stage_is_stopped_at_its_limit(check):
    code, printed = check("while True: pass", ["--emulator", EMULATOR, "--patience=0.002"])
    assert code == 1 and "out of time" in printed


def test_without_a_gpu_it_stops_at_once_with_the_cause(check, env):
    env["LD_LIBRARY_PATH"] = str(EMULATOR)
    assert check("pass", [])[0] == 1
    env["EMULATOR_VERSION"] = "11080"
    code, printed = check("pass", [])
    assert code == 1 and "driver is for CUDA 11.8" in printed and "==" not in printed
