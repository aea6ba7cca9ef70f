"""The controller's threads for sockets, and transfers that take several threads."""

import itertools
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import headrace
from support.census import thread_statuses
from support.child import exit_code, fork
from support.deployments import MIB, used_bytes
from support.waiting import wait_until

CLIENTS, ROWS_EACH = 24, 40


def thread_names(pid):
    return [status["Name"] for status in thread_statuses(pid).values()]


@pytest.mark.parametrize("is_durable", [False, True], ids=["memory", "durable"])
def test_a_crowd_of_clients_gets_each_row_once(processes, tmp_path, transport, is_durable):
    server = processes.serve("--memory", "64MiB", *(["--data-dir", tmp_path] if is_durable else []))

    def work(number):
        train, taken = clients[number].partition("train"), []
        for key in (f"{number}-{row}" for row in range(ROWS_EACH)):
            train.put({"x": [key]}, [key])
            with train.take("task", ["x"], 1) as batch:
                assert batch.data["x"] == batch.keys
                taken += batch.keys
        clients[number].close()
        return taken

    clients = [headrace.connect(server.address) for _ in range(CLIENTS)]
    assert thread_names(server.pid).count("headrace-io") > 1
    with ThreadPoolExecutor(CLIENTS) as threads:
        taken = sorted(itertools.chain.from_iterable(threads.map(work, range(CLIENTS))))
    assert taken == sorted(f"{number}-{row}" for number in range(CLIENTS) for row in range(ROWS_EACH))


@pytest.mark.parametrize("is_encrypted", [False, True], ids=["clear", "tls"])
def test_parts_may_end_anywhere_in_a_value_and_a_forked_child_has_its_own(monkeypatch, is_encrypted):
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")

    def move(seed):
        draw, keys = random.Random(seed), [str(row) for row in range(7)]
        lengths = [0, 1, 3 * MIB + 1, 5 * MIB - 1, draw.randrange(MIB), 0, 17]
        columns = {field: [draw.randbytes(length) for length in draw.sample(lengths, 7)] for field in "xy"}
        with headrace.connect(server.address) as client:
            client.partition("train").put(columns, keys)
            assert client.partition("train").get(keys[::-1]) == {it: rows[::-1] for it, rows in columns.items()}

    with headrace.serve(64 * MIB, encrypt=is_encrypted) as server:
        move(0)
        assert exit_code(fork(lambda: move(1))) == 0
        move(2)


def test_a_get_that_was_copied_on_other_threads_holds_nothing_once_it_has_returned(processes, address, partition):
    def read_and_stop():
        train = headrace.connect(address).partition("train")
        for _ in range(3):
            columns = train.get(["a"])
        os.kill(os.getpid(), signal.SIGSTOP)
        return len(columns)

    partition.put({"x": [bytes(5 * MIB)]}, ["a"])
    reader = psutil.Process(processes.call(read_and_stop).pid)
    wait_until(lambda: reader.status() == psutil.STATUS_STOPPED)
    partition.clear(["a"])
    wait_until(lambda: used_bytes(address) == 0)
