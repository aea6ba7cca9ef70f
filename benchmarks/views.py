"""Puts 288 MiB in one process and reads all of it in another: with `copy=False`, with a copy, and through Ray's store.

Both stores are warm, and the ways take turns. A read includes letting go of its result. It exits with 1 if views miss
their target. Run it with `PYTHONPATH=tests`.
"""

import os
import sys
import time
from typing import Any

import numpy
import ray
from servers import serve
from verdicts import compare, spread

import headrace
from peers.isolation import RAY_SETTINGS

ROWS, LENGTH, FIELDS = 1024, 8192, [f"field{index}" for index in range(9)]
KEYS = [str(row) for row in range(ROWS)]
# Ray's store is many times slower on pages that it has not touched yet, so it is small enough to have none left.
RAY_STORE_BYTES = 1 << 30
WARM_ROUNDS, ROUNDS = 8, 15
RATIO_MIN = 1.1
VIEWS, COPIES, RAY = "Headrace, copy=False", "Headrace", "Ray's object store"


def digest(columns: dict[str, numpy.ndarray]) -> int:
    return sum(int(column.sum(dtype=numpy.int32)) for column in columns.values())


class Worker:
    def __init__(self, address: str) -> None:
        self._train = headrace.connect(address).partition("train")
        self._columns: dict[str, numpy.ndarray] = {}

    def prepare(self, stamp: int) -> int:
        draw = numpy.random.default_rng(0)
        self._columns = self._columns or {it: draw.integers(1 << 30, size=(ROWS, LENGTH), dtype="i4") for it in FIELDS}
        for column in self._columns.values():
            column[:, 0] = stamp
        return digest(self._columns)

    def put(self, way: str) -> tuple[float, list[Any]]:
        started = time.perf_counter()
        reference = ray.put(self._columns) if way == RAY else self._train.put(self._columns, KEYS)
        return time.perf_counter() - started, [reference]

    def read(self, way: str, references: list[Any]) -> tuple[float, int]:
        started = time.perf_counter()
        total = digest(ray.get(references[0]) if way == RAY else self._train.get(KEYS, copy=way == COPIES))
        seconds = time.perf_counter() - started
        self._train.clear(KEYS)
        return seconds, total


def main() -> None:
    times: dict[str, list[tuple[float, float]]] = {way: [] for way in (VIEWS, COPIES, RAY)}
    os.environ.update(RAY_SETTINGS)
    with serve("--memory", "1GiB") as server, ray.init(include_dashboard=False, object_store_memory=RAY_STORE_BYTES):
        writer, reader = (ray.remote(num_cpus=0)(Worker).remote(server.address) for _ in range(2))
        for stamp, way in enumerate(list(times) * (WARM_ROUNDS + ROUNDS)):
            expected = ray.get(writer.prepare.remote(stamp))
            putting, references = ray.get(writer.put.remote(way))
            reading, total = ray.get(reader.read.remote(way, references))
            assert total == expected
            del references
            times[way].append((1e3 * putting, 1e3 * reading))
    print("| Way | Put, ms | Get and read, ms | Both |\n|---|---|---|---|")
    speeds = {}
    for way, rounds in times.items():
        puts, reads = zip(*rounds[WARM_ROUNDS:], strict=True)
        totals = list(map(sum, rounds[WARM_ROUNDS:]))
        speeds[way] = [1 / total for total in totals]
        print(f"| {way} | {' | '.join(spread(each, '.1f') for each in (puts, reads, totals))} |")
    print("Views, beside Ray's store:")
    sys.exit(not compare(speeds[VIEWS], speeds[RAY], RATIO_MIN))


if __name__ == "__main__":
    main()
