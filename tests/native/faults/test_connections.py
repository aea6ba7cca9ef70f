import asyncio
import contextlib
import random
import resource
import socket
import struct

import pytest

import headrace
from support import wire
from support.rows import numbered
from support.waiting import PATIENCE, in_background


def header(length, version=wire.VERSION):
    return struct.pack("<2sHIQ", b"HR", version, length, 1)


def open_socket(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=PATIENCE)


@pytest.fixture
def address(processes):
    return processes.serve("--memory", "64M").address


JUNK = {
    "http": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "noise": random.Random(0).randbytes(4096),
    "another version": header(0, version=999),
    "too long": header(4097),
    "far too long": header(2**32 - 1),
    "empty message": header(0),
    "malformed message": header(64) + b"\xff" * 64,
}


def test_junk_closes_only_its_own_connection(address, partition, transport):
    for name, junk in JUNK.items():
        with open_socket(address) as stranger, contextlib.suppress(ConnectionResetError):
            stranger.sendall(junk)
            assert len(stranger.makefile("rb").read()) < 4096
        partition.put({"x": [name]}, [name])
    with headrace.connect(address) as newcomer:
        assert newcomer.partition("train").get(JUNK) == {"x": list(JUNK)}


def test_half_open_connections_hold_up_nobody(address, transport):
    with contextlib.ExitStack() as strangers:
        for _ in range(50):
            strangers.enter_context(open_socket(address)).sendall(header(100)[:9])
        with headrace.connect(address) as client:
            client.partition("train").put({"x": [1]}, ["a"])
            assert client.partition("train").get(["a"]) == {"x": [1]}


def test_hundreds_of_clients_connect_at_once(processes, address, partition, transport):
    def crowd():
        async def visit(key):
            client = await headrace.connect_async(address)
            await client.partition("train").put_async({"x": [key]}, [key])
            return client

        async def main():
            return len(await asyncio.gather(*map(visit, numbered(300))))

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        return asyncio.run(main())

    assert processes.call(crowd).hear() == 300
    assert partition.get(numbered(300)) == {"x": numbered(300)}


def test_a_server_of_another_kind_is_told_apart():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connecting = in_background(headrace.connect, f"127.0.0.1:{listener.getsockname()[1]}")
        with listener.accept()[0] as peer:
            peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            with pytest.raises(headrace.UnavailableError, match="does not speak Headrace"):
                connecting.result(PATIENCE)
