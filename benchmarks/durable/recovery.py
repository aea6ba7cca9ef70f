"""From starting the server's process after `kill -9`, with nothing in the page cache, until a get has returned."""

import os
import random
import time
from pathlib import Path
from statistics import median

import numpy
from servers import serve
from verdicts import judge, spread

import headrace

from .common import MIB, Plan, allocated_bytes

ROUNDS = 3
ROW_COUNTS = [250_000, 500_000, 1_000_000]
ROWS_PER_PUT = 256
ROWS_CHECKED = 1000
SECONDS_MAX = 3


def key_of(row: int) -> str:
    return f"sample-{row:09}"


def tag_of(row: int) -> dict[str, object]:
    return {"status": "finished", "version": row // 8192, "length": row % 4096}


def columns_of(rows: list[int]) -> dict[str, numpy.ndarray]:
    numbers = numpy.array(rows)[:, None]
    return {"ids": numbers + numpy.arange(16), "mask": numbers % 251 > numpy.arange(16), "reward": numbers / 7}


def check_cells(train: headrace.Partition, rows: list[int]) -> None:
    got = train.get([key_of(row) for row in rows])
    assert all(numpy.array_equal(got[field], cells) for field, cells in columns_of(rows).items())


def fill(folder: Path, count: int) -> None:
    with serve("--data-dir", str(folder)) as server, headrace.connect(server.address) as client:
        for start in range(0, count, ROWS_PER_PUT):
            rows = list(range(start, min(start + ROWS_PER_PUT, count)))
            client.partition("train").put(columns_of(rows), list(map(key_of, rows)), tags=list(map(tag_of, rows)))
        server.process.kill()


def evict(folder: Path) -> None:
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_recovery(folder: Path, count: int, checks_all_tags: bool) -> float:
    evict(folder)
    started = time.perf_counter()
    with serve("--data-dir", str(folder)) as server, headrace.connect(server.address) as client:
        train = client.partition("train")
        check_cells(train, [count // 2])
        seconds = time.perf_counter() - started
        check_cells(train, random.sample(range(count), min(count, ROWS_CHECKED)))
        if checks_all_tags:
            assert train.list() == {key_of(row): tag_of(row) for row in range(count)}
        server.process.kill()
    return seconds


def run(plan: Plan) -> bool:
    # A single row shows what any start costs.
    seconds: dict[int, list[float]] = {count: [] for count in [1, *map(plan.scaled, ROW_COUNTS)]}
    for count in seconds:
        fill(plan.folder / str(count), count)
    for number in range(1, plan.rounds + 1):
        for count, times in seconds.items():
            times.append(time_recovery(plan.folder / str(count), count, number == plan.rounds))
    for count, times in seconds.items():
        print(f"{count:,} rows in {allocated_bytes(plan.folder / str(count)) / MIB:.0f} MiB: {spread(times)} s")
    fewest, most = plan.scaled(ROW_COUNTS[0]), plan.scaled(ROW_COUNTS[-1])
    longest, growth, rows = median(seconds[most]), median(seconds[most]) / median(seconds[fewest]), most / fewest
    is_quick = judge(f"  {most:,} rows in {longest:.2f} s", f"at most {SECONDS_MAX}", longest <= SECONDS_MAX)
    figures = f"  {rows:.0f} times the rows in {growth:.1f} times the time"
    return judge(figures, f"at most {rows:.0f}", growth <= rows) and is_quick
