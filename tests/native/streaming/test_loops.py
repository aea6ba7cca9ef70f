"""What becomes of the batch in hand, however a loop over a stream goes on or ends."""

import asyncio
import contextlib
import random
import sys
import time

import pytest

import headrace
from support.deployments import wait_for_takes
from support.rows import assert_nothing_offered, drain, flatten, numbered, take_keys
from support.waiting import PATIENCE, in_background


@pytest.fixture(autouse=True)
def three_rows(partition):
    partition.put({"x": [0, 1, 2]}, numbered(3))


def test_a_batch_is_acknowledged_when_the_next_is_asked_for(train):
    train.set_lifetime(tasks=["task"])
    train.seal()
    assert [len(train.list()) for _ in train.stream("task", ["x"], 1)] == [3, 2, 1]
    assert train.list() == {}


def test_break_offers_the_batch_again_at_once(partition):
    stream = partition.stream("task", ["x"], 1)
    for batch in stream:
        if batch.keys == ["k1"]:
            break
    assert partition.take("task", [], 2, timeout=0).keys == ["k1", "k2"]


def test_leaving_async_for_offers_the_batch_again_without_a_turn_of_the_event_loop(partition):
    async def main():
        stream = partition.stream_async("task", ["x"], 1)
        async for batch in stream:
            if batch.keys == ["k1"]:
                break
        assert partition.take("task", [], 2, timeout=0).keys == ["k1", "k2"]

    asyncio.run(main())


def test_a_second_loop_over_a_stream_gets_the_batch_on_which_the_first_failed(partition):
    stream = partition.stream("task", ["x"], 1)
    with pytest.raises(ZeroDivisionError):
        [1 / batch.data["x"][0] for batch in stream]
    partition.seal()
    assert [batch.keys for batch in stream] == [["k0"], ["k1"], ["k2"]]


def test_a_task_that_is_cancelled_in_the_body_offers_its_batch_again(partition):
    async def consume(working):
        async for _ in partition.stream_async("task", ["x"], 3):
            working.set()
            await asyncio.Future()

    async def main():
        working = asyncio.Event()
        consumer = asyncio.create_task(consume(working))
        await working.wait()
        consumer.cancel()
        await asyncio.wait([consumer])
        assert partition.take("task", [], 3, timeout=0).keys == numbered(3)

    asyncio.run(main())


def test_a_stream_that_timed_out_is_not_taken_for_drained(train):
    stream = train.stream("task", [], 4, timeout=0)
    for _ in range(2):
        with pytest.raises(headrace.DeadlineError):
            next(stream)
    train.put(keys=["k3"])
    assert next(stream).keys == numbered(4)


def test_a_stream_outlives_a_cancelled_wait(partition):
    async def main():
        stream = partition.stream_async("task", [], 4)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(anext(stream), 0.01)
        await partition.put_async(keys=["k3"])
        assert (await anext(stream)).keys == numbered(4)

    asyncio.run(main())


def test_a_loop_goes_on_from_where_next_left_off(partition):
    partition.seal()
    stream = partition.stream("task", [], 1)
    assert [next(stream).keys] + [batch.keys for batch in stream] == [["k0"], ["k1"], ["k2"]]
    assert drain(partition, 1) == []


def test_closing_a_stream_ends_its_loops_and_offers_their_batches_again(partition):
    with contextlib.closing(partition.stream("task", [], 1)) as stream:
        loop = iter(stream)
        held = [next(loop), next(stream)]
        assert_nothing_offered(partition, rows=2)
    assert (list(loop), list(stream), len(held)) == ([], [], 2)
    assert take_keys(partition, 3) == numbered(3)


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "async"])
def test_closing_a_stream_ends_its_wait_and_fails_no_later_row(address, partition, prefetch, is_async):
    async def consume():
        return [batch.keys async for batch in stream]

    stream = partition.stream("task", ["y"], 1, prefetch=prefetch, max_attempts=1)
    seen = in_background(lambda: asyncio.run(consume()) if is_async else [batch.keys for batch in stream])
    wait_for_takes(address, 1)
    stream.close()
    assert seen.result(PATIENCE) == []
    partition.put({"y": [1]}, ["later"])
    assert take_keys(partition, 1, ["y"]) == ["later"]


@pytest.mark.parametrize("acknowledges", [True, False])
def test_a_stream_can_be_closed_at_any_line_of_its_loop(partition, request, acknowledges):
    def consume(stream):
        for batch in stream:
            seen.extend(batch.keys)
            if not acknowledges:
                batch.acknowledge()

    interval, dice = sys.getswitchinterval(), random.Random(0)
    request.addfinalizer(lambda: sys.setswitchinterval(interval))
    sys.setswitchinterval(1e-6)
    partition.put(keys=numbered(50))
    for task in numbered(60):
        stream, seen = partition.stream(task, [], 1, prefetch=32, max_attempts=1, acknowledge=acknowledges), []
        consuming = in_background(consume, stream)
        time.sleep(dice.random() / 1000)
        stream.close()
        consuming.result(PATIENCE)
        assert {row.key for row in partition.list_set_aside(task)} <= set(seen[-1:])


def test_loops_may_begin_while_their_stream_is_being_closed(partition):
    def begin_loop(*_):
        """As another thread might, between any two lines."""
        if len(loops) < 50:
            loops.append(iter(stream))
        return begin_loop

    partition.put(keys=["a"])
    stream, loops, tracer = partition.stream("task", [], 1), [], sys.gettrace()
    sys.settrace(begin_loop)
    try:
        stream.close()
    finally:
        sys.settrace(tracer)
    assert [list(loop) for loop in loops] == [[]] * 50


def test_tasks_that_share_a_stream_each_acknowledge_their_own_batches(partition):
    async def consume(stream):
        seen = []
        async for batch in stream:
            await asyncio.sleep(0)
            assert batch.keys[0] in await partition.list_async()
            seen += batch.keys
        return seen

    async def main():
        async with contextlib.aclosing(partition.stream_async("task", [], 1)) as stream:
            return await asyncio.gather(consume(stream), consume(stream))

    partition.set_lifetime(tasks=["task"])
    partition.seal()
    assert sorted(flatten(asyncio.run(main()))) == numbered(3)
    assert partition.list() == {}


def test_a_batch_that_the_body_released_is_not_acknowledged(train):
    stream = train.stream("task", [], 1)
    next(stream).release()
    assert next(stream).keys == ["k0"]


def test_fields_may_be_an_iterator(train):
    train.seal()
    assert [batch.data for batch in train.stream("task", iter(["x"]), 2)] == [{"x": [0, 1]}, {"x": [2]}]
