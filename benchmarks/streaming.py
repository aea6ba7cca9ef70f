"""Measures how soon a waiting take wakes, how a take's cost grows with the partition, and what a row costs to track.

The server is a process of its own. Run it on an otherwise idle machine: `python benchmarks/streaming.py`.
"""

import multiprocessing
import time
from statistics import median
from typing import Any

import numpy
from servers import heap_bytes, serve

import headrace

WAKE_ROUNDS = 1000
TAKE_ROUNDS = 500
BATCH_ROWS, GROUP_SIZE, FIELDS = 32, 8, 10
SMALL, LARGE = 1_000, 1_000_000
TAKES: dict[str, dict[str, Any]] = {
    "plain": {},
    "groups and a filter": {"group_size": GROUP_SIZE, "where": {"version": {">=": 1}}},
    "those, ordered by a tag": {"group_size": GROUP_SIZE, "where": {"version": {">=": 1}}, "order_by": "length"},
}


def produce(address: str) -> None:
    with headrace.connect(address) as client:
        partition, ids, times = client.partition("wake"), numpy.zeros((1, 1024), numpy.int64), []
        for _ in range(WAKE_ROUNDS):
            # Long enough for the consumer to be asleep in its next take.
            time.sleep(0.003)
            called = time.monotonic()
            partition.put({"ids": ids})
            times.append((called, time.monotonic()))
        client.partition("times").put({"times": numpy.array(times)})
        partition.seal()


def measure_waking(address: str) -> None:
    producer = multiprocessing.get_context("spawn").Process(target=produce, args=(address,))
    producer.start()
    with headrace.connect(address) as client:
        woken = numpy.array([time.monotonic() for _ in client.partition("wake").stream("wake", ["ids"], rows=1)])
        put_times = client.partition("times").take("read", ["times"], WAKE_ROUNDS).data["times"]
    producer.join()
    print("Until a waiting take in another process has returned its data: median, 99th percentile")
    for start, times in zip(("the call of the put", "the return of the put"), put_times.T, strict=True):
        middle, tail = numpy.percentile(1e3 * (woken - times), [50, 99])
        print(f"  from {start:22} {middle:.3f} ms  {tail:.3f} ms")


def key_of(row: int) -> str:
    return f"sample-{row:012}"


def fill(partition: headrace.Partition, first: int, count: int) -> None:
    """One group in two is too stale for the filter."""
    for start in range(first, first + count, 10_000):
        rows = numpy.arange(start, min(start + 10_000, first + count))
        groups = (rows // GROUP_SIZE).tolist()
        tags = [{"status": "finished", "version": group % 2, "length": group * 7919 % 4096} for group in groups]
        columns = {f"field{index}": rows for index in range(FIELDS)}
        partition.put(columns, keys=[key_of(row) for row in rows.tolist()], tags=tags, groups=groups)


def time_take(partition: headrace.Partition, task: str, options: dict[str, Any], next_row: int) -> float:
    """Then replaces the rows, so that the partition keeps its size. The new ones pass the filter."""
    start = time.perf_counter()
    with partition.take(task, ["field0"], BATCH_ROWS, **options) as batch:
        pass
    seconds = time.perf_counter() - start
    batch.clear()
    rows = numpy.arange(next_row, next_row + BATCH_ROWS)
    partition.put({"field0": rows}, tags=[{"version": 1, "length": 1}] * BATCH_ROWS, groups=rows // GROUP_SIZE)
    return seconds


def measure_scaling(address: str, process: int) -> None:
    with headrace.connect(address) as client:
        partitions = {size: client.partition(f"of {size}") for size in (SMALL, LARGE)}
        fill(partitions[SMALL], 0, SMALL)
        before = heap_bytes(process)
        fill(partitions[LARGE], 0, LARGE)
        print(f"Bookkeeping for a row of {FIELDS} fields, a key, a group and a tag: ", end="")
        print(f"{(heap_bytes(process) - before) / LARGE:.0f} bytes")

        print(f"Take and acknowledgement of {BATCH_ROWS} rows: median among {SMALL:,} rows, among {LARGE:,}, ratio")
        next_row = LARGE
        for name, options in TAKES.items():
            seconds: dict[int, list[float]] = {size: [] for size in partitions}
            for _ in range(TAKE_ROUNDS):
                next_row += BATCH_ROWS
                for size, partition in partitions.items():
                    seconds[size].append(time_take(partition, name, options, next_row))
            small, large = (1e3 * median(seconds[size]) for size in partitions)
            first = 1e3 * seconds[LARGE][0]
            print(f"  {name:24} {small:.3f} ms  {large:.3f} ms  {large / small:.2f}  (the first took {first:.1f} ms)")
        print(f"Bookkeeping with those three tasks: {(heap_bytes(process) - before) / LARGE:.0f} bytes a row")


def main() -> None:
    with serve() as (address, process):
        measure_waking(address)
        measure_scaling(address, process.pid)


if __name__ == "__main__":
    main()
