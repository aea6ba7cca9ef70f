"""A client that works all through a fault, and holds every answer against the promises."""

import itertools
import threading

import headrace
from cluster.probes import names, put, verify
from support.waiting import PATIENCE, in_background, wait_until


class Bystander:
    def __init__(self, client, name):
        self._client = client
        self._partition = client.partition(name)
        self._stopping = threading.Event()
        self._rounds = 0
        self.may_lose_rows = False
        self._working = in_background(self._work)

    def finish(self):
        """It has to have got going again."""
        before = self._rounds
        wait_until(lambda: self._rounds > before + 1 or self._working.done())
        self._stopping.set()
        self._working.result(PATIENCE)
        self._client.close()

    def _work(self):
        for number in itertools.count():
            if self._stopping.wait(0.05):
                return
            keys = names(f"{self._partition.name}/{number}/", 4)
            try:
                self._round(keys)
                self._rounds += 1
            except headrace.UnavailableError:
                continue
            except headrace.NotFoundError:
                if not self.may_lose_rows:
                    raise

    def _round(self, keys):
        # Whether or not earlier calls failed, each is there whole or not at all.
        puts = [key.rpartition("/")[0] for key in self._partition.list()]
        assert all(puts.count(it) == len(keys) for it in puts), puts
        self._partition.clear(where={"is_scratch": True})
        put(self._partition, keys, 4096, tags=[{"is_scratch": True}] * len(keys))
        verify(self._partition, keys)
