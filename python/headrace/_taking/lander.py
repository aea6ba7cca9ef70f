"""Lands a stream's next batches on the device while its consumer works on the last."""

from __future__ import annotations

import atexit
import itertools
import os
import select
import threading
import weakref
from typing import Any

from .. import _native
from .._batch import Taken
from .._device import Staging
from .._errors import DrainedError, UnavailableError
from .._running import Blocking, Steps, run
from .._weak import alive

# No take has this number.
_STOP = 0
_EXIT_PATIENCE = 10


class Lander:
    """A thread that lands takes as they end. It lasts until this is dropped, which cancels them."""

    def __init__(self, staging: Staging, jagged: bool) -> None:
        self._jagged = jagged
        self._mailbox = _native.Mailbox()
        self._numbers = itertools.count(_STOP + 1)
        self._takes: weakref.WeakValueDictionary[int, Landing] = weakref.WeakValueDictionary()
        arguments = (staging, self._mailbox, self._takes)
        thread = threading.Thread(target=_land_takes, args=arguments, name="headrace-prefetch", daemon=True)
        thread.start()
        _threads[thread] = weakref.finalize(self, _stop, self._mailbox, self._takes)

    def start(self, call: _native.Call) -> Landing:
        number, landing = next(self._numbers), Landing(call, self._jagged)
        self._takes[number] = landing
        call.start(self._mailbox, number)
        return landing


class Landing:
    """One take. Its rows count as delivered only when a batch is made of what `collect` gives."""

    def __init__(self, call: _native.Call, jagged: bool) -> None:
        self._call = call
        self._jagged = jagged
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._has_ended = threading.Event()
        self._is_cancelled = False
        self._taken: Taken | None = None
        self._error: BaseException | None = None

    def has_rows(self) -> bool:
        return self._taken is not None

    def collect(self) -> Steps[Taken]:
        if self._process != os.getpid():
            raise UnavailableError("the stream's loop began before the process forked")
        if not self._has_ended.is_set():
            yield Blocking(self._has_ended.wait)
        with self._lock:
            taken, error, self._taken, self._error = self._taken, self._error, None, None
        if error is not None and not self._is_cancelled:
            raise error
        if taken is None or self._is_cancelled:
            raise DrainedError("the stream was closed")
        return taken

    def cancel(self) -> None:
        """The rows have been given back when it returns, even if their copy is still under way."""
        # The rows are the parent's, and so is the thread, which may have held the lock.
        if self._process != os.getpid():
            return
        self._is_cancelled = True
        self._give_back()
        self._error = None
        self._has_ended.set()

    def land(self, staging: Staging) -> None:
        try:
            with self._lock:
                self._taken = taken = Taken(self._call.result())
            staging.accelerator.adopt_thread()
            run(taken.land(staging, self._jagged))
        except BaseException as error:
            self._error = error
        if self._is_cancelled or self._error is not None:
            self._give_back()
        self._has_ended.set()

    def _give_back(self) -> None:
        with self._lock:
            self._call.cancel()
            taken, self._taken = self._taken, None
            if taken is not None:
                taken.lease.release()
                taken.reader.close()


def _land_takes(staging: Staging, mailbox: _native.Mailbox, takes: weakref.WeakValueDictionary[int, Landing]) -> None:
    poller = select.poll()
    poller.register(mailbox.fileno(), select.POLLIN)
    while poller.poll():
        for number in mailbox.drain():
            if number == _STOP:
                return
            if landing := takes.get(number):
                landing.land(staging)
                # It must not keep a batch's memory while it waits for the next.
                del landing


def _stop(mailbox: _native.Mailbox, takes: weakref.WeakValueDictionary[int, Landing]) -> None:
    # A forked child has neither the mailbox nor the thread, which may have held a lock.
    if mailbox.fileno() >= 0:
        for landing in alive(takes.valuerefs()):
            landing.cancel()
        _native.post(mailbox, _STOP)


_threads: weakref.WeakKeyDictionary[threading.Thread, Any] = weakref.WeakKeyDictionary()


@atexit.register
def _end_threads() -> None:
    """A thread that is inside torch when the interpreter ends aborts the process."""
    for thread in alive(_threads.keyrefs()):
        _threads[thread]()
        thread.join(_EXIT_PATIENCE)
