"""Large transfers over plain TCP, whose pages the kernel reads as late as when the other end receives them."""

import contextlib
import errno
import os
import random
import resource
import signal
import threading

import psutil
import pytest

import headrace
from support import wire
from support.census import descriptors, thread_statuses
from support.deployments import MIB, used_bytes
from support.proxied_units import proxied_transfers
from support.system_calls import disable_call
from support.waiting import PATIENCE, in_background, wait_until

# The least that is lent.
LONG = 4 * MIB
RECEIPT = wire.frame(wire.REQUESTS["Ping"])


@pytest.fixture(autouse=True)
def over_tcp(monkeypatch):
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")


def before_receipt(proxy, action):
    proxy.before_bulk_request = lambda piece: piece == RECEIPT and action()


def test_cells_that_are_cleared_keep_their_space_until_the_reader_has_them():
    value, has_all, may_go_on = random.Random(0).randbytes(LONG), threading.Event(), threading.Event()
    with proxied_transfers() as it:
        it.train.put({"x": [value]}, ["a"])
        before_receipt(it.proxy, lambda: (has_all.set(), may_go_on.wait(PATIENCE)))
        getting = in_background(it.train.get, ["a"])
        assert has_all.wait(PATIENCE)
        it.train.clear(["a"])
        it.train.put({"x": [bytes(LONG)]}, ["b"])
        assert used_bytes(it.address) >= 2 * LONG
        may_go_on.set()
        assert getting.result() == {"x": [value]}
        wait_until(lambda: used_bytes(it.address) < 2 * LONG)


def test_bytes_that_the_unit_does_not_vouch_for_are_not_returned():
    with proxied_transfers() as it:
        it.train.put({"x": [bytes(LONG)]}, ["a"])
        before_receipt(it.proxy, it.proxy.reset_all)
        with pytest.raises(headrace.UnavailableError, match="lost storage unit"):
            it.train.get(["a"])


@pytest.mark.parametrize("lack", ["nothing", "splice", "vmsplice", "descriptors"])
def test_bytes_arrive_whatever_the_system_lacks_and_leave_nothing_behind(processes, lack):
    def move():
        if lack.endswith("splice"):
            disable_call(lack, errno.EPERM)
        draw, keys, process = random.Random(0), list("abc"), psutil.Process()
        train = headrace.connect(headrace.serve("64M").address).partition("train")

        def round_trip():
            rows = [draw.randbytes(length) for length in (9 * MIB + 1, 0, 5 * MIB - 1)]
            train.put({"x": rows}, keys)
            return train.get(keys) == {"x": rows} and train.get(["c"]) == {"x": rows[2:]}

        def count_pipes():
            return sum(link.startswith("pipe:") for link in descriptors().values())

        pipes, outcomes = count_pipes(), [round_trip() for _ in range(3)]
        train.put({"x": [last := draw.randbytes(5 * MIB)]}, ["c"])
        with contextlib.ExitStack() as cleanup:
            if lack == "descriptors":
                limits = resource.getrlimit(resource.RLIMIT_NOFILE)
                resource.setrlimit(resource.RLIMIT_NOFILE, (process.num_fds() + 16, limits[1]))
                cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
                with contextlib.suppress(OSError):
                    while True:
                        cleanup.callback(os.close, os.dup(0))
            outcomes.append(train.get(["c"]) == train.get(["c"]) == {"x": [last]})
        wait_until(lambda: count_pipes() == pipes)
        return outcomes

    assert processes.call(move).hear() == [True] * 4


def test_only_headraces_own_threads_block_the_signal_of_a_broken_pipe(processes):
    def move():
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        train = headrace.connect(headrace.serve("64M").address).partition("train")
        for length in (LONG, 16 * MIB):
            train.put({"x": [bytes(length)]}, ["a"])
            train.get(["a"])
        blocking = {it["Name"] for it in thread_statuses().values() if int(it["SigBlk"], 16) >> signal.SIGPIPE - 1 & 1}
        return sorted(blocking - {"headrace-lane"})

    assert processes.call(move).hear() == ["headrace-bulk"]
