"""A small deployment on the backend under test, and a look into that backend through its own API."""

import contextlib
import os

import psutil

import transfer_queue as tq
from headrace._ray import lasting_port
from support.census import descendants_named

NAME = os.environ.get("TQ_TEST_BACKEND")
MIB = 1 << 20
# Only for the tests that wait it out, since a busy machine can take as long.
TIMEOUT = 6
SERVER_PROGRAMS = {"MooncakeStore": "mooncake_master", "Yuanrong": "datasystem_worker"}


def settings(**changes):
    # The kernel could give one of its own to another process before the server has started.
    ports = [lasting_port() for _ in range(2)]
    block = {
        "RayStore": {},
        "MooncakeStore": {
            "master_server_address": f"127.0.0.1:{ports[0]}",
            "metadata_server": "P2PHANDSHAKE",
            "global_segment_size": 64 * MIB,
            "local_buffer_size": 16 * MIB,
        },
        "Yuanrong": {
            "worker_port": ports[0],
            "metastore_port": ports[1],
            "worker_args": "--shared_memory_size_mb 128",
            # Its library gets half of this, and waits that out when it is full.
            "timeout": 2 * TIMEOUT,
        },
    }[NAME]
    backend = {"storage_backend": NAME, NAME: {**block, **changes}}
    return {"controller": {"polling_mode": True}, "backend": backend}


def servers_of(pid=None):
    return descendants_named(SERVER_PROGRAMS[NAME], pid)


class Backend:
    """Notes the keys that this process writes, since not every backend can list its own."""

    def __init__(self, conf):
        self.config, self.keys = tq.init(conf), []
        self.client = tq.get_client().storage_manager.storage_client
        put = self.client.put
        self.client.put = lambda keys, values: self.keys.extend(keys) or put(keys, values)

    def count(self):
        return len(present(self.client, self.keys))

    def evict(self):
        self.client.clear(self.keys)


def present(client, keys):
    if not keys:
        return []
    store = client._connection()
    if NAME == "RayStore":
        import ray

        found = [reference is not None for reference in ray.get(store._keeper.find.remote(keys))]
    elif NAME == "MooncakeStore":
        found = [answer == 1 for answer in store.store.batch_is_exist(keys)]
    else:
        found = store.store.exist(keys)
    return [key for key, is_there in zip(keys, found, strict=True) if is_there]


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
