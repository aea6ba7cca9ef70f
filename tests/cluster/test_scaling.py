"""A node that an autoscaler has launched, from its first work to its end."""

import time

import pytest

from cluster import probes
from support.waiting import PATIENCE, wait_until


def node_state(ip):
    """As the autoscaler sees it."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_resource_state
    from ray.core.generated.autoscaler_pb2 import NodeStatus

    states = get_cluster_resource_state(ray._private.worker.global_worker.gcs_client).node_states
    [state] = [it for it in states if it.node_ip_address == ip]
    return state.node_id.hex(), NodeStatus.Name(state.status)


def hire(it):
    """Like most actors, it takes none of the node's resources."""
    import ray

    from headrace._ray import on_node

    it.worker = ray.remote(type("Worker", (), {})).options(scheduling_strategy=on_node(it.node)).remote()
    on_worker(it, lambda: None)


def on_worker(it, function):
    import ray

    return ray.get(it.worker.__ray_call__.remote(lambda _: function()), timeout=2 * PATIENCE)


def dismiss(it):
    import ray

    ray.kill(it.worker)


def would_vacate(it, are_chosen=False, loads=((0, 100, False),) * 2):
    import ray

    from headrace._ray.idling import IdleNodes

    idle = IdleNodes(are_chosen)
    idle.review([node["NodeID"] for node in ray.nodes() if node["Alive"]], lambda: loads)
    return idle.vacated


def put_nearby(keys):
    import headrace.ray

    with headrace.ray.connect() as client:
        probes.put(client.partition("train"), keys)


def start_here():
    import headrace.ray

    with headrace.ray.start("another", memory="8MiB", required_node_resource="storage") as deployment:
        return deployment.address


def drain(it):
    import ray

    preemption = 2
    return ray._private.worker.global_worker.gcs_client.drain_node(it.node, preemption, "a test", 0)[0]


@pytest.fixture
def launched(cluster, agents):
    """Its address. It counts as idle as soon as it has no work."""

    def hurry(it):
        it.patch = pytest.MonkeyPatch()
        it.patch.setattr("headrace._ray.idling.IDLE_SECONDS", 0)
        it.node = node_state(ip)[0]

    ip = cluster.add_node(node_type="spot", storage=1).ipv6
    agents[0](hurry)
    yield ip
    agents[0](lambda it: (it.patch.undo(), probes.end_node(ip)))


def test_a_unit_keeps_no_node_up_that_is_idle_or_drained(agents, start, launched):
    (a, b, _), few, more = agents, probes.names("few", 2), probes.names("more", 12)

    def await_state(wanted):
        a(lambda _: wait_until(lambda: time.sleep(0.1) or node_state(launched)[1] == wanted))

    node = a(lambda it: it.node)
    assert a(would_vacate) == {node}, "the nodes that were started by hand keep their units"
    assert not a(lambda it: would_vacate(it, are_chosen=True)), "so does one that is there for storage"
    assert not a(lambda it: would_vacate(it, loads=[(60, 100, False)] * 2))
    assert not a(lambda it: would_vacate(it, loads=[(0, 100, True)] * 2))
    a(hire)
    assert not a(would_vacate)

    address = start(required_node_resource="storage", memory="8MiB")
    a(lambda it: on_worker(it, lambda: put_nearby(few)))
    assert a(lambda _: probes.units(address))[launched]["used_bytes"] > 0
    a(lambda it: wait_until(lambda: node in it.deployment._fleet._idle._last_use))
    a(dismiss)
    await_state("IDLE")
    b(lambda it: probes.verify(it.train, few))

    # The two other units are now nearly full.
    a(lambda it: [probes.put(it.train, [key]) for key in more] and None)
    await_state("RUNNING")
    a(hire)
    a(lambda it: it.deployment.wait(PATIENCE))
    a(lambda it: it.train.clear(more[2:]))

    assert a(drain)
    assert a(lambda it: on_worker(it, start_here)).startswith(f"[{a.host.ipv6}]:")
    a(dismiss)
    await_state("DEAD")
    b(lambda it: probes.verify(it.train, few + more[:2]))
