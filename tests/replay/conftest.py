import pytest

from support.deployments import MIB, deploy


@pytest.fixture
def address():
    with deploy(units=1, memory=64 * MIB) as address:
        yield address


@pytest.fixture
def trace(tmp_path, monkeypatch):
    """Clients that connect from now on record to it, in this process and in its children."""
    monkeypatch.setenv("HEADRACE_TRACE", str(tmp_path / "run.trace"))
    return tmp_path / "run.trace"
