"""Runs an operation, blocking or on an event loop.

An operation is written once, as a generator that yields native calls and is sent their results.
"""

import asyncio
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar, TypeVar

from . import _native

T = TypeVar("T")


class Blocking:
    """A step that waits in Python, in the shape of a native call. On an event loop it gets a thread."""

    def __init__(self, wait: Callable[[], object]) -> None:
        self.wait = wait
        self._error: Exception | None = None

    def start(self, mailbox: _native.Mailbox, number: int) -> None:
        def wait_and_post() -> None:
            try:
                self.wait()
            except Exception as error:
                self._error = error
            _native.post(mailbox, number)

        threading.Thread(target=wait_and_post, name="headrace-wait", daemon=True).start()

    def result(self) -> None:
        if self._error is not None:
            raise self._error

    def cancel(self) -> None:
        """The thread ends when its wait does."""


Steps = Generator[_native.Call | Blocking, Any, T]


def run(steps: Steps[T]) -> T:
    try:
        call = next(steps)
        while True:
            try:
                result = call.wait()
            except BaseException as error:
                call = steps.throw(error)
            else:
                call = steps.send(result)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def run_async(steps: Steps[T]) -> T:
    try:
        call = next(steps)
        while True:
            try:
                await _Bridge.of_running_loop().start(call)
                result = call.result()
            except BaseException as error:
                call.cancel()
                call = steps.throw(error)
            else:
                call = steps.send(result)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


class _Bridge:
    """Wakes one event loop's futures. Only the loop holds it, so its descriptor closes with the loop."""

    _by_loop: ClassVar["weakref.WeakValueDictionary[int, _Bridge]"] = weakref.WeakValueDictionary()

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._mailbox = _native.Mailbox()
        self._numbers = itertools.count()
        self._futures: dict[int, asyncio.Future[None]] = {}
        self._sweep_at = 64
        loop.add_reader(self._mailbox.fileno(), self._wake)

    @classmethod
    def of_running_loop(cls) -> "_Bridge":
        loop = asyncio.get_running_loop()
        bridge = cls._by_loop.get(id(loop))
        if bridge is None:
            bridge = cls._by_loop[id(loop)] = cls(loop)
        return bridge

    def start(self, call: _native.Call | Blocking) -> "asyncio.Future[None]":
        if len(self._futures) >= self._sweep_at:
            # A cancelled call is never posted.
            self._futures = {number: future for number, future in self._futures.items() if not future.done()}
            self._sweep_at = 2 * len(self._futures) + 64
        number = next(self._numbers)
        call.start(self._mailbox, number)
        future = self._futures[number] = self._loop.create_future()
        return future

    def _wake(self) -> None:
        for number in self._mailbox.drain():
            future = self._futures.pop(number, None)
            if future is not None and not future.done():
                future.set_result(None)


os.register_at_fork(after_in_child=_Bridge._by_loop.clear)

Resource = TypeVar("Resource", bound=AbstractAsyncContextManager[Any])


class Opening(Coroutine[Any, Any, Resource]):
    """A coroutine that `async with` accepts too, so that `async with await ...` is not needed."""

    def __init__(self, coroutine: Coroutine[Any, Any, Resource]) -> None:
        self._coroutine = coroutine

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Resource]:
        return self._coroutine.__await__()

    async def __aenter__(self) -> Resource:
        self._resource = await self._coroutine
        return self._resource

    async def __aexit__(self, *exception: Any) -> None:
        await self._resource.__aexit__(*exception)
