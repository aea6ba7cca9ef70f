"""Headrace for PyTorch's data loading. Unlike `headrace` itself, this imports torch."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NoReturn

from torch.utils.data import IterableDataset, get_worker_info

from ._batch import Batch
from ._errors import InvalidInputError
from ._partition import Partition
from ._stream import Loop
from ._taking.prefetching import Prefetcher, check_prefetch

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import TakeOptions

__all__ = ["StreamDataset"]

_NO_WORKERS = "a loader worker cannot know when a batch has been used; set num_workers=0"


class StreamDataset(IterableDataset[Batch]):
    """`Partition.stream` as a dataset that keeps `prefetch` batches in flight beside the one in use.

    A batch is acknowledged only when the next is asked for. Prefetching runs in the background, so loader workers have
    nothing to add: iterate over it directly, or use `DataLoader(dataset, batch_size=None)`. With a `device`, the
    prefetched batches are landed there. The device is first touched when a loop begins.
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
        self._prefetch = check_prefetch(prefetch)
        self._request = partition._request(task, fields, rows, options)
        self._request.check()

    def __iter__(self) -> Iterator[Batch]:
        if get_worker_info() is not None:
            raise InvalidInputError(_NO_WORKERS)
        # Torch has no other way to tell a dataset that its loader gathers several items.
        if sys._getframe(1).f_locals.get("auto_collation"):
            raise InvalidInputError(
                "a loader's batches would be acknowledged before they are used; set batch_size=None"
            )
        return Loop(Prefetcher(self._request, self._request.open_device(), self._prefetch))

    def __reduce__(self) -> NoReturn:
        # Workers that are spawned get the dataset as a pickle.
        raise InvalidInputError(f"a StreamDataset stays in its process: {_NO_WORKERS}")
