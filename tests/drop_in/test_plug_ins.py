"""The interfaces for storage backends."""

import asyncio
import json
import os
import shutil
import sys
import threading
from pathlib import Path

import pytest
import torch

import headrace
import transfer_queue as tq
from headrace import UnavailableError
from support.batches import batch, fetch, objects
from support.plug_ins import MemoryManager, make_folder
from support.waiting import PATIENCE
from transfer_queue._backends.servers import Server
from transfer_queue.metadata import extract_field_schema
from transfer_queue.storage import StorageManagerFactory
from transfer_queue.storage.bootstrap import StorageBootstrapProvider
from transfer_queue.storage.clients import StorageClientFactory
from transfer_queue.storage.managers.base import KVStorageManager


def start_on(name, block=None, **controller):
    tq.init({"controller": {"polling_mode": True, **controller}, "backend": {"storage_backend": name, name: block}})
    return tq.get_client()


@pytest.fixture
def files(server, tmp_path):
    return start_on("Files", {"parent": str(tmp_path)})


@pytest.fixture
def memory(server):
    return start_on("Memory")


def test_a_key_value_client_gets_keys_by_field_and_row_and_its_tokens_back(files):
    calls = files.storage_manager.storage_client.calls
    meta = files.put(batch(y=objects("a", "bb"), x=torch.ones(2, 3, dtype=torch.int8)), partition_id="train")
    keys = ["0@x", "1@x", "0@y", "1@y"]
    sizes = [{"size": (files.storage_manager.storage_client.folder / key).stat().st_size} for key in keys]
    fetched = files.get_meta(["x", "y"], 2, "train", task_name="update")
    for handle in (meta, fetched):
        assert handle._custom_backend_meta == [{"x": sizes[0], "y": sizes[2]}, {"x": sizes[1], "y": sizes[3]}]
    files.get_data(fetched)
    files.clear_samples(fetched)
    described = [(3,), (3,), None, None], [torch.int8, torch.int8, None, None]
    assert calls == [("put", keys), ("get", keys, *described, sizes), ("clear", keys, sizes)]


def test_a_key_value_client_is_told_each_rows_own_dtype(files):
    tq.kv_put("a", "train", {"x": torch.ones(1, dtype=torch.int32)})
    tq.kv_put("b", "train", {"x": torch.ones(2)})
    tq.kv_batch_get(["a", "b"], "train")
    assert files.storage_manager.storage_client.calls[-1][2:4] == ([(1,), (2,)], [torch.int32, torch.float32])


def test_a_clear_frees_more_cells_than_one_reply_holds(memory):
    manager, indexes = memory.storage_manager, memory.get_meta(["x"], 300, "train", "insert").global_indexes
    manager.rows = dict.fromkeys(indexes)
    entries = {index: {"x": os.urandom(30_000)} for index in indexes}
    asyncio.run(manager.notify_data_update("train", indexes, extract_field_schema(batch(x=[0] * 300)), entries))
    assert memory.check_production_status(["x"], "train")
    memory.clear_partition("train")
    assert manager.rows == {}


def test_a_child_attaches_to_the_same_backend(files, processes):
    def work():
        import support.plug_ins  # noqa: F401

        tq.init()
        tq.kv_put("a", "train", {"x": "from the child"})
        tq.close()

    assert processes.call(work).hear() is None
    assert tq.kv_batch_get("a", "train")["x"] == ["from the child"]


def test_close_closes_what_the_provider_started(files, tmp_path):
    tq.close()
    assert [path.name for path in tmp_path.iterdir()] == ["closed"]
    assert "HEADRACE_BACKEND" not in os.environ


def test_a_manager_gets_the_parser_and_its_entries_come_back(memory):
    memory.put(batch(x=[1], y=[2]), partition_id="train", data_parser=lambda given: {**given, "x": given["x"] * 10})
    meta = memory.get_meta(["x", "y"], 1, "train", task_name="update")
    assert meta._custom_backend_meta == [{"x": "x0", "y": "y0", "_shelf": 7}]
    assert memory.get_data(meta)["x"].tolist() == [10]
    manager = memory.storage_manager
    tq.close()
    assert manager.is_closed


def test_a_sampler_chooses_among_a_backends_rows(server):
    client = start_on("Memory", sampler=tq.GRPOGroupNSampler(2))
    meta = client.get_meta(["x"], 4, "train", "insert")
    client.put(batch(x=[1, 2, 3]), meta[1:])
    assert fetch(client, 2) == [2, 3]


@pytest.mark.parametrize("include_storage", [True, False])
def test_a_managers_checkpoint_is_used_if_it_was_asked_for(memory, tmp_path, include_storage):
    tq.kv_batch_put(["a"], "train", batch(x=[1]))
    tq.save_checkpoint(tmp_path / "saved", include_storage=include_storage)
    assert json.loads((tmp_path / "saved" / "metadata.json").read_text())["storage_saved"] is include_storage
    tq.kv_batch_put(["a", "b"], "train", batch(x=[2, 3]))
    tq.load_checkpoint(tmp_path / "saved")
    assert list(tq.kv_list()["train"]) == ["a"]
    assert tq.kv_batch_get("a", "train")["x"].tolist() == [1 if include_storage else 2]


def test_a_cancelled_put_leaves_no_row(memory, monkeypatch):
    is_storing = threading.Event()

    async def stall(*arguments, **options):
        is_storing.set()
        await asyncio.Event().wait()

    async def cancel_while_it_stores():
        putting = asyncio.ensure_future(tq.async_kv_batch_put(["a"], "train", batch(x=[1])))
        assert await asyncio.to_thread(is_storing.wait, PATIENCE)
        putting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await putting

    monkeypatch.setattr(MemoryManager, "put_data", stall)
    asyncio.run(cancel_while_it_stores())
    assert tq.kv_list() == {"train": {}}


def test_a_put_that_is_cancelled_as_soon_as_its_key_exists_leaves_no_row(memory):
    async def cancel():
        putting = asyncio.ensure_future(tq.async_kv_batch_put(["a"], "train", batch(x=[1])))
        # The put takes at most one step for each turn of the loop.
        while not tq.kv_exists("a", "train"):
            await asyncio.sleep(0)
        putting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await putting

    asyncio.run(cancel())
    assert tq.kv_list() == {"train": {}}


def test_the_built_in_manager_can_be_called_directly(client):
    meta = client.get_meta(["x"], 2, "train", "insert")
    asyncio.run(client.storage_manager.put_data(batch(x=[1, 2]), meta))
    assert asyncio.run(client.storage_manager.get_data(meta))["x"].tolist() == [1, 2]


def test_the_registries_refuse_what_they_cannot_use(client):
    info = client.storage_manager.controller_info
    assert isinstance(StorageManagerFactory.create("Memory", info, {}, zmq_context=None), MemoryManager)
    assert StorageBootstrapProvider.get_provider("FILES") is make_folder
    assert StorageBootstrapProvider.get_provider("Memory") is None
    with pytest.raises(TypeError, match="subclass of StorageManager"):
        StorageManagerFactory.register("Bad")(dict)
    with pytest.raises(AssertionError, match=r"'Other'.*MooncakeStore"):
        StorageManagerFactory.create("Other", info, {})
    with pytest.raises(ValueError, match="client_name"):
        KVStorageManager(info, {})
    with pytest.raises(ValueError, match="Unknown StorageClient 'Other'"):
        StorageClientFactory.create("Other", {})


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [
        ("MooncakeStore", "mooncake", "mooncake-transfer-engine"),
        ("Yuanrong", "yr", "openyuanrong-datasystem"),
        ("RayStore", "ray", "ray"),
    ],
)
def test_a_missing_package_is_named_and_init_works_afterwards(server, monkeypatch, name, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install {package}"):
        start_on(name, {})
    assert start_on("Memory").get_partition_list() == []


def test_a_server_that_lacks_a_system_library_says_to_install_it(tmp_path):
    program = tmp_path / "server"
    program.write_bytes(Path(shutil.which("true")).read_bytes().replace(b"libc.so.6", b"libQ.so.6"))
    program.chmod(0o700)
    with pytest.raises(UnavailableError, match=r"Install the system package that has libQ\.so\.6,"):
        Server("server", [str(program)])
    with pytest.raises(UnavailableError, match="Check its addresses"):
        Server("server", [shutil.which("false")])


def test_a_key_value_client_frees_single_fields_and_has_no_links(files):
    folder = files.storage_manager.storage_client.folder
    tq.kv_put("a", "train", {"x": 1, "y": 2})
    tq.kv_put("p", tq.PUBLIC_PARTITION, {"z": 3})
    with pytest.raises(NotImplementedError, match="links"):
        tq.kv_link("a", "train", "p", "z")
    tq.kv_clear("a", "train", fields="y")
    assert (tq.kv_exists("a", "train"), tq.kv_clear_unlinked_public("p")) == ({"a": ["x"]}, ["p"])
    assert [path.name for path in folder.iterdir()] == ["0@x"]


def test_a_manager_of_whole_rows_is_never_asked_to_clear_one_that_stays(memory, server):
    tq.kv_batch_put(["a", "b"], "train", batch(x=[1, 2], y=[3, 4]))
    with pytest.raises(NotImplementedError, match="only whole rows"):
        tq.kv_clear("a", "train", fields="y")
    with headrace.connect(server.address) as native:
        native.partition("train").clear(["a"], fields=["y"])
    tq.kv_clear("b", "train")
    assert list(memory.storage_manager.rows) == [0]
    assert tq.kv_batch_get("a", "train")["x"].tolist() == [1]
