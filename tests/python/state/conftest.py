import pytest


@pytest.fixture
def state(tmp_path):
    """The folder of the fixture `restartable`."""
    return tmp_path / "state"
