"""Values that grow."""

import numpy
import pytest
import torch

import headrace
from support.equality import assert_identical
from support.rows import assert_nothing_offered, contents, numbered, take_keys
from support.tensors import jagged, noise
from support.waiting import PATIENCE, in_background, in_threads, wait_until

WHOLE = {
    "tensor": noise(9, 2, dtype=torch.bfloat16),
    "array": numpy.arange(27.0).reshape(9, 3),
    "text": "naïve \U0001f600 a",
    "bytes": bytes(range(9)),
}


@pytest.mark.parametrize("name", WHOLE)
def test_pieces_come_back_as_one_value(train, name):
    whole = WHOLE[name]
    for start, stop in [(0, 0), (0, 3), (3, 3), (3, 7), (7, 9)]:
        train.append({"x": [whole[start:stop]]}, ["k"], tags={"length": stop})
        assert_identical(train.get(["k"], ["x"], unfinished=True)["x"][0], whole[:stop])
    train.append({"x": [whole[:0]]}, ["k"], finish=True)
    assert_identical(train.get(["k"])["x"][0], whole)
    assert train.list() == {"k": {"length": 9}}


def test_columns_of_any_layout_can_be_appended(train):
    dense, ragged = noise(2, 3, 4), [noise(1, 4), noise(5, 4)]
    train.append({"x": dense}, ["a", "b"])
    train.append({"x": dense.mT.contiguous().mT}, ["a", "b"])
    assert_identical(train.get(["a", "b"], unfinished=True)["x"], torch.cat([dense, dense], 1))
    train.append({"x": jagged(ragged)}, ["a", "b"], finish=True)
    expected = jagged([torch.cat([row, row, last]) for row, last in zip(dense, ragged, strict=True)])
    assert_identical(train.get(["a", "b"])["x"], expected)


def test_an_append_costs_its_own_bytes(train, meter):
    turns, written, read = [noise(1000, seed=turn) for turn in range(50)], meter.moved("write"), meter.moved("read")
    for turn in turns:
        train.append({"ids": [turn, turn]}, ["a", "b"], finish=turn is turns[-1])
    assert (meter.moved("write") - written <= 200_000, meter.moved("read") - read) == (True, 0)
    assert meter.used() < 220_000
    train.clear(["a"])
    assert_identical(train.get(["b"])["ids"][0], torch.cat(turns))


def test_an_unfinished_field_is_absent_until_it_is_finished(train, partition):
    train.put({"prompt": ["p"]}, ["k"])
    train.append({"text": ["one"]}, ["k"])
    assert train.get(["k"]) == {"prompt": ["p"]}
    assert train.get(["k"], unfinished=True) == {"prompt": ["p"], "text": ["one"]}
    assert (train.count(), train.count(fields=["text"])) == (1, 0)
    with pytest.raises(headrace.NotFoundError, match="unfinished"):
        train.get(["k"], ["text"])
    with pytest.raises(headrace.DeadlineError, match="unfinished"):
        train.take("task", ["text"], 1, timeout=0)
    with pytest.raises(headrace.DeadlineError) as missing:
        train.take("task", ["other"], 1, timeout=0)
    assert "unfinished" not in str(missing.value)
    train.seal()
    taking = in_background(partition.take, "task", ["text"], 1, timeout=PATIENCE)
    train.append({"text": [" two"]}, ["k"], finish=True)
    assert taking.result(PATIENCE)["text"] == ["one two"]


def test_a_put_replaces_a_value_whether_or_not_it_is_finished(train):
    train.append({"x": ["growing"]}, ["a"])
    train.append({"x": ["done"]}, ["b"], finish=True)
    train.put({"x": [1, 2]}, ["a", "b"])
    assert train.take("task", ["x"], 2, timeout=0).data == {"x": [1, 2]}
    train.clear(["a"], fields=["x"])
    train.append({"x": [b"anew"]}, ["a"])
    assert train.get(["a"], unfinished=True) == {"x": [b"anew"]}


REFUSED = [
    (torch.zeros(1, 2, dtype=torch.int32), "int32"),
    (torch.zeros(1, 3), "3"),
    (torch.zeros(2), "row 1|'b'|\"b\""),
    (numpy.zeros((1, 2), numpy.float32), "array"),
    ("text", "string|text"),
    (b"bytes", "bytes"),
    (torch.tensor(1.0), "dimension"),
    ([1.0, 2.0], "strings"),
    (None, "strings"),
]


def test_a_refused_append_changes_nothing(train):
    piece = torch.ones(1, 2)
    train.append({"x": [piece] * 2}, ["a", "b"])
    train.append({"done": ["text"]}, ["b"], finish=True)
    train.put({"whole": ["text"]}, ["b"])
    for wrong, cause in REFUSED:
        with pytest.raises(headrace.InvalidInputError, match=cause):
            train.append({"x": [piece, wrong, piece]}, ["a", "b", "new"], tags={"n": 1}, finish=True)
    for field in ("done", "whole"):
        with pytest.raises(headrace.InvalidInputError, match="finished"):
            train.append({field: ["more"] * 2}, ["a", "b"])
    for finish in ("no", 1, 0):
        with pytest.raises(headrace.InvalidInputError, match="finish"):
            train.append({"x": [piece]}, ["a"], finish=finish)
    with pytest.raises(headrace.InvalidInputError, match="keys"):
        train.append({"x": [piece]}, None)
    assert contents(train) == {"a": ({}, {}), "b": ({}, {"done": ["text"], "whole": ["text"]})}
    assert_identical(train.get(["a", "b"], unfinished=True), {"x": jagged([piece] * 2)})


def test_a_scalar_or_a_pickled_value_cannot_be_a_first_piece(train):
    for column in ([[1, 2]], torch.tensor([1]), [{"a": 1}], ["cut \ud83d"]):
        with pytest.raises(headrace.InvalidInputError, match='field "x"'):
            train.append({"x": column}, ["k"])
    assert train.list() == {}


def test_concurrent_appends_are_each_applied_whole_and_once(partition):
    def write(writer):
        for turn in range(20):
            piece = bytes([writer, turn])
            partition.append({"x": [piece], "y": [piece * 400]}, ["k"])

    in_threads(4, write)
    [[x], [y]] = partition.get(["k"], ["x", "y"], unfinished=True).values()
    pieces = [x[start : start + 2] for start in range(0, len(x), 2)]
    assert sorted(pieces, key=lambda piece: piece[0]) == [bytes([w, turn]) for w in range(4) for turn in range(20)]
    assert y == b"".join(piece * 400 for piece in pieces)


def test_a_finished_value_can_be_linked_and_counts_all_of_its_tokens(train, meter):
    for finish in (False, True):
        train.append({"ids": [torch.arange(3)]}, ["k0"], finish=finish)
    train.link(["k1", "k2"], ["ids"], to="k0")
    with pytest.raises(headrace.InvalidInputError, match="finished"):
        train.append({"ids": [torch.arange(3)]}, ["k1"])
    assert take_keys(train, None, ["ids"], max_tokens=13) == numbered(2)
    train.clear(["k0", "k1"])
    assert train.get(["k2"])["ids"][0].tolist() == [0, 1, 2] * 2
    train.clear(["k2"])
    wait_until(meter.is_empty)


def test_a_worker_whose_rows_were_taken_back_can_no_longer_append(train):
    train.put({"prompt": ["p"]}, ["k"])
    first = train.take("rollout", ["prompt"], 1)
    first.append({"text": ["one"]})
    first.release()
    second = train.take("rollout", ["prompt"], 1, timeout=PATIENCE)
    with pytest.raises(headrace.NotFoundError):
        first.append({"text": [" stale"]})
    second.append({"text": [" two"]}, finish=True, acknowledge=True)
    second.release()
    assert train.get(["k"], ["text"]) == {"text": ["one two"]}
    assert_nothing_offered(train, task="rollout")
