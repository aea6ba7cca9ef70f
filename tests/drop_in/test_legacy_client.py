"""A client that is initialized under 0.1.4's manager name."""

import asyncio

import pytest
import torch

import transfer_queue as tq
from support.batches import batch, fetch
from support.equality import assert_identical
from support.tensors import forced, jagged, noise
from transfer_queue.metadata import SampleMeta


@pytest.fixture
def client(server):
    config = tq.init({"controller": {"sampler": "GRPOGroupNSampler", "polling_mode": True}})
    client = tq.TransferQueueClient("old", config.controller.zmq_info)
    wiring = {"controller_info": config.controller.zmq_info, "storage_unit_infos": {}}
    client.initialize_storage_manager("AsyncSimpleStorageManager", wiring)
    yield client
    client.close()


def test_rows_of_one_shape_come_back_dense(client):
    data = batch(dense=noise(2, 3), ragged=jagged([noise(1), noise(2)]))
    meta = client.put(data, partition_id="train")
    assert type(meta.samples[0]) is SampleMeta
    assert meta.samples[0].fields["dense"].dtype == torch.float32
    assert_identical(client.get_data(meta), data)


def test_the_task_and_the_group_size_are_given_the_old_way(client):
    client.put(batch(x=[0, 1, 2]), partition_id="train")
    config = {"n_samples_per_prompt": 2}
    assert client.get_meta(["x"], 2, "train", "update", config).global_indexes == [0, 1]
    with pytest.raises(RuntimeError, match="multiple of n_samples_per_prompt"):
        fetch(client, 1, **config)


def test_a_forced_fetch_needs_a_task_and_skips_what_it_has_consumed(client):
    client.put(batch(x=[0, 1, 2]), partition_id="train")
    assert fetch(client, 1) == [0]
    assert client.get_meta(["x"], 3, "train", mode="force_fetch", task_name="update").global_indexes == [1, 2]
    with pytest.raises(ValueError, match="task_name"):
        client.get_meta(["x"], 3, "train", mode="force_fetch")


def test_any_fetch_creates_the_partition_and_clear_removes_it(client):
    assert (fetch(client, 1), client.get_partition_list()) == ([], ["train"])
    asyncio.run(client.async_clear("train"))
    assert client.get_partition_list() == []


def test_a_forced_ragged_axis_gives_the_rows_that_were_meant(client):
    rows = noise(2, 4, 9)
    assert_identical(client.get_data(client.put(batch(x=forced(rows)), partition_id="train"))["x"], rows)
