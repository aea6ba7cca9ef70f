"""Deployments on a folder that all hosts share, through the loss of servers, nodes and jobs."""

import contextlib
import os
import signal
from collections import defaultdict

import pytest

import headrace
import headrace.ray
from cluster.pipeline import Worker, produce, reward, update
from cluster.probes import TOKEN, actor_pids, end_node, names, put, signal_actor, units, verify
from support.waiting import wait_until


@pytest.fixture
def settings(agents, tmp_path):
    """Of `start`. The deployment and the nodes that a test has added end with it."""
    yield {"memory": "32MiB", "data_dir": tmp_path / "run", "required_node_resource": "three", "token": TOKEN}

    def stop(_):
        with contextlib.suppress(headrace.NotFoundError):
            headrace.ray.stop()

    try:
        for agent in agents:
            agent(lambda it: [worker.finish() for worker in vars(it).pop("workers", {}).values()])
            agent(lambda it: vars(it).clear())
    finally:
        agents[0](stop)


@pytest.fixture
def add_node(cluster, agents):
    added = []
    yield lambda: added.append(cluster.add_node(three=1)) or added[-1]
    for host in added:
        agents[0](lambda _, ip=host.ipv6: end_node(ip))


class Pipeline:
    def __init__(self, agents):
        a, b, c = agents
        self._steps = {a: [reward, update], b: [produce, update], c: [produce, reward]}
        self.done = defaultdict(list)

    def begin(self, job, steps=(produce, reward, update)):
        for agent, own in self._steps.items():

            def begin(it, own=own, prefix=f"{job} {agent.host.ipv4} "):
                train = headrace.ray.connect().partition("train")
                it.workers = {step.__name__: Worker(step, train, prefix) for step in own if step in steps}

            agent(begin)

    def counts(self):
        return [
            (name, count)
            for agent in self._steps
            for name, count in agent(lambda it: [(name, worker.count()) for name, worker in it.workers.items()])
        ]

    def total(self, step):
        return len(self.done[step]) + sum(count for name, count in self.counts() if name == step)

    def await_progress(self):
        goals = {step: self.total(step) + 8 for step in ("produce", "reward", "update")}
        wait_until(lambda: all(self.total(step) >= goal for step, goal in goals.items()))

    def halt(self, *steps):
        for step in steps:
            for agent in self._steps:
                self.done[step] += agent(
                    lambda it, step=step: it.workers.pop(step).finish() if step in it.workers else []
                )


def test_a_pipeline_loses_and_repeats_nothing_through_kills_a_lost_node_and_a_new_job(
    cluster, agents, settings, add_node
):
    (a, b, c), pipeline, late = agents, Pipeline(agents), add_node()
    [job] = cluster.add_drivers(a.host)
    address = job(lambda it: vars(it).update(deployment=headrace.ray.start(**settings)) or it.deployment.address)
    pipeline.begin("first")
    striped = names("striped", 24)
    a(lambda _: put(headrace.ray.connect().partition("kept"), striped))
    assert a(lambda _: units(address))[late.ipv6]["used_bytes"] > 0

    kill_controller, kill_unit = (lambda _: signal_actor("HeadraceController")), lambda _: signal_actor("HeadraceUnit")
    for blows in ([(a, kill_controller)], [(b, kill_unit)], [(c, kill_unit), (a, kill_controller), (a, kill_unit)]):
        pipeline.await_progress()
        for agent, blow in blows:
            agent(blow)
        job(lambda it: it.deployment.wait())
    pipeline.await_progress()
    a(lambda _, ip=late.ipv6: end_node(ip))
    b(lambda _: verify(headrace.ray.connect().partition("kept"), striped))
    pipeline.await_progress()

    # The job ends with rows that neither stage has had, and with rows that only the first has.
    for step, feeder in (("update", "reward"), ("reward", "produce")):
        pipeline.halt(step)
        wait_until(lambda step=step, feeder=feeder: pipeline.total(feeder) > pipeline.total(step))
    pipeline.halt("produce")
    pid = job(lambda _: os.getpid())
    a(lambda _: os.kill(pid, signal.SIGKILL))
    for agent in agents:
        agent(lambda _: wait_until(lambda: not actor_pids("Headrace")))

    def resume(it):
        it.deployment = headrace.ray.start(**{**settings, "required_node_resource": "storage"})
        assert len(units(it.deployment.address)) == 2
        # A timeout this short would not outlast a handover of files.
        with headrace.ray.connect().partition("kept").take("check", ["x"], 24, timeout=0.5) as batch:
            assert batch.keys == striped

    b(resume)
    pipeline.begin("second")
    pipeline.await_progress()
    pipeline.halt("produce")
    while (updated := pipeline.total("update")) < len(pipeline.done["produce"]):
        wait_until(lambda updated=updated: pipeline.total("update") > updated)
    pipeline.halt("reward", "update")
    assert sorted(pipeline.done["update"]) == sorted(pipeline.done["reward"]) == sorted(pipeline.done["produce"])

    def count_stored(_):
        with headrace.ray.connect() as client:
            verify(client.partition("kept"), striped)
            client.partition("train").seal()
            return sum(len(batch) for batch in client.partition("train").stream("count", ["name"], 64))

    assert c(count_stored) == len(pipeline.done["produce"])


def test_a_detached_deployment_outlives_its_job_and_is_replaced_after_its_node(cluster, agents, settings, add_node):
    (a, b, c), keys = agents, names("row", 24)
    home = add_node()
    [job] = cluster.add_drivers(home)

    def launch(_):
        with headrace.ray.start(detached=True, **settings) as deployment, headrace.ray.connect() as client:
            put(client.partition("train"), keys)
            return deployment.address

    address = job(launch)
    job.close()
    b(lambda it: vars(it).update(train=headrace.ray.connect().partition("train")) or verify(it.train, keys))

    # With no job left to do it, a restarted controller keeps its units and serves a new node.
    before = [agent(lambda _: actor_pids("HeadraceUnit")) for agent in agents]
    a(lambda _: os.kill(*actor_pids("HeadraceController", anywhere=True), signal.SIGKILL))
    late = add_node()
    b(lambda it: verify(it.train, keys))
    wait_until(lambda: late.ipv6 in a(lambda _: units(address)))
    assert c(lambda _: headrace.ray.start(detached=True, **settings).address) == address
    assert [agent(lambda _: actor_pids("HeadraceUnit")) for agent in agents] == before

    a(lambda _, ip=home.ipv6: end_node(ip))
    # Actors outlast their node by a moment, in which this one would answer, and hold the folder.
    a(lambda _: wait_until(lambda: not actor_pids("HeadraceController", anywhere=True)))
    assert c(lambda _: headrace.ray.start(detached=True, **settings).address).startswith(f"[{c.host.ipv6}]")
    a(lambda _: verify(headrace.ray.connect().partition("train"), keys))
    a(lambda _: wait_until(lambda: len(actor_pids("HeadraceUnit", anywhere=True)) == 4))

    b(lambda _: headrace.ray.stop())
    a(lambda _: wait_until(lambda: not actor_pids("Headrace", anywhere=True)))
    with headrace.serve("32MiB", data_dir=settings["data_dir"]) as server, headrace.connect(server.address) as client:
        assert list(client.partition("train").list()) == keys
