"""Deadlines on leases, and rows that keep failing."""

import pytest

import headrace
from support.child import say, wait_for_test
from support.deployments import status, wait_for_takes
from support.rows import assert_nothing_offered, drain, take_keys
from support.waiting import PATIENCE, in_background, wait_until


@pytest.fixture(autouse=True)
def two_rows(partition):
    partition.put({"x": [1, 2]}, ["a", "b"], tags=[{"n": 1}, {"n": 2}], groups=["p", 7])


def fail(train, rows=1, **options):
    with pytest.raises(ZeroDivisionError), train.take("task", ["x"], rows, timeout=PATIENCE, **options):
        raise ZeroDivisionError


def keys_set_aside(train):
    return [row.key for row in train.list_set_aside("task")]


def test_a_lease_that_runs_out_goes_to_the_next_consumer_and_the_late_acknowledgement_is_refused(train):
    late = train.take("task", ["x"], 2, lease=0.02)
    second = train.take("task", ["x"], 2, timeout=PATIENCE)
    with pytest.raises(headrace.DeadlineError, match=r"lease of 0\.02 s has run out"):
        late.acknowledge()
    second.release()
    assert take_keys(train, 2) == ["a", "b"]


def test_a_late_exit_is_refused_even_if_nobody_else_has_the_rows(train):
    with pytest.raises(headrace.DeadlineError, match="lease"), train.take("task", ["x"], 2, lease=0.01):
        train.take("task", ["x"], 2, timeout=PATIENCE).release()
    assert take_keys(train, 2) == ["a", "b"]


def test_a_stream_reports_a_lease_that_ran_out_and_can_go_on(train):
    stream = train.stream("task", ["x"], 2, lease=0.01)
    assert next(stream).keys == ["a", "b"]
    train.take("task", ["x"], 2, timeout=PATIENCE).release()
    with pytest.raises(headrace.DeadlineError, match="lease"):
        next(stream)
    assert next(stream).keys == ["a", "b"]


def test_an_acknowledgement_in_time_stands(train):
    assert take_keys(train, 2, lease=PATIENCE) == ["a", "b"]
    assert drain(train, 2) == []


def test_a_row_that_keeps_failing_is_set_aside_for_that_task_alone(address, train):
    fail(train, max_attempts=2)
    assert train.list_set_aside("task") == []
    fail(train, max_attempts=2)
    assert drain(train, 2) == [["b"]]
    assert train.list_set_aside("task") == [headrace.Row("a", "p", {"n": 1})]
    assert (train.list_set_aside("other"), drain(train, 2, task="other")) == ([], [["a", "b"]])
    assert status(address)["partitions"]["train"]["tasks"]["task"]["set_aside"] == 1


def test_a_retry_wakes_a_waiter_and_starts_the_count_afresh(address, train):
    for _ in range(2):
        fail(train, 2, max_attempts=2)
    waiting = in_background(fail, train, 2, max_attempts=2)
    wait_for_takes(address, 1)
    train.retry("task")
    waiting.result(PATIENCE)
    assert (take_keys(train, 2), train.list_set_aside("task")) == (["a", "b"], [])


def test_a_success_starts_the_count_afresh(train):
    for _ in range(3):
        fail(train, 2, max_attempts=2, uses=3)
        assert take_keys(train, 2, max_attempts=2, uses=3) == ["a", "b"]
    assert train.list_set_aside("task") == []


def test_without_a_limit_no_row_is_set_aside(train):
    for _ in range(20):
        fail(train)
    assert take_keys(train, 2) == ["a", "b"]


@pytest.mark.parametrize(
    "let_go",
    [
        lambda it: it.take("task", [], 1, max_attempts=1).release(),
        lambda it: it.take("task", [], 1, max_attempts=1).keys,
        lambda it: it.take("task", [], 1, max_attempts=1, lease=0.01),
        lambda it: next(it.stream("task", [], 1, max_attempts=1)),
    ],
    ids=["released", "dropped", "overdue", "left in a stream"],
)
def test_each_way_of_letting_go_is_an_attempt(partition, let_go):
    _kept = let_go(partition)
    assert wait_until(lambda: keys_set_aside(partition)) == ["a"]


def test_a_row_that_kills_its_consumers_is_set_aside(processes, address, partition):
    def consume():
        for batch in headrace.connect(address).partition("train").stream("task", ["x"], 1, max_attempts=2):
            say(batch.keys)
            wait_for_test()

    partition.clear(["b"])
    for _ in range(2):
        consumer = processes.call(consume)
        assert consumer.hear() == ["a"]
        consumer.crash()
    assert wait_until(lambda: keys_set_aside(partition)) == ["a"]
    assert_nothing_offered(partition)


def test_a_cleared_row_is_no_longer_listed_as_set_aside(train):
    fail(train, 2, max_attempts=1)
    train.clear(["a"])
    assert keys_set_aside(train) == ["b"]
