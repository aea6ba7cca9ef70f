"""The end of a stream."""

import pytest

import headrace
from support.deployments import status, wait_for_takes
from support.rows import assert_nothing_offered, drain, numbered, put_tagged, take_keys
from support.waiting import PATIENCE, in_background


def test_a_consumer_that_starts_first_waits_and_ends_only_at_the_seal(processes, address, partition):
    def consume():
        return [batch.data["x"] for batch in headrace.connect(address).partition("train").stream("task", ["x"], 2)]

    consumer = processes.call(consume)
    wait_for_takes(address, 1)
    partition.put({"x": list(range(5))})
    partition.seal()
    assert consumer.hear() == [[0, 1], [2, 3], [4]]


def test_nothing_yet_differs_from_sealed_and_drained(address, train):
    assert_nothing_offered(train)
    train.put(keys=["a"])
    assert take_keys(train, 1) == ["a"]
    assert_nothing_offered(train)
    train.seal()
    with pytest.raises(headrace.DrainedError, match=r'"train" is sealed.*"task"'):
        train.take("task", [], 1)
    assert status(address)["partitions"]["train"]["sealed"] is True


def test_sealing_a_partition_that_never_had_rows_ends_all_who_wait(address, train):
    waiting = [in_background(list, train.stream("task", ["x"], 1, timeout=PATIENCE)) for _ in range(3)]
    wait_for_takes(address, 3)
    train.seal()
    assert [stream.result(PATIENCE) for stream in waiting] == [[], [], []]


@pytest.mark.parametrize("keys", [None, ["a", "new"]])
def test_a_put_that_would_add_a_row_changes_nothing(train, keys):
    train.put({"x": [1]}, ["a"])
    train.seal()
    with pytest.raises(headrace.InvalidInputError, match="sealed"):
        train.put({"x": [2, 3]}, keys)
    assert (train.get(["a"]), drain(train, 2)) == ({"x": [1]}, [["a"]])


def test_later_stages_add_their_columns_after_the_seal(train):
    train.put({"x": [1, 2, 3]}, numbered(3))
    train.seal()
    updating = in_background(drain, train, 2, ["x", "y"], "update")
    for batch in train.stream("score", ["x"], 1):
        batch.put({"y": batch.data["x"]})
    assert updating.result(PATIENCE) == [["k0", "k1"], ["k2"]]


def test_a_row_that_lacks_a_field_holds_the_stream_open_until_it_is_cleared(train):
    train.put(keys=["a", "b"])
    train.put({"x": [1]}, ["a"])
    train.seal()
    assert_nothing_offered(train, ["x"], rows=2)
    train.clear(["b"])
    assert drain(train, 2, ["x"]) == [["a"]]


def test_rows_that_the_filter_passes_over_do_not_hold_it_open_even_if_they_would_pass_later(train):
    put_tagged(train, [{"status": "done"}, {"status": "running"}])
    train.put({"x": [1]}, ["k0"])
    assert drain(train, 2, ["x"], where={"status": "done"}) == [["k0"]]


def test_a_group_that_can_never_be_whole_does_not_hold_it_open(train):
    train.put(keys=["a", "b", "lone"], groups=["p", "p", "q"])
    train.put({"x": [1, 2]}, ["a", "b"])
    assert drain(train, 4, ["x"], group_size=2) == [["a", "b"]]


@pytest.mark.parametrize(("ending", "rest"), [("acknowledge", []), ("release", [["a"]])])
def test_a_batch_that_another_consumer_holds_keeps_it_open(address, train, ending, rest):
    train.put(keys=["a"])
    held = train.take("task", [], 1)
    waiting = in_background(drain, train, 1)
    wait_for_takes(address, 1)
    getattr(held, ending)()
    assert waiting.result(PATIENCE) == rest


def test_a_removed_partition_starts_unsealed(train):
    train.seal()
    train.remove()
    train.put(keys=["a"])
    assert_nothing_offered(train, rows=2)
