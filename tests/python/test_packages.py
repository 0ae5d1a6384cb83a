"""`cmake --install` and the .deb give programs that run outside the checkout."""

import os
import shutil
import subprocess

import pytest
from conftest import BIN, ROOT
from test_cpp_package import pytestmark  # noqa: F401

BUILD = BIN.parent


def output(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def check_programs(folder):
    assert sorted(os.listdir(folder)) == ["tensorctl", "tensord"]
    alone = {"cwd": folder, "env": {"PATH": str(folder)}}
    command = "tensord", "--listen=127.0.0.1:0"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **alone) as server:
        try:
            address = server.stdout.readline().split()[-1]
            assert "[4, 6]" in output(
                "tensorctl", "-s", address, "run", "add", "[1, 2]", "[3, 4]", **alone
            )
        finally:
            server.terminate()
    assert server.returncode == 0
    # A conda environment may lie in the checkout, and is then where the libraries are.
    loaded = output("ldd", *folder.iterdir()).replace(os.environ.get("CONDA_PREFIX", "\0"), "")
    assert str(ROOT) not in loaded


def test_cmake_install(tmp_path):
    output("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    check_programs((tmp_path / "first").rename(tmp_path / "moved") / "bin")


@pytest.mark.skipif(
    BUILD.name == "conda" or not shutil.which("dpkg-shlibdeps"), reason="needs Debian's libraries"
)
def test_the_deb(tmp_path):
    output("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("tensord_*.deb")
    needs = output("dpkg-deb", "--field", package, "Depends")
    assert all(name in needs for name in ("libgrpc++", "libopenblas", "libsleef", "libzip"))
    output("dpkg-deb", "--extract", package, tmp_path / "root")
    assert sorted(os.listdir(tmp_path / "root/usr")) == ["bin", "share"]
    check_programs(tmp_path / "root/usr/bin")
