"""Requests on more rows than the controller looks at in one step."""

import asyncio
import gc
import sys
from functools import partial

import pytest

import headrace
from support.deployments import status, used_bytes
from support.interruptions import Interruption
from support.rows import numbered
from support.waiting import wait_until

ROWS = 20_000
TAGS = {key: {"n": number} for number, key in enumerate(numbered(ROWS))}


@pytest.fixture
def large(partition):
    partition.put({"x": [b"."] * ROWS}, TAGS, tags=list(TAGS.values()))
    return partition


def test_a_list_has_all_pages_in_order(large):
    assert list(large.list().items()) == list(TAGS.items())
    assert large.list(where={"n": {"in": [0, ROWS - 1]}}) == {"k0": {"n": 0}, f"k{ROWS - 1}": {"n": ROWS - 1}}


@pytest.mark.parametrize("read", [lambda it: it.list(), lambda it: asyncio.run(it.list_async())], ids=["sync", "async"])
def test_a_list_is_of_one_moment_whatever_happens_between_its_pages(large, read):
    large.put(None, ["k0"], tags={"n": Interruption(large.remove)})
    assert list(read(large).items()) == list((TAGS | {"k0": {"n": "interrupted"}}).items())
    assert read(large) == {}


def test_a_list_can_fail_between_its_pages(large):
    large.put(None, ["k0"], tags={"n": Interruption(lambda: 1 / 0)})
    with pytest.raises(headrace.Error, match=r"the tag of row 0.*ZeroDivisionError"):
        large.list()
    assert len(large.list()) == ROWS


@pytest.mark.parametrize("names", [["n"], ["n", "__class__", "__dict__", "é", ""], ["n", *numbered(40)]])
def test_each_of_many_alike_tags_is_a_dict_of_its_own(partition, names):
    tags = {key: dict.fromkeys(names, "same") | {"n": [number]} for number, key in enumerate(numbered(600))}
    partition.put(None, tags, tags=list(tags.values()))
    listed = partition.list()
    assert sys.getsizeof(listed["k599"]) <= sys.getsizeof(listed["k0"])
    for changed in (listed, tags):
        for number, tag in enumerate(changed.values()):
            tag["n"].append(number)
            [tag.copy, tag.clear, tag.popitem, partial(tag.update, {f"new {number % 3}": 1, 2: 3})][number % 4]()
    assert [(type(tag), list(tag.items())) for tag in listed.values()] == [
        (dict, [*it.items()]) for it in tags.values()
    ]


def test_lists_leave_no_cycles_behind(large):
    large.list()
    gc.collect()
    large.list()
    assert gc.collect() == 0


def test_a_list_can_be_cancelled_between_its_pages(large):
    async def cancel_and_list():
        listing = asyncio.ensure_future(large.list_async())
        large.put(None, ["k0"], tags={"n": Interruption(listing.cancel)})
        with pytest.raises(asyncio.CancelledError):
            await listing
        return await large.list_async()

    assert len(asyncio.run(cancel_and_list())) == ROWS


def test_a_list_whose_client_is_closed_between_its_pages_is_an_error(address, large):
    client = headrace.connect(address)
    large.put(None, ["k0"], tags={"n": Interruption(client.close)})
    with pytest.raises(headrace.UnavailableError, match="closed"):
        client.partition(large.name).list()


def test_a_follower_gets_all_pages_and_goes_on_from_there(large):
    first = large.changes()
    large.clear(["k0"])
    second = large.changes(first.cursor)
    assert (first.changed, second.changed, second.cleared) == (TAGS, {}, ["k0"])


def test_a_clear_is_over_when_it_returns(address, large):
    cursor = large.changes().cursor
    large.clear(where={"n": {">": 0}})
    assert status(address)["partitions"][large.name]["rows"] == 1
    assert large.changes(cursor).cleared == list(TAGS)[1:]


def test_a_take_that_does_not_wait_sees_all_rows(large):
    assert large.take("task", [], 1, order_by="n", descending=True, timeout=0).keys == [f"k{ROWS - 1}"]
    with pytest.raises(headrace.DeadlineError, match=f"the filter passed over {ROWS}"):
        large.take("other", [], 1, where={"n": -1}, timeout=0)


def test_a_checkpoint_has_all_rows_and_what_a_task_has_had(client, large, tmp_path):
    large.take("task", [], ROWS - 1).acknowledge()
    client.save_checkpoint(tmp_path / "checkpoint")
    large.clear(where={"n": {">": 0}})
    client.load_checkpoint(tmp_path / "checkpoint")
    assert large.count(where={"n": {">=": 0}}) == ROWS
    assert large.take("task", ["x"], 1, timeout=0).keys == [f"k{ROWS - 1}"]


@pytest.mark.parametrize("end", [lambda it: it.remove(), lambda it: it.set_lifetime(ttl=0.001)], ids=["remove", "ttl"])
def test_all_space_is_freed(address, large, end):
    end(large)
    wait_until(lambda: used_bytes(address) == 0)
    assert large.count() == 0
