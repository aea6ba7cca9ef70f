import datetime
import random
import types

import torch

import headrace
from support.equality import assert_identical
from support.rows import numbered
from support.waiting import in_threads


def test_entries_are_merged_by_name_and_replaced_whole(partition):
    partition.put({"x": [1]}, ["a"], tags=[{"kept": 1, "replaced": {"old": 1}}])
    partition.put(keys=["a"], tags=[types.MappingProxyType({"replaced": {"new": 2}, "added": None})])
    partition.put({"x": [2]}, ["a"])
    assert partition.list() == {"a": {"kept": 1, "replaced": {"new": 2}, "added": None}}


def test_concurrent_writers_lose_no_entries(address, partition):
    def write(writer):
        with headrace.connect(address) as client:
            for name in numbered(25, f"{writer}-"):
                client.partition("train").put(keys=["a"], tags=[{name: writer}])

    in_threads(4, write)
    assert partition.list() == {"a": {name: writer for writer in range(4) for name in numbered(25, f"{writer}-")}}


def test_a_put_through_an_older_batch_keeps_newer_entries(partition):
    partition.put(keys=["a"], tags=[{"status": "new"}])
    with partition.take("task", [], 1) as batch:
        partition.put(keys=["a"], tags=[{"status": "scored"}])
        batch.put({"x": [1]}, tags=[{"seen": True}])
        assert batch.tags == [{"status": "new"}]
    assert partition.list() == {"a": {"status": "scored", "seen": True}}


def test_entries_keep_their_types(partition):
    tag = {
        "scalars": [None, True, 1, -(2**63), 2**63, 2**200, -0.0, float("nan"), "é", "\ud800", b"\xff"],
        "objects": [(1, 2), {3}, datetime.date(2024, 2, 29), torch.arange(3)],
        7: {(1, "a"): {}},
    }
    partition.put(keys=["a"], tags=[tag])
    assert_identical(partition.list(), {"a": tag})


def test_a_tag_that_differs_from_the_last_in_any_one_byte_comes_back_as_it_is(partition):
    pairs = [("a" * size, "a" * at + "b" + "a" * (size - at - 1)) for size in range(1, 27) for at in range(size)]
    texts = [text for pair in pairs for text in pair]
    tags = [{"n": text} for text in texts] + [{text: 1} for text in texts]
    partition.put(keys=[str(row) for row in range(len(tags))], tags=tags)
    assert list(partition.list().values()) == tags


def test_tags_that_are_alike_come_back_apart_and_in_their_own_order(partition):
    values = [0, -0.0, 0.0, False, 1, True, 300, "a", "ab", b"a", None, [1], {"n": 1}, {1, 2}]
    dice = random.Random(0)
    names = [dice.choice(["xy", "xy", "xy", "yx", "x", "", ["x", 1], ["x", True], ["x", "yy"]]) for _ in range(600)]
    tags = [{name: dice.choice(values) for name in row} for row in names]
    partition.put(keys=[str(row) for row in range(len(tags))], tags=tags)
    listed = list(partition.list().values())
    assert repr(listed) == repr(tags)
    mutable = [it for tag in listed for it in (tag, *tag.values()) if isinstance(it, list | dict | set)]
    assert len(set(map(id, mutable))) == len(mutable)
