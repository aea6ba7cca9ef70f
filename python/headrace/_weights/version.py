from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Any

from .. import _native
from .._device import Staging
from .._running import run, run_async
from .reading import batches, read_new
from .tensors import SLAB_BYTES, Place

if TYPE_CHECKING:
    from torch import Tensor


class WeightsVersion(AbstractContextManager["WeightsVersion"], AbstractAsyncContextManager["WeightsVersion"]):
    """A version that stays, whatever is published or removed, until this is closed or dropped. Made by `open`."""

    def __init__(self, reader: _native.VersionReader, staging: Staging | None) -> None:
        self._reader = reader
        self._staging = staging
        self._places = [*map(Place._make, reader.tensors())]
        self._was_read = False
        self.version: int = reader.version()
        self.metadata: dict[Any, Any] = reader.metadata()
        self.names: list[str] = [place.name for place in self._places]

    def items(self) -> Iterator[tuple[str, Tensor]]:
        """Each name with a tensor that is the caller's own, in the order of publishing. They are read on demand."""
        for places in self._batches():
            yield from _hand_out(places, run(read_new(self._reader, places, self._staging)))
        self._was_read = True

    async def items_async(self) -> AsyncIterator[tuple[str, Tensor]]:
        """As `items`, for `async for`."""
        for places in self._batches():
            for item in _hand_out(places, await run_async(read_new(self._reader, places, self._staging))):
                yield item
        self._was_read = True

    def close(self) -> None:
        """Let the version be freed. Tensors that have been read stay valid."""
        self._reader.close(self._was_read)

    def _batches(self) -> Iterator[list[Place]]:
        return batches(self._places, lambda place: place.length, SLAB_BYTES)

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"<headrace.WeightsVersion {self.version}, of {len(self)} tensors>"


def _hand_out(places: list[Place], tensors: list[Tensor]) -> Iterator[tuple[str, Tensor]]:
    """It keeps none that it has given."""
    tensors.reverse()
    return ((place.name, tensors.pop()) for place in places)
