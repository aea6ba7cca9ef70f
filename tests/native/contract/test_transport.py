import psutil
import pytest

import headrace
from support.deployments import measured_units


@pytest.mark.usefixtures("partition")
def test_every_unit_is_reached_over_the_intended_transport(address, transport, units):
    assert [unit["transport"] for unit in measured_units(address)] == [transport] * units


def test_only_a_shared_memory_client_maps_the_arena(processes, address, transport, partition):
    def read():
        client = headrace.connect(address)
        columns = client.partition("train").get(["a"])
        return columns, any("memfd:" in mapping.path for mapping in psutil.Process().memory_maps())

    partition.put({"text": ["hello"]}, ["a"])
    assert processes.call(read).hear() == ({"text": ["hello"]}, transport == "shm")
