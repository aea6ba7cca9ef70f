"""A take that times out says what was missing."""

import pytest

import headrace
from support.deployments import wait_for_takes
from support.rows import numbered, put_lengths, put_tagged, take_keys
from support.waiting import PATIENCE, in_background


def assert_explains(train, causes, fields=(), rows=4, **options):
    with pytest.raises(headrace.DeadlineError) as raised:
        next(train.stream("task", fields, rows, timeout=0.01, **options))
    assert isinstance(raised.value, TimeoutError)
    assert [cause for cause in causes if cause not in str(raised.value)] == [], raised.value


def test_an_empty_partition(train):
    assert_explains(train, ['task "task" waited 0.01 s for 4 rows of partition "train"', "nothing has been put"])


def test_missing_fields(train):
    train.put({"ids": [1, 2, 3]}, numbered(3))
    train.put({"reward": [1]}, ["k0"])
    causes = ["0 of its 3 rows are ready", '2 lack field "reward"', '3 lack field "rewrad"']
    assert_explains(train, causes, ["ids", "reward", "rewrad"])


def test_a_rollout_that_never_arrives_and_one_that_is_never_scored(train):
    train.put(keys=numbered(7), groups=["lost"] * 3 + [42] * 4)
    train.put({"reward": [0.0] * 5}, numbered(5))
    causes = ["2 groups are incomplete", '"lost" has 3 of 4', "42 has 2 of 4", '2 lack field "reward"']
    assert_explains(train, causes, ["reward"], group_size=4)


def test_a_group_of_which_no_row_is_ready(train):
    train.put(keys=numbered(4), groups=["unscored"] * 4)
    assert_explains(train, ['"unscored" has 0 of 4', '4 lack field "reward"'], ["reward"], group_size=4)


def test_rows_without_a_group(train):
    train.put(keys=numbered(5))
    assert_explains(train, ["5 have no group"], group_size=4)


def test_rows_that_the_filter_passed_over(train):
    put_tagged(train, [{"version": version} for version in range(9)])
    assert_explains(train, ["the filter passed over 7"], where={"version": {">=": 7}})


def test_rows_that_the_task_has_had(train):
    train.put(keys=numbered(9))
    take_keys(train, 2)
    train.take("task", [], 3, max_attempts=1).release()
    with in_background(train.take, "task", [], 4).result(PATIENCE):
        train.seal()
        assert_explains(train, ["2 were consumed", "3 were set aside", "4 are held", "it is sealed"])


def test_a_budget_for_several_ranks(train):
    put_lengths(train, [3])
    assert_explains(train, ["2 times 100 tokens"], ["ids"], None, max_tokens=100, rank=0, ranks=2)


def test_takes_that_are_ahead(address, train):
    waiting = in_background(take_keys, train, 5)
    wait_for_takes(address, 1)
    train.put(keys=numbered(4))
    assert_explains(train, ["4 of its 4 rows are ready", "ahead of this one"])
    train.put(keys=["last"])
    waiting.result(PATIENCE)


def test_the_message_stays_short_however_many_groups_are_incomplete(train):
    train.put(keys=numbered(1000), groups=range(1000))
    with pytest.raises(headrace.DeadlineError, match="1000 groups are incomplete") as raised:
        train.take("task", [], 2, group_size=2, timeout=0)
    assert len(str(raised.value)) < 500
