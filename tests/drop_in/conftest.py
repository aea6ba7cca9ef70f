import os

import pytest

import headrace
import transfer_queue as tq
from support.deployments import MIB


@pytest.fixture
def server(monkeypatch):
    """`init` attaches to it, in this process and in its children."""
    for name in [name for name in os.environ if name.startswith("TQ_")]:
        monkeypatch.delenv(name)
    with headrace.serve(256 * MIB) as server:
        monkeypatch.setenv("HEADRACE_ADDRESS", server.address)
        yield server
        tq.close()


@pytest.fixture
def start(server):
    """Configures the server with these `controller` settings, and gives the client."""

    def start(**settings):
        tq.init({"controller": settings})
        return tq.get_client()

    return start


@pytest.fixture
def client(start):
    return start(polling_mode=True)
