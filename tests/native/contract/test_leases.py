import pytest

import headrace
from support.rows import assert_nothing_offered, take_keys


@pytest.fixture(autouse=True)
def two_rows(partition):
    partition.put({"x": [1, 2]}, ["a", "b"])


def test_held_rows_are_offered_only_once_they_are_released(partition):
    batch = partition.take("task", ["x"], 2)
    assert_nothing_offered(partition)
    batch.release()
    assert take_keys(partition, 2) == ["a", "b"]


def test_an_exception_gives_the_rows_back(partition):
    with pytest.raises(ZeroDivisionError), partition.take("task", ["x"], 1):
        raise ZeroDivisionError
    assert take_keys(partition, 2) == ["a", "b"]


def test_a_dropped_batch_gives_the_rows_back(partition):
    partition.take("task", ["x"], 2)
    assert take_keys(partition, 2) == ["a", "b"]


def test_a_closed_client_gives_the_rows_back_and_cannot_acknowledge(address, partition):
    with headrace.connect(address) as other:
        batch = other.partition("train").take("task", ["x"], 2)
    assert take_keys(partition, 2) == ["a", "b"]
    with pytest.raises(headrace.UnavailableError, match="acknowledge"):
        batch.acknowledge()


def test_acknowledged_rows_stay_done_and_stay_stored(partition):
    with partition.take("task", ["x"], 2) as batch:
        batch.acknowledge()
        batch.release()
    assert_nothing_offered(partition)
    assert partition.get(["a", "b"]) == {"x": [1, 2]}


def test_a_released_batch_does_not_acknowledge_for_the_next_holder(partition):
    with partition.take("task", ["x"], 2) as first:
        first.release()
        second = partition.take("task", ["x"], 2)
    second.release()
    assert take_keys(partition, 2) == ["a", "b"]


def test_a_row_cleared_while_held_is_not_offered_again(partition):
    batch = partition.take("task", ["x"], 2)
    partition.clear(["a"])
    batch.release()
    assert take_keys(partition, 1) == ["b"]
    assert_nothing_offered(partition)
