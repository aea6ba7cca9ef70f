import pytest

import headrace
from support.deployments import MIB, deploy


@pytest.fixture(params=["shm", "tcp"])
def transport(request, monkeypatch):
    """Every client that the test connects uses it, in this process or another."""
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp" if request.param == "tcp" else "auto")
    return request.param


@pytest.fixture
def address():
    with deploy(units=1, memory=256 * MIB) as address:
        yield address


@pytest.fixture
def client(request, address):
    if "transport" in request.fixturenames:
        request.getfixturevalue("transport")
    with headrace.connect(address) as client:
        yield client


@pytest.fixture
def partition(client):
    return client.partition("train")
