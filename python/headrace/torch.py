"""Headrace for PyTorch's data loading. Unlike `headrace` itself, this imports torch."""

from __future__ import annotations

import itertools
import select
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NoReturn

from torch.utils.data import IterableDataset, get_worker_info

from . import _native
from ._batch import Batch
from ._errors import DeadlineError, InvalidInputError
from ._partition import Partition
from ._running import Steps
from ._stream import Loop

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import TakeOptions

__all__ = ["StreamDataset"]

_NO_WORKERS = "a loader worker cannot know when a batch has been used; set num_workers=0"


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
            raise InvalidInputError(_NO_WORKERS)
        return Loop(_Prefetcher(self._partition, self._request, self._prefetch, self._timeout).take)

    def __reduce__(self) -> NoReturn:
        # Workers that are spawned get the dataset as a pickle.
        raise InvalidInputError(f"a StreamDataset stays in its process: {_NO_WORKERS}")


class _Prefetcher:
    """Takes that run in the background, until it is dropped. Their rows count as delivered once they are collected."""

    def __init__(self, partition: Partition, request: Callable[..., _native.Call], depth: int, timeout: float) -> None:
        self._calls: deque[tuple[int, _native.Call]] = deque()
        self._partition = partition
        self._request = request
        self._depth = depth
        self._timeout = timeout
        self._mailbox = _native.Mailbox()
        self._numbers = itertools.count()
        self._ended: set[int] = set()

    def take(self) -> Steps[Batch]:
        try:
            taken = (yield from self._oldest()) if self._calls else (yield self._request())
            while len(self._calls) < self._depth:
                number, call = next(self._numbers), self._request()
                call.start(self._mailbox, number)
                self._calls.append((number, call))
        except BaseException:
            # The traceback would otherwise keep the prefetched rows from other consumers.
            taken = None
            self._cancel()
            raise
        return Batch(self._partition._client, self._partition.name, taken)

    def _oldest(self) -> Steps[object]:
        started = time.monotonic()
        try:
            return self._collect()
        except DeadlineError:
            self._cancel()
        # Time that passed while the consumer was busy does not count.
        remaining = max(self._timeout - (time.monotonic() - started), 0)
        try:
            return (yield self._request(timeout=remaining))
        except DeadlineError as error:
            raise DeadlineError(f"no batch came in {self._timeout:g} s; in the last part of that, {error}") from None

    def _cancel(self) -> None:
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
