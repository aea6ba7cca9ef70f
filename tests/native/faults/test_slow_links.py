"""A link so slow that what the sender's kernel has taken needs longer to arrive than a server may be silent."""

import contextlib
import random
import socket
import threading
import time

import headrace
from support import wire
from support.deployments import MIB
from support.rows import numbered
from support.waiting import PATIENCE, in_background

VALUES = [random.Random(row).randbytes(MIB // 2) for row in range(6)]
KEYS = list("abcdef")
SECONDS = 14


@contextlib.contextmanager
def slow_link(target):
    """Gives its address, and an event that slows it. Unlike a proxy, it takes in little more than it has passed on."""
    is_slow = threading.Event()

    def carry(source, sink):
        with contextlib.suppress(OSError):
            while piece := source.recv(16 << 10):
                sink.sendall(piece)
                time.sleep(is_slow.is_set() * SECONDS * len(piece) / sum(map(len, VALUES)))
            sink.shutdown(socket.SHUT_WR)

    def admit():
        with contextlib.suppress(OSError):
            while True:
                near = sockets.enter_context(listener.accept()[0])
                far = sockets.enter_context(socket.create_connection(wire.split_address(target)))
                for ends in [(near, far), (far, near)]:
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    with contextlib.ExitStack() as sockets, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 10)
        threading.Thread(target=admit, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", is_slow
        listener.shutdown(socket.SHUT_RDWR)


def put_slowly(train, is_slow, **what):
    # The first lets the sender's buffer grow.
    train.put(keys=numbered(len(KEYS)), **what)
    is_slow.set()
    train.put(keys=KEYS, **what)
    is_slow.clear()


def put_cells(processes):
    address, controller = processes.reserve_address(), processes.serve("--controller-only")
    with slow_link(address) as (way, is_slow), headrace.connect(controller.address) as client:
        processes.serve("--join", controller.address, "--memory", "16M", "--advertise", way, listen=address)
        put_slowly(train := client.partition("train"), is_slow, columns={"x": VALUES})
        return train.get(KEYS)["x"]


def put_tags(processes):
    with slow_link(processes.serve("--memory", "64M").address) as (way, is_slow), headrace.connect(way) as client:
        put_slowly(train := client.partition("train"), is_slow, tags=[{"x": value} for value in VALUES])
        tags = train.list()
        return [tags[key]["x"] for key in KEYS]


def test_a_server_that_is_still_receiving_is_not_taken_for_silent(processes, monkeypatch):
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")
    puts = [in_background(put, processes) for put in (put_cells, put_tags)]
    assert [put.result(2 * PATIENCE) == VALUES for put in puts] == [True, True]
