import asyncio
import contextlib
import gc
import os
import time

import psutil
import pytest

import headrace
from support.census import descriptors
from support.child import say, wait_for_test
from support.deployments import MIB, arenas, measured_units, used_bytes
from support.rows import numbered
from support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("transport")


def leave_two_of_a_large_batch(partition):
    keys = numbered(256)
    partition.put({"blob": [bytes([row % 2]) * (2 * MIB) for row in range(256)]}, keys)
    partition.clear(keys[1:-1])


def assert_two_are_intact(partition):
    assert partition.get(["k0", "k255"])["blob"] == [b"\0" * (2 * MIB), b"\1" * (2 * MIB)]


def test_the_cleared_part_of_a_batch_is_reusable_at_once():
    with headrace.serve(520 * MIB) as server, headrace.connect(server.address) as client:
        train = client.partition("train")
        leave_two_of_a_large_batch(train)
        train.put({"blob": [b"\2" * (2 * MIB) for _ in range(254)]}, timeout=0)
        assert_two_are_intact(train)


def test_cleared_space_goes_back_to_the_system_after_the_idle_period():
    others = arenas()
    with headrace.serve(520 * MIB, keep_warm=1) as server, headrace.connect(server.address) as client:
        train = client.partition("train")
        leave_two_of_a_large_batch(train)
        [arena] = arenas().keys() - others.keys()
        wait_until(lambda: 4 * MIB <= arenas()[arena] < 8 * MIB)
        [unit] = measured_units(server.address)
        assert unit["used_bytes"] == 4 * MIB <= unit["resident_bytes"] < 8 * MIB
        train.put({"blob": [b"\2" * (16 * MIB)]}, ["later"])
        assert train.get(["later"])["blob"] == [b"\2" * (16 * MIB)]
        assert_two_are_intact(train)


def test_cleared_space_goes_back_though_its_huge_page_was_lent_at_the_first_attempt():
    others, keys = arenas(), numbered(256)
    with headrace.serve(128 * MIB, keep_warm=0) as server, headrace.connect(server.address) as client:
        train = client.partition("train")
        train.put({"blob": [bytes([row]) * (MIB // 8) for row in range(256)]}, keys)
        [arena] = arenas().keys() - others.keys()
        with lending_from(arena, range(0, 32 * MIB, 2 * MIB)):
            train.clear([key for row, key in enumerate(keys) if row % 16])
            # A round of the page warmer, which nothing shows unless it succeeds.
            time.sleep(1.2)
        wait_until(lambda: arenas()[arena] <= 4 * MIB)
        assert train.get(keys[::16])["blob"] == [bytes([row]) * (MIB // 8) for row in range(0, 256, 16)]


@contextlib.contextmanager
def lending_from(arena, offsets):
    """Has a pipe hold those pages, as a socket does with those of a large get."""
    file = next(path for path, status in descriptors(read=os.stat).items() if status.st_ino == arena)
    reading, writing = os.pipe()
    try:
        for offset in offsets:
            os.splice(int(file.name), writing, 1, offset_src=offset)
        yield
    finally:
        os.close(reading)
        os.close(writing)


def test_cleared_space_stays_warm_until_then(address, partition):
    partition.put({"blob": [bytes(32 * MIB)]}, ["a"])
    partition.clear(["a"])
    wait_until(lambda: used_bytes(address) == 0)
    assert measured_units(address)[0]["resident_bytes"] >= 32 * MIB


def footprint(child):
    process = psutil.Process(child.pid)
    memory = process.memory_info()
    return process.num_fds(), process.num_threads(), memory.rss - memory.shared


def test_a_long_run_leaves_client_and_server_flat(processes):
    server = processes.serve("--memory", "32M")
    address = server.address

    def work():
        train = headrace.connect(address).partition("train")
        for phase in range(2):
            for step in range(1200 if phase else 300):
                keys = numbered(64, f"{phase}-{step}-")
                train.put({"blob": [bytes(1000 + step % 7) for _ in keys]}, keys, tags=[{"note": "n" * 200}] * 64)
                train.get(keys)
                with train.take("task", ["blob"], 64) as batch:
                    batch.put({"score": [0.5] * 64})
                asyncio.run(train.clear_async(keys))
                if step % 20 == 0:
                    with headrace.connect(address) as visitor:
                        visitor.partition("train").put({"blob": [b"x"]}, ["visit"])
                        visitor.partition("train").clear(["visit"])
            gc.collect()
            say("done")
            wait_for_test()

    def measure():
        assert worker.hear() == "done"
        wait_until(lambda: used_bytes(address) == 0)
        return [footprint(worker), footprint(server)]

    worker = processes.call(work)
    warm = measure()
    worker.resume()
    for (files, threads, memory), after in zip(warm, measure(), strict=True):
        # A connection may still be closing. Keeping 30 bytes for each row would exceed the margin on memory.
        assert after[0] <= files + 2
        assert after[1] <= threads
        assert after[2] <= memory + 2 * MIB


def test_an_idle_controller_gives_the_memory_of_removed_rows_back(processes):
    server = processes.serve("--memory", "1GiB")
    *_, empty = footprint(server)
    with headrace.connect(server.address) as client:
        train = client.partition("train")
        for part in range(64):
            train.put({}, [f"{part}-{row}" for row in range(1024)], tags={"note": "x" * 1000})
        assert footprint(server)[2] > empty + 60 * MIB
        train.remove()
        wait_until(lambda: footprint(server)[2] < empty + 30 * MIB)


def test_closed_servers_and_clients_leave_nothing_behind(processes):
    def cycle():
        for rounds in (1, 24):
            for _ in range(rounds):
                with headrace.serve("16M") as server, headrace.connect(server.address) as client:
                    client.partition("train").put({"x": [bytes(1 << 20)]})
            say("done")
            wait_for_test()

    worker = processes.call(cycle)
    assert worker.hear() == "done"
    descriptors, threads, _ = footprint(worker)
    worker.resume()
    assert worker.hear() == "done"
    # Closing goes on in the background.
    wait_until(lambda: (left := footprint(worker))[0] <= descriptors and left[1] <= threads)
