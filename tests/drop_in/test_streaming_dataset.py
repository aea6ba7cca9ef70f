import itertools
import pickle

import pytest
import torch
from torch.utils.data import DataLoader

import transfer_queue as tq
from support.batches import batch, objects
from support.equality import assert_identical
from support.tensors import forced, jagged, noise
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


SAMPLERS = ["SequentialSampler", "RankAwareSampler", "GRPOGroupNSampler", "SeqlenBalancedSampler"]
EIGHT_ROWS = [[0, 1, 2], [3], [4, 5, 6], [7]]


def start_with(sampler, polling_mode=True):
    return tq.init({"controller": {"sampler": sampler, "polling_mode": polling_mode}})


def in_order(items):
    """The balanced sampler shuffles a batch."""
    rows = [row for part in played(items) for row in part]
    return [row for start in range(0, len(rows), 4) for row in sorted(rows[start : start + 4])]


LOADERS = {
    "streaming": lambda dataset, **options: tq.StreamingDataLoader(dataset, num_workers=2, **options),
    "plain": lambda dataset, **options: DataLoader(
        dataset, None, num_workers=2, collate_fn=tuple, timeout=PATIENCE, **options
    ),
}


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("loader", LOADERS)
def test_with_workers_each_row_comes_once_and_waits_for_no_later_one(server, sampler, loader):
    dataset = tq.StreamingDataset(start_with(sampler), 4, 1, ["x"], "train", "update", 0)
    items = iter(LOADERS[loader](dataset, multiprocessing_context="fork"))
    for rows in (list(range(12)), list(range(12, 16))):
        put(rows)
        assert in_order(itertools.islice(items, len(rows))) == rows


def test_spawned_workers_yield_each_row_once(server):
    config, lengths = start_with("RankAwareSampler"), list(range(1, 17))
    tq.get_client().put(batch(x=jagged([torch.ones(length) for length in lengths])), partition_id="train")
    loader = DataLoader(dataset_of(config), None, num_workers=2, collate_fn=tuple, multiprocessing_context="spawn")
    assert [int(row.sum()) for data, _ in loader for row in data["x"].unbind()] == lengths


def test_reset_and_step_hold_with_workers(config):
    put(list(range(8)))
    put([8, 9, 10, 11], "next")
    loader = tq.StreamingDataLoader(dataset_of(config), num_workers=2, persistent_workers=True)
    for _ in range(2):
        assert played(loader) == EIGHT_ROWS
        loader.reset()
    loader.step("next")
    assert (played(loader), len(loader.get_buffer())) == ([[8, 9, 10], [11]], 1)


def chunk_lazily(*arguments, **options):
    yield from chunk_batch_fn(*arguments, **options)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("process", [chunk_batch_fn, chunk_lazily])
def test_a_loop_that_is_left_loses_no_row(config, workers, process):
    put(list(range(8)))
    loader = tq.StreamingDataLoader(dataset_of(config, process_batch_fn=process), num_workers=workers)
    assert played(itertools.islice(loader, 1)) + played(loader) == EIGHT_ROWS


def test_a_dataset_that_is_pickled_within_a_batch_and_its_copy_both_go_on(config):
    put([0, 1, 2, 3])
    items = iter(dataset := dataset_of(config, process_batch_fn=chunk_lazily))
    next(items)
    assert (played(pickle.loads(pickle.dumps(dataset))), played(items)) == ([[3]], [[3]])


@pytest.mark.parametrize("polling_mode", [True, False])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_slower_process_of_the_rank_gets_the_batches_that_the_sampler_keeps(server, sampler, polling_mode):
    config = start_with(sampler, polling_mode)
    put(list(range(8)))
    assert in_order(dataset_of(config)) == list(range(8))
    assert in_order(dataset_of(config)) == ([] if sampler == "SequentialSampler" else list(range(8)))


def test_a_forced_ragged_axis_is_cut_into_the_rows_that_were_meant():
    rows = [noise(4, 9), noise(4, 9, seed=1)]
    chunks = chunk_batch_fn(batch(x=forced(rows)), tq.BatchMeta([0, 1], ["train"] * 2))
    assert_identical([data["x"] for data, _ in chunks], [jagged([row], axis=1) for row in rows])


def test_data_and_metadata_are_cut_alike(client):
    rows = [noise(2, length) for length in range(1, 11)]
    data = batch(x=jagged(rows, axis=1), text=objects(*"abcdefghij"))
    chunks = chunk_batch_fn(data, client.put(data, partition_id="train"), 4)
    assert [meta.size for _, meta in chunks] == [4, 4, 2]
    for part, meta in chunks:
        assert_identical(part, client.get_data(meta))
