import asyncio
import pickle

import pytest
import torch

import transfer_queue as tq
from support.batches import batch, fetch, objects
from support.deployments import wait_for_takes
from support.equality import assert_identical
from support.waiting import PATIENCE, in_background
from transfer_queue.client import AsyncTransferQueueClient


def stored_tags(client, partition="train"):
    return client.get_meta([], 1, partition, mode="force_fetch").custom_meta


def test_each_task_gets_each_ready_row_once(client):
    meta = client.put(batch(x=[0, 1, 2]), partition_id="train")
    client.put(batch(y=[0, 0]), meta[1:])
    assert [fetch(client, 2), fetch(client, 2), fetch(client, 1)] == [[0, 1], [], [2]]
    assert fetch(client, 2, fields="xy", task="other") == [1, 2]
    assert client.reset_consumption("train", "update")
    assert (fetch(client, 3), fetch(client, 1, fields="xy", task="other")) == ([0, 1, 2], [])


def test_inserted_rows_are_ready_once_they_are_written(client):
    meta = client.get_meta(["x"], 2, "train", mode="insert")
    assert (meta.is_ready, meta.get_dtypes("x"), fetch(client, 1)) == (False, [None, None], [])
    assert client.get_consumption_status("update", "train")[1].tolist() == [0, 0]
    assert client.put(batch(x=[5, 6]), meta) is meta
    assert (meta.is_ready, meta.get_dtypes("x"), fetch(client, 2)) == (True, [torch.int64] * 2, [5, 6])


@pytest.mark.parametrize(("fields", "size"), [(None, 1), (["x"], None), (["x"], -1)])
def test_an_invalid_insert_creates_nothing(client, fields, size):
    with pytest.raises(RuntimeError, match="cannot insert"):
        client.get_meta(fields, size, "train", mode="insert")
    assert client.get_partition_list() == []


def test_a_fetch_of_no_fields_is_ready(client):
    client.put(batch(x=[1]), partition_id="train")
    assert client.get_meta([], 1, "train", task_name="update").is_ready


def test_the_statuses_of_a_handle_are_writable(client):
    assert client.get_meta(["x"], 1, "train", mode="insert").production_status.flags.writeable


def test_reserved_indexes_keep_a_partition_incomplete(monkeypatch, start):
    monkeypatch.setenv("TQ_PRE_ALLOC_SAMPLE_NUM", "3")
    client = start(polling_mode=True)
    for values, marks in [([1, 2], [1, 1, 0]), ([3], [1, 1, 1])]:
        client.put(batch(x=values), partition_id="train")
        assert fetch(client, len(values)) == values
        assert [it.tolist() for it in client.get_consumption_status("update", "train")] == [[0, 1, 2], marks]
        assert client.get_production_status(["x"], "train")[1].flatten().tolist() == marks
        assert client.check_consumption_status("update", "train") is all(marks)
        assert client.check_production_status(["x"], "train") is all(marks)


def test_a_handle_may_span_partitions(client):
    meta = tq.BatchMeta.concat([client.put(batch(x=[1, 2]), partition_id=name) for name in ("train", "eval")])
    meta.reorder([3, 0, 2, 1])
    meta.update_custom_meta([{"n": n} for n in range(4)])
    client.put(batch(y=[0, 1, 2, 3]), meta)
    assert {field: column.tolist() for field, column in client.get_data(meta).items()} == {
        "x": [2, 1, 1, 2],
        "y": [0, 1, 2, 3],
    }
    client.clear_samples(meta[:2])
    assert (stored_tags(client), stored_tags(client, "eval")) == ([{"n": 3}], [{"n": 2}])


@pytest.mark.parametrize("partition", ["train", "eval"])
def test_a_stale_handle_never_reaches_a_newer_row(client, partition):
    stale = client.put(batch(x=[1]), partition_id="train")
    client.clear_partition("train")
    fresh = client.put(batch(x=[2]), partition_id=partition)
    assert fresh.global_indexes[0] > stale.global_indexes[0]
    with pytest.raises(tq.StorageKeyNotFoundError):
        client.get_data(stale)
    with pytest.raises(tq.StorageKeyNotFoundError):
        client.put(batch(x=[3]), stale)
    client.clear_samples(stale)
    assert fetch(client, 1, partition) == [2]


@pytest.mark.parametrize("carry", [lambda meta: pickle.loads(pickle.dumps(meta)), lambda meta: meta.chunk(1)[0]])
def test_a_put_sends_only_the_tag_entries_that_its_handle_changed(client, carry):
    tq.kv_put("a", "train", tag={"status": "new"})
    older = client.kv_retrieve_meta("a", "train")
    tq.kv_put("a", "train", tag={"status": "done", "theirs": 1})
    older.update_custom_meta([{"ours": 2}])
    client.put(batch(x=[1]), carry(older))
    assert stored_tags(client) == [{"status": "done", "theirs": 1, "ours": 2}]
    client.set_custom_meta(older)
    assert stored_tags(client) == [{"status": "new", "ours": 2}]


def test_a_put_of_the_wrong_size_writes_nothing(client):
    meta = client.put(batch(x=[1, 2]), partition_id="train")
    with pytest.raises(ValueError, match="mismatch"):
        client.put(batch(x=[7]), meta)
    assert fetch(client, 2) == [1, 2]


def test_a_field_whose_rows_are_all_cleared_leaves_the_schema(client):
    client.put(batch(kept=[1]), partition_id="train")
    client.clear_samples(client.put(batch(x=[1]), partition_id="train"))
    assert client.get_meta(["kept", "x"], 1, "train", mode="force_fetch").field_names == ["kept"]
    assert client.get_meta(["x"], 1, "train", mode="insert").get_dtypes("x") == [None]


def test_handles_on_a_field_that_mixes_tensors_and_none_can_be_joined(client):
    handles = []
    for row in (torch.ones(2), None):
        client.put(batch(x=objects(row)), partition_id="train")
        handles.append(client.get_meta(["x"], 1, "train", task_name="update"))
    assert_identical(client.get_data(tq.BatchMeta.concat(handles)).get("x"), objects(torch.ones(2), None))


def test_keys_and_indexes_map_to_each_other(client):
    keyless = client.put(batch(x=[1]), partition_id="train").global_indexes
    keyed = client.kv_retrieve_meta(["b", "a"], "train", create=True).global_indexes
    assert client.kv_retrieve_keys([*keyed, *keyless, 999], "train") == ["b", "a", None, None]


def test_a_blocking_fetch_waits_for_its_rows_and_blocks_nobody(server, start):
    client = start()
    waiting = in_background(fetch, client, 2)
    wait_for_takes(server.address, 1)
    for value in (1, 2):
        client.put(batch(x=[value]), partition_id="train")
    assert waiting.result(PATIENCE) == [1, 2]


def test_a_blocking_fetch_times_out_and_creates_no_partition(monkeypatch, start):
    monkeypatch.setenv("TQ_CONTROLLER_GET_METADATA_TIMEOUT", "0.05")
    client = start()
    with pytest.raises(RuntimeError, match="TimeoutError"):
        fetch(client, 1)
    assert client.get_partition_list() == []


def test_the_row_limit_is_one_for_all_partitions(server):
    tq.init({"backend": {"SimpleStorage": {"total_storage_size": 3, "num_data_storage_units": 3}}})
    tq.kv_batch_put(["a", "b"], "train", batch(x=[1, 2]))
    with pytest.raises(RuntimeError, match="Storage capacity exceeded"):
        tq.kv_batch_put(["c", "d"], "eval", batch(x=[3, 4]))
    assert tq.kv_list() == {"train": {"a": {}, "b": {}}}
    tq.kv_clear("a", "train")
    assert tq.kv_batch_put(["c", "d"], "eval", batch(x=[3, 4])).size == 2


def test_an_asynchronous_client_is_built_from_the_configuration(server):
    config = tq.init({})
    client = AsyncTransferQueueClient("worker", config.controller.zmq_info)

    async def work():
        with pytest.raises(RuntimeError, match="initialize_storage_manager"):
            await client.async_put(batch(x=[1]), partition_id="train")
        client.initialize_storage_manager("SimpleStorage", config.backend.SimpleStorage)
        fetching = client.async_get_meta(["x"], 1, "train", task_name="update")
        meta, _ = await asyncio.gather(fetching, client.async_put(batch(x=[1]), partition_id="train"))
        assert await client.async_check_consumption_status("update", "train")
        return await client.async_get_data(meta)

    assert asyncio.run(work())["x"].tolist() == [1]
    client.close()


@pytest.mark.parametrize(("info", "error"), [(None, ValueError), ("127.0.0.1:1", TypeError)])
def test_a_client_needs_a_server_info(info, error):
    with pytest.raises(error, match="controller_info"):
        tq.TransferQueueClient("worker", info)


def test_a_step_through_the_asynchronous_methods(client, tmp_path):
    async def step():
        meta = await client.async_kv_retrieve_meta(["a", "b"], "train", create=True)
        assert await client.async_kv_retrieve_keys(meta.global_indexes[::-1], "train") == ["b", "a"]
        assert not await client.async_check_production_status(["x"], "train")
        meta = await client.async_put(batch(x=[1, 2]), meta)
        assert await client.async_check_production_status(["x"], "train")
        assert (await client.async_get_production_status(["x"], "train"))[1].tolist() == [[1], [1]]
        meta.update_custom_meta([{"n": 1}, {"n": 2}])
        await client.async_set_custom_meta(meta)

        first = await client.async_get_meta(["x"], 1, "train", task_name="update")
        assert (await client.async_get_consumption_status("update", "train"))[1].tolist() == [1, 0]
        await client.async_save_storage_checkpoint(tmp_path)
        await client.async_save_controller_checkpoint(tmp_path / "books")
        await client.async_get_meta(["x"], 1, "train", task_name="update")
        assert await client.async_check_consumption_status("update", "train")
        assert await client.async_reset_consumption("train", "update")
        assert not await client.async_check_consumption_status("update", "train")

        await client.async_clear_samples(first)
        assert await client.async_kv_list("train") == {"train": {"b": {"n": 2}}}
        await client.async_clear_partition("train")
        assert await client.async_get_partition_list() == []
        await client.async_load_storage_checkpoint(tmp_path)
        await client.async_load_controller_checkpoint(tmp_path / "books")
        rest = await client.async_get_meta(["x"], 1, "train", task_name="update")
        assert ((await client.async_get_data(rest))["x"].tolist(), rest.custom_meta) == ([2], [{"n": 2}])

    asyncio.run(step())
