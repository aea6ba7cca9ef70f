"""Deployments with a data folder, and detached ones."""

import os
import re

import pytest
import ray

import headrace
import headrace.ray
import transfer_queue as tq
from on_ray.actors import actor, actor_names, kill_process_of
from support.batches import batch, fetch, fetch_for_rank
from support.waiting import PATIENCE, in_background, wait_until
from transfer_queue.controller import TransferQueueController
from transfer_queue.storage.simple_storage import SimpleStorageUnit
from transfer_queue.utils.zmq_utils import process_zmq_server_info


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The default, by a relative path that the actors know nothing of."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HEADRACE_DATA_DIR", "run ${7}")
    return tmp_path / "run ${7}"


def rows(name="default"):
    with headrace.ray.connect(name) as client:
        return client.partition("train").get(["a"])["x"]


def put_row(name="default"):
    with headrace.ray.connect(name) as client:
        client.partition("train").put({"x": ["kept"]}, ["a"])


class TestNativeLauncher:
    def test_a_folder_in_use_or_damaged_is_refused_and_nothing_stays(self, folder):
        with headrace.ray.start(memory="8MiB"):
            put_row()
            with pytest.raises(headrace.InvalidInputError, match="in use by another controller"):
                headrace.ray.start("second", detached=True)
            wait_until(lambda: actor_names() == ["default/controller", "default/unit#0"])
        for pattern in ("units/*/*.cells", "HEADRACE"):
            [file] = folder.glob(pattern)
            intact = file.read_bytes()
            file.write_bytes(b"\xff" * 8 + intact[8:])
            with pytest.raises(headrace.CorruptDataError, match=re.escape(file.name)):
                headrace.ray.start(memory="8MiB")
            wait_until(lambda: not actor_names())
            file.write_bytes(intact)
        with headrace.ray.start(memory="8MiB"):
            assert rows() == ["kept"]

    def test_only_stop_ends_a_detached_deployment_and_only_the_same_start_returns_it(self):
        with headrace.ray.start("run", memory="8MiB", detached=True) as first:
            put_row("run")
        assert headrace.ray.start("run", memory="8MiB", detached=True).address == first.address
        for change, cause in [
            ({"memory": "9MiB"}, "with memory='8MiB'"),
            ({"token": "another one"}, "another token"),
            ({"detached": False}, "'run' already"),
        ]:
            with pytest.raises(headrace.InvalidInputError, match=cause):
                headrace.ray.start("run", **{"memory": "8MiB", "detached": True, **change})
        with pytest.raises(headrace.NotFoundError, match="no deployment 'ru'"):
            headrace.ray.stop("ru")
        assert rows("run") == ["kept"]
        headrace.ray.stop("run")
        wait_until(lambda: not actor_names())
        with pytest.raises(headrace.NotFoundError):
            headrace.ray.stop("run")

    def test_stop_ends_the_units_that_have_lost_their_controller(self):
        headrace.ray.start(memory="8MiB", detached=True)
        ray.kill(ray.get_actor("default/controller", "headrace"))
        wait_until(lambda: len(actor_names()) == 1)
        headrace.ray.stop()
        wait_until(lambda: not actor_names())

    @pytest.mark.parametrize("settings", [{"data_dir": ""}, {"data_dir": 7}, {"detached": "no"}])
    def test_bad_settings_are_refused_by_name(self, settings):
        with pytest.raises(headrace.InvalidInputError, match=next(iter(settings))):
            headrace.ray.start(**settings)


def test_restarts_are_invisible_with_a_users_sampler_and_a_new_job_goes_on(folder):
    class Newest(tq.RankAwareSampler):
        def sample(self, ready_indexes, batch_size, **config):
            chosen = super().sample(ready_indexes[::-1], batch_size, **config)
            # The first time, the controller dies after the sampler has chosen, and before it has heard of that.
            if config["batch_index"] == 2 and not os.path.exists(mark := f"{folder}.died"):
                open(mark, "x").close()
                os._exit(1)
            return chosen

    conf = {"controller": {"sampler": Newest}, "backend": {"SimpleStorage": {"total_storage_size": 8}}}
    tq.init(conf)
    client = tq.get_client()
    handle = client.put(batch(x=[0, 1]), partition_id="train")
    assert fetch_for_rank(client, 0) == [1, 0]
    waiting = in_background(fetch_for_rank, client, 1)
    kill_process_of(actor())
    assert tq.init() is None
    assert tq.get_client().get_data(handle)["x"].tolist() == [0, 1]
    kill_process_of(actor("TransferQueueStorageUnit#0"))
    client.put(batch(x=[2, 3]), partition_id="train")
    assert waiting.result(PATIENCE) == [3, 2]

    client.put(batch(x=[4, 5, 6, 7]), partition_id="train")
    assert [fetch_for_rank(client, index) for index in (2, 0, 1)] == [[7, 6], [1, 0], [3, 2]]
    with pytest.raises(headrace.StoreFullError):
        client.put(batch(x=[8]), partition_id="train")
    tq.close()

    tq.init({"controller": {"polling_mode": True}})
    assert tq.get_client().get_data(handle)["x"].tolist() == [0, 1]
    assert fetch(tq.get_client(), 2) == [4, 5]
    kill_process_of(actor())
    assert fetch(tq.get_client(), 2) == []


def test_hand_wired_actors_take_the_folder_of_the_process_that_starts_them(folder, monkeypatch):
    def wire(controller, *units):
        client = tq.TransferQueueClient("wired", process_zmq_server_info(controller))
        infos = process_zmq_server_info(dict(enumerate(units)))
        client.initialize_storage_manager("SimpleStorage", {"zmq_info": infos, "data_dir": folder.name})
        return client

    actors = [TransferQueueController.remote(), SimpleStorageUnit.options(num_cpus=0).remote(storage_unit_size=9)]
    client = wire(*actors)
    client.put(batch(x=[1, 2]), partition_id="train")
    assert fetch(client, 1) == [1]
    client.close()
    for started in actors:
        kill_process_of(started)

    monkeypatch.delenv("HEADRACE_DATA_DIR")
    actors = [TransferQueueController.remote(data_dir=folder), SimpleStorageUnit.remote({"data_dir": folder.name})]
    client = wire(*actors)
    assert fetch(client, 1) == [2]
    client.close()
    with pytest.raises(ValueError, match="the controller has no data folder"):
        wire(forgetful := TransferQueueController.remote(), actors[1])
    for started in (*actors, forgetful):
        ray.kill(started)
