import enum

import numpy as np
import pytest

from support.deployments import status, wait_for_takes
from support.rows import assert_nothing_offered, drain, flatten, numbered, put_tagged, take_keys
from support.waiting import PATIENCE, in_background, wait_until


class Status(enum.Enum):
    DONE = "done"
    FAILED = "failed"


class Level(enum.IntEnum):
    HIGH = 3


class Stage(enum.IntFlag):
    SCORED = 1
    CHECKED = 2


TAGS = {
    "one": {"v": 1, "status": "done"},
    "half": {"v": 2.5, "status": Status.FAILED},
    "numpy": {"v": np.int64(3), "status": Status.DONE},
    "text": {"v": "3"},
    "none": {"v": None},
    "list": {"v": [1]},
    "missing": {},
}

PASSING = [
    ({"v": 1}, "one"),
    ({"v": 1.0}, "one"),
    ({"v": True}, "one"),
    ({"v": "3"}, "text"),
    ({"v": None}, "none"),
    ({"v": {"==": 3}}, "numpy"),
    ({"v": {"!=": 1}}, "half numpy text none list missing"),
    ({"v": {"<": 2.5}}, "one"),
    ({"v": {"<=": 2.5}}, "one half"),
    ({"v": {">": 2.5}}, "numpy"),
    ({"v": {">=": 2, "<": 3}}, "half"),
    ({"v": {">=": "0"}}, "text"),
    ({"v": {"in": [1, "3", None]}}, "one text none"),
    ({"v": {"in": []}}, ""),
    ({"v": {"not in": (1, 3, None)}}, "half text list missing"),
    ({"v": {"in": {1, 3}}}, "one numpy"),
    ({"v": {"in": range(2, 9)}}, "numpy"),
    ({"v": {"in": np.array([1, 3])}}, "one numpy"),
    ({"v": {">=": np.float32(2.5)}}, "half numpy"),
    ({"v": np.int32(1)}, "one"),
    ({"v": Level.HIGH}, "numpy"),
    ({"v": Stage.SCORED | Stage.CHECKED}, "numpy"),
    ({"status": "done"}, "one numpy"),
    ({"status": np.str_("failed")}, "half"),
    ({"status": Status.DONE, "v": {">": 1}}, "numpy"),
    ({"status": {"in": frozenset(Status)}}, "one half numpy"),
]


@pytest.mark.parametrize(("where", "passing"), PASSING, ids=[str(index) for index in range(len(PASSING))])
def test_list_stream_changes_and_clear_agree_on_what_passes(train, where, passing):
    passing = passing.split()
    train.put(keys=list(TAGS), tags=list(TAGS.values()))
    assert train.list(where) == train.changes(where=where).changed == {key: TAGS[key] for key in passing}
    assert flatten(drain(train, 2, where=where)) == passing
    train.clear(where=where)
    assert list(train.list()) == [key for key in TAGS if key not in passing]


def test_large_integers_compare_exactly(train):
    put_tagged(train, [{"v": 2**62}, {"v": 2**62 + 1}])
    assert list(train.list({"v": {">": 2**62}})) == ["k1"]


def test_rows_that_were_passed_over_stay_on_offer(train):
    put_tagged(train, [{"v": 0}, {"v": 1}])
    assert take_keys(train, 1, where={"v": 1}) == ["k1"]
    assert take_keys(train, 1) == ["k0"]


def test_a_change_of_tag_wakes_a_waiter(address, train):
    put_tagged(train, [{"status": "running"}])
    waiting = in_background(take_keys, train, 1, where={"status": "done"})
    wait_for_takes(address, 1)
    put_tagged(train, [{"status": "done"}])
    assert waiting.result(PATIENCE) == ["k0"]


def test_a_row_that_no_longer_passes_is_withdrawn(train):
    put_tagged(train, [{"status": "done"}])
    train.take("task", [], 1, where={"status": "done"}).release()
    put_tagged(train, [{"status": "void"}])
    assert_nothing_offered(train, where={"status": "done"})


def test_a_bound_on_staleness_moves_along_with_a_stream(train):
    put_tagged(train, [{"version": version} for version in (0, 0, 1, 0, 1, 2)])
    train.seal()
    fresh, seen = {"version": {">=": 0}}, []
    for batch in train.stream("task", [], 1, where=fresh):
        seen += batch.keys
        fresh["version"][">="] += 1
    assert seen == ["k0", "k2", "k5"]


def test_a_clear_needs_all_of_its_conditions(train):
    put_tagged(train, [{"v": 1}, {"v": 0}, {"v": 1}, {"v": 1}], groups=["p", "p", "q", "p"])
    train.clear(numbered(3), where={"v": 1}, groups=["p"])
    assert list(train.list()) == ["k1", "k2", "k3"]


def test_nan_counts_as_missing_and_bytes_compare_with_bytes(train):
    put_tagged(train, [{"v": float("nan")}, {"v": b"b"}, {"v": "b"}])
    assert list(train.list({"v": {"!=": "b"}})) == ["k0", "k1"]
    assert list(train.list({"v": {">": b"a"}})) == ["k1"]
    assert train.list({"v": {">=": float("-inf")}}) == {}


def test_a_prefetched_batch_is_not_delivered_once_it_is_too_stale(address, train):
    put_tagged(train, [{"version": 1}, {"version": 1}, {"version": 2}])
    fresh = {"version": {">=": 1}}
    stream = train.stream("task", [], 1, where=fresh, prefetch=1, timeout=PATIENCE)
    assert next(stream).keys == ["k0"]
    wait_until(lambda: status(address)["partitions"]["train"]["tasks"]["task"]["leased"] == 2)
    fresh["version"][">="] = 2
    assert next(stream).keys == ["k2"]
