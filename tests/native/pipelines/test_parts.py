"""Slices of values, and fields that are dropped."""

import itertools

import numpy
import pytest
import torch

import headrace
from support.deployments import MIB
from support.equality import assert_identical
from support.rows import assert_nothing_offered, contents, numbered, take_keys
from support.tensors import jagged, noise
from support.waiting import PATIENCE, wait_until

BOUNDS = [None, 0, 2, 5, 9, 100, -1, -4, -100, 2**70]
SLICES = [slice(*bounds) for bounds in itertools.product(BOUNDS, repeat=2)]
WHOLE = {
    "tensor": noise(9, 2),
    "array": numpy.arange(900).reshape(9, 100),
    "text": "naïve \U0001f600 a",
    "bytes": b"123456789",
}


@pytest.mark.parametrize("in_pieces", [False, True])
def test_a_slice_is_pythons(train, in_pieces):
    keys = numbered(len(SLICES))
    for cut in [slice(0, 2), slice(2, 2), slice(2, 6), slice(6, 9)] if in_pieces else [slice(None)]:
        train.append({field: [whole[cut]] * len(keys) for field, whole in WHOLE.items()}, keys)
    result = train.get(keys, unfinished=True, slices=dict.fromkeys(WHOLE, SLICES))
    for field, whole in WHOLE.items():
        rows = result[field].unbind() if field == "tensor" else result[field]
        assert_identical([*rows], [whole[cut] for cut in SLICES])


def test_a_sliced_column_keeps_its_layout_and_other_fields_stay_whole(train):
    dense, rows = noise(2, 6, 3), [noise(4, 2), noise(4, 5)]
    train.put({"dense": dense, "array": dense.numpy(), "positions": rows, "whole": dense}, ["a", "b"])
    slices = dict.fromkeys(["dense", "array", "positions"], slice(numpy.int64(1), torch.tensor(3), 1))
    expected = {
        "dense": dense[:, 1:3],
        "array": dense.numpy()[:, 1:3],
        "positions": jagged([row[1:3] for row in rows], axis=1),
        "whole": dense,
    }
    assert_identical(train.get(["a", "b"], slices=slices), expected)
    assert_identical(train.take("task", [*expected], 2, slices=slices).data, expected)
    assert_identical(train.get(["a", "b"], ["dense"], slices={"dense": slice(0, 0)})["dense"], dense[:, :0])


@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_stream_slices_each_batch(train, prefetch):
    train.put({"x": [b"abc", b"def", b"ghi"]})
    train.seal()
    for task, slices, expected in [
        ("all", slice(1, None), [[b"bc", b"ef"], [b"hi"]]),
        ("each", [slice(0, 1), slice(2, 3)], [[b"a", b"f"], [b"g"]]),
    ]:
        batches = train.stream(task, ["x"], 2, slices={"x": slices}, prefetch=prefetch)
        assert [batch.data["x"] for batch in batches] == expected


def test_only_a_slices_bytes_move(train, meter):
    value = noise(4 * MIB // 1024, 256)
    train.put({"x": [value]}, ["a"])
    read = meter.moved("read")
    assert_identical(train.get(["a"], slices={"x": slice(1024, 1124)})["x"][0], value[1024:1124])
    assert_identical(train.take("task", ["x"], 1, slices={"x": slice(-100, None)}).data["x"][0], value[-100:])
    assert wait_until(lambda: max(meter.moved("read") - read - 102_400, 0)) == 102_400


def test_only_a_slices_blocks_are_read_from_disk(embed, tmp_path, transport):
    client, meter = embed(16 * MIB, spill_dir=tmp_path)
    train, value = client.partition("train"), noise(8 * MIB // 1024, 256)
    for key in numbered(4):
        train.put({"x": [value]}, [key])
    assert_identical(train.get(["k0"], slices={"x": slice(1000, 1100)})["x"][0], value[1000:1100])
    assert_identical(train.take("task", ["x"], 1, slices={"x": slice(-100, None)})["x"][0], value[-100:])
    assert 0 < meter.read_from_disk() <= MIB


REFUSED = [
    ({"x": slice(0, 2, 2)}, "step"),
    ({"x": slice(None, None, -1)}, "step"),
    ({"x": slice(0.5, 2)}, "integer"),
    ({"x": 1}, "slice"),
    ({"x": (0, 1)}, "slice"),
    ({"x": [slice(0, 1)] * 3}, "3 slices"),
    ({"x": []}, "0 slices"),
    ({"other": slice(0, 1)}, "other"),
    (slice(0, 1), "dict"),
    ({"number": slice(0, 1)}, "number"),
    ({"scalar": slice(0, 1)}, "scalar"),
]


def test_a_refused_slice_costs_no_rows_and_a_wrong_argument_no_attempt(train):
    train.put({"x": noise(2, 3), "number": [1, 2], "scalar": noise(2)}, ["a", "b"])
    fields = ["x", "number", "scalar"]
    for slices, cause in REFUSED:
        # A value that cannot be sliced is its row's own fault, so that attempt counts.
        task = cause if cause in ("number", "scalar") else "task"
        with pytest.raises(headrace.InvalidInputError, match=cause):
            train.get(["a", "b"], fields, slices=slices)
        with pytest.raises(headrace.InvalidInputError, match=cause):
            train.take(task, fields, 2, slices=slices, max_attempts=1, timeout=PATIENCE)
    with pytest.raises(headrace.NotFoundError, match="other"):
        train.get(["a", "b"], slices={"other": slice(0, 1)})
    assert take_keys(train, 2, fields, max_attempts=1) == ["a", "b"]


def test_dropping_a_field_keeps_the_rows_their_tags_and_what_tasks_have_had(train, meter):
    train.put({"image": [bytes([row]) * MIB for row in range(3)], "n": [0, 1, 2]}, numbered(3), tags={"t": 1})
    assert take_keys(train, 1, ["image"]) == ["k0"]
    train.clear(["k0", "k1", "unknown"], fields=["image", "unknown"])
    wait_until(lambda: meter.used() < 1.1 * MIB)
    assert train.list() == {key: {"t": 1} for key in numbered(3)}
    assert train.get(["k0", "k1"]) == {"n": [0, 1]}
    assert take_keys(train, 1, ["image"]) == ["k2"]
    train.put({"image": [b"", b""]}, ["k0", "k1"])
    assert take_keys(train, 1, ["image"]) == ["k1"]
    assert_nothing_offered(train, ["image"])


def test_fields_are_dropped_by_filter_by_group_or_through_a_batch(train):
    train.put({"x": [*range(4)]}, numbered(4), tags=[{"n": n} for n in range(4)], groups=[*range(4)])
    train.clear(where={"n": 0}, fields=["x"])
    train.clear(groups=[1], fields=["x"])
    with train.take("task", ["x"], 2, timeout=0) as batch:
        batch.clear([0], fields=["x"])
    assert [train.get([key]) for key in numbered(4)] == [{}, {}, {}, {"x": [3]}]


def test_a_clear_of_no_fields_or_of_malformed_ones_changes_nothing(train):
    train.put({"x": [1]}, ["a"])
    train.clear(["a"], fields=[])
    for arguments in [{"keys": ["a"], "fields": "x"}, {"keys": ["a"], "fields": [1]}, {"fields": ["x"]}]:
        with pytest.raises(headrace.InvalidInputError):
            train.clear(**arguments)
    assert contents(train) == {"a": ({}, {"x": [1]})}


def test_a_row_that_cannot_be_sliced_is_named_and_set_aside(train):
    train.put({"x": [None, b"abc"]}, ["bad", "good"])
    options = {"slices": {"x": slice(1)}, "max_attempts": 1, "timeout": PATIENCE}
    with pytest.raises(headrace.InvalidInputError, match='"bad"'):
        train.take("task", ["x"], 1, **options)
    with train.take("task", ["x"], 1, **options) as batch:
        assert (batch.keys, batch.data["x"]) == (["good"], [b"a"])
    wait_until(lambda: [row.key for row in train.list_set_aside("task")] == ["bad"])
