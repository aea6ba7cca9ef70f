"""Every test here runs over each transport, against an embedded server and against a cluster of processes."""

import pytest

from support.deployments import MIB, deploy, used_bytes
from support.waiting import wait_until


@pytest.fixture(scope="package", params=[1, 3], ids=["embedded", "cluster"])
def units(request):
    return request.param


@pytest.fixture(scope="package")
def unit_bytes():
    return 32 * MIB


@pytest.fixture(scope="package")
def address(units, unit_bytes):
    with deploy(units, unit_bytes) as address:
        yield address
        wait_until(lambda: used_bytes(address) == 0)


@pytest.fixture
def partition(transport, partition):
    yield partition
    partition.remove()
