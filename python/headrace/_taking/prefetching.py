"""Has takes run ahead of their consumer."""

import contextlib
import itertools
import select
from collections import deque

from .. import _native
from .._batch import Batch, Taken
from .._device import Staging
from .._errors import DeadlineError, DrainedError, Error, InvalidInputError, StoreFullError, UnavailableError
from .._running import Blocking, Steps
from .consumers import Asker
from .lander import Lander, Landing
from .request import Request

# Each with its filter and its number.
_Ahead = deque[tuple["_HostTake | Landing", object, int]]

_loop_numbers, _prefetch_numbers = itertools.count(1), itertools.count(1)


def check_prefetch(depth: int) -> int:
    if not isinstance(depth, int) or not 0 <= depth <= 1024:
        raise InvalidInputError(f"`prefetch` must be a number of batches from 0 to 1024, not {depth!r}")
    return depth


class Prefetcher:
    """Takes that run in the background, until it is closed. Their rows count as delivered once they are collected.

    Another thread may close it at any line. That replaces `_ahead` and `_runner`, so each is read once for each use.
    """

    def __init__(self, request: Request, staging: Staging | None, depth: int) -> None:
        self._ahead: _Ahead = deque()
        self._request = request
        self._staging = staging
        self._depth = depth
        self._number = next(_loop_numbers)
        self._undelivered: set[int] = set()
        self._rewinds = request.count_rewinds()
        self._runner: _HostRunner | Lander | None = None

    def finish(self, batch: Batch) -> Steps[None]:
        try:
            yield from batch._finish(timeout=self._request.patience().timeout)
        except BaseException:
            # The traceback would otherwise keep the prefetched rows from the next loop.
            self._cancel()
            if batch._lease.is_unanswered():
                self._request.unanswered.add(batch._lease)
            raise

    def take(self, consumer: int) -> Steps[Batch]:
        taken = None
        try:
            if self._request.unanswered:
                yield from self._hear_outcomes()
            rewinds, self._rewinds = self._rewinds, self._request.count_rewinds()
            if rewinds != self._rewinds or self._is_outdated():
                self._cancel()
            ahead = self._ahead
            taken = yield from (self._oldest(ahead, consumer) if ahead else self._fetch(consumer))
            while len(self._ahead) < self._depth:
                runner = self._runner = self._runner or (
                    _HostRunner() if self._staging is None else Lander(self._staging, self._request.is_jagged)
                )
                where, number = self._request.current_filter(), next(_prefetch_numbers)
                call = self._request.call(self._staging, Asker(consumer, self._number, number))
                self._undelivered.add(number)
                self._ahead.append((runner.start(call), where, number))
            if self._ahead and not self._depth:
                self._cancel()
            return self._request.deliver(taken)
        except BaseException:
            # The traceback would otherwise keep the rows from other consumers.
            self._cancel()
            if taken is not None:
                taken.lease.release()
            raise

    def close(self) -> None:
        self._depth = 0
        self._cancel()

    def _hear_outcomes(self) -> Steps[None]:
        """Or the rows of an acknowledgement that was refused would come again with no word of it."""
        for lease in [*self._request.unanswered]:
            try:
                # Its consumer may have asked meanwhile.
                if lease.is_unanswered():
                    yield lease.acknowledge(None, self._request.patience().timeout)
            finally:
                if not lease.is_unanswered():
                    self._request.unanswered.discard(lease)

    def _is_outdated(self) -> bool:
        """A take with an old filter may wait or find the task drained, while rows that pass the new one are ready."""
        if not (ahead := self._ahead):
            return False
        oldest, where, _ = ahead[0]
        return where != self._request.current_filter() and not oldest.has_rows()

    def _fetch(self, consumer: int, **overrides: float) -> Steps[Taken]:
        """Once no take runs ahead."""
        asker = Asker(consumer, self._number, cancelled_prefetches=tuple(self._undelivered))
        taken = yield from self._request.fetch(self._staging, asker, **overrides)
        self._undelivered.clear()
        return taken

    def _oldest(self, ahead: _Ahead, consumer: int) -> Steps[Taken]:
        # Time that passed while the consumer was busy does not count.
        patience, (oldest, where, number) = self._request.patience(), ahead[0]
        try:
            taken = yield from oldest.collect()
        except (DeadlineError, DrainedError, StoreFullError):
            # Only a take that the consumer waits for can tell that the stream has ended, or that a disk is still full.
            if not self._ahead:
                raise
            self._cancel()
        except UnavailableError as failure:
            if not self._ahead or not patience.may_outwait(failure):
                raise
            self._cancel()
        else:
            ahead.popleft()
            if where == self._request.current_filter() or self._request.is_fit(taken):
                self._undelivered.discard(number)
                return taken
            self._cancel()
            taken.lease.release()
            del taken
        try:
            return (yield from self._fetch(consumer, timeout=patience.remaining_timeout()))
        except DeadlineError as error:
            raise DeadlineError(f"no batch came in {patience.timeout:g} s; in the last part of that, {error}") from None

    def _cancel(self) -> None:
        ahead, self._ahead = self._ahead, deque()
        for take, _, _ in [*ahead][::-1]:
            take.cancel()
        # Its mailbox has the numbers of those takes, and perhaps a thread that was waiting for one.
        self._runner = None


class _HostRunner:
    """Runs takes whose columns stay on the host, which needs no thread of Python's."""

    def __init__(self) -> None:
        self.mailbox = _native.Mailbox()
        self._numbers = itertools.count()
        self._ended: set[int] = set()

    def start(self, call: _native.Call) -> "_HostTake":
        number = next(self._numbers)
        call.start(self.mailbox, number)
        return _HostTake(self, call, number)

    def has_ended(self, number: int) -> bool:
        self._ended.update(self.mailbox.drain())
        return number in self._ended

    def wait_for(self, number: int) -> None:
        poller = select.poll()
        poller.register(self.mailbox.fileno(), select.POLLIN)
        while number not in self._ended:
            poller.poll()
            self._ended.update(self.mailbox.drain())
        self._ended.remove(number)


class _HostTake:
    def __init__(self, runner: _HostRunner, call: _native.Call, number: int) -> None:
        self._runner = runner
        self._call = call
        self._number = number
        self._is_cancelled = False
        self._taken: Taken | None = None

    def has_rows(self) -> bool:
        if self._taken is None and self._runner.has_ended(self._number):
            with contextlib.suppress(Error):
                self._taken = Taken(self._call.result())
        return self._taken is not None

    def collect(self) -> Steps[Taken]:
        yield Blocking(lambda: self._runner.wait_for(self._number))
        if self._is_cancelled:
            raise DrainedError("the stream was closed")
        return self._taken or Taken(self._call.result())

    def cancel(self) -> None:
        self._is_cancelled = True
        self._call.cancel()
        self._taken = None
        # Whoever is waiting for it then learns that it has ended, even if its result was read.
        _native.post(self._runner.mailbox, self._number)
