"""One process's transfers on one handle."""

import itertools
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from .._errors import DeadlineError, Error, InvalidInputError
from .._native import SwapQueue
from . import buffers

T = TypeVar("T")


class TransferError(OSError, Error):
    """A file could not be opened, read or written, or it failed validation. It has an `errno` and a `filename`."""


TransferError.__module__ = "headrace.swap"


@dataclass
class Request:
    buffer: buffers.Buffer
    place: str | int
    offset: int
    is_write: bool
    validate: bool = False
    is_whole: bool = False
    """Whether the file is to end where the buffer does."""


class Transfers:
    def __init__(self, queue: SwapQueue) -> None:
        self.process = os.getpid()
        self._queue = queue
        # Held over a blocking call, so that no other thread's wait takes its outcome.
        self._lock = threading.RLock()
        self._last_stall: DeadlineError | None = None
        self._is_abandoned = False
        self._serials = itertools.count()
        self._unlanded: deque[tuple[tuple[int, str | int, buffers.Landing | None], tuple[int, str] | None]] = deque()
        # Of the transfers that have ended since the last wait. By serial, so that one which lands again counts once.
        self._outcomes: dict[int, Exception | None] = {}

    def run(self, request: Request, is_async: bool) -> int:
        def run() -> int:
            self._submit(request, is_async)
            return 0 if is_async else self._wait()

        return self._in_turn(run)

    def wait(self) -> int:
        """The number of transfers since the last wait."""
        return self._in_turn(self._wait)

    def run_apart(self, request: Request) -> None:
        """Runs it after the pending transfers, whose outcomes are kept for the next wait."""

        def run() -> Exception | None:
            if not request.is_write:
                self._check_whole_read(request)
            self._submit(request, is_async=False)
            self.settle()
            return self._outcomes.popitem()[1]

        if (error := self._in_turn(run)) is not None:
            raise error

    def settle(self) -> None:
        """Finishes the pending transfers, and keeps their outcomes for the next wait. The caller has the lock."""
        self._queue.wait(self._unlanded)
        while self._unlanded:
            # It is removed last, so that a landing which is interrupted is made again.
            (serial, place, landing), failure = self._unlanded[0]
            self._outcomes[serial] = TransferError(*failure, place) if failure else _land(landing)
            self._unlanded.popleft()

    def run_alone(self, request: Request) -> None:
        """For a handle of one call, on which nobody can wait again."""
        try:
            self.run_apart(request)
        except DeadlineError:
            self._abandon()
            raise

    def close(self) -> None:
        """For a handle that is gone, so that no caller is left to raise to."""
        if self._is_abandoned or self.process != os.getpid():
            return
        try:
            if self._last_stall and self._queue.is_stuck():
                raise DeadlineError(*self._last_stall.args)
            self.wait()
        except (DeadlineError, KeyboardInterrupt) as error:
            self._abandon()
            cause = str(error) or "it was interrupted"
            warnings.warn(f"a swap handle gave up on its transfers: {cause}", RuntimeWarning, stacklevel=1)
        except Exception as error:
            warnings.warn(f"a swap transfer that nobody waited for failed: {error}", RuntimeWarning, stacklevel=1)

    def _abandon(self) -> None:
        self._is_abandoned = True
        self._queue.abandon()

    def _in_turn(self, call: Callable[[], T]) -> T:
        """Threads that are in line behind a stall share its error, or each would wait out the timeout in turn."""
        known_stall = self._last_stall
        with self._lock:
            if self._last_stall and self._last_stall is not known_stall:
                raise DeadlineError(*self._last_stall.args)
            try:
                return call()
            except DeadlineError as error:
                # Not the error itself, whose traceback would keep the handle alive.
                self._last_stall = DeadlineError(*error.args)
                raise

    def _submit(self, request: Request, is_async: bool) -> None:
        if request.is_write:
            memory, landing = buffers.source_of(request.buffer, is_async), None
        else:
            memory, landing = buffers.target_of(request.buffer, is_async)
        place = request.place
        token = next(self._serials), place, landing
        failure = self._queue.submit(
            token, memory, place, request.offset, request.is_write, request.validate, request.is_whole
        )
        if failure:
            raise TransferError(*failure, place)

    def _wait(self) -> int:
        self.settle()
        outcomes, self._outcomes = self._outcomes, {}
        errors = [error for error in outcomes.values() if error is not None]
        if not errors:
            return len(outcomes)
        first = errors[0]
        if len(errors) > 1 and isinstance(first, TransferError):
            first.strerror = f"{first.strerror} (the first of {len(errors)} failures among {len(outcomes)} transfers)"
        raise first

    def _check_whole_read(self, request: Request) -> None:
        self.settle()
        for error in self._outcomes.values():
            # What a failed write has left must not pass for the file's contents.
            if isinstance(error, TransferError) and error.filename == request.place:
                raise TransferError(error.errno, f"a pending transfer failed: {error.strerror}", request.place)
        end, size = request.offset + buffers.size_of(request.buffer), self._queue.size_of(str(request.place))
        if size not in (None, end):
            raise InvalidInputError(f"{request.place!r} has {size} bytes, not {end}; `sync_pread` reads a part")


def _land(landing: buffers.Landing | None) -> Exception | None:
    """Returns an error, such as a device's, since the other transfers still have to land."""
    try:
        if landing:
            landing()
    except Exception as error:
        return error
    return None
