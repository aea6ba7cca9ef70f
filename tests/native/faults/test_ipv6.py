import socket

import pytest

import headrace
from support.deployments import measured_units
from support.spilling import are_intact, put_rows


@pytest.fixture(autouse=True)
def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError as cause:
        pytest.skip(f"this host has no IPv6 loopback: {cause}")


@pytest.mark.parametrize("advertise", [[], ["--advertise", "::1"], ["--advertise", "[::1]"]], ids=" ".join)
def test_a_cluster_works_over_ipv6(processes, transport, advertise):
    controller = processes.serve("--controller-only", listen="[::1]:0")
    unit = processes.serve("--join", controller.address, "--memory", "16M", *advertise, listen="[::1]:0")
    assert all(server.address.startswith("[::1]:") for server in (controller, unit))
    with headrace.connect(controller.address) as client:
        put_rows(client.partition("train"), ["a", "b"], 100_000)
        assert are_intact(client.partition("train"), ["a", "b"], 100_000)
    [listed] = measured_units(controller.address)
    assert (listed["address"], listed["transport"], listed["used_bytes"]) == (unit.address, transport, 200_000)


def test_a_unit_on_ipv4_serves_the_clients_of_a_controller_on_ipv6(processes, transport):
    controller = processes.serve("--controller-only", listen="[::1]:0")
    processes.serve("--join", controller.address, "--memory", "16M")
    with headrace.connect(controller.address) as client:
        put_rows(client.partition("train"), ["a"], 1000)
        assert are_intact(client.partition("train"), ["a"], 1000)
