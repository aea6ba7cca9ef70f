"""Loads one controller with single-row calls from many processes, beside other packages and beside Redis.

Each client puts a row, takes and acknowledges the oldest, gets that and clears it, over and over, in one partition. The
clients and units need several times the controller's cores: on a small machine, they are the limit.
It needs `redis-server` and `redis-benchmark`.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import multiprocessing
import os
import socket
import subprocess
import time
from multiprocessing.synchronize import Barrier
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import packages
from servers import TRANSPORTS, metered, serve, use_transport

import headrace

FIELDS = [f"field{index}" for index in range(4)]
VALUE = b"v" * 64
TAG = {"status": "finished", "version": 7}
CALLS_PER_ROW = 4
UNITS = 4
# The rows that each client puts first.
BACKLOG = 256
WARM_SECONDS = 0.5
REDIS_CALLS = 100_000


class Load(NamedTuple):
    calls_per_second: float
    cores: float
    """Of the whole server."""
    serial_cores: float
    """Of its busiest thread."""


def load_of(calls: int, seconds: float, threads: list[float]) -> Load:
    return Load(calls / seconds, sum(threads) / seconds, max(threads) / seconds)


def keep_calling(address: str, index: int, in_flight: int, row_counts: Any, ready: Barrier) -> None:
    columns, new_keys = {field: [VALUE] for field in FIELDS}, (f"sample-{index}-{row}" for row in itertools.count())

    def call() -> None:
        for key in new_keys:
            rows.put(columns, [key], tags=[TAG])
            with rows.take("update", FIELDS, 1) as batch:
                pass
            assert rows.get(batch.keys, FIELDS) == columns
            rows.clear(batch.keys)
            row_counts[index] += 1

    async def call_async() -> None:
        for key in new_keys:
            await rows.put_async(columns, [key], tags=[TAG])
            async with await rows.take_async("update", FIELDS, 1) as batch:
                pass
            assert await rows.get_async(batch.keys, FIELDS) == columns
            await rows.clear_async(batch.keys)
            row_counts[index] += 1

    async def call_in_lanes() -> None:
        await asyncio.gather(*(call_async() for _ in range(in_flight)))

    rows = headrace.connect(address).partition("train")
    rows.put({field: [VALUE] * BACKLOG for field in FIELDS}, list(itertools.islice(new_keys, BACKLOG)))
    ready.wait(60)
    call() if in_flight == 1 else asyncio.run(call_in_lanes())


def load_headrace(clients: int, in_flight: int, seconds: float) -> Load:
    forking = multiprocessing.get_context("fork")
    with contextlib.ExitStack() as stack:
        controller = stack.enter_context(serve("--controller-only"))
        for _ in range(UNITS):
            stack.enter_context(serve("--join", controller.address, "--memory", "64MiB"))
        row_counts, ready = forking.RawArray("q", clients), forking.Barrier(clients + 1)
        arguments = [(controller.address, index, in_flight, row_counts, ready) for index in range(clients)]
        workers = [forking.Process(target=keep_calling, args=each) for each in arguments]
        for worker in workers:
            worker.start()
            stack.callback(worker.kill)
        ready.wait(60)
        time.sleep(WARM_SECONDS)
        with metered(controller.process.pid) as threads:
            rows, started = sum(row_counts), time.perf_counter()
            time.sleep(seconds)
            rows, seconds = sum(row_counts) - rows, time.perf_counter() - started
        assert all(worker.is_alive() for worker in workers), "a client has failed"
        return load_of(rows * CALLS_PER_ROW, seconds, threads)


def load_redis(clients: int, in_flight: int, transport: str) -> Load:
    """Its clients are in C, and each call is one command: its take only reads, with no queue and no lease."""
    row = ["tag", json.dumps(TAG), *(part for field in FIELDS for part in (field, VALUE.decode()))]
    key = "sample-__rand_int__"
    commands = [["HSET", key, *row], ["HGETALL", key], ["HMGET", key, *FIELDS], ["DEL", key]]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    path = Path(f"/tmp/headrace-redis-{os.getpid()}")
    settings = ["--bind", "127.0.0.1", "--port", port, "--unixsocket", str(path), "--save", ""]
    with subprocess.Popen(["redis-server", *settings], stdout=subprocess.DEVNULL) as server:
        try:
            while not path.exists():
                assert server.poll() is None, "redis-server did not start"
                time.sleep(0.01)
            options = ["-p", port] if transport == "tcp" else ["-s", str(path)]
            options += ["-c", str(clients), "-P", str(in_flight), "-n", str(REDIS_CALLS * in_flight), "-r", "10000"]
            seconds = 0.0
            with metered(server.pid) as threads:
                for command in commands:
                    report = subprocess.check_output(["redis-benchmark", "--csv", *options, *command], text=True)
                    seconds += REDIS_CALLS * in_flight / float(report.splitlines()[-1].split('","')[-7])
            return load_of(REDIS_CALLS * in_flight * len(commands), seconds, threads)
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    packages.add_beside_option(parser)
    parser.add_argument("--clients", type=int, default=64, help="processes")
    parser.add_argument("--in-flight", type=int, default=1, help="calls of each; with more than 1 they are async")
    parser.add_argument("--transport", choices=TRANSPORTS, default="tcp")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="1..99")
    parser.add_argument("--once", action="store_true", help="print one round of this package as JSON")
    arguments = parser.parse_args()
    clients, in_flight, seconds = arguments.clients, arguments.in_flight, arguments.seconds
    if arguments.once:
        print(json.dumps(load_headrace(clients, in_flight, seconds)))
        return

    use_transport(arguments.transport)
    options = [f"--clients={clients}", f"--in-flight={in_flight}", f"--seconds={seconds}"]
    folders = {"This package": packages.OWN} | {str(folder): folder for folder in arguments.beside}
    loads: dict[str, list[Load]] = {name: [] for name in [*folders, "Redis"]}
    for _ in range(arguments.rounds):
        for name, folder in folders.items():
            loads[name].append(Load(*packages.run_once(folder, __file__, *options)))
        loads["Redis"].append(load_redis(clients, in_flight, arguments.transport))
    print(f"Medians with {clients} clients, {in_flight} in flight each, over {arguments.transport}.\n")
    print("| | Calls a second | The server's cores | Its busiest thread |")
    print("|---|---|---|---|")
    for name, rounds in loads.items():
        rate, cores, serial = map(median, zip(*rounds, strict=True))
        print(f"| {name} | {rate:,.0f} | {cores:.2f} | {serial:.0%} |")


if __name__ == "__main__":
    main()
