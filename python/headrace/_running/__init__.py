"""Runs an operation, blocking or on an event loop.

An operation is written once, as a generator that yields native calls and is sent their results. Both of its public
forms are made from that, as ordinary functions with its parameters and its docs:

    @blocking
    def size(self, name: str) -> Steps[int]: ...

    size_async = async_twin(size)
"""

import asyncio
import inspect
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar, ParamSpec, TypeVar, get_args

from .. import _native
from .loop_bodies import finished_batches as finished_batches

P = ParamSpec("P")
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


class _IsAwaited:
    """A step that tells an operation whether it runs on an event loop, which it must then not stall."""

    def wait(self) -> bool:
        return False

    def cancel(self) -> None:
        """It takes no time."""


IS_AWAITED = _IsAwaited()

Step = _native.Call | Blocking | _IsAwaited
Steps = Generator[Step, Any, T]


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
            if isinstance(call, _IsAwaited):
                call = steps.send(True)
                continue
            try:
                await _LoopWaker.of_running_loop().start(call)
                result = call.result()
            except BaseException as error:
                call.cancel()
                call = steps.throw(error)
            else:
                call = steps.send(result)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


class _LoopWaker:
    """Wakes one event loop's futures. Only the loop holds it, so its descriptor closes with the loop."""

    _by_loop: ClassVar["weakref.WeakValueDictionary[int, _LoopWaker]"] = weakref.WeakValueDictionary()

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._mailbox = _native.Mailbox()
        self._numbers = itertools.count()
        self._futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self._mailbox.fileno(), self._wake)

    @classmethod
    def of_running_loop(cls) -> "_LoopWaker":
        loop = asyncio.get_running_loop()
        waker = cls._by_loop.get(id(loop))
        if waker is None:
            waker = cls._by_loop[id(loop)] = cls(loop)
        return waker

    def start(self, call: _native.Call | Blocking) -> "asyncio.Future[None]":
        number = next(self._numbers)
        call.start(self._mailbox, number)
        future = self._futures[number] = self._loop.create_future()
        return future

    def _wake(self) -> None:
        for number in self._mailbox.drain():
            future = self._futures.pop(number, None)
            if future is not None and not future.done():
                future.set_result(None)


os.register_at_fork(after_in_child=_LoopWaker._by_loop.clear)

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


def blocking(operation: Callable[P, Steps[T]]) -> Callable[P, T]:
    def form(*arguments: P.args, **keywords: P.kwargs) -> T:
        return run(operation(*arguments, **keywords))

    return _present(form, operation)


def awaitable(operation: Callable[P, Steps[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    async def form(*arguments: P.args, **keywords: P.kwargs) -> T:
        return await run_async(operation(*arguments, **keywords))

    return _present(form, operation)


def async_twin(twin: Callable[P, T], qualified_name: str = "") -> Callable[P, Coroutine[Any, Any, T]]:
    """Of a `blocking` function. Pickles find it by its name, which by default is the twin's with `_async`."""
    return _rename(awaitable(vars(twin)["operation"]), qualified_name or f"{twin.__qualname__}_async")


def blocking_twin(twin: Callable[P, Coroutine[Any, Any, T]], qualified_name: str) -> Callable[P, T]:
    """Of an `awaitable` function in the same module."""
    return _rename(blocking(vars(twin)["operation"]), qualified_name)


def opening_twin(twin: Callable[P, Resource]) -> Callable[P, Opening[Resource]]:
    """An `async_twin` for `await` or `async with`. The operation is called at once, and so in the caller's task."""
    operation = vars(twin)["operation"]

    def form(*arguments: P.args, **keywords: P.kwargs) -> Opening[Resource]:
        return Opening(run_async(operation(*arguments, **keywords)))

    return _rename(_present(form, operation, Opening), f"{twin.__qualname__}_async")


def _present(form: Callable[P, T], operation: Callable[..., object], holder: Any = None) -> Callable[P, T]:
    """Not `functools.wraps`: Ray and others look behind `__wrapped__`, and would take the form for a generator."""
    signature = inspect.signature(operation)
    # It is text under `from __future__ import annotations`.
    steps = signature.return_annotation
    result = steps.removeprefix("Steps[")[:-1] if isinstance(steps, str) else get_args(steps)[-1]
    result = holder[result] if holder else None if result is type(None) else result
    form.__module__, form.__doc__ = operation.__module__, operation.__doc__
    form.__annotations__ = {**operation.__annotations__, "return": result}
    vars(form).update(operation=operation, __signature__=signature.replace(return_annotation=result))
    return _rename(form, operation.__qualname__)


def _rename(form: Callable[P, T], qualified_name: str) -> Callable[P, T]:
    form.__qualname__, form.__name__ = qualified_name, qualified_name.rpartition(".")[2]
    return form
