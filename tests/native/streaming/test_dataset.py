import pickle
import traceback

import pytest
import torch
from torch.utils.data import DataLoader

import headrace
from headrace.torch import StreamDataset
from support.deployments import status, wait_for_takes
from support.rows import drain, flatten, numbered, put_lengths
from support.waiting import PATIENCE, in_background, wait_until


@pytest.fixture(params=[iter, lambda dataset: iter(DataLoader(dataset, batch_size=None))], ids=["direct", "loader"])
def batches(request, partition):
    return lambda rows, **options: request.param(StreamDataset(partition, "task", ["ids"], rows, **options))


def wait_for_counts(address, acknowledged, leased):
    expected = {"acknowledged": acknowledged, "leased": leased, "set_aside": 0}
    wait_until(lambda: status(address)["partitions"]["train"]["tasks"]["task"] == expected)


@pytest.mark.parametrize("prefetch", [0, 2, 64])
def test_all_rows_come_once_and_in_order(partition, batches, prefetch):
    partition.put({"ids": torch.arange(101)})
    partition.seal()
    received = [batch.data["ids"].tolist() for batch in batches(2, prefetch=prefetch, timeout=PATIENCE)]
    assert (flatten(received), len(received)) == (list(range(101)), 51)
    assert drain(partition, 1) == []


def test_batches_are_fetched_ahead_and_acknowledged_only_after_use(address, partition, batches):
    put_lengths(partition, [1] * 9)
    loop = batches(1, prefetch=2)
    for used in range(2):
        next(loop)
        wait_for_counts(address, acknowledged=used, leased=3)


def test_leaving_early_offers_all_again_and_only_the_batch_in_use_costs_an_attempt(address, partition, batches):
    put_lengths(partition, [1] * 5)
    for batch in batches(1, max_attempts=1):
        if batch.keys == ["k1"]:
            wait_for_counts(address, acknowledged=1, leased=3)
            break
    assert sorted(flatten(drain(partition, 1))) == ["k2", "k3", "k4"]
    assert [row.key for row in partition.list_set_aside("task")] == ["k1"]


def test_leaving_early_ends_the_takes_that_wait(address, partition, batches):
    put_lengths(partition, [1])
    for _ in batches(1):
        wait_for_takes(address, 2)
        break
    wait_for_takes(address, 0)
    assert drain(partition, 1) == [["k0"]]


def test_time_spent_on_a_batch_does_not_count_towards_the_timeout(address, partition, batches):
    put_lengths(partition, [1])
    loop = batches(1, timeout=0.05)
    next(loop)
    wait_for_takes(address, 0)
    put_lengths(partition, [1, 1])
    assert next(loop).keys == ["k1"]


def test_a_timeout_explains_and_the_loop_can_go_on(partition, batches):
    put_lengths(partition, [1])
    partition.put(keys=["k1"])
    loop = batches(1, timeout=0.05)
    next(loop)
    with pytest.raises(headrace.DeadlineError, match=r'0\.05 s.*1 lack field "ids"'):
        next(loop)
    put_lengths(partition, [1, 1])
    assert next(loop).keys == ["k1"]


def test_datasets_of_one_task_share_the_rows_and_all_end(partition, batches):
    consumers = [in_background(lambda: [batch.keys for batch in batches(3, timeout=PATIENCE)]) for _ in range(3)]
    put_lengths(partition, [1] * 100)
    partition.seal()
    assert sorted(flatten(flatten(consumer.result(PATIENCE) for consumer in consumers))) == sorted(numbered(100))


def test_replicas_see_the_same_batches_in_the_same_order(partition, batches):
    def consume(replica):
        return [batch.keys for batch in batches(2, replica=replica, replicas=2, prefetch=1 + 3 * replica, uses=2)]

    consumers = [in_background(consume, replica) for replica in (0, 1)]
    put_lengths(partition, [1] * 41)
    partition.seal()
    first, second = (consumer.result(PATIENCE) for consumer in consumers)
    assert (first, sorted(flatten(first))) == (second, sorted(numbered(41) * 2))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_loader_workers_are_refused(partition):
    dataset = StreamDataset(partition, "task", [], 1)
    with pytest.raises(headrace.InvalidInputError, match="num_workers=0") as refusal:
        list(DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context="fork"))
    # Left to the garbage collector, the loader takes seconds to stop its worker.
    traceback.clear_frames(refusal.tb)
    with pytest.raises(headrace.InvalidInputError, match="num_workers=0"):
        pickle.dumps(dataset)


@pytest.mark.parametrize("options", [{"prefetch": -1}, {"prefetch": 1.5}, {"group_size": 0}, {"timeout": "long"}])
def test_bad_options_fail_when_it_is_made(partition, options):
    with pytest.raises(headrace.InvalidInputError, match=next(iter(options))):
        StreamDataset(partition, "task", [], 1, **options)


def test_the_lease_of_a_prefetched_batch_is_already_running(partition, batches):
    put_lengths(partition, [1, 1])
    loop = batches(1, prefetch=1, lease=0.01, max_attempts=1)
    next(loop)
    assert wait_until(lambda: partition.list_set_aside("task")[1:])[0].key == "k1"


def test_a_lost_connection_costs_prefetched_batches_an_attempt_too(address, partition):
    put_lengths(partition, [1] * 4)
    with headrace.connect(address) as other:
        loop = iter(StreamDataset(other.partition("train"), "task", ["ids"], 1, prefetch=2, max_attempts=1))
        next(loop)
        wait_for_counts(address, acknowledged=0, leased=3)
    assert drain(partition, 4) == [["k3"]]


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_loader_that_would_gather_batches_is_refused_before_any_is_taken(partition, batch_size):
    partition.put(keys=["a", "b"])
    with pytest.raises(headrace.InvalidInputError, match="batch_size=None"):
        list(DataLoader(StreamDataset(partition, "task", [], 1, timeout=0), batch_size=batch_size))
    assert partition.take("task", [], 2, timeout=0).keys == ["a", "b"]
