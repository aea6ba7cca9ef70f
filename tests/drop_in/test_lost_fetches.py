"""Fetches that are cancelled, or come too late, lose no rows and mix up none."""

import asyncio
import threading

import pytest

import transfer_queue as tq
from support.batches import batch
from support.deployments import wait_for_takes
from support.waiting import PATIENCE, wait_until


def request(rank=None):
    config = None if rank is None else {"dp_rank": rank, "batch_index": 0, "task_name": "task", "partition_id": "train"}
    return ["x"], 2, "train", "fetch", "task", config


def test_rows_that_arrive_for_a_cancelled_fetch_are_offered_again(start):
    client = start()
    client.put(batch(x=[0, 1]), partition_id="train")

    async def cancel_after_the_answer():
        fetch = asyncio.ensure_future(client.async_get_meta(*request()))
        await asyncio.sleep(0)
        # This blocks the loop, so the answer is not collected.
        wait_until(lambda: client.check_consumption_status("task", "train"))
        fetch.cancel()
        await asyncio.wait([fetch])

    asyncio.run(cancel_after_the_answer())
    assert client.get_meta(*request()).global_indexes == [0, 1]
    assert client.check_consumption_status("task", "train")


def test_what_a_users_sampler_has_cached_for_a_cancelled_fetch_goes_to_no_other_rank(server, start):
    asked, cancelled = threading.Event(), threading.Event()

    class Slow(tq.RankAwareSampler):
        def sample(self, *arguments, **keywords):
            asked.set()
            cancelled.wait(PATIENCE)
            return super().sample(*arguments, **keywords)

    client = start(sampler=Slow)
    client.put(batch(x=[0, 1, 2, 3]), partition_id="train")

    async def cancel_while_it_samples():
        fetch = asyncio.ensure_future(client.async_get_meta(*request(0)))
        await asyncio.to_thread(asked.wait, PATIENCE)
        fetch.cancel()
        await asyncio.wait([fetch])

    asyncio.run(cancel_while_it_samples())
    # The withdrawal is sent in the background.
    wait_for_takes(server.address, 0)
    cancelled.set()
    assert [client.get_meta(*request(rank)).global_indexes for rank in (1, 0)] == [[2, 3], [0, 1]]


def test_a_process_that_comes_after_its_batch_was_cleared_is_told_so(start):
    client = start(sampler="RankAwareSampler")
    client.put(batch(x=[0, 1, 2, 3]), partition_id="train")
    client.clear_samples(client.get_meta(*request(0)))
    with pytest.raises(tq.StorageKeyNotFoundError, match="batch_index have been cleared"):
        client.get_meta(*request(0))


def test_the_rest_of_a_promised_share_is_offered_again_when_a_row_is_cleared(start):
    client = start(sampler=tq.SeqlenBalancedSampler(1, 2))
    rows = client.put(batch(x=[0, 1, 2, 3]), partition_id="train")
    cleared, rest = sorted({0, 1, 2, 3} - set(client.get_meta(*request(0)).global_indexes))
    client.clear_samples(rows[cleared])
    with pytest.raises(tq.StorageKeyNotFoundError):
        client.get_meta(*request(1))
    client.put(batch(x=[4]), partition_id="train")
    shares = [
        client.get_meta(["x"], 1, "train", "fetch", "task", {"dp_rank": rank, "batch_index": 1}) for rank in (0, 1)
    ]
    assert sorted(share.global_indexes[0] for share in shares) == [rest, 4]
