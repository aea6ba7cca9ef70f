"""A sealed stream ends once no row can come, and says which rows it has not had."""

import asyncio
import threading
import warnings

import pytest

import headrace
from support.rows import drain, flatten, numbered, put_tagged
from support.waiting import PATIENCE, in_threads


def run_stage(partition, task, needs, writes, fails_on=None):
    while True:
        try:
            batch = partition.take(task, [needs], 1, max_attempts=1, timeout=PATIENCE)
        except headrace.DrainedError:
            return
        if batch.keys == [fails_on]:
            batch.release()
        else:
            with batch:
                batch.put({writes: [0]})


@pytest.fixture
def five_rows(partition):
    partition.put({"x": [0] * 5}, numbered(5))
    partition.seal()


@pytest.mark.usefixtures("five_rows")
def test_a_row_that_an_earlier_stage_set_aside_holds_up_no_later_one(partition):
    run_stage(partition, "reward", "x", "reward", fails_on="k1")
    run_stage(partition, "advantage", "reward", "advantage")
    with pytest.warns(headrace.LeftoverWarning, match="1 lack a field, since an earlier task set them aside"):
        assert drain(partition, 3, ["advantage"]) == [["k0", "k2", "k3"], ["k4"]]

    partition.retry("reward")
    run_stage(partition, "reward", "x", "reward")
    run_stage(partition, "advantage", "reward", "advantage")
    assert drain(partition, 3, ["advantage"]) == [["k1"]]


@pytest.mark.usefixtures("five_rows")
@pytest.mark.parametrize("way", ["by key", "through another client", "after acknowledging"])
def test_the_earlier_stage_is_known_however_it_writes(address, partition, way):
    with headrace.connect(address) as other:
        writer = other.partition("train") if way == "through another client" else partition
        partition.take("reward", ["x"], 1, max_attempts=1).release()
        with partition.take("reward", ["x"], 4) as batch:
            if way == "after acknowledging":
                batch.acknowledge()
                batch.put({"reward": [0] * 4})
            else:
                writer.put({"reward": [0] * 4}, batch.keys)
    assert drain(partition, 3, ["reward"], "update") == [["k1", "k2", "k3"], ["k4"]]


def test_nor_do_rows_that_it_had_no_whole_group_for(partition):
    partition.put({"x": [0] * 6}, numbered(6), groups=list("aaaabb"))
    partition.seal()
    for batch in partition.stream("reward", ["x"], 4, group_size=4):
        batch.put({"reward": [0] * 4})
    assert drain(partition, 3, ["reward"], "update") == [["k0", "k1", "k2"], ["k3"]]


@pytest.mark.usefixtures("five_rows")
def test_a_row_that_an_unrelated_task_set_aside_is_still_awaited(partition):
    partition.take("audit", ["x"], 1, max_attempts=1).release()
    partition.put({"reward": [0] * 4}, numbered(5)[1:])
    stream = partition.stream("update", ["reward"], 3, timeout=0)
    assert [len(next(stream)), len(next(stream))] == [3, 1]
    with pytest.raises(headrace.DeadlineError, match='task "audit" has set 1 aside'):
        next(stream)
    partition.put({"reward": [0]}, ["k0"])
    assert [batch.keys for batch in stream] == [["k0"]]


def accumulate(partition, barrier):
    """Takes all that it can before it acknowledges any."""
    held = []
    with pytest.raises(headrace.DrainedError):  # noqa: PT012
        while True:
            held.append(partition.take("task", ["x"], 2, timeout=PATIENCE))
    barrier.wait(PATIENCE)
    for batch in held:
        batch.acknowledge()
    return [key for batch in held for key in batch.keys]


@pytest.mark.usefixtures("five_rows")
@pytest.mark.parametrize("consumers", [1, 2])
def test_consumers_that_hold_their_own_batches_reach_the_end(partition, consumers):
    barrier = threading.Barrier(consumers)
    assert sorted(flatten(in_threads(consumers, lambda _: accumulate(partition, barrier)))) == numbered(5)


@pytest.mark.usefixtures("five_rows")
def test_so_does_a_sole_rank_that_is_to_use_them_again(partition):
    options = {"rank": 0, "ranks": 1, "uses": 2, "timeout": 10}
    with partition.take("task", ["x"], 5, **options), pytest.raises(headrace.DrainedError, match="have uses left"):
        partition.take("task", ["x"], 5, **options)


@pytest.mark.usefixtures("five_rows")
def test_another_coroutines_batch_keeps_the_stream_open(partition):
    async def fail_late(has_taken):
        batch = await partition.take_async("task", ["x"], 5)
        has_taken.set()
        await asyncio.sleep(0.05)
        batch.release()

    async def consume(has_taken):
        await has_taken.wait()
        return [batch.keys async for batch in partition.stream_async("task", ["x"], 5, timeout=PATIENCE)]

    async def both():
        has_taken = asyncio.Event()
        return await asyncio.gather(fail_late(has_taken), consume(has_taken))

    assert asyncio.run(both())[1] == [numbered(5)]


@pytest.mark.usefixtures("five_rows")
def test_forgotten_groups_are_an_error(train):
    with pytest.raises(headrace.InvalidInputError, match=r"none of the 5 rows.*`groups`"):
        drain(train, 4, ["x"], group_size=4)


def test_the_end_counts_the_rows_that_are_left_by_cause(train):
    put_tagged(train, [{"ok": True}] * 3 + [{"ok": False}], groups=["p", "p", "q", "q"])
    train.put(keys=["loose"], tags=[{"ok": True}])
    options, causes = {"group_size": 2, "where": {"ok": True}}, "2 do not pass.*no group; 1 are in incomplete"
    with pytest.warns(headrace.LeftoverWarning, match=causes):
        assert drain(train, 2, **options) == [["k0", "k1"]]
    with pytest.raises(headrace.DrainedError, match=causes) as end:
        train.take("task", [], 2, **options)
    assert end.value.rows_left_over == 3


@pytest.mark.usefixtures("five_rows")
@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_stream_that_has_had_all_rows_says_nothing(train, prefetch):
    with warnings.catch_warnings():
        warnings.simplefilter("error", headrace.LeftoverWarning)
        assert len(flatten(drain(train, 2, ["x"], prefetch=prefetch, uses=2))) == 10
