"""Measures whether one client's work slows the others: many partitions, takes that find nothing, and heavy requests.

During each heavy request, a bystander in another process keeps putting and getting a row of the same partition, and
its longest call is the stall. Run it on an otherwise idle machine: `python benchmarks/stalls.py`. The default size
takes a host with 24 GiB. `--beside FOLDER` also measures the `headrace` package in that folder, such as a release's.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any

import numpy
import packages
from controller import cpu_clock
from servers import Server, serve, status

import headrace

PARTITIONS = 5000
UNREADY_ROWS = 200_000
GROUP_SIZE = 8
VERSIONS = 100
ROWS_PER_PUT = 8000
# The controller's budget follows the unit's, which takes only the memory that it uses.
BUDGET_PER_ROW = 800
CALLS = 500
ROUNDS = 5
ONE_ROW = {"ids": numpy.zeros((1, 1), numpy.int64)}
SAMPLE_SECONDS = 0.5
STALL_SECONDS = 0.01
# As long as the longest request, since the machine has stalls of its own.
CONTROL_SECONDS = 30
# Of a core. A controller that uses less serves only the bystander.
IDLE_SHARE = 0.3


@contextmanager
def deployment(rows: int = UNREADY_ROWS) -> Iterator[tuple[Server, headrace.Client]]:
    with (
        serve("--controller-only") as controller,
        serve("--join", controller.address, "--memory", str(BUDGET_PER_ROW * max(rows, UNREADY_ROWS))),
        headrace.connect(controller.address) as client,
    ):
        yield controller, client


def fill(partition: headrace.Partition, rows: int) -> None:
    for first in range(0, rows, ROWS_PER_PUT):
        numbers = range(first, min(first + ROWS_PER_PUT, rows))
        partition.put(
            {"ids": numpy.zeros((len(numbers), 1), numpy.int64)},
            [f"sample-{number:08}" for number in numbers],
            tags=[{"version": number * VERSIONS // rows, "priority": number * 7919 % 10007} for number in numbers],
            groups=[number // GROUP_SIZE for number in numbers],
        )


def median_micros(call: Callable[[], object]) -> float:
    times = []
    for _ in range(CALLS):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return 1e6 * median(times)


def measure_partitions() -> dict[str, float]:
    with deployment() as (_, alone), deployment() as (_, crowded):
        for index in range(PARTITIONS):
            neighbour = crowded.partition(f"neighbour-{index}")
            neighbour.put(ONE_ROW)
            neighbour.set_lifetime(ttl=3600)

        def time_puts(client: headrace.Client) -> float:
            train = client.partition("train")
            return median_micros(lambda: train.put(ONE_ROW))

        rounds = [(time_puts(alone), time_puts(crowded)) for _ in range(ROUNDS)]
    names = ["A put, alone", f"Beside {PARTITIONS:,} partitions that have a `ttl`"]
    return dict(zip(names, map(median, zip(*rounds, strict=True)), strict=True))


def time_takes(train: headrace.Partition, task: str, options: dict[str, Any]) -> dict[str, float]:
    def find_nothing() -> None:
        with suppress(headrace.DeadlineError):
            train.take(f"{task} in vain", ["reward"], GROUP_SIZE, timeout=0, **options)

    batches: list[headrace.Batch] = []
    success = median_micros(lambda: batches.append(train.take(task, ["ids"], GROUP_SIZE, timeout=0, **options)))
    for batch in batches:
        batch.acknowledge()
    started = time.perf_counter()
    find_nothing()
    first = 1e6 * (time.perf_counter() - started)
    return {"succeeds": success, "is the first to find nothing": first, "finds nothing": median_micros(find_nothing)}


def measure_takes() -> dict[str, float]:
    groups, where = {"group_size": GROUP_SIZE}, {"where": {"version": {">=": 0}}}
    kinds: dict[str, dict[str, Any]] = {"Plain": {}, "Groups": groups, "Filter": where, "Both": groups | where}
    with deployment() as (_, client):
        train = client.partition("train")
        fill(train, UNREADY_ROWS)
        return {
            f"{kind}: a take among {UNREADY_ROWS:,} rows {outcome}": micros
            for kind, options in kinds.items()
            for outcome, micros in time_takes(train, kind, options).items()
        }


def stand_by(address: str, orders: Connection) -> None:
    """Makes calls from one order to the next, and answers that with the seconds of each."""
    with headrace.connect(address) as client:
        train = client.partition("train")

        def get() -> None:
            with suppress(headrace.NotFoundError):
                train.get(["bystander"])

        while orders.recv():
            times = []
            orders.send(None)
            while not orders.poll(0.001):
                for call in (lambda: train.put(ONE_ROW, ["bystander"]), get):
                    started = time.perf_counter()
                    call()
                    times.append(time.perf_counter() - started)
            orders.recv()
            orders.send(times)


def cpu_share(controller: Server) -> float:
    clock = cpu_clock(controller.process.pid)
    before = time.clock_gettime(clock)
    time.sleep(SAMPLE_SECONDS)
    return (time.clock_gettime(clock) - before) / SAMPLE_SECONDS


def heavy_requests(
    client: headrace.Client, address: str, rows: int, checkpoint: Path
) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each finds the rows as those before it have left them."""
    train, newest = client.partition("train"), {"version": VERSIONS - 1}
    # Version 0.1 has no `count` and no marks.
    is_recent = hasattr(train, "count")

    def take(task: str, fields: list[str], **options: Any) -> None:
        with suppress(headrace.DeadlineError):
            train.take(task, fields, GROUP_SIZE, timeout=0, **options).acknowledge()

    def take_all() -> None:
        for _ in range(train.count() // ROWS_PER_PUT):
            train.take("all", ["ids"], ROWS_PER_PUT, timeout=0).acknowledge()

    def end_stream() -> None:
        train.seal()
        with suppress(headrace.DrainedError):
            train.take("all", ["reward"], GROUP_SIZE, timeout=0, where={"version": -1})

    yield "Nothing", lambda: time.sleep(CONTROL_SECONDS)
    yield f"Puts of {ROWS_PER_PUT:,} rows", lambda: fill(train, rows)
    yield "`list`", train.list
    yield "`list` with a filter", lambda: train.list(where=newest)
    if is_recent:
        yield "`count` with a filter", lambda: train.count(where=newest)
    yield "A take with a new filter", lambda: take("filtered", ["ids"], where=newest)
    yield "A take with a new order", lambda: take("ordered", ["ids"], order_by="priority")
    yield "A take of groups that finds nothing", lambda: take("grouped", ["reward"], group_size=GROUP_SIZE)
    yield "`status`", lambda: status(address)
    yield "`clear` with a filter that no row passes", lambda: train.clear(where={"version": -1})
    yield "`incomplete_groups`", lambda: train.incomplete_groups(GROUP_SIZE)
    yield "`save_checkpoint`", lambda: client.save_checkpoint(checkpoint)
    yield "`clear` with a filter that 1% pass", lambda: train.clear(where={"version": 0})
    yield "`changes` without a cursor", lambda: train.changes(where=newest)
    if is_recent:
        train.mark("all", "start")
        yield f"Takes of {ROWS_PER_PUT:,} rows", take_all
        yield "`mark`", lambda: train.mark("all", "end")
        yield "`rewind` of all rows to a mark", lambda: train.rewind("all", "start")
        yield "The first take after that", lambda: take("all", ["ids"])
        take_all()
        yield "`mark` that drops one from before all rows", lambda: train.mark("all", "end", keep=1)
        yield "`set_lifetime` that clears all rows", lambda: train.set_lifetime(tasks=["all"])
        client.load_checkpoint(checkpoint)
        yield "The end of a sealed stream, with a new filter", end_stream
    yield "`remove`", train.remove
    yield "`load_checkpoint`", lambda: client.load_checkpoint(checkpoint)
    yield "The `ttl` of all rows ends", lambda: train.set_lifetime(ttl=0.001)


def measure_stalls(rows: int) -> dict[str, str]:
    figures, context = {}, multiprocessing.get_context("spawn")
    orders, theirs = context.Pipe()
    with deployment(rows) as (controller, client), tempfile.TemporaryDirectory() as folder:
        bystander = context.Process(target=stand_by, args=(controller.address, theirs), daemon=True)
        bystander.start()
        theirs.close()
        for name, request in heavy_requests(client, controller.address, rows, Path(folder, "checkpoint")):
            orders.send(True)
            orders.recv()
            started = time.perf_counter()
            request()
            seconds = time.perf_counter() - started
            # Rows may be freed after the call has returned.
            while cpu_share(controller) > IDLE_SHARE:
                pass
            orders.send(None)
            times = orders.recv()
            stalls = f"{sum(it > STALL_SECONDS for it in times):,} of {len(times):,}"
            figures[name] = f"{1e3 * seconds:,.0f} ms; {1e3 * max(times):,.1f} ms; {stalls}"
        orders.send(False)
        bystander.join()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    packages.add_options(parser)
    parser.add_argument("--rows", type=int, default=10_000_000, help="among which the heavy requests are made")
    arguments = parser.parse_args()
    if arguments.once:
        small_calls = packages.in_whole_numbers(measure_partitions() | measure_takes())
        print(json.dumps([small_calls, measure_stalls(arguments.rows)]))
        return

    runs = packages.run_on_each(arguments.beside, __file__, f"--rows={arguments.rows}")
    small_calls_of_each, stalls = zip(*runs, strict=True)
    packages.print_table("µs", arguments.beside, small_calls_of_each)
    print("\nHow long each request takes; the bystander's longest call; and how many of its calls take over 10 ms.\n")
    packages.print_table(f"Among {arguments.rows:,} rows", arguments.beside, stalls)


if __name__ == "__main__":
    main()
