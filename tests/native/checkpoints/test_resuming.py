"""A run that resumes from a checkpoint, saved in its loop, trains on what the uninterrupted run does."""

import asyncio
import signal

import pytest
from torch.utils.data import DataLoader

import headrace
from headrace.torch import StreamDataset
from support.deployments import MIB, status
from support.rows import drain, flatten, numbered
from support.waiting import PATIENCE, in_background, wait_until

ORDERS = {
    "oldest first": {},
    "seeded": {"seed": 7},
    "weighted": {"seed": 7, "weight_by": "weight"},
    "reused": {"seed": 7, "uses": 2},
    "groups": {"seed": 7, "group_size": 2},
    "filtered": {"seed": 7, "where": {"weight": {">": 1}}},
}


@pytest.fixture(autouse=True)
def sealed_rows(partition):
    partition.put(
        keys=numbered(24), tags=[{"weight": 1 + n % 5} for n in range(24)], groups=[n % 12 for n in range(24)]
    )
    partition.seal()


@pytest.fixture
def resume():
    """Gives the partition as a checkpoint has it, in another deployment."""
    with headrace.serve(16 * MIB) as server, headrace.connect(server.address) as client:
        yield lambda path: client.load_checkpoint(path) or client.partition("train")


# Which reused rows are back in time for a take that runs ahead is a race.
@pytest.mark.parametrize(("order", "prefetch"), [(it, n) for it in ORDERS for n in (0, 2) if (it, n) != ("reused", 2)])
def test_it_goes_on_with_the_next_batch(client, partition, resume, tmp_path, order, prefetch):
    run = []
    for batch in partition.stream("task", [], 2, prefetch=prefetch, timeout=PATIENCE, **ORDERS[order]):
        run.append(batch.keys)
        client.save_checkpoint(tmp_path / str(len(run)))
    for step in range(1, len(run) + 1):
        assert drain(resume(tmp_path / str(step)), 2, **ORDERS[order]) == run[step:]


def test_the_same_in_an_asynchronous_loop(client, partition, resume, path):
    async def train():
        async for batch in partition.stream_async("task", [], 2):
            await client.save_checkpoint_async(path)
            return batch.keys

    assert asyncio.run(train()) + flatten(drain(resume(path), 2)) == numbered(24)


def test_one_rank_saves_the_step_for_all(address, client, partition, resume, path):
    with headrace.connect(address) as peer:
        theirs = peer.partition("train").stream("task", [], 2, rank=1, ranks=2)
        for batch in partition.stream("task", [], 2, rank=0, ranks=2):
            done = batch.keys + in_background(next, theirs).result(PATIENCE).keys
            client.save_checkpoint(path)
            break
    train = resume(path)
    rest = [drain(train, 2, rank=rank, ranks=2) for rank in (0, 1)]
    assert [len(batches) for batches in rest] == [5, 5]
    assert sorted(done + flatten(flatten(rest))) == sorted(numbered(24))


def test_it_does_not_save_what_a_slower_rank_has_only_prefetched(address, client, partition, resume, path):
    with headrace.connect(address) as peer:
        slow = peer.partition("train").stream("task", [], 1, rank=1, ranks=2, prefetch=2)
        in_background(next, slow).result(PATIENCE)
        wait_until(lambda: status(address)["partitions"]["train"]["tasks"]["task"]["leased"] == 6)
        done = []
        for batch in partition.stream("task", [], 1, rank=0, ranks=2):
            done += batch.keys
            if len(done) == 3:
                client.save_checkpoint(path)
                break
    assert sorted(done + flatten(drain(resume(path), 2))) == sorted(numbered(24))


def test_the_running_deployment_still_offers_the_batch_again_if_the_loop_fails(client, partition, path):
    for _ in partition.stream("task", [], 2):
        client.save_checkpoint(path)
        break
    assert flatten(drain(partition, 2)) == numbered(24)


def test_a_save_before_the_work_can_have_the_batch_repeated(client, partition, resume, path):
    for _ in partition.stream("task", [], 2):
        client.save_checkpoint(path, repeat_batch=True)
        break
    assert flatten(drain(resume(path), 2)) == numbered(24)


def test_a_save_loses_no_batch_that_is_not_its_callers(client, partition, resume, path):
    def save_after_a_failed_loop():
        for _ in partition.stream("failed", [], 2):
            break
        client.save_checkpoint(path)

    for _ in partition.stream("of another thread", [], 2):
        in_background(save_after_a_failed_loop).result(PATIENCE)
        break
    train = resume(path)
    assert [flatten(drain(train, 2, task=task)) for task in ("failed", "of another thread")] == [numbered(24)] * 2


def test_a_save_through_another_client_counts_too(address, partition, resume, path):
    with headrace.connect(address) as other:
        for _ in partition.stream("task", [], 2):
            other.save_checkpoint(path)
            break
    assert flatten(drain(resume(path), 2)) == numbered(24)[2:]


def passed_on(batches):
    for batch in batches:  # noqa: UP028
        yield batch


WRAPPERS = {
    "iterator": lambda partition: iter(partition.stream("task", [], 2)),
    "enumerate": lambda partition: enumerate(partition.stream("task", [], 2)),
    "generator": lambda partition: passed_on(partition.stream("task", [], 2)),
    "loader": lambda partition: iter(DataLoader(StreamDataset(partition, "task", [], 2), batch_size=None)),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_through_a_wrapper_only_a_save_in_the_body_counts(client, partition, resume, tmp_path, wrapper):
    batches = WRAPPERS[wrapper](partition)
    for _ in batches:
        client.save_checkpoint(tmp_path / "in the body")
        try:
            raise MemoryError
        except MemoryError:
            client.save_checkpoint(tmp_path / "after a failure")
        break
    client.save_checkpoint(tmp_path / "after the loop")
    next(batches)
    client.save_checkpoint(tmp_path / "after next")
    rows_done = {"in the body": 2, "after a failure": 0, "after the loop": 0, "after next": 2}
    for name, count in rows_done.items():
        assert flatten(drain(resume(tmp_path / name), 2)) == numbered(24)[count:]


def test_an_asynchronous_save_that_may_not_be_in_the_body_loses_no_batch(client, partition, resume, tmp_path):
    async def train():
        async for _ in partition.stream_async("task", [], 2):
            try:
                raise MemoryError
            except MemoryError:
                await asyncio.to_thread(client.save_checkpoint, tmp_path / "on a thread")
                await asyncio.shield(client.save_checkpoint_async(tmp_path / "in a task"))
            break
        batches = aiter(partition.stream_async("task", [], 2))
        async for _ in batches:
            break
        await client.save_checkpoint_async(tmp_path / "after the loop")

    asyncio.run(train())
    for name in ("on a thread", "in a task", "after the loop"):
        assert flatten(drain(resume(tmp_path / name), 2)) == numbered(24)


@pytest.mark.parametrize("handler", ["forgets its arguments", "resets itself"])
def test_nor_does_one_in_a_signal_handler(client, partition, resume, path, handler):
    def handle(*arguments):
        if handler == "resets itself":
            signal.signal(signal.SIGUSR1, earlier)
        else:
            del arguments
        client.save_checkpoint(path)

    earlier = signal.signal(signal.SIGUSR1, handle)
    try:
        for _ in partition.stream("task", [], 2):
            signal.raise_signal(signal.SIGUSR1)
            break
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert flatten(drain(resume(path), 2)) == numbered(24)
