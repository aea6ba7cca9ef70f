"""One Ray cluster of three hosts for all of these tests. `a`, `b` and `c` are agents on them; `a` is the head."""

import tempfile

import pytest

from cluster import network, probes
from cluster.ray_cluster import RayCluster
from support.waiting import wait_until


def pytest_itemcollected(item):
    # Ray's own start takes minutes on a busy machine.
    item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="package")
def cluster():
    if reason := network.why_impossible():
        pytest.skip(reason)
    # The name is short because Ray puts Unix sockets far below it.
    with tempfile.TemporaryDirectory(prefix="") as folder:
        started = RayCluster(folder)
        try:
            yield started
        finally:
            started.close()


@pytest.fixture(scope="package")
def agents(cluster):
    hosts = [cluster.add_node(three=1), *[cluster.add_node(three=1, storage=1) for _ in range(2)]]
    return cluster.add_drivers(*hosts)


@pytest.fixture
def start(agents):
    """Starts a deployment from the first host, and gives each agent a `client` and its partition `train`."""

    def start(**settings):
        settings = {"memory": "64MiB", "required_node_resource": "three", "token": probes.TOKEN, **settings}

        def launch(it):
            import headrace.ray

            it.deployment = headrace.ray.start(**settings)
            return it.deployment.address

        def attach(it):
            import headrace.ray

            it.client = headrace.ray.connect()
            it.train = it.client.partition("train")

        address = agents[0](launch)
        for agent in agents:
            agent(attach)
        return address

    def close(it):
        for name in vars(it).keys() & {"client", "deployment"}:
            getattr(it, name).close()
        vars(it).clear()

    yield start
    for agent in agents:
        agent(close)
    # Ray kills in the background, and the next test would find what is left.
    titles = ["HeadraceController", "HeadraceServer", "HeadraceUnit"]
    for agent in agents:
        agent(lambda _: wait_until(lambda: not any(map(probes.actor_pids, titles))))
