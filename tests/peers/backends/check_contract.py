"""The contract of all backends, and what the built-in ones add by never using a key twice."""

import threading

import numpy
import pytest
import torch
from tensordict import TensorDict

import headrace
import transfer_queue as tq
from peers.backends.deployments import MIB, NAME, TIMEOUT, Backend, servers_of, settings
from support.backend_contract import *  # noqa: F403
from support.batches import batch, objects
from support.child import exit_code, fork
from support.equality import assert_identical
from support.pausing import pause_process
from support.waiting import PATIENCE, in_background, in_threads, wait_until

with_servers = pytest.mark.skipif(NAME == "RayStore", reason="it has no servers of its own, and spills to disk")


@pytest.fixture(scope="module")
def backend(cluster):
    yield Backend(settings())
    tq.close()


def test_unusual_columns_come_back_as_they_were():
    data = batch(
        inner=TensorDict({"pixels": torch.rand(2, 3)}, batch_size=[2]),
        sparse=torch.eye(2).to_sparse(),
        tiny=torch.tensor([1.0, 2.0]).to(torch.float8_e4m3fn),
        arrays=objects(numpy.arange(4, dtype=">i2"), numpy.zeros((0, 2))),
    )
    tq.kv_batch_put(["a", "b"], "train", data)
    assert_identical(tq.kv_batch_get(["a", "b"], "train"), data)


def test_a_put_may_need_several_requests_and_exceed_the_local_buffer(backend, monkeypatch):
    # Ray makes a thousand objects in a worker of low priority, which takes long on a busy machine.
    monkeypatch.setattr(backend.client, "_timeout", PATIENCE)
    keys, large = list(map(str, range(1100))), torch.arange(5 * MIB, dtype=torch.int32)
    tq.kv_batch_put(keys, "train", batch(x=torch.arange(1100)))
    tq.kv_put("large", "train", {"y": large})
    assert tq.kv_batch_get(keys, "train")["x"].tolist() == list(range(1100))
    assert torch.equal(tq.kv_batch_get("large", "train")["y"].values(), large)


def test_a_put_shows_nothing_before_it_is_whole(backend, monkeypatch):
    tq.kv_put("old", "train", {"x": "before"})
    put, is_stored, may_go_on = backend.client.put, threading.Event(), threading.Event()
    monkeypatch.setattr(backend.client, "put", lambda *given: (put(*given), is_stored.set(), may_go_on.wait())[0])
    putting = in_background(tq.kv_batch_put, ["old", "new"], "train", batch(x=objects("after", "after")))
    wait_until(is_stored.is_set)
    try:
        assert tq.kv_list() == {"train": {"old": {}}}
        assert tq.kv_batch_get("old", "train")["x"] == ["before"]
    finally:
        may_go_on.set()
    assert tq.kv_batch_get_by_meta(putting.result())["x"] == ["after", "after"]


def test_a_read_that_an_overwrite_overtakes_gets_the_new_value(backend, monkeypatch):
    tq.kv_put("a", "train", {"x": "before"})

    def overwrite_first(*given):
        monkeypatch.undo()
        tq.kv_put("a", "train", {"x": "after"})
        return backend.client.get(*given)

    monkeypatch.setattr(backend.client, "get", overwrite_first)
    assert tq.kv_batch_get("a", "train")["x"] == ["after"]


def test_writers_of_one_key_leave_one_whole_put(backend):
    in_threads(4, lambda writer: [tq.kv_put("a", "train", {"x": writer, "y": writer}) for _ in range(5)])
    read = tq.kv_batch_get("a", "train")
    assert read["x"] == read["y"]
    assert backend.count() == 2


def test_a_forked_child_reads_and_its_values_outlive_it():
    tq.kv_put("parent", "train", {"x": "question"})

    def work():
        tq.init()
        tq.kv_put("child", "train", {"x": tq.kv_batch_get("parent", "train")["x"][0] + " answered"})
        tq.close()

    assert exit_code(fork(work)) == 0
    assert tq.kv_batch_get("child", "train")["x"] == ["question answered"]


@with_servers
def test_a_full_backend_refuses_and_keeps_what_it_has(backend):
    tq.kv_put("old", "train", {"x": "kept"})
    with pytest.raises(headrace.StoreFullError, match="clear rows, or raise"):
        tq.kv_batch_put(list("abcde"), "train", batch(x=torch.zeros(5, 33 * MIB, dtype=torch.int8)))
    assert tq.kv_list() == {"train": {"old": {}}}
    assert backend.count() == 1
    assert tq.kv_batch_get("old", "train")["x"] == ["kept"]


@with_servers
def test_a_paused_server_gives_an_error_and_work_resumes(backend, monkeypatch):
    tq.kv_put("a", "train", {"x": "kept"})
    [server] = servers_of()
    pause_process(server.pid)
    monkeypatch.setattr(backend.client, "_timeout", TIMEOUT)
    try:
        with pytest.raises(headrace.UnavailableError, match=f"not answered for {TIMEOUT} s|check that its worker"):
            tq.kv_batch_get("a", "train")
    finally:
        server.resume()
    monkeypatch.undo()
    assert tq.kv_batch_get("a", "train")["x"] == ["kept"]


def test_values_that_a_clear_could_not_reach_go_with_the_next(backend, monkeypatch):
    def fail(*given):
        raise headrace.UnavailableError("simulated")

    tq.kv_batch_put(["a", "b"], "train", batch(x=[1, 2]))
    with monkeypatch.context() as patch:
        patch.setattr(backend.client, "clear", fail)
        with pytest.raises(headrace.UnavailableError, match="simulated"):
            tq.kv_clear("a", "train")
    tq.kv_clear("b", "train")
    wait_until(lambda: backend.count() == 0)


def test_values_outlive_a_worker_that_attached_and_was_killed(processes):
    def work():
        tq.init()
        tq.kv_batch_put(list("abcdefgh"), "train", TensorDict({"x": torch.arange(8 << 15).view(8, -1)}, 8))

    if NAME == "RayStore":
        import ray

        worker = ray.remote(type("Worker", (), {"work": lambda self: work()})).remote()
        ray.get(worker.work.remote())
        ray.kill(worker)
    else:
        worker = processes.call(work)
        worker.hear()
        worker.crash()
    assert torch.equal(tq.kv_batch_get(list("abcdefgh"), "train")["x"].values(), torch.arange(8 << 15))


@pytest.mark.skipif(NAME != "MooncakeStore", reason="only its clients can hold values")
@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_worker_on_another_host_holds_values_only_if_told_to(backend, processes, is_pooled):
    """Last, since Mooncake goes on offering a dead worker's segment for a while."""
    block = {
        **backend.client._settings,
        "local_hostname": "127.0.0.2",
        **({"pool_segments": True} if is_pooled else {}),
    }

    def work():
        client = tq.storage.clients.StorageClientFactory.create("MooncakeStoreClient", block)
        client.put(keys, [bytes(MIB)] * len(keys))

    # With a second segment there is room for more than the first one's 64 MiB.
    keys = [f"far-{is_pooled}-{number}" for number in range(80 if is_pooled else 32)]
    worker = processes.call(work)
    assert worker.hear() is None
    worker.crash()
    if not is_pooled:
        assert backend.client.get(keys) == [bytes(MIB)] * len(keys)
        backend.client.clear(keys)
