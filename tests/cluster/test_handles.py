"""A client that came in a pickle finds its deployment, and its token, through Ray."""

import pickle

from cluster import probes
from cluster.probes import names, put, verify


def test_a_partition_works_in_an_actor_and_in_a_job_on_other_hosts(agents, start):
    start()
    (a, _, c), keys = agents, names("row", 2)

    def hand_to_an_actor(it):
        import ray

        @ray.remote(resources={"storage": 0.01})
        class Worker:
            def __init__(self, train):
                self.train = train

            async def work(self):
                assert await self.train.count_async() == 0
                put(self.train, keys)
                return ray.util.get_node_ip_address()

        worker = Worker.remote(it.train)
        return ray.get(worker.work.remote()), pickle.dumps(it.client)

    host, pickled = a(hand_to_an_actor)
    assert host != a.host.ipv6
    assert probes.TOKEN.encode() not in pickled
    c(lambda _: verify(pickle.loads(pickled).partition("train"), keys))
