"""A scan sees rows in the order of arrival, and leaves no trace."""

import asyncio
import pickle
import threading

import pytest
import torch

import headrace
from support.deployments import MIB, used_bytes
from support.equality import assert_identical
from support.waiting import PATIENCE, in_background, wait_until


def scanned(partition, field, **options):
    return [value for page in partition.scan([field], **options) for value in page[field]]


def test_pages_have_keyed_and_unkeyed_rows_in_order_and_consume_nothing(partition, transport):
    partition.put({"x": torch.arange(3)}, ["c", "b", "a"], tags=[{"n": n} for n in range(3)], groups=[7, 7, "g"])
    partition.put({"x": torch.arange(3, 5)})
    scan = partition.scan(rows=4)
    for _ in range(2):
        first, second = scan
        assert (first.keys, first.groups, len(first)) == (["c", "b", "a", None], [7, 7, "g", None], 4)
        assert (first.tags, second.tags) == ([{"n": 0}, {"n": 1}, {"n": 2}, {}], [{}])
        assert_identical([first.data, second.data], [{"x": torch.arange(4)}, {"x": torch.tensor([4])}])
    assert len(partition.take("task", ["x"], 5, timeout=0)) == 5
    assert len(scanned(partition, "x")) == 5


def test_named_fields_pass_over_rows_and_unnamed_ones_leave_gaps(partition):
    partition.put({"x": [0, 1, 2, 3]}, ["a", "b", "c", "d"], tags=[{"step": n} for n in range(4)])
    partition.put({"y": torch.tensor([1.0, 3.0])}, ["b", "d"])
    partition.append({"y": [torch.ones(1)]}, ["c"])
    [page] = partition.scan(["y", "x"])
    assert (page.keys, [*page.data], page["x"]) == (["b", "d"], ["y", "x"], [1, 3])
    [page] = partition.scan()
    assert_identical(page.data, {"x": [0, 1, 2, 3], "y": [None, torch.tensor(1.0), None, torch.tensor(3.0)]})
    assert scanned(partition, "x", where={"step": {">=": 2}}) == [2, 3]
    assert [page.data for page in partition.scan([])] == [{}]
    assert [*partition.scan(["x", "absent"])] == []


def test_a_rare_row_is_found_among_many_and_no_page_is_empty(partition):
    partition.put({"x": torch.arange(100_000)}, tags=[{"rare": n == 99_998} for n in range(100_000)])
    assert [page["x"].tolist() for page in partition.scan(where={"rare": True})] == [[99_998]]


def test_a_scan_creates_no_partition_and_serves_coroutines_and_pickled_handles(client, partition):
    assert ([*partition.scan()], client.partitions()) == ([], [])
    partition.put({"x": [1, 2, 3]})

    async def collect(handle):
        return [page["x"] async for page in handle.scan_async(rows=2)]

    assert asyncio.run(collect(pickle.loads(pickle.dumps(partition)))) == [[1, 2], [3]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rows": 0}, "`rows`"),
        ({"fields": "x"}, "field"),
        ({"fields": ["x", "x"]}, "repeated"),
        ({"where": {"a": {"~": 1}}}, "~"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(partition, options, cause):
    with pytest.raises(headrace.InvalidInputError, match=cause):
        partition.scan(**options)


def test_it_ends_with_the_rows_that_it_began_with_and_holds_none_between_pages(partition, address):
    partition.put({"x": [bytes([n]) * MIB for n in range(4)]}, [*"abcd"])
    keys = []
    for page in partition.scan(rows=1):
        keys += page.keys
        partition.clear(["a", "b"])
        partition.put({"x": [b"new"]})
        wait_until(lambda: used_bytes(address) < 3 * MIB)
    assert keys == ["a", "c", "d"]


def test_rows_that_stay_come_once_and_whole_while_others_write_and_clear(partition, transport):
    def churn():
        turn = 0
        while not done.is_set():
            turn += 1
            value = {"x": [bytes([turn % 256]) * 20_000] * 2, "turn": [turn] * 2}
            partition.put(value, [str(turn % 40), f"new{turn}"])
            partition.clear([f"new{turn - 5}"])
        return turn

    stable, done = [*map(str, range(40))], threading.Event()
    partition.put({"x": [bytes(20_000)] * 40, "turn": [0] * 40}, stable)
    churning = in_background(churn)
    try:
        wait_until(lambda: partition.count() > len(stable))
        for _ in range(30):
            pages = [*partition.scan(rows=7)]
            assert [key for page in pages for key in page.keys if not key.startswith("new")] == stable
            assert all(page["x"] == [bytes([turn % 256]) * 20_000 for turn in page["turn"]] for page in pages)
    finally:
        done.set()
    assert churning.result(PATIENCE)


def test_a_scan_does_not_go_on_into_the_rows_of_an_older_checkpoint(client, partition, tmp_path):
    partition.put({"x": [1, 2]})
    client.save_checkpoint(tmp_path / "saved")
    partition.put({"x": [3]})
    pages = iter(partition.scan(rows=1))
    next(pages)
    client.load_checkpoint(tmp_path / "saved")
    with pytest.raises(headrace.NotFoundError, match="replaced by a checkpoint"):
        next(pages)
