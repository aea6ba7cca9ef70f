"""Measures the controller's CPU time for each call, and from that the load that would keep one core busy.

One client makes the calls, with pauses, so the controller is woken for each and never polls. `saturation.py` has many.
Run it on an otherwise idle machine: `python benchmarks/controller.py`. `--beside FOLDER` also measures the `headrace`
package in that folder, such as a release's.
"""

import argparse
import ctypes
import json
import time
from collections.abc import Callable

import numpy
import packages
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
        "take and acknowledge": take,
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


def measure() -> dict[str, float]:
    figures = {}
    with (
        serve("--controller-only") as controller,
        serve("--join", controller.address, "--memory", "256MiB"),
        headrace.connect(controller.address) as client,
    ):
        partition, clock = client.partition("train"), cpu_clock(controller.process.pid)
        for rows, calls in SHAPES.items():
            costs = measure_round(partition, clock, rows, calls)
            figures |= {f"{rows:,} rows: {name}, µs": 1e6 * cost for name, cost in costs.items()}
            figures[f"{rows:,} rows: rows for a second of one core"] = rows / sum(costs.values())
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    packages.add_options(parser)
    parser.add_argument("--transport", choices=TRANSPORTS, default="tcp")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="1..99")
    arguments = parser.parse_args()
    if arguments.once:
        use_transport(arguments.transport)
        print(json.dumps(measure()))
        return

    transport = f"--transport={arguments.transport}"
    rounds = [packages.run_on_each(arguments.beside, __file__, transport) for _ in range(arguments.rounds)]
    print(f"The controller's median CPU time for a call. Rows have a key, a tag and {len(FIELDS)} fields.\n")
    packages.print_table("", arguments.beside, [*map(packages.in_whole_numbers, packages.median_figures(rounds))])


if __name__ == "__main__":
    main()
