import pytest

from peers.suites import fetch_original


@pytest.fixture(scope="session")
def original():
    """A folder with the original package and its dependencies, to put first on a subprocess's `PYTHONPATH`."""
    return fetch_original()
