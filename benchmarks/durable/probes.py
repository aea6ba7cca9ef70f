"""Processes that time small calls while something else loads the disk."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import headrace

from .common import FORKING, KIB, value_of

PAUSE_SECONDS = 0.002

Probe = Iterator[None]
"""Yields once it is ready, and then after each call."""


def calls(address: str) -> Probe:
    rows = headrace.connect(address).partition("probe")
    rows.put({"x": [b"first"]}, ["row"])
    for number in itertools.count():
        value = value_of(str(number), KIB)
        yield
        rows.put({"x": [value]}, ["row"])
        yield
        assert rows.get(["row"])["x"] == [value]


def bare_syncs(path: Path) -> Probe:
    """The least that any confirmed write waits for."""
    with path.open("wb", buffering=0) as file:
        for number in itertools.count():
            os.pwrite(file.fileno(), value_of(str(number), 4 * KIB), 0)
            os.fdatasync(file.fileno())
            yield


def _run(probe: Probe, parent: Connection) -> None:
    seconds = []
    parent.send(next(probe))
    while not parent.poll(PAUSE_SECONDS):
        started = time.perf_counter()
        next(probe)
        seconds.append(time.perf_counter() - started)
    parent.send(seconds)


@contextlib.contextmanager
def probing(probe: Probe) -> Iterator[list[float]]:
    """Afterwards the list has the seconds of each call."""
    ours, theirs = FORKING.Pipe()
    process, seconds = FORKING.Process(target=_run, args=(probe, theirs), daemon=True), []
    process.start()
    theirs.close()
    ours.recv()
    yield seconds
    ours.send("stop")
    seconds += ours.recv()
    process.join()
