"""A pipeline on three hosts, whose units leave one after another."""

import random
import shutil
import threading

import pytest

from cluster import network, probes
from cluster.hosts import Hosts
from support.waiting import PATIENCE, in_background, wait_until

BALLAST = 100


def value(number):
    return random.Random(number).randbytes(1000 + number * 7919 % 300_000)


def produce(it):
    train, number = it.client.partition("train"), 0
    train.set_limit(rows=32)
    train.set_lifetime(tasks=["update"])
    while not it.done.is_set():
        train.put({"x": [value(number)]}, tags={"number": number})
        number += 1
    train.seal()
    return [*range(number)]


def score(it):
    numbers = []
    for batch in it.client.partition("train").stream("score", ["x"], 4, min_rows=1, timeout=PATIENCE):
        batch.put({"y": [x[::-1] for x in batch["x"]]})
        numbers += [tag["number"] for tag in batch.tags]
    return sorted(numbers)


def update(it):
    for batch in it.client.partition("train").stream("update", ["x", "y"], 4, min_rows=1, timeout=PATIENCE):
        values = [value(tag["number"]) for tag in batch.tags]
        assert batch.data == {"x": values, "y": [x[::-1] for x in values]}
        it.numbers += [tag["number"] for tag in batch.tags]
    return sorted(it.numbers)


def begin(it, stage):
    it.done, it.numbers = threading.Event(), []
    it.stage = in_background(stage, it)


def put_ballast(it):
    for number in range(BALLAST):
        it.client.partition("ballast").put({"x": [value(number)]}, [str(number)])


def has_ballast(it):
    return it.client.partition("ballast").get([*map(str, range(BALLAST))])["x"] == [*map(value, range(BALLAST))]


@pytest.mark.parametrize("option", ["--spill-dir", "--data-dir"])
def test_no_cell_is_lost_and_no_call_fails_while_each_unit_is_replaced(tmp_path, option):
    if reason := network.why_impossible():
        pytest.skip(reason)
    with Hosts(3) as hosts:
        hosts.start([], *([option, tmp_path / "journal"] if option == "--data-dir" else []))
        for index in range(3):
            hosts.start_unit(index, "8M", option, tmp_path / str(index))
        hosts.agents[0](put_ballast)
        for agent, stage in zip(hosts.agents, [produce, score, update], strict=True):
            agent(lambda it, stage=stage: begin(it, stage))
        for index in range(3):
            trained = hosts.agents[2](lambda it: len(it.numbers))
            wait_until(
                lambda trained=trained: hosts.agents[2](lambda it: it.stage.done() or len(it.numbers) > trained + 40)
            )
            hosts.units[index].inner.terminate()
            assert hosts.units[index].wait(PATIENCE) == 0
            shutil.rmtree(tmp_path / str(index), ignore_errors=True)
            hosts.start_unit(index, "8M", option, tmp_path / str(index))
        hosts.agents[0](lambda it: it.done.set())
        produced, *consumed = hosts.on_each(lambda it: it.stage.result(PATIENCE))
        assert (len(produced) > 120, consumed) == (True, [produced] * 2)
        assert hosts.on_each(has_ballast) == [True] * 3


def test_the_unit_of_a_node_that_ray_drains_hands_its_cells_on(cluster, agents, start):
    def drain_node(_):
        import ray

        [node] = [it["NodeID"] for it in ray.nodes() if "leaving" in it["Resources"]]
        gcs, preemption = ray._private.worker.global_worker.gcs_client, 2
        return gcs.drain_node(node, preemption, "a test", 0)[0]

    def start_another(_):
        import headrace.ray

        with headrace.ray.start("another", memory="8MiB", required_node_resource="storage", timeout=5 * PATIENCE):
            return True

    (a, b, _), keys, ip = agents, probes.names("k", 36), cluster.add_node(storage=1, leaving=1).ipv6
    try:
        address = start(required_node_resource="storage")
        a(lambda it: probes.put(it.train, keys))
        assert a(lambda _: probes.units(address))[ip]["used_bytes"] > 0
        assert a(drain_node)
        wait_until(lambda: ip not in a(lambda _: probes.units(address)))
        a(lambda it: it.deployment.wait(PATIENCE))
        assert a(start_another), "a node that is being drained is passed over"
    finally:
        a(lambda _: probes.end_node(ip))
    b(lambda it: probes.verify(it.train, keys))
