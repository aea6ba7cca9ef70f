"""Each stated limit: the last value that passes, and the first that does not."""

import numpy
import pytest
import torch

import headrace
from support.deployments import MIB
from support.equality import assert_identical
from support.rows import assert_nothing_offered, numbered, take_keys


def refused(limit):
    return pytest.raises(headrace.InvalidInputError, match=rf"\b{limit}\b")


def test_key_bytes(partition):
    longest = "é" * 2048
    partition.put({"x": [1]}, [longest])
    for call in [lambda keys: partition.put({"x": [2, 3]}, keys), partition.get, partition.clear]:
        with pytest.raises(headrace.InvalidInputError, match=r"row 1 has 4097 bytes.*4096"):
            call([longest, longest + "x"])
    assert (partition.list(), partition.get([longest])) == ({longest: {}}, {"x": [1]})


def test_name_bytes(client):
    longest, too_long = "n" * 1024, "n" * 1025
    partition = client.partition(longest)
    partition.put({longest: [1]}, ["a"])
    for call in [
        lambda: client.partition(too_long),
        lambda: partition.put({too_long: [1]}, ["b"]),
        lambda: partition.get(["a"], [too_long]),
        lambda: partition.take(too_long, [], 1),
        lambda: partition.take("task", [too_long], 1),
    ]:
        with refused(1024):
            call()
    assert list(partition.list()) == take_keys(partition, 1, [longest], task=longest) == ["a"]


# A map's header, a name of one letter, and the header of a long byte string.
TAG_PAYLOAD_MAX = MIB - 1 - 2 - 5


def test_tag_bytes(partition):
    partition.put(keys=["a"], tags=[{"t": bytes(TAG_PAYLOAD_MAX)}])
    with refused(MIB):
        partition.put(keys=["b"], tags=[{"t": bytes(TAG_PAYLOAD_MAX + 1)}])
    assert partition.list() == {"a": {"t": bytes(TAG_PAYLOAD_MAX)}}


def test_tag_bytes_after_merging(partition):
    partition.put({"x": [1]}, ["a"], tags=[{"t": bytes(TAG_PAYLOAD_MAX)}])
    with refused(MIB):
        partition.put({"x": [2, 3]}, ["b", "a"], tags=[{}, {"u": 1}])
    assert (partition.list(), partition.get(["a"])) == ({"a": {"t": bytes(TAG_PAYLOAD_MAX)}}, {"x": [1]})


def test_tag_depth(partition):
    deepest, endless = {}, {}
    endless["self"] = endless
    for level in range(63):
        deepest = [deepest] if level % 2 else {"inner": deepest}
    partition.put(keys=["a"], tags=[deepest])
    for tag in [{"inner": deepest}, endless]:
        with refused(64):
            partition.put(keys=["b"], tags=[tag])
    assert partition.list() == {"a": deepest}


def test_rows_per_call(partition):
    most = 1 << 22
    for call in [
        lambda: partition.put({"x": torch.zeros(most + 1, dtype=torch.int8)}),
        lambda: partition.put(tags=[{}] * (most + 1)),
        lambda: partition.get(["a"] * (most + 1)),
        lambda: partition.clear("a" for _ in range(most + 1)),
        lambda: partition.take("task", [], most + 1),
    ]:
        with refused(most):
            call()
    assert_nothing_offered(partition)
    partition.put({"x": torch.ones(most, dtype=torch.int8)})
    assert partition.take("task", ["x"], most).data["x"].sum() == most


def test_rows_per_call_are_counted_before_anything_is_copied(partition):
    rows = 1 << 50
    for column in [torch.zeros(1).expand(rows), numpy.broadcast_to(0, rows), numpy.empty((rows, 0), dtype=object)]:
        with refused(1 << 22):
            partition.put({"x": column})


def test_cells_per_call(partition):
    rows, fields = 1 << 20, numbered(17)
    with refused(1 << 24):
        partition.put(dict.fromkeys(fields, numpy.zeros(rows, "i1")))
    with refused(1 << 24):
        partition.take("task", fields, rows)
    with refused(1 << 24):
        partition.get(["a"] * rows, fields)
    with pytest.raises(headrace.DeadlineError):
        partition.take("task", fields[:16], rows, timeout=0)
    assert_nothing_offered(partition)


def test_fields_per_partition(partition):
    fields = numbered(1 << 16)
    partition.put({field: [field] for field in fields}, ["a"])
    with refused(1 << 16):
        partition.put({"k0": ["changed", "b"], "another": ["a", "b"]}, ["a", "b"])
    assert (list(partition.list()), partition.get(["a"])) == (["a"], {field: [field] for field in fields})


def test_rank(partition):
    partition.put({"x": torch.ones([1] * 65)}, ["a"])
    with refused(64):
        partition.put({"x": torch.zeros([1] * 66)}, ["a"])
    column = partition.get(["a"])["x"]
    assert (column.dim(), column.item()) == (65, 1)


def test_dtype_bytes(partition):
    def named(length):
        return numpy.ones(1, [("n" * length, "i4")])

    # The description takes four letters for three bytes.
    partition.put({"x": named(48_000)}, ["a"])
    with refused(1 << 16):
        partition.put({"x": named(49_152)}, ["a"])
    assert_identical(partition.get(["a"]), {"x": named(48_000)})


def test_request_bytes(partition):
    tag = {"t": bytes(TAG_PAYLOAD_MAX)}
    for rows in [256, 257]:
        with refused(256 * MIB):
            partition.put(tags=[tag] * rows)
    assert_nothing_offered(partition)
    partition.put(keys=numbered(255), tags=[tag] * 255)
    assert partition.take("task", [], 1).tags == [tag]
