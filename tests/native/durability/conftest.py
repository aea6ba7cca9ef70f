import contextlib

import pytest

import headrace
from support.ports import lasting_address
from support.restarting import Servers


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def prepare(processes, folder):
    """Makes `Servers` that have not been started."""
    with contextlib.ExitStack() as stack:

        def make(units=0, folder=folder, **options):
            return Servers(processes, stack.enter_context(lasting_address()), folder, units, **options)

        yield make


@pytest.fixture
def connect():
    """Gives a partition, through a new client."""
    with contextlib.ExitStack() as stack:
        yield lambda servers, name="train": stack.enter_context(headrace.connect(servers.address)).partition(name)


@pytest.fixture
def units():
    return 0


@pytest.fixture
def servers(prepare, units):
    return prepare(units).start()


@pytest.fixture
def address(servers):
    return servers.address


@pytest.fixture
def train(partition):
    return partition
