import pytest
import torch

import headrace
from support.equality import assert_identical
from support.rows import assert_nothing_offered, numbered, take_keys


def test_rows_come_back_in_the_order_asked_for(partition):
    ids = torch.arange(12).view(3, 4)
    partition.put({"ids": ids, "text": ["x", "y", "z"]}, ["a", "b", "c"])
    assert_identical(partition.get(["c", "a", "c"]), {"ids": ids[[2, 0, 2]], "text": ["z", "x", "z"]})


def test_rows_of_many_puts_are_read_together(partition):
    ids = torch.arange(9 * 50_000).view(9, -1)
    for row, key in enumerate(numbered(9)):
        partition.put({"ids": ids[row : row + 1]}, [key])
    assert_identical(partition.get(reversed(numbered(9))), {"ids": ids.flip(0)})


def test_thousands_of_rows_are_read_in_any_order(partition):
    keys = numbered(5000)
    partition.put({"text": keys}, keys)
    shuffled = sorted(keys, key=lambda key: key[::-1])
    assert partition.get(shuffled) == {"text": shuffled}


def test_a_get_reads_the_named_fields_or_else_the_common_ones(partition):
    partition.put({"x": [1, 2], "y": [3, 4]}, ["a", "b"])
    partition.put({"z": [5]}, ["a"])
    assert partition.get(["a", "b"], ["y"]) == {"y": [3, 4]}
    assert partition.get(["a", "b"], []) == {}
    assert partition.get(["a", "b"]) == {"x": [1, 2], "y": [3, 4]}
    assert partition.get(["a"]) == {"x": [1], "y": [3], "z": [5]}


def test_a_get_of_no_keys_gives_empty_columns(partition):
    partition.put({"x": [1]}, ["a"])
    assert partition.get([], ["x"]) == {"x": []}


def test_a_missing_key_is_named(partition):
    partition.put({"x": [1, 2]}, ["a", "b"])
    with pytest.raises(headrace.NotFoundError, match='"missing"'):
        partition.get(["a", "missing", "b"])


def test_a_missing_field_is_named_with_the_row_that_lacks_it(partition):
    partition.put({"x": [1]}, ["a"])
    partition.put({"y": [2]}, ["b"])
    with pytest.raises(headrace.NotFoundError, match='"b" has no field "x"'):
        partition.get(["a", "b"], ["x"])


def test_a_put_replaces_only_its_own_cells(partition):
    partition.put({"x": [1, 2], "y": [3, 4]}, ["a", "b"])
    partition.put({"x": ["new", "newer"]}, ["c", "b"])
    assert partition.get(["a", "b"]) == {"x": [1, "newer"], "y": [3, 4]}
    assert list(partition.list()) == ["a", "b", "c"]


def test_keys_alone_make_rows(partition):
    partition.put(keys=["a", ""])
    assert partition.list() == {"a": {}, "": {}}
    assert partition.get(["a", ""]) == {}


def test_rows_without_keys_are_taken_but_not_listed(partition):
    partition.put({"x": [1, 2]})
    assert partition.list() == {}
    assert take_keys(partition, 2) == [None, None]


def test_a_clear_ignores_unknown_keys_and_spares_other_rows(partition):
    partition.put({"x": [1, 2, 3]}, ["a", "b", "c"])
    partition.clear(["b", "unknown", "b"])
    assert partition.get(partition.list()) == {"x": [1, 3]}
    with pytest.raises(headrace.NotFoundError):
        partition.get(["b"])


def test_a_cleared_key_starts_afresh(partition):
    partition.put({"x": [1]}, ["a"], tags=[{"old": True}])
    take_keys(partition, 1)
    partition.clear(["a"])
    partition.put({"y": [2]}, ["a"])
    assert (partition.list(), partition.get(["a"]), take_keys(partition, 1)) == ({"a": {}}, {"y": [2]}, ["a"])


def test_a_removed_partition_is_empty_until_the_next_put(partition):
    partition.put({"x": [1]}, ["a"])
    partition.remove()
    partition.remove()
    partition.clear(["a"])
    assert partition.list() == {}
    assert_nothing_offered(partition)
    with pytest.raises(headrace.NotFoundError):
        partition.get(["a"])
    partition.put({"y": [2]}, ["a"])
    assert partition.get(["a"]) == {"y": [2]}


def test_partitions_are_independent(client, partition):
    other = client.partition("other")
    partition.put({"x": [1]}, ["a"])
    other.put({"x": [2]}, ["a"])
    assert other.get(["a"]) == {"x": [2]}
    other.remove()
    assert partition.get(["a"]) == {"x": [1]}


def test_rows_outlive_the_client_that_put_them(address, partition):
    with headrace.connect(address) as writer:
        writer.partition("train").put({"x": [1]}, ["a"])
    with pytest.raises(headrace.UnavailableError, match="closed"):
        writer.partition("train").list()
    assert partition.get(["a"]) == {"x": [1]}
