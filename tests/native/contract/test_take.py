import pytest

import headrace
from support.deployments import wait_for_takes
from support.rows import assert_nothing_offered, numbered, take_keys
from support.waiting import PATIENCE, in_background, in_threads


def test_a_batch_has_the_oldest_ready_rows(partition):
    partition.put({"x": [1, 2, 3, 4]}, ["a", "b", "c", "d"], tags=[{"n": n} for n in range(4)])
    partition.put({"y": [40, 30, 10]}, ["d", "c", "a"])
    with partition.take("task", ["x", "y"], 2) as batch:
        assert (len(batch), batch.keys, batch.tags) == (2, ["a", "c"], [{"n": 0}, {"n": 2}])
        assert batch.data == {"x": [1, 3], "y": [10, 30]}


def test_each_task_gets_each_row_once(partition):
    partition.put({"x": [1, 2]}, ["a", "b"])
    assert take_keys(partition, 2, task="first") == take_keys(partition, 2, task="second") == ["a", "b"]
    partition.put({"x": [3, 4]}, ["a", "b"])
    assert_nothing_offered(partition, task="first")


def test_competing_consumers_share_the_rows(partition):
    partition.put({"x": numbered(200)}, numbered(200))
    shares = in_threads(4, lambda _: [key for _ in range(10) for key in take_keys(partition, 5, ["x"])])
    assert sorted(key for share in shares for key in share) == sorted(numbered(200))


def test_a_take_that_times_out_says_what_is_missing_and_takes_nothing(partition):
    partition.put({"x": [1, 2]}, ["a", "b"])
    partition.put({"reward": [1.0]}, ["a"])
    with pytest.raises(headrace.DeadlineError, match=r'"task".*2 rows.*"train".*"reward"'):
        partition.take("task", ["x", "reward"], 2, timeout=0.01)
    assert take_keys(partition, 2) == ["a", "b"]


def test_a_waiting_take_wakes_on_its_last_cell_and_holds_up_nobody(address, partition):
    taking = in_background(take_keys, partition, 2, ["x", "y"])
    wait_for_takes(address, 1)
    partition.put({"x": [1, 2]}, ["a", "b"])
    partition.put({"y": [3]}, ["a"])
    assert partition.get(["a"]) == {"x": [1], "y": [3]}
    assert take_keys(partition, 2, ["x"], task="other") == ["a", "b"]
    assert not taking.done()
    partition.put({"y": [4]}, ["b"])
    assert taking.result(PATIENCE) == ["a", "b"]


def test_a_batch_writes_to_its_own_rows(partition):
    partition.put({"x": [1, 2, 3]})
    with partition.take("score", ["x"], 2) as batch:
        batch.put({"y": [10, 20]}, tags=[{"n": 1}, {"n": 2}])
    with partition.take("update", ["x", "y"], 2) as batch:
        assert (batch.data, batch.tags) == ({"x": [1, 2], "y": [10, 20]}, [{"n": 1}, {"n": 2}])


def test_a_batch_clears_its_rows_for_all_tasks(partition):
    partition.put({"x": [1, 2, 3]}, ["a", "b", "c"])
    with partition.take("task", ["x"], 2) as batch:
        batch.clear()
    assert list(partition.list()) == take_keys(partition, 1, task="other") == ["c"]


@pytest.mark.parametrize("discard", [lambda it: it.clear(["a"]), lambda it: it.remove()], ids=["clear", "remove"])
def test_a_batch_cannot_touch_the_row_that_took_its_key(partition, discard):
    partition.put({"x": ["old"]}, ["a"])
    with partition.take("task", ["x"], 1) as stale:
        discard(partition)
        partition.put({"x": ["new"]}, ["a"])
        with pytest.raises(headrace.NotFoundError):
            stale.put({"x": ["stale"]})
        stale.clear()
    assert (partition.get(["a"]), take_keys(partition, 1)) == ({"x": ["new"]}, ["a"])
