"""Tests that take `policy` run in three settings, which between them have each transport and each form of the calls."""

import contextlib

import pytest

import headrace
from support.deployments import MIB, deploy_setting
from support.meters import metering
from support.twins import Twin
from support.waiting import wait_until


@pytest.fixture(scope="package", params=["embedded", "cluster-tcp-async", "durable"])
def setting(request):
    return request.param


@pytest.fixture(scope="package")
def address(setting, tmp_path_factory):
    yield from deploy_setting(setting, 256 * MIB, tmp_path_factory)


@pytest.fixture(scope="package")
def meter(address):
    with metering(address) as meter:
        yield meter


@pytest.fixture
def policy(setting, address, meter, monkeypatch):
    """No byte may be left once it is removed."""
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp" if "tcp" in setting else "auto")
    with headrace.connect(address) as client:
        weights = client.weights("policy")
        yield Twin(weights) if "async" in setting else weights
        weights.remove()
        wait_until(meter.is_empty)


@pytest.fixture
def embed():
    """Starts a server of the test's own, and gives its address, a client and a meter."""
    with contextlib.ExitStack() as stack:

        def start(memory, **options):
            address = stack.enter_context(headrace.serve(memory, **options)).address
            return address, stack.enter_context(headrace.connect(address)), stack.enter_context(metering(address))

        yield start
