"""Headrace for PyTorch's data loading. Unlike `headrace` itself, this imports torch."""

from __future__ import annotations

import itertools
import select
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from torch.utils.data import IterableDataset, get_worker_info

from . import _native
from ._batch import Batch
from ._errors import DeadlineError, DrainedError, InvalidInputError
from ._partition import Partition

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import TakeOptions

__all__ = ["StreamDataset"]


class StreamDataset(IterableDataset[Batch]):
    """`Partition.stream` as a dataset that keeps `prefetch` batches in flight beside the one in use.

    A batch is acknowledged only when the next is asked for. Prefetching runs outside of Python, so loader workers have
    nothing to add: iterate over it directly, or use `DataLoader(dataset, batch_size=None)`.
    """

    def __init__(
        self,
        partition: Partition,
        task: str,
        fields: Iterable[str],
        rows: int | None = None,
        *,
        prefetch: int = 2,
        **options: Unpack[TakeOptions],
    ) -> None:
        if not isinstance(prefetch, int) or not 0 <= prefetch <= 1024:
            raise InvalidInputError(f"`prefetch` must be a number of batches from 0 to 1024, not {prefetch!r}")
        self._partition = partition
        self._request = partition._requests(task, fields, rows, options)
        self._prefetch = prefetch
        self._timeout = options.get("timeout", _native.TAKE_TIMEOUT)

    def __iter__(self) -> Iterator[Batch]:
        if get_worker_info() is not None:
            raise InvalidInputError("a loader worker cannot know when a batch has been used; set num_workers=0")
        ahead = _Prefetcher(self._request, self._timeout)
        try:
            while (taken := ahead.next()) is not None:
                ahead.fill(self._prefetch)
                with Batch(self._partition._client, self._partition.name, taken) as batch:
                    yield batch
        finally:
            ahead.cancel()


class _Prefetcher:
    """Takes that run in the background. Their rows count as delivered only once they are collected."""

    def __init__(self, request: Callable[..., _native.Call], timeout: float) -> None:
        self._request = request
        self._timeout = timeout
        self._mailbox = _native.Mailbox()
        self._numbers = itertools.count()
        self._calls: deque[tuple[int, _native.Call]] = deque()
        self._ended: set[int] = set()

    def fill(self, count: int) -> None:
        while len(self._calls) < count:
            number, call = next(self._numbers), self._request()
            call.start(self._mailbox, number)
            self._calls.append((number, call))

    def next(self) -> object | None:
        """`None` at the end of the stream."""
        started = time.monotonic()
        try:
            if self._calls:
                try:
                    return self._collect()
                except DeadlineError:
                    # Time that passed while the consumer was busy does not count.
                    self.cancel()
            return self._request(timeout=max(self._timeout - (time.monotonic() - started), 0)).wait()  # type: ignore[no-any-return]
        except DrainedError:
            return None

    def cancel(self) -> None:
        while self._calls:
            self._calls.pop()[1].cancel()

    def _collect(self) -> object:
        number, call = self._calls[0]
        poller = select.poll()
        poller.register(self._mailbox.fileno(), select.POLLIN)
        while number not in self._ended:
            poller.poll()
            self._ended.update(self._mailbox.drain())
        self._ended.remove(number)
        self._calls.popleft()
        return call.result()
