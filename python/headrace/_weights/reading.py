"""Fills tensors from a version's stream, a bounded batch at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _native
from .._codec.tensors import rebuild
from .._device import Staging, as_bits, is_on_device, open_device, wait_for_producers
from .._running import Steps
from .tensors import SLAB_BYTES, Place, Scratch, is_direct, memory_of, slabs

if TYPE_CHECKING:
    from torch import Tensor

    # With its start in the stream.
    Load = tuple[int, Tensor]

T = TypeVar("T")

# A read that needs no memory is cut up only so that it can be cancelled.
_DIRECT_BYTES_MAX = 512 << 20


def batches(items: Iterable[T], length_of: Callable[[T], int], bytes_max: int) -> Iterator[list[T]]:
    """An item that is longer goes alone."""
    batch: list[T] = []
    length = 0
    for item in items:
        if batch and length + length_of(item) > bytes_max:
            yield batch
            batch, length = [], 0
        batch.append(item)
        length += length_of(item)
    yield from [batch] if batch else []


def read_new(reader: _native.VersionReader, places: list[Place], staging: Staging | None) -> Steps[list[Tensor]]:
    memories: Sequence[Any]
    if staging is None:
        memories = [_native.allocate(place.length) for place in places]
        yield reader.read([(place.start, memory) for place, memory in zip(places, memories, strict=True)])
    else:
        memories = yield from _stage(reader, [(place.start, place.length) for place in places], staging)
    return [rebuild(memory, place.dtype, place.shape) for place, memory in zip(places, memories, strict=True)]


def read_in_place(reader: _native.VersionReader, loads: list[Load]) -> Steps[None]:
    import torch

    overlapping = _find_overlaps([tensor for _, tensor in loads if is_direct(tensor)])

    def way_of(load: Load) -> tuple[bool, Any]:
        return is_direct(load[1]) and id(load[1]) not in overlapping, load[1].device

    scratch = Scratch()
    for (goes_directly, _), run in itertools.groupby(loads, way_of):
        bytes_max = _DIRECT_BYTES_MAX if goes_directly else SLAB_BYTES
        for batch in batches(_cut(run, bytes_max), lambda load: load[1].nbytes, bytes_max):
            if goes_directly:
                yield reader.read([(start, memory_of(slab)) for start, slab in batch])
            elif is_on_device(batch[0][1]):
                yield from _read_to_device(reader, batch)
            else:
                yield from _read_through(scratch, reader, batch)
    for _, tensor in loads:
        # Autograd then refuses a backward pass that has saved the old values, as after any other write.
        if not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)


def _find_overlaps(direct: list[Tensor]) -> set[int]:
    """The ids of enough of them that the others lie apart."""
    overlapping, end = set(), 0
    for tensor in sorted(direct, key=lambda it: it.data_ptr()):
        if tensor.data_ptr() < end:
            overlapping.add(id(tensor))
        else:
            end = tensor.data_ptr() + tensor.nbytes
    return overlapping


def _cut(loads: Iterable[Load], bytes_max: int) -> Iterator[Load]:
    for start, tensor in loads:
        for slab in slabs(tensor, bytes_max):
            yield start, slab
            start += slab.nbytes


def _read_through(scratch: Scratch, reader: _native.VersionReader, batch: list[Load]) -> Steps[None]:
    while batch:
        scratch.clear()
        copies = [scratch.take(slab) for _, slab in itertools.takewhile(lambda load: scratch.fits(load[1]), batch)]
        loads, batch = batch[: len(copies)], batch[len(copies) :]
        yield reader.read([(start, memory_of(copy)) for (start, _), copy in zip(loads, copies, strict=True)])
        for (_, slab), copy in zip(loads, copies, strict=True):
            _overwrite(slab, copy)


def _read_to_device(reader: _native.VersionReader, batch: list[Load]) -> Steps[None]:
    staging = open_device(batch[0][1].device)
    assert staging is not None
    landed = yield from _stage(reader, [(start, slab.nbytes) for start, slab in batch], staging)
    # On the caller's stream, and so behind the kernels that still use the old values.
    for (_, slab), flat in zip(batch, landed, strict=True):
        _overwrite(slab, flat.view(slab.dtype).view(slab.shape))
    # Otherwise the batches would pile up on a busy device, and other streams could see old values after the return.
    yield from wait_for_producers(landed[:1])


def _overwrite(target: Tensor, source: Tensor) -> None:
    import torch

    # Only in this mode can tensors of both modes be written.
    with torch.inference_mode():
        as_bits(target).copy_(as_bits(source))


def _stage(reader: _native.VersionReader, spans: list[tuple[int, int]], staging: Staging) -> Steps[list[Tensor]]:
    landed = yield from staging.read(_Spans(reader, spans))
    staging.hand_over(landed, staging.fence())
    return landed


class _Spans:
    """Parts of the stream, each a start and a length, as the columns of a staged read."""

    def __init__(self, reader: _native.VersionReader, spans: list[tuple[int, int]]) -> None:
        self._reader = reader
        self._starts = [start for start, _ in spans]
        self.lengths = [("", length) for _, length in spans]

    def read(self, parts: Sequence[tuple[int, int, int, int]], target: _native.Memory) -> _native.Call:
        return self._reader.read(
            [(self._starts[span] + start, target.part(place, length)) for span, start, place, length in parts]
        )
