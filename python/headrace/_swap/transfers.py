"""One process's transfers on one handle."""

import os
import threading
import warnings
from collections import deque
from dataclasses import dataclass

from .._errors import Error
from .._native import SwapQueue
from . import buffers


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


class Transfers:
    def __init__(self, queue: SwapQueue) -> None:
        self.process = os.getpid()
        self._queue = queue
        # Held over a blocking call, so that no other thread's wait takes its outcome.
        self.lock = threading.RLock()
        self._unlanded: deque[tuple[tuple[str | int, buffers.Landing | None], tuple[int, str] | None]] = deque()
        # One for each transfer that has ended since the last wait.
        self._outcomes: list[Exception | None] = []

    def submit(self, request: Request, is_async: bool = False) -> None:
        if request.is_write:
            memory, landing = buffers.source_of(request.buffer, is_async), None
        else:
            memory, landing = buffers.target_of(request.buffer)
        place = request.place
        with self.lock:
            failure = self._queue.submit(
                (place, landing), memory, place, request.offset, request.is_write, request.validate
            )
        if failure:
            raise TransferError(*failure, place)

    def wait(self) -> int:
        """The number of transfers since the last wait."""
        with self.lock:
            self.settle()
            outcomes, self._outcomes = self._outcomes, []
        errors = [error for error in outcomes if error is not None]
        if not errors:
            return len(outcomes)
        first = errors[0]
        if len(errors) > 1 and isinstance(first, TransferError):
            first.strerror = f"{first.strerror} (the first of {len(errors)} failures among {len(outcomes)} transfers)"
        raise first

    def run_apart(self, request: Request) -> None:
        """Runs it after the pending transfers, whose outcomes are kept for the next wait."""
        with self.lock:
            self.submit(request)
            self.settle()
            error = self._outcomes.pop()
        if error is not None:
            raise error

    def settle(self) -> None:
        """Finishes the pending transfers, and keeps their outcomes for the next wait."""
        with self.lock:
            self._queue.wait(self._unlanded)
            while self._unlanded:
                # It is removed last, so that a landing which is interrupted is made again.
                (place, landing), failure = self._unlanded[0]
                self._outcomes.append(TransferError(*failure, place) if failure else _land(landing))
                self._unlanded.popleft()

    def close(self) -> None:
        """For a handle that is gone, so that no caller is left to raise to."""
        if self.process != os.getpid():
            return
        try:
            self.wait()
        except Exception as error:
            warnings.warn(f"a swap transfer that nobody waited for failed: {error}", RuntimeWarning, stacklevel=1)


def _land(landing: buffers.Landing | None) -> Exception | None:
    """Returns an error, such as a device's, since the other transfers still have to land."""
    try:
        if landing:
            landing()
    except Exception as error:
        return error
    return None
