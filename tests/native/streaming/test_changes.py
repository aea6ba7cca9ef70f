import random

import pytest

import headrace
from support.rows import numbered, put_tagged, take_keys
from support.waiting import PATIENCE, in_background


def test_a_cursor_gives_only_what_happened_since(train):
    put_tagged(train, [{"n": 0}] * 4)
    start = train.changes()
    assert (start.changed, start.cleared) == (train.list(), [])
    train.put({"x": [1]}, ["k0"])
    for n in (1, 2):
        train.put(keys=["k1"], tags=[{"n": n}])
    train.clear(["k2"])
    news = train.changes(start.cursor)
    assert (news.changed, news.cleared) == ({"k0": {"n": 0}, "k1": {"n": 2}}, ["k2"])
    assert train.changes(start.cursor) == news
    assert train.changes(news.cursor) == ({}, [], news.cursor)


def test_takes_and_rows_without_keys_are_not_news(train):
    train.put(keys=["a"])
    cursor = train.changes().cursor
    train.put({"x": [1]})
    take_keys(train, 2)
    assert train.changes(cursor, timeout=0.01)[:2] == ({}, [])


def test_a_key_that_was_cleared_and_put_again_is_in_both(train):
    train.put(keys=["a"])
    cursor = train.changes().cursor
    train.clear(["a"])
    train.put(keys=["a"], tags=[{"n": 2}])
    assert train.changes(cursor)[:2] == ({"a": {"n": 2}}, ["a"])


def test_a_wait_ends_on_the_first_change_that_passes(train):
    waiting = in_background(train.changes, train.changes().cursor, where={"status": "done"}, timeout=PATIENCE)
    put_tagged(train, [{"status": "running"}] * 2)
    put_tagged(train, [{"status": "done"}])
    assert waiting.result(PATIENCE).changed == {"k0": {"status": "done"}}


def test_a_driver_mirrors_what_another_process_writes(processes, address, train):
    def churn():
        rows, choose = headrace.connect(address).partition("train"), random.Random(0)
        for step in range(300):
            rows.put(keys=choose.sample(numbered(30), 3), tags=[{"step": step}] * 3)
            rows.clear(choose.sample(numbered(30), 2))
        rows.put(keys=["end"])

    mirror, _, cursor = train.changes()
    processes.call(churn)
    while "end" not in mirror:
        changed, cleared, cursor = train.changes(cursor, timeout=PATIENCE)
        assert changed or cleared
        mirror = {key: tag for key, tag in mirror.items() if key not in cleared} | changed
    assert mirror == train.list()


def test_a_cursor_is_too_old_once_more_keys_were_cleared_than_are_remembered(partition):
    keys = numbered(2**18 + 1)
    partition.put(keys=keys)
    oldest = partition.changes(where={"none": "pass"}).cursor
    partition.clear(keys[:1])
    newer = partition.changes(oldest).cursor
    partition.clear(keys[1:])
    assert partition.changes(newer).cleared == keys[1:]
    with pytest.raises(headrace.NotFoundError, match=r"too old.*262144.*start again"):
        partition.changes(oldest)


def test_a_cursor_does_not_outlive_its_partition_or_fit_another(client, train):
    train.put(keys=["a"])
    cursor, other = train.changes().cursor, client.partition("other")
    other.changes()
    train.remove()
    train.put(keys=["b"])
    assert train.changes().changed == {"b": {}}
    for partition in (train, other):
        with pytest.raises(headrace.NotFoundError, match="too old"):
            partition.changes(cursor)


def test_a_filter_hides_a_row_that_stops_passing_but_no_cleared_key(train):
    put_tagged(train, [{"v": 1}, {"v": 0}])
    cursor = train.changes().cursor
    put_tagged(train, [{"v": 0}])
    train.clear(["k1"])
    assert train.changes(cursor, where={"v": 1})[:2] == ({}, ["k1"])
