import signal

import psutil
import pytest

import headrace
from support.child import say, wait_for_test
from support.deployments import MIB, used_bytes, wait_for_takes
from support.pausing import pause_process
from support.rows import assert_nothing_offered, numbered, take_keys
from support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("transport")


def test_a_producer_killed_during_a_put_leaves_no_keys_and_no_space(processes):
    server = processes.serve("--memory", "600M")
    address = server.address

    def produce():
        train = headrace.connect(address).partition("train")
        blobs = [b"x" * (8 * MIB) for _ in range(64)]
        for _ in range(1000):
            train.put({"blob": blobs}, numbered(64))
            train.clear(numbered(64))

    def shared_bytes():
        # The server starts to fault its arena in once space is reserved.
        return psutil.Process(server.pid).memory_info().shared

    def stop_it_during_a_put():
        pause_process(producer.pid)
        if used_bytes(address) >= 512 * MIB and not train.list():
            return True
        producer.send_signal(signal.SIGCONT)
        return False

    with headrace.connect(address) as client:
        train = client.partition("train")
        before, producer = shared_bytes(), processes.call(produce)
        wait_until(lambda: shared_bytes() > before + 16 * MIB)
        wait_until(stop_it_during_a_put)

        producer.crash()
        wait_until(lambda: used_bytes(address) == 0)
        assert train.list() == {}
        train.put({"blob": [b"y" * (8 * MIB) for _ in range(64)]}, numbered(64), timeout=0)
        assert train.get(["k63"]) == {"blob": [b"y" * (8 * MIB)]}


def test_the_rows_of_a_killed_consumer_go_to_another(processes, address, partition):
    def consume():
        train = headrace.connect(address).partition("train")
        train.take("task", ["x"], 2).acknowledge()
        with train.take("task", ["x"], 4) as batch:
            say(batch.keys)
            wait_for_test()

    partition.put({"x": list(range(6))}, numbered(6))
    consumer = processes.call(consume)
    assert consumer.hear() == numbered(6)[2:]
    assert_nothing_offered(partition)
    consumer.crash()
    assert take_keys(partition, 4, ["x"]) == numbered(6)[2:]
    assert_nothing_offered(partition)


def test_a_killed_consumer_stops_waiting(processes, address, partition):
    consumer = processes.call(lambda: headrace.connect(address).partition("train").take("task", [], 1))
    wait_for_takes(address, 1)
    consumer.crash()
    wait_for_takes(address, 0)
    partition.put(keys=["a"])
    assert take_keys(partition, 1) == ["a"]
