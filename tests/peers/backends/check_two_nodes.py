"""A Ray cluster of two nodes, on two loopback addresses."""

import os
import signal
import sys

import psutil
import pytest
import ray
import torch
from ray.cluster_utils import Cluster

import headrace
import transfer_queue as tq
from peers.backends.deployments import MIB, NAME, servers_of, settings
from support.waiting import PATIENCE, wait_until

pytestmark = pytest.mark.skipif(NAME == "MooncakeStore", reason="it starts nothing on other hosts")


@pytest.fixture
def two_nodes(monkeypatch):
    """The file runs last, since this ends the cluster that the others share."""
    monkeypatch.setitem(sys.modules, "ray", ray)
    ray.shutdown()
    cluster = Cluster()
    try:
        for host, resources in [("127.0.0.1", {}), ("127.0.0.2", {"far": 1})]:
            cluster.add_node(node_ip_address=host, resources=resources, object_store_memory=100 * MIB, wait=False)
        ray.init(cluster.address)
        wait_until(lambda: "far" in ray.cluster_resources())
        yield
    finally:
        tq.close()
        ray.shutdown()
        cluster.shutdown()


def test_each_node_reads_what_the_other_wrote(two_nodes):
    def answer():
        tq.kv_put("far", "train", {"x": tq.kv_batch_get("near", "train")["x"].values() + 1})

    config = tq.init(settings(timeout=60))
    tq.kv_put("near", "train", {"x": torch.arange(1 << 16)})
    ray.get(ray.remote(num_cpus=0, resources={"far": 1}, max_calls=1)(answer).remote())
    assert torch.equal(tq.kv_batch_get("far", "train")["x"].values(), torch.arange(1 << 16) + 1)
    if NAME == "Yuanrong":
        assert list(config.backend.Yuanrong.worker_hosts) == ["127.0.0.1", "127.0.0.2"]
        assert len(servers_of()) == 2
        tq.close()
        assert servers_of() == []
    else:
        check_keepers(config, answer)


def check_keepers(config, answer):
    """The first is on the node that the deployment ends with anyway, and each serves again after it is killed."""

    def ask(keeper, question):
        return ray.get(keeper.__ray_call__.remote(lambda _: question()), timeout=PATIENCE)

    def node():
        return ray.get_runtime_context().get_node_id()

    first = ray.get_actor(config.backend.RayStore.keeper, "transfer_queue")
    assert ask(first, node) == node()
    far = ray.remote(num_cpus=0, resources={"far": 1})(type("Far", (), {})).remote()
    ask(far, answer)
    for keeper in (ray.get(first.keeper_on.remote(ask(far, node))), first):
        pid = ask(keeper, os.getpid)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda pid=pid: not psutil.pid_exists(pid))
        tq.kv_put("near", "train", {"x": torch.tensor([pid])})
        with pytest.raises(headrace.UnavailableError):
            tq.kv_batch_get("far", "train")
        ask(far, answer)
        assert tq.kv_batch_get("far", "train")["x"].values().tolist() == [pid + 1]
