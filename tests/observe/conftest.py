import pytest

import headrace
from support.metrics import exporting


@pytest.fixture
def address():
    with headrace.serve("16MiB") as server:
        yield server.address


@pytest.fixture
def connect(address):
    """Each call makes a client of its own, as each stage of a job has."""
    clients = []

    def connect():
        clients.append(headrace.connect(address))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture
def train(connect):
    return connect().partition("train")


@pytest.fixture
def endpoint(address):
    with exporting(address) as endpoint:
        yield endpoint
