"""Which nodes get units, at which addresses, and for how long."""

import os
import signal
from pathlib import Path

import psutil
import pytest

import transfer_queue as tq
from cluster.probes import actor_pids, end_node, names, put, units, verify
from support.waiting import wait_until


def test_only_nodes_with_the_resource_get_units_as_they_come_and_go(cluster, agents, start):
    address, (a, b, c) = start(required_node_resource="storage"), agents
    assert a(lambda _: units(address)).keys() == {b.host.ipv6, c.host.ipv6}
    a(lambda it: put(it.train, ["early"]))
    a(lambda _: tq.init({"backend": {"SimpleStorage": {"required_node_resource": "storage"}}}) and None)

    late = cluster.add_node(storage=1)
    wait_until(lambda: a(lambda _: units(address)).keys() == {b.host.ipv6, c.host.ipv6, late.ipv6})
    keys = names("row", 24)
    a(lambda it: put(it.train, keys))
    assert a(lambda _: units(address))[late.ipv6]["used_bytes"] > 0
    c(lambda it: verify(it.train, ["early", *keys]))
    wait_until(lambda: a(lambda _: len(tq.get_client()._native.units().wait())) == 3)
    a(lambda _: tq.close())

    def remove_node(it, ip=late.ipv6):
        end_node(ip)
        wait_until(it.train.list_lost)
        it.deployment.wait()
        assert len(units(address)) == 2
        assert 0 < len(it.train.clear_lost()) < len(keys)
        verify(it.train, list(it.train.list()))

    a(remove_node)


def test_servers_are_reached_at_the_addresses_that_they_advertise(agents, start):
    (a, b, c), keys = agents, names("row", 24)
    address = start(advertise={agent.host.ipv6: agent.host.ipv4 for agent in (a, b)})
    assert address.startswith(f"{a.host.ipv4}:")
    assert c(lambda _: units(address)).keys() == {a.host.ipv4, b.host.ipv4, c.host.ipv6}
    b(lambda it: put(it.train, keys))
    c(lambda it: verify(it.train, keys))


def test_the_token_travels_unseen_and_the_servers_end_with_their_owner(cluster, agents):
    _, b, c = agents

    def own(it):
        import ray

        @ray.remote
        class Owner:
            def start(self):
                import headrace.ray

                deployment = headrace.ray.start("owned", memory="8MiB", required_node_resource="three")
                return os.getpid(), repr(deployment)

        it.owner = Owner.remote()
        return ray.get(it.owner.start.remote())

    def use(it):
        import ray

        import headrace.ray

        it.client = headrace.ray.connect("owned")
        put(it.client.partition("train"), ["row"])
        contact = ray.get(ray.get_actor("owned/controller", namespace="headrace").contact.remote())
        processes = [Path(f"/proc/{pid}/{name}") for pid in psutil.pids() for name in ("cmdline", "environ")]
        logs = [file for file in cluster_folder.glob("ray/session_latest/logs/**/*") if file.is_file()]
        assert any(map(content, processes))
        assert logs
        assert [file for file in processes + logs if contact.token.encode() in content(file)] == []
        assert contact.token not in f"{contact} {it.client} {shown}"

    def content(file):
        try:
            return file.read_bytes()
        except OSError:
            return b""

    def expect_end(it):
        import headrace.ray

        with pytest.raises(headrace.UnavailableError):
            it.client.partition("train").list()
        with pytest.raises(headrace.UnavailableError, match="'owned'"):
            headrace.ray.connect("owned")

    cluster_folder = cluster.folder
    owner, shown = b(own)
    c(use)
    assert [len(agent(lambda _: actor_pids("HeadraceUnit"))) for agent in agents] == [1] * 3
    b(lambda _: os.kill(owner, signal.SIGKILL))
    for agent in agents:
        agent(lambda _: wait_until(lambda: not actor_pids("Headrace")))
    c(expect_end)
