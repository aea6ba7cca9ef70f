"""Tells the consumers of one process apart: each thread is one, and so is each asyncio task."""

import asyncio
import heapq
import threading
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from .. import _native


class Asker(NamedTuple):
    """Who a take is for."""

    consumer: int
    # Its loop over a stream, if it has one.
    stream: int = 0
    is_prefetch: bool = False


class _Tasks(threading.local):
    """A task carries on the number of one that has ended, as those do that `wait_for` makes for one step each."""

    def __init__(self) -> None:
        self.numbers: WeakKeyDictionary[asyncio.Task[Any], int] = WeakKeyDictionary()
        self.free: list[int] = []
        self.count = 0

    def number_of(self, task: "asyncio.Task[Any]") -> int:
        if task not in self.numbers:
            if not self.free:
                self.free.append(self.count)
                self.count += 1
            number = self.numbers[task] = heapq.heappop(self.free)
            task.add_done_callback(lambda _: heapq.heappush(self.free, number))
        return self.numbers[task]


_tasks = _Tasks()


def current_consumer() -> int:
    loop = asyncio._get_running_loop()
    task = loop and asyncio.current_task(loop)
    # A thread's identity is an address, far from the next.
    return threading.get_ident() + (_tasks.number_of(task) if task else 0)


@dataclass
class Step:
    """One pass through the body of a loop over a stream."""

    client: _native.Client
    rows: _native.Rows | None = None
    is_over: bool = False


# In the context, so that they reach a save through `wait_for` or `to_thread`, and not one of another consumer.
_steps: ContextVar[tuple[Step, ...]] = ContextVar("steps", default=())


def begin_step(client: _native.Client) -> Step:
    step = Step(client)
    _steps.set((*(earlier for earlier in _steps.get() if not earlier.is_over), step))
    return step


def batches_in_hand(client: _native.Client) -> list[_native.Rows]:
    """Of the loops in whose bodies the caller is."""
    steps = (step for step in _steps.get() if step.client is client and not step.is_over)
    return [step.rows for step in steps if step.rows is not None]
