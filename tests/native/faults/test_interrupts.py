import asyncio
import signal
import threading

import pytest

import headrace
from support.child import say, wait_for_test
from support.deployments import MIB, wait_for_takes
from support.rows import take_keys
from support.waiting import PATIENCE, in_background, wait_until


@pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "async"])
def test_ctrl_c_ends_a_take_which_then_takes_no_rows(processes, address, partition, transport, is_async):
    def consume():
        train = headrace.connect(address).partition("train")
        try:
            asyncio.run(train.take_async("task", [], 1)) if is_async else train.take("task", [], 1)
        except KeyboardInterrupt:
            say(train.list())
            wait_for_test()

    consumer = processes.call(consume)
    wait_for_takes(address, 1)
    consumer.send_signal(signal.SIGINT)
    assert consumer.hear() == {}
    partition.put(keys=["a"])
    assert take_keys(partition, 1) == ["a"]


def test_ctrl_c_ends_a_put_that_waits_for_room(processes, transport):
    def produce():
        train = headrace.connect(headrace.serve(4 * MIB).address).partition("train")
        train.put({"x": [bytes(3 * MIB)]}, ["a"])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            train.put({"x": [bytes(3 * MIB)]}, ["interrupted"], timeout=float("inf"))
        except KeyboardInterrupt:
            train.clear(["a"])
            train.put({"x": [bytes(3 * MIB)]}, ["b"])
            return train.list()

    assert processes.call(produce).hear() == {"b": {}}


def test_closing_a_client_ends_its_waiting_take(address, client, partition, transport):
    taking = in_background(take_keys, partition, 1)
    wait_for_takes(address, 1)
    client.close()
    with pytest.raises(headrace.UnavailableError, match="closed"):
        taking.result(PATIENCE)


def test_a_program_exits_cleanly_while_its_daemon_threads_are_in_calls(processes, transport):
    def leave():
        train = headrace.connect(headrace.serve("16M").address).partition("train")

        def churn():
            for _ in range(1_000_000):
                train.put({"x": [bytes(100_000)]}, ["a"])

        for work in [churn, churn, lambda: train.take("task", ["never"], 1)]:
            threading.Thread(target=work, daemon=True).start()
        return wait_until(train.list)

    program = processes.call(leave)
    assert (program.hear(), program.wait(PATIENCE)) == ({"a": {}}, 0)
