import numpy as np
import pytest
import torch

import headrace
from support.rows import assert_nothing_offered, drain, numbered, put_lengths, put_tagged, take_keys


def sizes(batches):
    return [len(batch) for batch in batches]


@pytest.mark.parametrize(
    ("lengths", "rows", "expected"),
    [
        ([4, 6, 3, 3, 3, 3], None, [2, 3, 1]),
        ([1, 1, 1, 9, 9], 2, [2, 2, 1]),
        ([2, 30, 2, 2], None, [1, 1, 2]),
        ([0, 0, 10, 0], None, [3, 1]),
    ],
    ids=["as many as fit", "at most rows", "an oversized row comes alone", "empty rows"],
)
def test_batches_fill_the_budget(train, lengths, rows, expected):
    put_lengths(train, lengths)
    assert sizes(drain(train, rows, ["ids"], max_tokens=10)) == expected


def test_a_take_waits_until_no_more_would_fit(train):
    put_lengths(train, [4, 4])
    assert_nothing_offered(train, ["ids"], rows=None, max_tokens=10)
    train.put({"ids": [torch.arange(3)]}, ["next"])
    assert take_keys(train, None, ["ids"], max_tokens=10) == ["k0", "k1"]


def test_groups_stay_whole_and_an_oversized_one_comes_alone(train):
    put_lengths(train, [2, 2, 2, 2, 1, 2, 8, 8], groups=[0, 0, 1, 1, 2, 2, 3, 3])
    assert sizes(drain(train, None, ["ids"], max_tokens=10, group_size=2)) == [4, 2, 2]


def test_tokens_come_from_the_longest_field_or_a_named_field_or_a_tag(train):
    put_lengths(train, [5] * 6, tags=[{"tokens": np.int64(3)}] * 6)
    train.put({"prompt": np.zeros((6, 2))}, numbered(6))
    assert sizes(drain(train, None, ["prompt", "ids"], "longest", max_tokens=10)) == [2, 2, 2]
    assert sizes(drain(train, None, ["prompt", "ids"], "named", max_tokens=10, token_field="prompt")) == [5, 1]
    assert sizes(drain(train, None, [], "tag", max_tokens=10, token_tag="tokens")) == [3, 3]


@pytest.mark.parametrize("reward", [torch.ones(6), torch.ones(6, 1), [1.0] * 6], ids=["scalars", "one wide", "floats"])
def test_the_budget_holds_whichever_field_comes_first(train, reward):
    put_lengths(train, [5] * 6)
    train.put({"reward": reward}, numbered(6))
    assert sizes(drain(train, None, ["reward", "ids"], max_tokens=10)) == [2, 2, 2]


@pytest.mark.parametrize("options", [{}, {"token_field": "reward"}])
def test_a_budget_that_would_count_scalars_is_refused(train, options):
    train.put({"reward": torch.ones(20)})
    with pytest.raises(headrace.InvalidInputError, match="token"):
        train.take("task", ["reward"], max_tokens=10, timeout=0, **options)


@pytest.mark.parametrize(
    "ids",
    [[list(range(100))] * 6, [{"ids": torch.ones(100)}] * 6, [torch.ones(1, 100)] * 6, torch.ones(6, 4, 100)],
    ids=["lists", "dicts", "a leading axis", "positions"],
)
def test_so_is_one_whose_tokens_may_lie_where_it_cannot_count_them(train, ids):
    train.put({"reward": torch.ones(6, 1), "ids": ids})
    with pytest.raises(headrace.InvalidInputError, match="token_field"):
        train.take("task", ["reward", "ids"], max_tokens=200, timeout=0)


def test_tokens_are_counted_on_the_ragged_axis(train):
    train.put({"positions": [torch.zeros(4, length) for length in (1, 2, 7, 9)]}, numbered(4))
    assert sizes(drain(train, None, ["positions"], max_tokens=10)) == [3, 1]


@pytest.mark.parametrize(("options", "cause"), [({}, '"text" of key "k0"'), ({"token_tag": "n"}, 'key "k0".*"n"')])
def test_a_row_whose_tokens_cannot_be_counted_is_named_and_stays_on_offer(train, options, cause):
    put_tagged(train, [{"n": "many"}])
    train.put({"text": ["words"]}, ["k0"])
    with pytest.raises(headrace.InvalidInputError, match=cause):
        train.take("task", ["text"], max_tokens=10, **options)
    assert take_keys(train, 1) == ["k0"]
