"""Measures how a scrape's cost grows, and what constant scraping costs the smallest requests.

Run it on an otherwise idle machine: `python benchmarks/monitoring.py`.
"""

import http.client
import threading
import time
from collections.abc import Callable
from statistics import fmean, median

import numpy
from servers import serve

import headrace
from headrace import _native

TASKS = ["reward", "reference", "update"]
SIZES = [(1, 1_000), (1, 1_000_000), (100, 1_000), (1_000, 1_000)]
SCRAPES, TURNS, ROUNDS_PER_TURN = 30, 10, 2000
SCRAPE_PAUSE = 0.1


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def scrape(exporter: _native.Exporter) -> bytes:
    connection = http.client.HTTPConnection(exporter.address, timeout=60)
    try:
        connection.request("GET", "/metrics")
        response = connection.getresponse()
        assert response.status == 200
        return response.read()
    finally:
        connection.close()


def measure_scrape(partitions: int, rows: int) -> None:
    with serve() as (address, _), headrace.connect(address) as client:
        for index in range(partitions):
            partition = client.partition(f"step-{index}")
            partition.put({"ids": numpy.zeros(rows, numpy.int8)})
            for task in TASKS:
                partition.take(task, ["ids"], rows // 2).acknowledge()
        exporter = _native.Exporter(address, None, "127.0.0.1:0")
        seconds = median(timed(lambda: scrape(exporter)) for _ in range(SCRAPES))
        print(f"  {partitions:5,} x {rows:9,} rows  {1e3 * seconds:6.2f} ms  {len(scrape(exporter)) / 1024:5.0f} KiB")


def measure_interference() -> None:
    with serve() as (address, _), headrace.connect(address) as client:
        exporter, train = _native.Exporter(address, None, "127.0.0.1:0"), client.partition("train")
        train.set_lifetime(tasks=["update"])
        ids, stop = numpy.zeros((1, 1024), numpy.int64), threading.Event()

        def work() -> None:
            for _ in range(ROUNDS_PER_TURN):
                train.put({"ids": ids})
                train.take("update", ["ids"], 1).acknowledge()

        def keep_scraping() -> None:
            while not stop.wait(SCRAPE_PAUSE):
                scrape(exporter)

        alone, scraped = [], []
        for _ in range(TURNS):
            alone.append(timed(work))
            stop.clear()
            scraper = threading.Thread(target=keep_scraping)
            scraper.start()
            scraped.append(timed(work))
            stop.set()
            scraper.join()
    before, after = (1e6 * fmean(seconds) / ROUNDS_PER_TURN for seconds in (alone, scraped))
    print(f"A put, take and acknowledgement of one row: {before:.0f} µs; {after:.0f} µs with a scrape every 0.1 s")


def main() -> None:
    print(f"A scrape of partitions with {len(TASKS)} tasks each: median time, and size")
    for partitions, rows in SIZES:
        measure_scrape(partitions, rows)
    measure_interference()


if __name__ == "__main__":
    main()
