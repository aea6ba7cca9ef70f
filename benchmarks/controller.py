"""Measures the controller's CPU time for each call, and from that the load that would keep one core busy.

One client makes the calls, with pauses, so the controller is woken for each and never polls. `saturation.py` has many.
Run it on an otherwise idle machine: `python benchmarks/controller.py`.
"""

import argparse
import ctypes
import time
from collections.abc import Callable
from statistics import median

import numpy
from servers import TRANSPORTS, serve, use_transport

import headrace

FIELDS = [f"field{index}" for index in range(4)]
# Rows in a call, and calls in a round.
SHAPES = {1: 1000, 32: 500, 1024: 50}
PAUSE_SECONDS = 0.0006


def cpu_clock(process: int) -> int:
    """It counts all threads, in user and kernel mode."""
    clock = ctypes.c_int()
    if failure := ctypes.CDLL(None).clock_getcpuclockid(process, ctypes.byref(clock)):
        raise OSError(failure, "cannot read the controller's CPU time")
    return clock.value


def measure_round(partition: headrace.Partition, clock: int, rows: int, calls: int) -> dict[str, float]:
    """The seconds for each kind of call. Every row is put, taken and acknowledged, read by key, and cleared."""
    columns = dict.fromkeys(FIELDS, numpy.zeros((rows, 8), numpy.int64))
    tags = [{"status": "finished", "version": 7}] * rows
    batches = [[f"sample-{call:06}-{row:06}" for row in range(rows)] for call in range(calls)]

    def take(_keys: list[str]) -> None:
        batch = partition.take("update", FIELDS, rows)
        time.sleep(PAUSE_SECONDS)
        batch.acknowledge()

    operations: dict[str, Callable[[list[str]], object]] = {
        "put": lambda keys: partition.put(columns, keys, tags=tags),
        "take": take,
        "get": lambda keys: partition.get(keys, FIELDS),
        "clear": partition.clear,
    }
    seconds = {}
    for name, operation in operations.items():
        before = time.clock_gettime(clock)
        for keys in batches:
            operation(keys)
            time.sleep(PAUSE_SECONDS)
        seconds[name] = (time.clock_gettime(clock) - before) / calls
    return seconds


def measure(transport: str, round_count: int) -> None:
    use_transport(transport)
    with (
        serve("--controller-only") as controller,
        serve("--join", controller.address, "--memory", "256MiB"),
        headrace.connect(controller.address) as client,
    ):
        partition, clock = client.partition("train"), cpu_clock(controller.process.pid)
        for rows, calls in SHAPES.items():
            rounds = [measure_round(partition, clock, rows, calls) for _ in range(round_count)]
            costs = [median(seconds[name] for seconds in rounds) for name in rounds[0]]
            each = " | ".join(f"{1e6 * cost:,.0f}" for cost in costs)
            print(f"| {transport} | {rows:,} | {each} | {len(costs) / sum(costs):,.0f} | {rows / sum(costs):,.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="1..99")
    round_count = parser.parse_args().rounds
    print(f"Median µs of the controller's CPU time for a call. Rows have a key, a tag and {len(FIELDS)} fields.")
    print("The last two columns are estimates: the load, of all four calls alike, that would use one whole core.\n")
    print("| Transport | Rows in a call | put | take and acknowledge | get | clear | Calls a second | Rows a second |")
    print("|---|---|---|---|---|---|---|---|")
    for transport in TRANSPORTS:
        measure(transport, round_count)


if __name__ == "__main__":
    main()
