"""One party is slow or busy, and the others are not to suffer for it."""

import asyncio
import ctypes
import resource
import signal
import time

import numpy
import psutil
import pytest

import headrace
from support.child import say, wait_for_test
from support.deployments import GIB, MIB, measured_units, start_cluster, status
from support.metrics import exporting, scrape
from support.pausing import pause_process
from support.waiting import PATIENCE, in_background, wait_until


def test_the_largest_put_costs_no_bystander_its_lease(processes):
    rows = 1 << 22
    address = processes.serve("--memory", "1G").address
    with headrace.connect(address) as client, headrace.connect(address) as bystander:
        other = bystander.partition("other")
        other.put({"x": [1]}, ["a"])
        columns = {name: numpy.zeros(rows, numpy.int8) for name in "abcd"}
        with other.take("task", ["x"], 1):
            put = in_background(client.partition("big").put, columns, map(str, range(rows)), tags=[{"n": 1}] * rows)
            while not put.done():
                assert len(status(address, patience=3 * PATIENCE)["units"]) == 1
                assert other.get(["a"]) == {"x": [1]}
        put.result()
    partitions = status(address)["partitions"]
    assert (partitions["big"]["rows"], partitions["other"]["tasks"]["task"]["acknowledged"]) == (rows, 1)


def test_a_large_get_is_not_starved_by_a_writer(processes):
    address, keys = processes.serve("--memory", "64M").address, [str(row) for row in range(200_000)]

    def overwrite():
        train = headrace.connect(address).partition("train")
        say("started")
        while True:
            train.put({"x": [b"new"]}, ["7"])

    with headrace.connect(address) as client:
        train = client.partition("train")
        train.put({"x": [b"old"] * len(keys)}, keys)
        assert processes.call(overwrite).hear() == "started"
        for _ in range(3):
            values = train.get(keys)["x"]
            assert values.pop(7) in (b"old", b"new")
            assert values == [b"old"] * (len(keys) - 1)


def test_puts_avoid_a_unit_that_has_gone_silent(processes):
    def put():
        train.put({"x": [bytes(100)]}, [str(len(train.list()))])

    def meets_the_silence():
        started = time.monotonic()
        put()
        return time.monotonic() - started >= 10

    controller, [silent, _] = start_cluster(processes, units=2, memory=16 * MIB)
    with headrace.connect(controller.address) as client:
        train = client.partition("train")
        pause_process(silent.pid)
        # The units take turns.
        assert meets_the_silence() or meets_the_silence()
        silent.send_signal(signal.SIGCONT)
        # The controller may have lost it too. A client that heard of that would meet it afresh on its return.
        wait_until(lambda: len(status(controller.address)["units"]) == 2)
        for _ in range(4):
            put()
        assert [unit["used_bytes"] for unit in measured_units(controller.address)] == [0, 100 * len(train.list())]


def test_a_long_call_goes_on_while_another_thread_holds_the_gil(processes, monkeypatch):
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")
    address = processes.serve("--memory", "64M").address
    with headrace.connect(address) as client:
        train = client.partition("train")
        train.put({"x": [bytes(48 * MIB)]}, ["old"])
        put = in_background(train.put, {"x": [bytes(48 * MIB)]}, ["new"], timeout=PATIENCE)
        assert not put.done()

        def make_room_and_await_the_put():
            other = headrace.connect(address).partition("train")
            wait_for_test()
            other.clear(["old"])
            other.take("task", ["x"], 1, timeout=PATIENCE).acknowledge()

        child = processes.call(make_room_and_await_the_put)
        # After the first put, a refusal at once and one after a wait, this put is past its first slice.
        with exporting(address) as endpoint:
            wait_until(lambda: scrape(endpoint).value("tq_storage_request_ops", op_type="PUT_DATA") >= 3)
        holding_the_gil = ctypes.PyDLL(None)
        holding_the_gil.write(child.stdin.fileno(), b"\n", 1)
        exit_status = ctypes.c_int(-1)
        holding_the_gil.waitpid(child.pid, ctypes.byref(exit_status), 0)
        assert exit_status.value == 0
        put.result(PATIENCE)


@pytest.mark.skipif(psutil.virtual_memory().available < 4 * GIB, reason="needs 4 GiB")
def test_a_cancelled_put_has_let_go_of_its_source(processes):
    def cancel_and_unmap():
        import mmap

        async def main():
            with headrace.serve("1G") as server, headrace.connect(server.address) as client:
                source = mmap.mmap(-1, GIB)
                put = client.partition("train").put_async({"x": numpy.frombuffer(source, numpy.uint8)[None]}, ["a"])
                task = asyncio.ensure_future(put)
                await asyncio.sleep(0.02)
                task.cancel()
                await asyncio.wait([task])
                # A read from now on would crash the process.
                address = ctypes.addressof(ctypes.c_char.from_buffer(source))
                assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(GIB), 0) == 0
                await asyncio.sleep(0.3)
                return "survived"

        return asyncio.run(main())

    assert processes.call(cancel_and_unmap).hear() == "survived"


def test_an_embedded_server_is_not_held_to_the_soft_limit_on_descriptors(processes):
    def serve_many():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        with headrace.serve("1M") as server:
            clients = [headrace.connect(server.address) for _ in range(100)]
            return sum(client.partition("train").list() == {} for client in clients)

    assert processes.call(serve_many).hear() == 100
