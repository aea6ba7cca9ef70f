import pytest
import torch

import transfer_queue as tq
from support.batches import batch, objects
from support.equality import assert_identical
from support.tensors import jagged, noise
from support.waiting import PATIENCE, in_background, wait_until
from transfer_queue.dataloader.streaming_dataset import chunk_batch_fn, default_fetch_batch_fn


@pytest.fixture
def config(server):
    return tq.init({"controller": {"polling_mode": True}})


def dataset_of(config, **options):
    return tq.StreamingDataset(config, 4, 3, ["x"], "train", "update", 0, True, **options)


def put(values, partition="train"):
    return tq.get_client().put(batch(x=values), partition_id=partition)


def played(items):
    return [data["x"].tolist() for data, _ in items]


def test_buffered_batches_replay_until_the_next_step(config):
    put(list(range(8)))
    put([8, 9, 10, 11], "next")
    loader = tq.StreamingDataLoader(dataset_of(config))
    for _ in range(2):
        assert played(loader) == [[0, 1, 2], [3], [4, 5, 6], [7]]
        loader.reset()
    loader.step("next")
    assert (played(loader), len(loader.get_buffer())) == ([[8, 9, 10], [11]], 1)


def test_an_idle_dataset_is_woken_by_the_put(config, monkeypatch):
    monkeypatch.setenv("TQ_STREAMING_DATASET_EMPTY_BATCH_SLEEP_INTERVAL", str(10 * PATIENCE))
    attempts = []

    def counted_fetch(**arguments):
        attempts.append(default_fetch_batch_fn(**arguments))
        return attempts[-1]

    reading = in_background(played, dataset_of(config, fetch_batch_fn=counted_fetch))
    wait_until(lambda: len(attempts) >= 2)
    put([0, 1, 2, 3])
    assert reading.result(PATIENCE) == [[0, 1, 2], [3]]
    assert len(attempts) == 3


@pytest.mark.parametrize(("method", "workers"), [("fork", 2), ("spawn", 1)])
def test_workers_share_the_rows(config, method, workers):
    lengths = list(range(1, 17))
    tq.get_client().put(batch(x=jagged([torch.ones(length) for length in lengths])), partition_id="train")
    loader = tq.StreamingDataLoader(dataset_of(config), num_workers=workers, multiprocessing_context=method)
    assert sorted(int(row.sum()) for data, _ in loader for row in data["x"].unbind()) == lengths


def test_data_and_metadata_are_cut_alike(client):
    rows = [noise(2, length) for length in range(1, 11)]
    data = batch(x=jagged(rows, axis=1), text=objects(*"abcdefghij"))
    chunks = chunk_batch_fn(data, client.put(data, partition_id="train"), 4)
    assert [meta.size for _, meta in chunks] == [4, 4, 2]
    for part, meta in chunks:
        assert_identical(part, client.get_data(meta))
