"""Working on a batch, row by row."""

import asyncio
import time

import numpy
import pytest
import torch

import headrace
from support.equality import assert_identical
from support.rows import assert_nothing_offered, contents, numbered, take_keys
from support.tensors import jagged, noise
from support.waiting import PATIENCE, in_background

KEYS = numbered(4)


@pytest.fixture
def filled(train):
    train.put({"x": [*range(4)]}, KEYS)
    return train


def take(train, rows=4, **options):
    return train.take("task", ["x"], rows, timeout=PATIENCE, **options)


def assert_offered(train, keys, **options):
    assert take_keys(train, len(keys), ["x"], **options) == keys
    assert_nothing_offered(train, ["x"], **options)


def test_the_end_of_a_block_acknowledges_what_was_not_released(filled):
    with take(filled) as batch:
        batch.release([3, 1])
        batch.acknowledge([0])
        assert_offered(filled, ["k1", "k3"])
    filled.seal()
    with pytest.raises(headrace.DrainedError):
        take(filled)


def test_a_failed_block_releases_what_was_not_acknowledged(filled):
    def fail():
        with take(filled) as batch:
            batch.acknowledge(torch.tensor([2]))
            batch.put({"y": ["done"]}, rows=numpy.array([0]), acknowledge=True)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fail()
    assert_offered(filled, ["k1", "k3"])


@pytest.mark.parametrize("end", ["acknowledge", "release", "put"])
def test_a_block_may_end_all_of_its_rows_itself(filled, end):
    with take(filled) as batch:
        for row in range(4):
            batch.put({"y": [row]}, rows=[row], acknowledge=True) if end == "put" else getattr(batch, end)([row])
    if end == "release":
        assert_offered(filled, KEYS)
    assert_nothing_offered(filled, ["x"])


def test_the_first_outcome_of_a_row_holds(filled):
    with take(filled) as batch:
        batch.acknowledge([0])
        batch.acknowledge([0])
        batch.release([0, 1])
        batch.release([1])
        batch.acknowledge([])
        batch.release([])
        for late in (
            lambda: batch.acknowledge([1, 2]),
            lambda: batch.put({"y": [1]}, rows=[1]),
            lambda: batch.clear([1]),
        ):
            with pytest.raises(headrace.NotFoundError, match="released"):
                late()
        batch.put({"y": ["late"]}, rows=[0])
        batch.release([2])
    assert_offered(filled, ["k1", "k2"])


def test_a_put_goes_to_its_positions_and_passes_over_a_cleared_row(filled):
    with take(filled) as batch:
        filled.clear(["k1"])
        with pytest.raises(headrace.NotFoundError):
            batch.put({"y": [*range(4)]}, acknowledge=True)
        batch.put({"y": ["three", "zero"]}, rows=[3, 0], tags={"scored": True})
        batch.put({"y": []}, rows=[], acknowledge=True)
        batch.release([2])
    assert contents(filled) == {
        "k0": ({"scored": True}, {"x": [0], "y": ["zero"]}),
        "k2": ({}, {"x": [2]}),
        "k3": ({"scored": True}, {"x": [3], "y": ["three"]}),
    }
    assert_offered(filled, ["k2"])


def test_a_put_that_acknowledges_outlasts_its_process_and_a_refused_one_acknowledges_nothing(processes, partition):
    def work():
        import os

        batch = partition.take("task", ["x"], 4)
        batch.put({"y": ["a", "b"]}, rows=[0, 1], acknowledge=True)
        try:
            batch.put({"y": [bytes(65 << 20)]}, rows=[2], acknowledge=True, timeout=0)
        except headrace.StoreFullError:
            os._exit(7)

    partition.put({"x": [*range(4)]}, KEYS)
    assert processes.call(work).wait(PATIENCE) == 7
    assert_offered(partition, ["k2", "k3"])
    assert partition.count(fields=["y"]) == 2


def test_a_lifetime_clears_rows_as_they_are_acknowledged(filled):
    filled.set_lifetime(tasks=["task"])
    with take(filled) as batch:
        batch.acknowledge([1])
        batch.put({"y": [bytes(100_000)]}, rows=[2], acknowledge=True)
        assert [*filled.list()] == ["k0", "k3"]
    assert filled.count() == 0


def test_wrong_positions_are_refused(filled):
    with take(filled) as batch:
        for rows, cause in [
            ([4], "no row 4"),
            ([-1], "-1"),
            ([0, 0], "repeated"),
            ([True], "mask"),
            (0, "list"),
            (["k0"], "integer"),
        ]:
            for call in (batch.acknowledge, batch.release, batch.clear, lambda rows: batch.put(tags={}, rows=rows)):
                with pytest.raises(headrace.InvalidInputError, match=cause):
                    call(rows)
        for call, cause in [
            (lambda: batch.put({"y": [1, 2]}, rows={0, 1}), "order"),
            (lambda: batch.put({"y": [1, 2]}, rows=[0], acknowledge=True), "2"),
            (lambda: batch.put({"y": [1]}, rows=[0], acknowledge="yes"), "acknowledge"),
            (lambda: batch.release(failed="no"), "failed"),
        ]:
            with pytest.raises(headrace.InvalidInputError, match=cause):
                call()
        batch.release({3, 2, 1, 0})
    assert filled.count(fields=["y"]) == 0
    assert_offered(filled, KEYS)


def test_only_failed_rows_use_up_attempts(filled):
    for _ in range(3):
        take(filled, max_attempts=1).release(failed=False)
        with take(filled, max_attempts=1) as batch:
            batch.release([0, 1, 2, 3], failed=False)
    with take(filled, max_attempts=1) as batch:
        batch.release([0])
        batch.release([1], failed=False)
    assert [row.key for row in filled.list_set_aside("task")] == ["k0"]
    assert_offered(filled, ["k1"])


def test_renewing_keeps_a_lease_and_only_until_it_stops(embed):
    train = embed("8M")[0].partition("train")
    train.put({"x": [1, 2]}, ["a", "b"])
    lease = 7
    renewed, left = take(train, 1, lease=lease), take(train, 1, lease=lease)
    # Leases end in the order of their deadlines, however late the controller gets to them.
    time.sleep(0.5)
    renewed_at = time.monotonic()
    renewed.renew()
    with take(train, 1) as first:
        assert first.keys == ["b"]
    with pytest.raises(headrace.DeadlineError, match="lease"):
        left.renew()
    assert take(train, 1).keys == ["a"]
    assert time.monotonic() - renewed_at >= lease


def test_min_rows_gives_what_is_ready(train, partition):
    taking = in_background(take, partition, 3, min_rows=2)
    train.put({"x": [0]}, KEYS[:1])
    train.put({"x": [1]}, KEYS[1:2])
    with taking.result(PATIENCE) as batch:
        assert batch.keys == KEYS[:2]
    train.put({"x": [*range(4)]}, numbered(4, "more"))
    assert take_keys(train, 3, min_rows=1) == numbered(3, "more")
    assert_nothing_offered(train, rows=3, min_rows=2)
    for wrong in (0, 4, -1, 1.5):
        with pytest.raises(headrace.InvalidInputError, match="min_rows"):
            take(train, 3, min_rows=wrong)
    train.seal()
    assert take_keys(train, 3, min_rows=2) == ["more3"]


def test_min_rows_with_groups_tokens_and_ranks(train):
    train.put({"x": [torch.arange(3)] * 5}, numbered(5), groups=[0, 0, 1, 1, 2])
    assert take_keys(train, 8, task="groups", group_size=2, min_rows=1) == KEYS
    assert take_keys(train, None, ["x"], task="tokens", max_tokens=100, min_rows=1) == numbered(5)
    shares = [take_keys(train, 4, task="ranks", rank=rank, ranks=2, min_rows=1) for rank in range(2)]
    assert all(shares)
    assert len({*shares[0], *shares[1]}) == sum(map(len, shares)) >= 4


def test_jagged_columns_whatever_their_lengths(train):
    dense = noise(2, 3, 4)
    strided = torch.nested.as_nested_tensor([*dense])
    others = {"scalars": noise(2), "array": dense.numpy(), "text": ["a", "b"]}
    train.put({"dense": dense, "strided": strided, **others}, ["a", "b"])
    expected = {"dense": jagged(dense), "strided": jagged(dense), **others}
    for data in (train.get(["a", "b"], jagged=True), train.take("task", [*expected], 2, jagged=True).data):
        assert_identical(data, expected)
        assert data["dense"].offsets() is data["strided"].offsets()
    for call in (lambda: train.get(["a"], jagged="yes"), lambda: take(train, jagged="yes")):
        with pytest.raises(headrace.InvalidInputError, match="jagged"):
            call()


@pytest.mark.parametrize("is_jagged", [False, True])
def test_an_empty_batch_has_columns_of_the_usual_type(train, is_jagged):
    columns = {
        "dense": noise(1, 3),
        "listed": [noise(2, 5)],
        "scalars": noise(1),
        "array": numpy.ones((1, 2)),
        "text": ["a"],
    }
    train.put(columns, ["a"])
    train.seal()
    options = {"ranks": 2, "jagged": is_jagged, "slices": {"dense": slice(0, 2)}}
    batches = [train.take("task", [*columns], 1, rank=rank, **options) for rank in range(2)]
    empty, full = sorted(batches, key=len)
    for data in (empty.data, train.get([], [*columns], jagged=is_jagged, slices=options["slices"])):
        assert data["text"] == []
        assert_identical(data["array"], numpy.ones((0, 2)))
        for field in ("dense", "listed", "scalars"):
            column, usual = data[field], full.data[field]
            assert (column.size(0), column.dtype, column.layout, column.dim()) == (
                0,
                usual.dtype,
                usual.layout,
                usual.dim(),
            )
            assert column.dim() == 1 or (is_jagged and field == "dense") or column.shape[-1] == usual.shape[-1]
    empty.put({"y": empty.data["dense"]}, tags={"n": 1}, acknowledge=True)


def test_a_stream_that_does_not_acknowledge_leaves_its_batches_open(filled):
    filled.seal()
    batches = [*filled.stream("task", ["x"], 1, acknowledge=False)]
    assert [batch.keys for batch in batches] == [[key] for key in KEYS]
    batches[0].acknowledge()
    batches[1].put({"y": [1]}, acknowledge=True)
    with pytest.warns(headrace.LeftoverWarning, match="after their stream had ended"):
        batches[2].release()
    del batches
    assert take_keys(filled, 2, ["x"]) == KEYS[2:]


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("seats", [[{}], [{"rank": rank, "ranks": 2} for rank in range(2)]], ids=["alone", "ranks"])
def test_concurrent_tasks_finish_every_row_once_although_some_fail(partition, prefetch, seats):
    keys, failed, done = numbered(40), set(), []

    async def work(batch):
        async with batch:
            await asyncio.sleep(0.001 * (sum(batch["x"]) % 5))
            unlucky = [row for row, x in enumerate(batch["x"]) if x % 7 == 0 and x not in failed]
            failed.update(batch["x"])
            batch.release(unlucky)
            lucky = [row for row in range(len(batch)) if row not in unlucky]
            await batch.put_async({"y": [batch["x"][row] for row in lucky]}, rows=lucky, acknowledge=True)
            done.extend(batch.keys[row] for row in lucky)

    async def consume(seat):
        batches = partition.stream("task", ["x"], 3, acknowledge=False, prefetch=prefetch, timeout=PATIENCE, **seat)
        await asyncio.gather(*[asyncio.create_task(work(batch)) async for batch in batches])

    async def run():
        for _ in range(2):
            await asyncio.gather(*map(consume, seats))

    partition.put({"x": [*range(40)]}, keys)
    partition.seal()
    asyncio.run(run())
    assert sorted(done) == sorted(keys)
    assert partition.get(keys, ["y"]) == {"y": [*range(40)]}


def test_a_row_that_one_replica_releases_comes_again_for_all(filled):
    for replica in range(2):
        with take(filled, replica=replica, replicas=2) as batch:
            batch.acknowledge([0])
            batch.release([2] if replica else [])
    for replica in range(2):
        assert take_keys(filled, 4, ["x"], min_rows=1, replica=replica, replicas=2) == ["k2"]


def test_a_save_or_a_mark_in_such_a_loop_counts_no_batch_as_done(client, partition, tmp_path):
    partition.put({"x": [*range(4)]}, KEYS)
    for batch in partition.stream("task", ["x"], 2, acknowledge=False):
        batch.acknowledge([1])
        partition.mark("task", "here")
        client.save_checkpoint(tmp_path / "saved")
        break
    batch.acknowledge()
    assert partition.rewind("task", "here") == 1
    client.load_checkpoint(tmp_path / "saved")
    assert_offered(partition, ["k0", "k2", "k3"])
