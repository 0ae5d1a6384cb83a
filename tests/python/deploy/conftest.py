import os
import shutil
import subprocess

import pytest
from conftest import ROOT

from .cluster import NETWORK, PROXIES


@pytest.fixture(scope="session")
def deploy(tmp_path_factory):
    """A copy of the folder, with the secrets that `up` makes and none of the user's."""
    folder = tmp_path_factory.mktemp("a clone") / "deploy"
    shutil.copytree(ROOT / "deploy", folder, ignore=shutil.ignore_patterns("secrets", ".env"))
    names = " ".join(f"{NETWORK}.{number}" for number in PROXIES)
    subprocess.run([folder / "up", "secrets"], env=os.environ | {"CERT_NAMES": names}, check=True)
    return folder
