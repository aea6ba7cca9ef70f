"""Malformed and impossible requests fail at once, and change nothing."""

import math

import pytest

import headrace
from support.rows import take_keys

BAD_TAKES = [
    ({"rows": None}, "`rows`, `max_tokens` or both"),
    ({"rows": 0}, "`rows`"),
    ({"rows": -1}, "`rows`"),
    ({"rows": 1.5}, "`rows`"),
    ({"rows": 2**40}, "limit"),
    ({"fields": "x"}, "fields"),
    ({"fields": None}, "fields"),
    ({"fields": ["x", "x"]}, "repeated"),
    ({"task": None}, "task"),
    ({"groupsize": 2}, "groupsize"),
    ({"timeout": -1}, "timeout"),
    ({"timeout": math.nan}, "timeout"),
    ({"group_size": 0}, "`group_size`"),
    ({"rows": 6, "group_size": 4}, "whole groups"),
    ({"lease": 0}, "`lease`"),
    ({"lease": "long"}, "`lease`"),
    ({"max_attempts": 0}, "`max_attempts`"),
    ({"uses": 0}, "`uses`"),
    ({"order_by": 3}, "`order_by`"),
    ({"order_by": "p", "seed": 1}, "not both"),
    ({"descending": True}, "needs `order_by`"),
    ({"weight_by": "w"}, "needs a `seed`"),
    ({"seed": -1}, "`seed`"),
    ({"max_tokens": 0}, "`max_tokens`"),
    ({"max_tokens": 9, "fields": []}, "needs a field"),
    ({"max_tokens": 9, "token_field": "y"}, "not among the fields"),
    ({"max_tokens": 9, "token_field": "x", "token_tag": "n"}, "not both"),
    ({"rank": 0}, "`ranks`"),
    ({"rank": 2, "ranks": 2}, "no rank 2"),
    ({"replicas": 2}, "`replica`"),
    ({"replica": 2, "replicas": 2}, "no replica 2"),
    ({"rank": 0, "ranks": 2**20}, "limit"),
]

BAD_FILTERS = [
    ("v > 1", "`where`"),
    (lambda tag: True, "`where`"),
    ({1: 1}, "must be strings"),
    ({"v": {}}, "no operator"),
    ({"v": {"=>": 1}}, '"=>" is none of'),
    ({"v": {"in": "abc"}}, "needs a list"),
    ({"v": [1, 2]}, "compares numbers"),
    ({"v": math.nan}, "NaN"),
    ({"v": {"<": None}}, "None"),
    ({"v": object()}, "compares numbers"),
]


@pytest.fixture(autouse=True)
def untouched_row(partition):
    partition.put({"x": [1]}, ["a"], tags=[{"v": 1}])
    yield
    assert take_keys(partition, 1) == ["a"]


def assert_refused(cause, call, *arguments, **options):
    with pytest.raises(headrace.InvalidInputError, match=cause):
        call(*arguments, **options)


@pytest.mark.parametrize(("options", "cause"), BAD_TAKES, ids=[str(options) for options, _ in BAD_TAKES])
def test_a_bad_take_and_a_stream_that_is_not_yet_iterated(train, options, cause):
    for call in (train.take, train.stream):
        assert_refused(cause, call, **{"task": "task", "fields": ["x"], "rows": 4, **options})


@pytest.mark.parametrize(("where", "cause"), BAD_FILTERS, ids=[cause for _, cause in BAD_FILTERS])
def test_a_bad_filter(train, where, cause):
    for call in (train.list, train.clear, train.changes):
        assert_refused(cause, call, where=where)
    assert_refused(cause, train.take, "task", [], 4, where=where)
    assert_refused(cause, lambda: next(train.stream("task", [], 4, where=where)))


def test_a_clear_without_a_condition(train):
    assert_refused("needs keys, groups or a `where`", train.clear)
    assert_refused("needs keys, groups or a `where`", train.clear, where={})


@pytest.mark.parametrize(("groups", "cause"), [("p", "groups"), ([1.5], "group of row 0"), (["p", "q"], "2 groups")])
def test_bad_groups(train, groups, cause):
    assert_refused(cause, train.put, {"x": [2]}, ["b"], groups=groups)
    assert list(train.list()) == ["a"]


def test_bad_lifetimes_cursors_and_listings(train):
    assert_refused("tasks", train.set_lifetime, tasks="task")
    assert_refused("`ttl`", train.set_lifetime, ttl=0)
    assert_refused("`ttl`", train.set_lifetime, ttl=-1)
    assert_refused("cursor", train.changes, "yesterday")
    assert_refused("cursor", train.changes, train.changes())
    assert_refused("`group_size`", train.incomplete_groups, 0)
    assert_refused("task", train.list_set_aside, None)
    assert_refused("task", train.retry, 7)
