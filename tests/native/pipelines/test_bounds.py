"""A partition's limit, and who goes first in a full store."""

import asyncio
import concurrent.futures
import re
import signal

import pytest

import headrace
from support.child import say, wait_for_test
from support.deployments import MIB
from support.rows import numbered
from support.waiting import PATIENCE, in_background, in_threads, wait_until


def wait_for_puts(train, count):
    """A put that is refused tells how many others wait."""

    def waiting():
        with pytest.raises(headrace.StoreFullError) as refusal:
            train.put(keys=["probe"], timeout=0)
        return int((re.findall(r"(\d+) other", str(refusal.value)) or [0])[0])

    wait_until(lambda: waiting() == count)


@pytest.fixture
def full(train):
    train.set_limit(rows=2)
    train.put({"x": [1, 2]}, ["a", "b"])
    return train


def test_whatever_adds_a_row_past_the_limit_is_refused_at_its_timeout(full):
    for add in [
        lambda: full.put({"x": [9]}, timeout=0),
        lambda: full.put({"x": [9, 9]}, ["a", "c"], timeout=0.02),
        lambda: full.append({"y": ["text"]}, ["c"], timeout=0),
        lambda: full.link(["c"], ["x"], to="a", timeout=0),
    ]:
        with pytest.raises(headrace.StoreFullError, match=r"limit.*2 of 2 rows"):
            add()
    assert (full.count(), full.get(["a", "b"])) == (2, {"x": [1, 2]})


def test_writes_to_existing_rows_pass_the_limit_and_those_that_wait_for_it(full):
    full.set_limit(rows=2, size=100)
    putting = in_background(full.put, keys=["c"], timeout=PATIENCE)
    wait_for_puts(full, 1)
    full.put({"y": [bytes(MIB)]}, ["a"], timeout=0)
    full.append({"z": [bytes(MIB)]}, ["b"], timeout=0)
    full.link(["b"], ["y"], to="a", timeout=0)
    with full.take("task", ["y"], 2) as batch:
        batch.put({"reward": [bytes(1000), bytes(2000)]}, timeout=0)
        batch.clear()
    putting.result(PATIENCE)
    assert [*full.list()] == ["c"]


def test_producers_go_in_turn_and_hold_no_room_while_they_wait(full, meter):
    puts = []
    for keys in (["c", "d"], ["e"]):
        puts.append(in_background(full.put, {"x": [bytes(MIB) for _ in keys]}, keys, timeout=PATIENCE))
        wait_for_puts(full, len(puts))
    wait_until(lambda: meter.used() < MIB)
    full.clear(["a"])
    wait_for_puts(full, 2)
    full.clear(["b"])
    puts[0].result(PATIENCE)
    assert [*full.list()] == ["c", "d"]
    full.clear(["c"])
    puts[1].result(PATIENCE)
    assert full.get(["d", "e"]) == {"x": [bytes(MIB)] * 2}


@pytest.mark.parametrize("opening", ["raise", "lift", "lifetime", "remove"])
def test_other_ways_in_which_a_wait_ends(full, opening):
    putting = in_background(full.put, keys=["c"], timeout=PATIENCE)
    wait_for_puts(full, 1)
    {
        "raise": lambda: full.set_limit(rows=3),
        "lift": full.set_limit,
        "lifetime": lambda: full.set_lifetime(tasks=["task"]) or full.take("task", [], 1).acknowledge(),
        "remove": full.remove,
    }[opening]()
    putting.result(PATIENCE)
    assert "c" in full.list()


def test_a_seal_refuses_those_that_wait(full):
    putting = in_background(full.put, keys=["c"], timeout=PATIENCE)
    wait_for_puts(full, 1)
    full.seal()
    with pytest.raises(headrace.InvalidInputError, match="sealed"):
        putting.result(PATIENCE)


def test_a_size_counts_shared_bytes_once_and_a_new_limit_replaces_the_old(train):
    train.set_limit(rows=1)
    train.set_limit(size="2MiB")
    train.put({"x": [bytes(MIB)] * 8}, numbered(8), timeout=0)
    train.link(["linked"], ["x"], to="k0", timeout=0)
    with pytest.raises(headrace.StoreFullError, match="limit"):
        train.put({"x": [bytes(MIB + 1)]}, timeout=0)
    train.put({"x": [bytes(MIB)]}, timeout=0)


def test_what_can_never_fit_fails_at_once(train):
    train.set_limit(rows=2, size=MIB)
    for columns in ({"x": [1, 2, 3]}, {"x": [bytes(MIB + 1)]}):
        with pytest.raises(headrace.StoreFullError, match="never"):
            train.put(columns, timeout=float("inf"))
    for wrong in [{"rows": 0}, {"rows": -1}, {"rows": 1.5}, {"size": 0}, {"size": "much"}]:
        with pytest.raises(headrace.InvalidInputError, match=next(iter(wrong))):
            train.set_limit(**wrong)


def test_a_take_that_the_limit_can_never_serve_is_told(full):
    putting = in_background(full.put, keys=["c"], timeout=PATIENCE)
    with pytest.raises(headrace.StoreFullError, match="limit"):
        full.take("task", [], 3, timeout=PATIENCE)
    full.set_limit()
    putting.result(PATIENCE)


def test_many_producers_never_exceed_the_limit(partition):
    def produce(producer):
        for key in numbered(10, f"{producer}-"):
            partition.put({"x": [bytes(10_000)]}, [key], timeout=PATIENCE)

    partition.set_limit(rows=3)
    partition.set_lifetime(tasks=["task"])
    producing, seen = in_background(in_threads, 6, produce), set()
    while len(seen) < 60:
        with partition.take("task", ["x"], 3, min_rows=1, timeout=PATIENCE) as batch:
            assert partition.count() <= 3
            seen.update(batch.keys)
    producing.result(PATIENCE)


@pytest.mark.parametrize("end", ["cancel", "kill", "interrupt"])
def test_a_producer_that_gives_up_frees_its_turn(processes, full, partition, end):
    def produce():
        async def put():
            putting = asyncio.create_task(partition.put_async(keys=["c", "d"], timeout=float("inf")))
            await asyncio.to_thread(wait_for_test)
            putting.cancel()

        try:
            asyncio.run(put()) if end == "cancel" else partition.put(keys=["c", "d"], timeout=float("inf"))
        except KeyboardInterrupt:
            say("interrupted")
        wait_for_test()

    producer = processes.call(produce)
    wait_for_puts(full, 1)
    behind = in_background(full.put, keys=["e"], timeout=PATIENCE)
    wait_for_puts(full, 2)
    full.clear(["a"])
    {"cancel": producer.resume, "kill": producer.crash, "interrupt": lambda: producer.send_signal(signal.SIGINT)}[end]()
    behind.result(PATIENCE)
    assert end != "interrupt" or producer.hear() == "interrupted"
    assert [*full.list()] == ["b", "e"]


def test_in_a_full_store_a_write_to_existing_rows_goes_first(embed, transport):
    client, meter = embed(8 * MIB)
    train = client.partition("train")
    for key in "ab":
        train.put({"x": [bytes(3 * MIB)]}, [key])
    producer = in_background(train.put, {"x": [bytes(3 * MIB)]}, ["c"], timeout=PATIENCE)
    wait_until(lambda: meter.waiting_for_room() == 1)
    scorer = in_background(train.put, {"y": [bytes(3 * MIB)]}, ["b"], timeout=PATIENCE)
    # It claims its precedence after a first refusal, which the controller hears of, and before it waits again.
    wait_until(lambda: meter.total("headrace_partition_writes_blocked"))
    wait_until(lambda: meter.waiting_for_room() == 2)
    train.clear(["a"])
    assert concurrent.futures.wait([producer, scorer], PATIENCE, "FIRST_COMPLETED").done == {scorer}
    train.clear(["b"])
    producer.result(PATIENCE)


def test_a_write_whose_row_is_cleared_meanwhile_does_not_hold_itself_back(embed):
    client, meter = embed(8 * MIB)
    train = client.partition("train")
    train.put({"x": [b"a", bytes(6 * MIB)]}, ["a", "b"])
    writer = in_background(train.put, {"y": [bytes(3 * MIB)]}, ["a"], timeout=float("inf"))
    wait_until(lambda: meter.waiting_for_room() == 1)
    train.clear(["a"])
    train.clear(["b"])
    writer.result(PATIENCE)
    assert [*train.list()] == ["a"]


def test_a_write_that_goes_first_does_not_starve_the_put_that_would_free_room(embed):
    client, meter = embed(8 * MIB)
    train = client.partition("train")
    train.put({"x": [b"a", bytes(6 * MIB)]}, ["a", "b"])
    writer = in_background(train.put, {"y": [bytes(3 * MIB)]}, ["a"], timeout=float("inf"))
    wait_until(lambda: meter.waiting_for_room() == 1)
    for key in numbered(20):
        train.put({"x": [bytes(5000)]}, [key], timeout=PATIENCE)
    train.clear(["b"])
    writer.result(PATIENCE)
    assert train.get(["a"], ["y"]) == {"y": [bytes(3 * MIB)]}


def test_the_deadlock_is_named_with_its_remedy(embed, transport):
    train = embed(8 * MIB)[0].partition("train")
    train.put({"x": [bytes(6 * MIB)]}, ["a"])
    with pytest.raises(headrace.StoreFullError, match=r"deadlock.*set_limit"):
        train.put({"y": [bytes(3 * MIB)]}, ["a"], timeout=0.05)
