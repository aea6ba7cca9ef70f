"""Runs a backend's coroutines and blocking calls off the caller's thread, so that it can stop waiting for them."""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar, cast

from headrace import _native

T = TypeVar("T")


def in_thread(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """A pool's threads would be joined at exit, even one that a backend never lets go."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="headrace-backend-call", daemon=True).start()
    return future


def as_call(coroutine: Coroutine[Any, Any, Any]) -> _native.Call:
    """For an operation to yield. All of a process's managers run on one loop, whichever their callers use."""
    return cast(_native.Call, _CoroutineCall(asyncio.run_coroutine_threadsafe(coroutine, _loop())))


class _CoroutineCall:
    def __init__(self, future: Future[Any]) -> None:
        self._future = future

    def wait(self) -> Any:
        try:
            return self._future.result()
        finally:
            self.cancel()

    def start(self, mailbox: _native.Mailbox, number: int) -> None:
        self._future.add_done_callback(lambda done: None if done.cancelled() else _native.post(mailbox, number))

    def result(self) -> Any:
        return self._future.result()

    def cancel(self) -> None:
        self._future.cancel()


_loop_lock = threading.Lock()


def _loop() -> asyncio.AbstractEventLoop:
    with _loop_lock:
        return _loop_of(os.getpid())


@functools.cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="headrace-backend", daemon=True).start()
    return loop


os.register_at_fork(before=_loop_lock.acquire, after_in_parent=_loop_lock.release, after_in_child=_loop_lock.release)
