"""The folder as the disk tier: its budget, its size, and a disk that is full."""

import os
import random
import time

import psutil
import pytest

import headrace
from support.census import paths_under
from support.deployments import MIB, wait_for_takes
from support.hosts import small_disk
from support.restarting import bytes_in
from support.rows import numbered, take_keys
from support.spilling import are_intact, fill, put_rows
from support.waiting import PATIENCE, in_background, wait_until

LENGTH = MIB // 4


def fill_until_refused(train, cause):
    for count, key in enumerate(numbered(200)):
        try:
            put_rows(train, [key], LENGTH, timeout=0.1)
        except headrace.StoreFullError as error:
            assert cause in str(error)  # noqa: PT017
            return numbered(count)
    pytest.fail("no put was refused")


def tag_until_refused(train):
    for count, key in enumerate(numbered(1000)):
        try:
            train.put(keys=[key], tags=[{"note": os.urandom(50_000)}], timeout=0.1)
        except headrace.StoreFullError:
            return numbered(count)
    pytest.fail("no put was refused")


def test_more_than_fits_in_memory_is_written_once_and_not_read_at_the_start(prepare, connect, transport):
    servers, keys = prepare(memory="4M").start(), numbered(96)
    fill(train := connect(servers), keys, LENGTH)
    assert are_intact(train, keys, LENGTH)
    assert 24 * MIB < bytes_in(servers.folder) < 27 * MIB
    servers.restart()
    assert psutil.Process(servers.controller.pid).io_counters().read_chars < 4 * MIB
    assert are_intact(train, keys, LENGTH)


def test_the_budget_holds_through_a_restart(prepare, connect):
    servers = prepare(disk="4M").start()
    keys = fill_until_refused(train := connect(servers), "disk")
    assert 3 * MIB <= len(keys) * LENGTH <= bytes_in(servers.folder / "units") <= 4 * MIB + LENGTH
    servers.restart()
    # The put's short timeout would also bound its wait for the new connections.
    assert are_intact(train, keys, LENGTH)
    with pytest.raises(headrace.StoreFullError):
        put_rows(train, ["more"], LENGTH, timeout=0.1)
    train.clear(keys[:2])
    put_rows(train, ["more"], LENGTH)
    assert are_intact(train, [*keys[2:], "more"], LENGTH)


def test_a_budget_below_what_is_stored_loses_nothing(prepare, connect):
    servers, keys = prepare().start(), numbered(32)
    fill(connect(servers), keys, LENGTH)
    servers.crash()
    train = connect(prepare(memory="1M", disk="2M").start())
    assert are_intact(train, keys, LENGTH)
    with pytest.raises(headrace.StoreFullError):
        put_rows(train, ["more"], LENGTH, timeout=0.1)
    train.clear(keys[1:])
    put_rows(train, ["more"], LENGTH)


@pytest.mark.parametrize("length", [700, 20_000])
def test_the_folder_follows_live_data(servers, train, length):
    generator, kept = random.Random(0), []
    for step in range(40):
        keys = numbered(40 if length > 1000 else 200, f"{step}-")
        put_rows(train, keys, length, tags=[{"note": generator.randbytes(500)} for _ in keys])
        kept.append(keys.pop(generator.randrange(len(keys))))
        train.clear(keys)
        if step % 10 == 5:
            servers.restart()
    wait_until(lambda: bytes_in(servers.folder) < 4 * MIB)
    servers.restart()
    assert list(train.list()) == kept
    assert are_intact(train, kept, length)


def test_restarts_do_not_pile_up_files(servers, train):
    for key in numbered(20):
        put_rows(train, [key], 100)
        train.clear(numbered(20)[1:])
        servers.restart()
    wait_until(lambda: len(paths_under(servers.folder)) < 18)
    assert are_intact(train, ["k0"], 100)


@pytest.fixture
def disk(processes, folder):
    return small_disk(processes, folder, "12m")


def stuff(disk):
    """Takes all the room that is left, as another user of the disk might."""
    with pytest.raises(OSError, match="No space"), open(disk.view / ".ballast", "ab") as ballast:
        ballast.write(bytes(16 * MIB))


@pytest.mark.parametrize("units", [0, 1])
def test_a_full_disk_refuses_puts_and_all_else_goes_on_even_through_a_restart(prepare, connect, disk, units):
    servers = prepare(units, memory="2M", disk="1G", prefix=disk.prefix).start()
    keys = fill_until_refused(train := connect(servers), "No space left")
    for step in range(3):
        stuff(disk)
        assert are_intact(train, keys, LENGTH)
        with pytest.raises(headrace.StoreFullError):
            put_rows(train, ["refused"], LENGTH, timeout=0.1)
        assert list(train.list()) == keys
        assert are_intact(train, keys, LENGTH)
        assert take_keys(train, 1, ["x"]) == [keys[step]]
        stuff(disk)
        servers.restart()
    train.clear(keys[8:])
    fill(train, numbered(8, "later"), LENGTH, rows_per_put=1)
    servers.restart()
    assert are_intact(train, keys[:8] + numbered(8, "later"), LENGTH)


def take_until_refused(train, task, **size):
    taken = 0
    for _ in range(5000):
        try:
            with train.take(task, [], timeout=0, **size) as batch:
                taken += len(batch)
        except headrace.StoreFullError as error:
            assert "the journal keeps its last room" in str(error)  # noqa: PT017
            return taken
    pytest.fail("no take was refused")


@pytest.mark.parametrize("size", [{"rows": 1}, {"rows": 40_000}, {"max_tokens": 40_000, "token_tag": "n"}], ids=str)
def test_takes_leave_the_journal_room_for_reads_and_clears_and_wait_in_turn(prepare, connect, disk, size):
    servers, keys, task = prepare(disk="1G", prefix=disk.prefix).start(), numbered(80_001), "long name " * 20
    (train := connect(servers)).put(keys=keys, tags={"n": 1})
    fill(other := connect(servers, "other"), numbered(8), LENGTH)
    other.take("over", [], 8).acknowledge()
    other.seal()
    stuff(disk)
    if "max_tokens" in size:
        # Until the controller has asked the disk.
        time.sleep(1.5)
    taken, rows = take_until_refused(train, task, **size), size.get("rows", 40_000)
    assert taken > 100 or rows > 1
    with pytest.raises(headrace.StoreFullError):
        train.take(task, [], timeout=0.3, **size)
    waiting = []
    for count in (1, 2):
        waiting.append(in_background(train.take, task, [], timeout=PATIENCE, **size))
        wait_for_takes(servers.address, count)
    assert are_intact(other, numbered(8), LENGTH)
    assert list(other.stream("over", [], 1)) == []
    other.remove()
    assert [key for it in waiting for key in it.result(PATIENCE).keys] == keys[taken : taken + 2 * rows]


def test_small_cells_that_are_cleared_here_and_there_make_room_on_a_full_disk(prepare, connect, disk):
    servers, keys = prepare(disk="1G", prefix=disk.prefix).start(), numbered(512)
    fill(train := connect(servers), keys, length := MIB // 64)
    stuff(disk)
    train.clear(keys[::2])
    fill(train, later := numbered(128, "later"), length)
    assert are_intact(train, keys[1::2] + later, length)


def test_tags_alone_can_fill_the_disk_and_a_clear_makes_room(prepare, connect, disk):
    servers = prepare(prefix=disk.prefix).start()
    stored = tag_until_refused(train := connect(servers))
    servers.restart()
    assert list(train.list()) == stored
    train.clear(stored[1:])
    fill(train, numbered(24, "later"), LENGTH, rows_per_put=1)


def test_writing_resumes_once_somebody_else_makes_room(prepare, connect, disk):
    servers = prepare(prefix=disk.prefix).start()
    put_rows(train := connect(servers), ["a"], LENGTH)
    stuff(disk)
    servers.restart()
    assert are_intact(train, ["a"], LENGTH)
    with pytest.raises(headrace.StoreFullError):
        put_rows(train, ["b"], LENGTH, timeout=0.1)
    (disk.view / ".ballast").unlink()
    fill(train, numbered(16), LENGTH, rows_per_put=1)
    assert are_intact(train, ["a", *numbered(16)], LENGTH)


def test_a_take_that_can_never_fit_in_the_budget_is_refused(prepare, connect):
    train = connect(prepare(memory="16M", disk="4M").start())
    fill_until_refused(train, "disk")
    with pytest.raises(headrace.StoreFullError, match="can never fit"):
        train.take("task", ["x"], 32, timeout=10)


def test_writing_resumes_under_steady_traffic(prepare, connect, disk):
    servers = prepare(prefix=disk.prefix).start()
    stuff(disk)
    servers.restart()
    tag_until_refused(train := connect(servers))
    putting = in_background(train.put, keys=["later"], timeout=PATIENCE)
    (disk.view / ".ballast").unlink()
    while not putting.done():
        train.mark("task", "step")
    putting.result()
