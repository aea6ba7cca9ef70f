"""Tells the consumers of one process apart: each thread is one, and so is each asyncio task."""

import asyncio
import heapq
import itertools
import threading
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary


class Asker(NamedTuple):
    """Who a take is for."""

    consumer: int
    # Its loop over a stream, if it has one.
    stream: int = 0
    prefetch_number: int | None = None
    cancelled_prefetches: tuple[int, ...] = ()


class _TaskNumbers(threading.local):
    """A task carries on the number of one that has ended, as those do that `wait_for` makes for one step each."""

    def __init__(self) -> None:
        self.numbers: WeakKeyDictionary[asyncio.Task[Any], int] = WeakKeyDictionary()
        self.free: list[int] = []
        self.unused = itertools.count()

    def number_of(self, task: "asyncio.Task[Any]") -> int:
        if task not in self.numbers:
            number = self.numbers[task] = heapq.heappop(self.free) if self.free else next(self.unused)
            task.add_done_callback(lambda _: heapq.heappush(self.free, number))
        return self.numbers[task]


_task_numbers = _TaskNumbers()


def current_consumer() -> int:
    loop = asyncio._get_running_loop()
    task = loop and asyncio.current_task(loop)
    # A thread's identity is an address, far from the next.
    return threading.get_ident() + (_task_numbers.number_of(task) if task else 0)
