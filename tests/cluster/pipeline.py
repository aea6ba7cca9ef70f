"""Producers and two stages, each on a thread, that check every byte and note what was confirmed to them."""

import contextlib
import threading

import numpy

import headrace
from cluster.probes import check, values
from support.waiting import PATIENCE, in_background

_ROW_BYTES = 4096
_ROWS = 4


def _score(column):
    return numpy.sort(column, axis=1)


def _names(batch):
    check(batch.data["x"], names := list(batch.data["name"]))
    return names


def produce(train, prefix, done):
    """Without keys, so that a put which was applied twice shows."""
    names = [f"{prefix}{len(done) + row}" for row in range(_ROWS)]
    train.put({"name": names, "x": values(names, _ROW_BYTES)})
    return names


def reward(train, *_):
    with train.take("reward", ["name", "x"], _ROWS, timeout=0) as batch:
        batch.put({"score": _score(batch.data["x"])})
        return _names(batch)


def update(train, *_):
    with train.take("update", ["name", "x", "score"], _ROWS, timeout=0) as batch:
        assert numpy.array_equal(batch.data["score"], _score(batch.data["x"]))
        return _names(batch)


class Worker:
    """Repeats one of the steps above. Any error but a lack of rows ends it, and is raised by `count` and `finish`."""

    def __init__(self, step, train, prefix):
        self._done, self._is_stopping = [], threading.Event()
        self._running = in_background(self._run, step, train, prefix)

    def count(self):
        if self._running.done():
            self._running.result()
        return len(self._done)

    def finish(self):
        """The names of the rows that it has put or acknowledged."""
        self._is_stopping.set()
        self._running.result(PATIENCE)
        return self._done

    def _run(self, step, train, prefix):
        while not self._is_stopping.wait(0.3 if step is produce else 0.05):
            with contextlib.suppress(*[] if step is produce else [headrace.DeadlineError]):
                self._done += step(train, prefix, self._done)
