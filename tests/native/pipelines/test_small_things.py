import pytest

import headrace
from support.twins import Twin


def test_count_sees_rows_with_and_without_keys(train):
    assert train.count() == 0
    train.put({"x": [1, 2]}, tags=[{"n": 1}, {"n": 2}])
    train.put({"x": [3], "y": [4]}, ["a"], tags={"n": 2})
    train.put(keys=["bare"])
    assert [train.count(fields=fields) for fields in ([], ["x"], ["x", "y"], ["z"])] == [4, 3, 1, 0]
    assert (train.count({"n": 2}), train.count({"n": {">": 0}}, ["y"])) == (2, 1)
    for arguments in [{"where": 3}, {"fields": "x"}]:
        with pytest.raises(headrace.InvalidInputError):
            train.count(**arguments)


def test_partitions_are_listed_oldest_first(client):
    for name in ["z", "a", "m"]:
        client.partition(name).put(keys=["k"])
    client.partition("z").remove()
    client.partition("z").put(keys=["k"])
    client.partition("only asked about").count()
    assert client.partitions() == Twin(client).partitions() == ["a", "m", "z"]


def test_a_batch_gives_its_fields_by_name(partition):
    partition.put({"x": [1]})
    with partition.take("task", ["x"], 1) as batch:
        assert batch["x"] is batch.data["x"]
        assert ("x" in batch, "y" in batch) == (True, False)
        with pytest.raises(KeyError, match="no field 'y'"):
            batch["y"]
        with pytest.raises(TypeError, match="not iterable"):
            iter(batch)


def test_one_tag_serves_for_all_rows(train):
    train.put(keys=["a", "b"], tags={"n": 1, "path": [1]})
    train.put(keys=["a"], tags={"n": 2})
    train.put(keys=["a", "b", "c"], tags={})
    train.put({"x": [1, 2, 3]}, tags={"n": 3})
    tags = train.list()
    assert tags == {"a": {"n": 2, "path": [1]}, "b": {"n": 1, "path": [1]}, "c": {}}
    assert tags["a"]["path"] is not tags["b"]["path"]
    assert train.count({"n": 3}) == 3
    with pytest.raises(headrace.InvalidInputError, match="columns, keys"):
        train.put(tags={"n": 4})
