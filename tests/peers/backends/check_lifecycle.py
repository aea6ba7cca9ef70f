"""Who starts a backend's servers, who stops them, and what is said when they are not there."""

import signal
import socket
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import headrace
import transfer_queue as tq
from headrace._ray import lasting_port
from peers.backends.deployments import NAME, TIMEOUT, Backend, is_gone, present, servers_of, settings
from support.batches import batch
from support.child import exit_code, fork, say, wait_for_test
from support.pausing import pause_process
from support.waiting import PATIENCE, in_background, wait_until
from transfer_queue import interface
from transfer_queue._wiring import configuration
from transfer_queue.storage.bootstrap import StorageBootstrapProvider
from transfer_queue.storage.clients import StorageClientFactory

with_servers = pytest.mark.skipif(NAME == "RayStore", reason="it has no servers of its own")


@pytest.fixture(autouse=True)
def closed_afterwards():
    yield
    tq.close()


def server_folders():
    return list(Path(tempfile.gettempdir()).glob("hr*/log"))


@with_servers
def test_a_dead_server_is_an_error_and_close_leaves_nothing():
    backend = Backend(settings())
    tq.kv_put("a", "train", {"x": 1})
    backend.client._timeout = TIMEOUT
    [server] = servers_of()
    server.kill()
    for call in (lambda: tq.kv_batch_get("a", "train"), lambda: tq.kv_put("b", "train", {"x": 2})):
        with pytest.raises(headrace.UnavailableError, match="check"):
            call()
    assert tq.kv_list() == {"train": {"a": {}}}
    tq.close()
    assert server_folders() == []
    assert [child for child in psutil.Process().children(recursive=True) if not is_gone(child)] == []


@with_servers
def test_close_ends_a_paused_server_without_freezing_the_process(processes, monkeypatch):
    # Mooncake would otherwise give up by itself.
    monkeypatch.setenv("MC_RPC_TIMEOUT_MS", "3600000")
    conf = settings(timeout=2)

    def work():
        sys.modules["ray"] = None
        tq.init(conf)
        [server] = servers_of()
        pause_process(server.pid)
        tq.close()
        return is_gone(server)

    assert processes.call(work).hear() is True


def test_close_during_reads_gives_the_readers_an_error():
    tq.init(settings())
    tq.kv_put("a", "train", {"x": bytes(4 << 20)})
    client, reads = tq.get_client(), []
    meta = client.kv_retrieve_meta("a", "train")

    def read():
        while True:
            reads.append(len(client.get_data(meta)["x"][0]))

    readers = [in_background(read) for _ in range(3)]
    wait_until(lambda: len(reads) > 10)
    tq.close()
    assert [isinstance(reader.exception(PATIENCE), headrace.Error) for reader in readers] == [True] * 3
    assert set(reads) == {4 << 20}


@with_servers
def test_servers_end_with_a_killed_owner(processes):
    conf = settings()

    def own():
        sys.modules["ray"] = None
        # Some programs do, and their children inherit it.
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        tq.init(conf)
        say("started")
        wait_for_test()

    owner = processes.call(own)
    owner.hear()
    started, [supervisor] = psutil.Process(owner.pid).children(recursive=True), psutil.Process(owner.pid).children()
    assert servers_of(owner.pid)
    # Ray does this to a worker's children.
    if NAME == "Yuanrong":
        supervisor.kill()
    owner.crash()
    wait_until(lambda: all(map(is_gone, started)))
    assert server_folders() == []


@with_servers
def test_close_clears_its_values_from_a_server_that_it_did_not_start_and_leaves_that_running():
    conf = settings()
    with StorageBootstrapProvider.get_provider(NAME)(foreign := configuration.over_defaults(conf)):
        [server] = servers_of()
        for auto_init in (True, False):
            conf["backend"][NAME]["auto_init"] = auto_init
            backend = Backend(conf)
            other = StorageClientFactory.create(backend.client.config["client_name"], foreign.backend[NAME])
            other.put(["theirs"], ["kept"])
            tq.kv_put("a", "train", {"x": 1})
            assert backend.count() == 1
            tq.close()
            assert present(other, [*backend.keys, "theirs"]) == ["theirs"]
            assert other.get(["theirs"]) == ["kept"]
            other.close()
        assert servers_of() == [server]
    assert is_gone(server)


@with_servers
def test_servers_on_ipv6_hold_the_values(processes):
    master = {"master_server_address": f"[::1]:{lasting_port()}"}
    conf = settings(**{"worker_host": "::1"} if NAME == "Yuanrong" else master)

    def work():
        sys.modules["ray"] = None
        tq.init(conf)
        tq.kv_batch_put(list("abcdefgh"), "train", batch(x=list(range(8))))
        # A value in this client's own segment would end with it.
        tq.get_client().close()
        interface._TQ_CLIENT = None
        read = [int(row) for row in tq.kv_batch_get(list("abcdefgh"), "train")["x"].unbind()]
        tq.close()
        return read

    # Mooncake settles on a kind of address once in a process.
    assert processes.call(work).hear() == list(range(8))


@with_servers
def test_an_unreachable_server_says_what_to_do():
    with pytest.raises(headrace.UnavailableError, match=r"start (mooncake_master|one with `dscli start`).*auto_init"):
        tq.init(settings(auto_init=False))
    with pytest.raises(AssertionError, match="not initialized"):
        tq.get_client()


@with_servers
def test_a_server_that_cannot_start_shows_its_output():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*taken.getsockname())
        changes = {"worker_args": "--no_such_flag 1"} if NAME == "Yuanrong" else {"master_server_address": address}
        with pytest.raises(headrace.UnavailableError, match=r"(?s)ended with status.*Its output ends:\n.+"):
            tq.init(settings(**changes))
    assert server_folders() == []


@pytest.mark.skipif(NAME != "MooncakeStore", reason="only Mooncake keeps values in the process that starts it")
def test_a_forked_child_that_cannot_hold_values_is_refused_as_the_creator():
    def create():
        with pytest.raises(headrace.UnavailableError, match="forked child"):
            tq.init(settings())

    tq.init(settings())
    tq.close()
    assert exit_code(fork(create)) == 0


@pytest.mark.skipif(NAME != "RayStore", reason="only RayStore has an actor")
def test_the_keeper_ends_with_close_and_its_death_is_an_error():
    import ray

    def actors():
        return sorted(named["name"].partition("#")[0] for named in ray.util.list_named_actors(all_namespaces=True))

    tq.init(settings())
    assert actors() == ["RayObjectRefStorage", "TransferQueueController"]
    tq.close()
    wait_until(lambda: actors() == [])

    config = tq.init(settings())
    tq.kv_put("a", "train", {"x": 1})
    ray.kill(ray.get_actor(config.backend.RayStore.keeper, "transfer_queue"))
    wait_until(lambda: actors() == ["TransferQueueController"])
    with pytest.raises(headrace.UnavailableError, match="has ended"):
        tq.kv_batch_get("a", "train")
