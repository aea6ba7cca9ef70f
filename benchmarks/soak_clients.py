"""The clients of `soak.py`. Each verifies all that it reads."""

import itertools
import os
import random
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import c_longlong
from dataclasses import dataclass
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Event

from servers import use_transport

import headrace

PAUSE_SECONDS = 0.04
# Together the residents keep more than the units' memory holds, so some of it is always on disk.
KEPT_BYTES = 96 << 20
# What a row counts for beside its value, so that small rows do not pile up.
ROW_BYTES = 10_000
PUT_BYTES_MAX = 6 << 20


@dataclass
class Signals:
    address: str
    # It goes up before a unit is killed, and again once another has taken its place.
    era: c_longlong
    is_over: Event
    tallies: "SimpleQueue[Counter[str]]"


def value_of(key: str) -> bytes:
    """A key ends with the length of its value."""
    length = int(key.rpartition("-")[2])
    return (random.Random(key).randbytes(1009) * (length // 1009 + 1))[:length]


class Worker:
    def __init__(self, signals: Signals, transport: str, seed: int) -> None:
        use_transport(transport)
        self.signals, self.dice = signals, random.Random(seed)
        self.client = headrace.connect(signals.address)
        self.serials = (f"{os.getpid()}.{serial}" for serial in itertools.count())
        self.tally: Counter[str] = Counter()

    @contextmanager
    def excusing_losses(self, era: int) -> Iterator[None]:
        """Errors count as failures unless a unit has been killed since `era`."""
        try:
            yield
        except (headrace.UnavailableError, headrace.DeadlineError):
            if era % 2 == 0 and era == self.signals.era.value:
                raise
            self.tally["calls that met a lost unit"] += 1

    def put(self, partition: headrace.Partition) -> list[str]:
        longest = 1 << self.dice.randint(4, 21)
        count = min(self.dice.choice([1, 8, 64]), PUT_BYTES_MAX // longest)
        keys = [f"{next(self.serials)}-{self.dice.randint(0, longest)}" for _ in range(count)]
        partition.put({"x": [value_of(key) for key in keys]}, keys, tags=[{"key": key} for key in keys])
        self.tally["puts"] += 1
        return keys

    def verify(self, keys: list[str], values: list[bytes]) -> None:
        if values != [value_of(key) for key in keys]:
            raise AssertionError(f"wrong data for {keys}")
        self.tally.update({"rows verified": len(keys), "bytes verified": sum(map(len, values))})

    def consume(self, partition: headrace.Partition, rows: int, timeout: float) -> list[str]:
        with partition.take("soak", ["x"], rows, timeout=timeout) as batch:
            keys = [tag["key"] for tag in batch.tags]
            self.verify(keys, batch.data["x"])
        self.tally["takes"] += 1
        return keys


def reside(signals: Signals, transport: str, seed: int) -> None:
    """Stays for the whole run. It streams some rows, keeps others for a while, and consumes what visitors leave."""
    worker = Worker(signals, transport, seed)
    stream, shelf, left = map(worker.client.partition, (f"stream {seed}", f"shelf {seed}", "visitors"))
    kept: deque[tuple[int, list[str], int]] = deque()
    kept_bytes = 0
    while not signals.is_over.wait(PAUSE_SECONDS):
        with worker.excusing_losses(signals.era.value):
            keys = worker.put(stream)
            if worker.consume(stream, len(keys), timeout=0) != keys:
                raise AssertionError(f"other rows than {keys} were taken")
        stream.clear(where={"key": {"!=": ""}})

        with worker.excusing_losses(era := signals.era.value):
            keys = worker.put(shelf)
            kept.append((era, keys, sum(int(key.rpartition("-")[2]) + ROW_BYTES for key in keys)))
            kept_bytes += kept[-1][2]
        while kept_bytes > KEPT_BYTES:
            era, keys, size = kept.popleft()
            with worker.excusing_losses(era):
                worker.verify(keys, shelf.get(keys)["x"])
                worker.tally["gets"] += 1
            shelf.clear(keys)
            kept_bytes -= size

        with worker.excusing_losses(signals.era.value), suppress(headrace.DeadlineError):
            worker.consume(left, 4, timeout=0)
    signals.tallies.put(worker.tally)


def visit(signals: Signals, transport: str, seed: int, stays: bool) -> None:
    """One that stays holds a lease and keeps writing, until it is killed."""
    worker = Worker(signals, transport, seed)
    partition, batches = worker.client.partition("visitors"), []
    while True:
        with worker.excusing_losses(signals.era.value), suppress(headrace.DeadlineError):
            worker.put(partition)
            batches.append(partition.take("soak", ["x"], 1, timeout=0))
        if not stays:
            return
        time.sleep(PAUSE_SECONDS / 8)
