"""Measures the controller's memory for a row, and its CPU time for a row of each call among a million.

`python benchmarks/bookkeeping.py --beside FOLDER` also measures the `headrace` package in that folder, such as a
release's. The rows are those of `streaming.py`. It exits with 1 if a row takes more than the target.
"""

import argparse
import json
import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import packages
from controller import cpu_clock
from servers import heap_bytes, serve
from streaming import FIELDS, LARGE, SMALL, fill, key_of

import headrace

ROW_BYTES_MAX = 350
ROW_BYTES = "Bytes for a row"
CALL_ROWS, CALLS = 1000, 100
COLUMNS = [f"field{index}" for index in range(FIELDS)]


def draw_keys(among: int) -> list[list[str]]:
    """For each call. No key comes twice."""
    keys = [key_of(row) for row in random.Random(0).sample(range(among), CALLS * CALL_ROWS)]
    return [keys[start : start + CALL_ROWS] for start in range(0, len(keys), CALL_ROWS)]


def measure() -> dict[str, float]:
    """Memory is the growth of the controller's private resident memory."""
    with (
        serve("--controller-only") as controller,
        serve("--join", controller.address, "--memory", "2GiB"),
        headrace.connect(controller.address) as client,
    ):
        figures, process, partition = {}, controller.process.pid, client.partition("train")
        clock = cpu_clock(process)

        @contextmanager
        def timed(call: str, rows: int) -> Iterator[None]:
            start = time.clock_gettime(clock)
            yield
            figures[f"ns for a row of {call}"] = 1e9 * (time.clock_gettime(clock) - start) / rows

        fill(client.partition("warm"), 0, SMALL)
        before = heap_bytes(process)
        with timed("put", LARGE):
            fill(partition, 0, LARGE)
        figures[ROW_BYTES] = (heap_bytes(process) - before) / LARGE

        with timed("get, at random", CALLS * CALL_ROWS):
            for keys in draw_keys(LARGE):
                partition.get(keys, COLUMNS)
        with timed("take", CALLS * CALL_ROWS):
            for _ in range(CALLS):
                partition.take("update", COLUMNS, CALL_ROWS).acknowledge()

        before = heap_bytes(process)
        # Nine in ten of the oldest rows.
        with timed("clear, at random", CALLS * CALL_ROWS):
            for keys in draw_keys(CALLS * CALL_ROWS * 10 // 9):
                partition.clear(keys)
        fill(partition, LARGE, CALLS * CALL_ROWS)
        figures["Bytes more for a row that replaces one of those"] = (heap_bytes(process) - before) / CALLS / CALL_ROWS

        with timed("list", LARGE):
            partition.list()
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    packages.add_options(parser)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="1..99")
    arguments = parser.parse_args()
    if arguments.once:
        print(json.dumps(measure()))
        return

    rounds = [packages.run_on_each(arguments.beside, __file__) for _ in range(arguments.rounds)]
    medians = packages.median_figures(rounds)
    print(f"Medians among {LARGE:,} rows with {FIELDS} fields, a key, a group and a tag.\n")
    packages.print_table("", arguments.beside, [*map(packages.in_whole_numbers, medians)])
    sys.exit(f"\nA row takes more than {ROW_BYTES_MAX} bytes." if medians[0][ROW_BYTES] > ROW_BYTES_MAX else 0)


if __name__ == "__main__":
    main()
