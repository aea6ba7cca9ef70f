"""Headrace and Redis behind the same few calls, each over a Unix socket and through its usual Python client."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import redis
import redis.asyncio
from redis_server import requests_per_second, serve_redis
from servers import serve

import headrace

Write = Callable[[str, bytes], object]
WriteAsync = Callable[[str, bytes], Awaitable[object]]


class Headrace(NamedTuple):
    address: str

    def writer(self) -> Write:
        rows = headrace.connect(self.address).partition("rows")
        return lambda key, value: rows.put({"x": [value]}, [key])

    @contextlib.asynccontextmanager
    async def async_writer(self) -> AsyncIterator[WriteAsync]:
        async with headrace.connect_async(self.address) as client:
            rows = client.partition("rows")
            yield lambda key, value: rows.put_async({"x": [value]}, [key])

    def read_and_empty(self, keys: list[str]) -> list[bytes]:
        with headrace.connect(self.address) as client:
            values = client.partition("rows").get(keys)["x"]
            client.partition("rows").remove()
            return values


class Redis(NamedTuple):
    socket: str

    def writer(self) -> Write:
        return redis.Redis(unix_socket_path=self.socket, single_connection_client=True).set

    @contextlib.asynccontextmanager
    async def async_writer(self) -> AsyncIterator[WriteAsync]:
        """Its pool opens a connection for each call in flight."""
        async with redis.asyncio.Redis(unix_socket_path=self.socket) as client:
            yield client.set

    def read_and_empty(self, keys: list[str]) -> list[bytes]:
        with redis.Redis(unix_socket_path=self.socket) as client:
            values = client.mget(keys)
            client.flushall()
            return values

    def own_benchmark(self, writers: int, size: int, writes: int) -> float:
        """Writes a second with clients in C, which shows how much of Redis's time is Python's."""
        options = ["-s", self.socket, "-t", "set", "-r", "100000000"]
        speed = requests_per_second(*options, "-c", str(writers), "-d", str(size), "-n", str(writes))
        self.read_and_empty(["none"])
        return speed


@contextlib.contextmanager
def start_headrace(folder: Path) -> Iterator[Headrace]:
    with serve("--data-dir", str(folder), "--memory", "1GiB") as server:
        yield Headrace(server.address)


@contextlib.contextmanager
def start_redis(folder: Path) -> Iterator[Redis]:
    """It never rewrites its log, which could only slow it."""
    assert redis.utils.HIREDIS_AVAILABLE, "Redis is measured with its fast parser: pip install hiredis"
    folder.mkdir()
    settings = {"dir": folder, "appendonly": "yes", "appendfsync": "always", "auto-aof-rewrite-percentage": 0}
    with serve_redis(settings) as server:
        yield Redis(server.socket)
