"""What the link between two hosts in network namespaces can carry."""

import socket
from time import perf_counter
from typing import Any

from cluster.agent import Agent

PORT = 7000
BUFFER_BYTES = 4 << 20


def time_plain_transfer(sender: Agent, receiver: Agent, length: int) -> float:
    """Over one TCP connection in the clear, from and to a buffer that stays in the caches."""
    address = receiver.host.ipv4

    def receive(it: Any) -> None:
        buffer = bytearray(BUFFER_BYTES)
        with it.listener, it.listener.accept()[0] as connection:
            while connection.recv_into(buffer):
                pass

    def send(_: Any) -> None:
        buffer = memoryview(bytes(BUFFER_BYTES))
        with socket.create_connection((address, PORT)) as connection:
            for start in range(0, length, BUFFER_BYTES):
                connection.sendall(buffer[: length - start])

    receiver(lambda it: vars(it).update(listener=socket.create_server((address, PORT))))
    receiver.begin(receive)
    started = perf_counter()
    sender(send)
    receiver.finish()
    return perf_counter() - started
