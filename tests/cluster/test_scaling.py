"""A node that an autoscaler has launched, from its first work to its end."""

import functools
import time

import pytest

from cluster import probes
from support.waiting import PATIENCE, wait_until

LIMIT = 1 << 30
# Just past Ray's threshold, so that its monitor kills one worker at a time.
SHORT = int(0.95 * LIMIT) + probes.MIB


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
        return record(deployment._fleet.controller._actor_id.hex())["Address"]["NodeID"]


def drain(it):
    import ray

    preemption = 2
    return ray._private.worker.global_worker.gcs_client.drain_node(it.node, preemption, "a test", 0)[0]


def report_use(cgroup, size):
    (cgroup / "next").write_text(f"{size}\n")
    (cgroup / "next").replace(cgroup / "memory.current")


def living_actors(node):
    import ray

    records = ray._private.state.state.actor_table(None, actor_state_name="ALIVE").values()
    return {it["ActorClassName"]: it["ActorID"] for it in records if it["Address"]["NodeID"] == node}


def record(actor_id):
    import ray

    return ray._private.state.state.actor_table(actor_id)


def kill_times(actor_ids):
    """By the clock of the node that killed them, since its reports may pass each other."""
    import ray
    from ray.core.generated.common_pb2 import WorkerExitType
    from ray.core.generated.gcs_pb2 import WorkerTableData

    workers = map(WorkerTableData.FromString, ray._private.state.state._connect_and_get_accessor().get_worker_table())
    killed = {it.pid: it.end_time_ms for it in workers if it.exit_type == WorkerExitType.NODE_OUT_OF_MEMORY}
    return [killed.get(record(it)["Pid"]) for it in actor_ids]


@functools.cache
def open_ray_store():
    from transfer_queue.storage.clients.ray_storage_client import RayStore

    return RayStore({})


def write_nearby(key):
    open_ray_store().write([key], [[key.encode()]])


def collect(key):
    assert bytes(open_ray_store().read([key], [None])[0]) == key.encode()
    open_ray_store().delete([key])


def hurry_keepers(_):
    import ray

    def hurry(_):
        import headrace._ray.idling

        headrace._ray.idling.IDLE_SECONDS = 0

    ray.get(open_ray_store()._keeper.__ray_call__.remote(hurry), timeout=PATIENCE)


def review_keepers(_):
    import ray

    ray.get(open_ray_store()._keeper.__ray_call__.remote(lambda keeper: keeper._review()), timeout=PATIENCE)


@pytest.fixture(scope="module")
def cgroup(tmp_path_factory):
    """What the node's Ray reads for its memory, so that nothing else on the machine has a say."""
    folder = tmp_path_factory.mktemp("cgroup")
    (folder / "memory.max").write_text(f"{LIMIT}\n")
    (folder / "memory.stat").write_text("anon 0\nshmem 0\ninactive_file 0\nactive_file 0\n")
    report_use(folder, probes.MIB)
    return folder


@pytest.fixture(scope="module")
def host(cluster, agents, cgroup):
    """The last test drains it."""
    wrapper = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"', str(cgroup)]
    wrapper += ["env", "RAY_max_kill_memory_buffer_bytes=1"]
    added = cluster.add_node(node_type="spot", wrapper=wrapper, storage=1)
    yield added
    agents[0](lambda _, ip=added.ipv6: probes.end_node(ip))


@pytest.fixture
def launched(agents, host):
    """Its address. It counts as idle as soon as it has no work."""

    def hurry(it):
        it.patch = pytest.MonkeyPatch()
        it.patch.setattr("headrace._ray.idling.IDLE_SECONDS", 0)
        it.node = node_state(ip)[0]

    ip = host.ipv6
    agents[0](hurry)
    yield ip
    agents[0](lambda it: it.patch.undo())


@pytest.fixture
def job(cluster, host):
    """A driver on the node."""
    [agent] = cluster.add_drivers(host)
    agent(lambda it, ip=host.ipv6: vars(it).update(node=node_state(ip)[0]))
    yield agent
    agent.close()


@pytest.fixture(scope="module")
def ray_store(agents, host):
    """Its first keeper is on the head."""
    agents[0](lambda _: open_ray_store() and None)
    yield
    agents[0](lambda _: open_ray_store().close())


def test_the_memory_monitor_takes_a_users_actor_before_any_rows(agents, cgroup, job, ray_store):
    (a, b, _), keys = agents, probes.names("row", 2)

    def launch(it):
        import headrace.ray

        it.deployment = headrace.ray.start(memory="8MiB", required_node_resource="storage")
        wait_until(lambda: "HeadraceKeeper" in living_actors(it.node))
        hire(it)
        return living_actors(it.node)

    def verify_anew(_):
        import headrace.ray

        with headrace.ray.connect() as client:
            probes.verify(client.partition("train"), keys)

    actors = job(launch)
    mortal = [actors[name] for name in ("Worker", "HeadraceUnit", "HeadraceKeeper")]
    # The cells lie on another node, as the shortage is to last until no actor is left on this one.
    b(lambda _: put_nearby(keys))
    report_use(cgroup, SHORT)
    try:
        job(lambda _: wait_until(lambda: time.sleep(0.1) or all(kill_times(mortal))))
    finally:
        report_use(cgroup, probes.MIB)
    worker, unit, keeper = job(lambda _: kill_times(mortal))
    assert worker < min(unit, keeper)
    job(lambda _: wait_until(lambda: record(actors["HeadraceController"])["NumRestarts"] > 0))
    b(verify_anew)
    job(lambda it: it.deployment.wait(PATIENCE))
    job(lambda _: write_nearby("new"))
    a(lambda _: collect("new"))
    job(lambda it: it.deployment.close())


def test_no_unit_or_empty_keeper_keeps_a_node_up_that_is_idle_or_drained(agents, start, launched, ray_store):
    (a, b, _), few, more = agents, probes.names("few", 2), probes.names("more", 12)

    def await_state(wanted):
        a(lambda _: wait_until(lambda: time.sleep(0.1) or node_state(launched)[1] == wanted))

    node = a(lambda it: it.node)
    assert wait_until(lambda: a(would_vacate)) == {node}, "the nodes that were started by hand keep their units"
    assert not a(lambda it: would_vacate(it, are_chosen=True)), "so does one that is there for storage"
    assert not a(lambda it: would_vacate(it, loads=[(60, 100, False)] * 2))
    assert not a(lambda it: would_vacate(it, loads=[(0, 100, True)] * 2))
    a(hire)
    assert not a(would_vacate)

    address = start(required_node_resource="storage", memory="8MiB")
    a(lambda it: on_worker(it, lambda: put_nearby(few)))
    a(lambda it: on_worker(it, lambda: write_nearby("kept")))
    a(hurry_keepers)
    wait_until(lambda: a(lambda _: probes.units(address))[launched]["used_bytes"] > 0)
    a(lambda it: wait_until(lambda: node in it.deployment._fleet._idle._last_use))
    a(dismiss)
    a(lambda _: wait_until(lambda: time.sleep(0.1) or "HeadraceUnit" not in living_actors(node)))
    a(review_keepers)
    a(lambda _: collect("kept"))
    await_state("IDLE")
    b(lambda it: probes.verify(it.train, few))

    # The two other units are now nearly full.
    a(lambda it: [probes.put(it.train, [key]) for key in more] and None)
    await_state("RUNNING")
    a(hire)
    a(lambda it: it.deployment.wait(PATIENCE))
    a(lambda it: it.train.clear(more[2:]))

    assert a(drain)
    assert a(lambda it: on_worker(it, start_here)) == a(lambda _, ip=a.host.ipv6: node_state(ip)[0])
    a(dismiss)
    await_state("DEAD")
    b(lambda it: probes.verify(it.train, few + more[:2]))
