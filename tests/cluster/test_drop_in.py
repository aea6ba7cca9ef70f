"""`transfer_queue.init` on the three hosts."""

import pytest

import headrace
import transfer_queue as tq
from cluster.probes import actor_pids, signal_actor
from support.waiting import wait_until


@pytest.fixture(autouse=True)
def closed_afterwards(agents):
    yield
    for agent in agents:
        agent(lambda _: tq.close())


def test_init_serves_every_host_and_outlives_a_unit(agents):
    a, b, c = agents

    def init(_):
        config = tq.init({"backend": {"SimpleStorage": {"memory": "16MiB", "required_node_resource": "three"}}})
        return config.controller.zmq_info.ip, sorted(it.ip for it in config.backend.SimpleStorage.zmq_info.values())

    assert a(init) == (a.host.ipv6, [agent.host.ipv6 for agent in agents])
    a(lambda _: tq.kv_put("kept", "train", {"x": "from a"}) and None)
    c(lambda _: tq.kv_put("lost", "train", {"x": "from c"}) and None)
    c(lambda _: signal_actor("SimpleStorageUnit"))

    def attach(_):
        assert tq.init() is None
        with pytest.raises(headrace.UnavailableError):
            tq.kv_batch_get(["kept", "lost"], "train")
        return list(tq.kv_batch_get("kept", "train")["x"])

    assert b(attach) == ["from a"]
    wait_until(lambda: b(lambda _: len(tq.get_client()._native.units().wait())) == 3)
    a(lambda _: tq.close())
    for agent in agents:
        agent(lambda _: wait_until(lambda: not actor_pids("SimpleStorageUnit")))
