"""A real Ray with two CPUs."""

import tempfile

import pytest
import ray

import transfer_queue as tq
from on_ray.actors import actor_names
from support.ray_agents import with_chosen_ports
from support.waiting import wait_until


def pytest_itemcollected(item):
    # Ray's own start takes minutes on a busy machine.
    item.add_marker(pytest.mark.timeout(900))


def start_ray(folder, attempts=4):
    """Ray gives its node a fixed time to start, which a busy machine can miss."""
    try:
        ray.init("local", num_cpus=2, resources={"storage": 1}, object_store_memory=100 << 20, _temp_dir=folder)
    except Exception as error:
        if attempts == 1 or "timed out during startup" not in str(error):
            raise
        ray.shutdown()
        start_ray(folder, attempts - 1)


@pytest.fixture(scope="package", autouse=True)
def cluster():
    # The name is short because Ray puts Unix sockets far below it.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(prefix="") as folder:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # At Ray's usual low priority, workers starve on a busy machine.
        patch.setenv("RAY_worker_niceness", "0")
        # Despite its name, this keeps Ray on 127.0.0.1 on Linux too.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        # The dashboard's process starts even with `include_dashboard=False`, and probes cloud metadata addresses.
        patch.setattr("ray._private.services.start_api_server", lambda *args, **kwargs: ("", None))
        patch.setattr("ray._private.services.start_raylet", with_chosen_ports(ray._private.services.start_raylet))
        start_ray(folder)
        try:
            assert ray.util.get_node_ip_address() == "127.0.0.1"
            yield
        finally:
            ray.shutdown()


@pytest.fixture(autouse=True)
def closed_afterwards():
    yield
    tq.close()
    # Ray kills in the background, and the next test would find what is left.
    wait_until(lambda: not actor_names())
