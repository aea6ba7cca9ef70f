"""Fairness among takes that wait, and takes that stop waiting."""

import asyncio

import pytest

from support.deployments import wait_for_takes
from support.rows import assert_nothing_offered, numbered, take_keys
from support.waiting import PATIENCE, in_background


def queue_up(address, train, sizes, **options):
    waiting = []
    for rows in sizes:
        waiting.append(in_background(take_keys, train, rows, **options))
        wait_for_takes(address, len(waiting))
    return waiting


def test_takes_are_served_in_turn_so_small_ones_do_not_starve_a_large_one(address, train):
    waiting = queue_up(address, train, [3, 1, 2])
    for key in numbered(6):
        train.put(keys=[key])
    assert [take.result(PATIENCE) for take in waiting] == [["k0", "k1", "k2"], ["k3"], ["k4", "k5"]]


def test_a_waiter_holds_up_neither_other_tasks_nor_other_filters(address, train):
    [waiting] = queue_up(address, train, [3])
    train.put(keys=["a", "b"], tags=[{"v": 0}, {"v": 1}])
    assert_nothing_offered(train)
    assert take_keys(train, 1, task="other") == ["a"]
    assert take_keys(train, 1, where={"v": 1}) == ["b"]
    train.put(keys=["c", "d"])
    assert waiting.result(PATIENCE) == ["a", "c", "d"]


def test_the_next_in_line_is_served_when_the_first_gives_up(address, partition):
    async def main():
        takes = []
        for rows in (2, 1):
            takes.append(asyncio.create_task(partition.take_async("task", [], rows, timeout=PATIENCE)))
            await asyncio.to_thread(wait_for_takes, address, len(takes))
        await partition.put_async(keys=["a"])
        takes[0].cancel()
        assert (await takes[1]).keys == ["a"]

    asyncio.run(main())


@pytest.mark.parametrize("seat", [{}, {"rank": 0, "ranks": 1}], ids=["alone", "as a rank"])
def test_a_take_cancelled_as_its_rows_arrive_costs_no_attempt(partition, seat):
    async def main():
        for key in numbered(50):
            taking = asyncio.create_task(partition.take_async("task", ["x"], 1, max_attempts=1, **seat))
            await asyncio.sleep(0)
            partition.put({"x": [key]}, [key])
            assert taking.cancel()
            await asyncio.wait([taking])
            assert take_keys(partition, 1, ["x"], **seat) == [key]

    asyncio.run(main())
    assert partition.list_set_aside("task") == []
