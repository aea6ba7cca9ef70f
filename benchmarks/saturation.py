"""Loads one controller with single-row requests on many connections, beside Redis.

Each connection puts a row, takes the oldest, acknowledges, locates and clears it, over and over, in one partition. For
both servers, one thread of compiled code makes all requests, since real clients would need several times their cores.
It needs `cargo`, `redis-server` and `redis-benchmark`.
"""

import argparse
import json
import socket
import subprocess
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from redis_server import requests_per_second, serve_redis
from servers import TRANSPORTS, metered, serve, use_transport

# As in `load`.
FIELDS = [f"field{index}" for index in range(4)]
VALUE = "v" * 64
TAG = {"status": "finished", "version": 7}
CARGO = ["--quiet", "--release", "--locked", "--manifest-path", str(Path(__file__).with_name("load") / "Cargo.toml")]


class Load(NamedTuple):
    requests_per_second: float
    cores: float
    """Of the whole server."""
    serial_cores: float
    """Of its busiest thread."""


def load_of(requests: int, seconds: float, threads: list[float]) -> Load:
    return Load(requests / seconds, sum(threads) / seconds, max(threads) / seconds)


def load_headrace(connections: int, in_flight: int, rows: int) -> Load:
    options = [f"--connections={connections}", f"--in-flight={in_flight}", f"--rows={rows // connections}"]
    with (
        serve("--controller-only") as controller,
        serve("--join", controller.address, "--memory", "1GiB"),
        subprocess.Popen(["cargo", "run", *CARGO, "--", controller.address, *options], stdout=subprocess.PIPE) as load,
    ):
        assert load.stdout is not None
        if not load.stdout.readline():
            raise SystemExit("the load has not started")
        with metered(controller.process.pid) as threads:
            started = time.perf_counter()
            requests, seconds = int(load.stdout.readline()), time.perf_counter() - started
        return load_of(requests, seconds, threads)


def load_redis(connections: int, in_flight: int, rows: int, transport: str) -> Load:
    """Each request is one command, on a random key. Its take only reads, with no queue and no lease."""
    row = ["tag", json.dumps(TAG), *(part for field in FIELDS for part in (field, VALUE))]
    key = "sample-__rand_int__"
    commands = [
        ["HSET", key, *row],
        ["HGETALL", key],
        ["HSET", key, "done", "1"],
        ["HMGET", key, *FIELDS],
        ["DEL", key],
    ]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    with serve_redis({"port": port}) as server:
        options = ["-p", port] if transport == "tcp" else ["-s", server.socket]
        options += ["-c", str(connections), "-P", str(in_flight), "-n", str(rows), "-r", str(rows // 4)]
        with metered(server.pid) as threads:
            seconds = sum(rows / requests_per_second(*options, *command) for command in commands)
        return load_of(rows * len(commands), seconds, threads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--in-flight", type=int, default=1, help="requests of each connection")
    parser.add_argument("--transport", choices=TRANSPORTS, default="tcp")
    parser.add_argument("--rows", type=int, default=100_000, help="in a round")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="1..99")
    arguments = parser.parse_args()
    shape = arguments.connections, arguments.in_flight, arguments.rows

    subprocess.run(["cargo", "build", *CARGO], check=True)
    use_transport(arguments.transport)
    rounds = [(load_headrace(*shape), load_redis(*shape, arguments.transport)) for _ in range(arguments.rounds)]
    print(f"Medians with {shape[0]} connections, {shape[1]} in flight each, over {arguments.transport}.\n")
    print("| | Requests a second | The server's cores | Its busiest thread |")
    print("|---|---|---|---|")
    for name, loads in zip(["Headrace", "Redis"], zip(*rounds, strict=True), strict=True):
        rate, cores, serial = map(median, zip(*loads, strict=True))
        print(f"| {name} | {rate:,.0f} | {cores:.2f} | {serial:.0%} |")
    ratios = [ours.requests_per_second / theirs.requests_per_second for ours, theirs in rounds]
    print(f"\nWithin a round: {median(ratios):.2f} of Redis ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
