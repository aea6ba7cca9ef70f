"""Copies between host and device, piece by piece, so that the host works on one while the device moves another.

Memory on the device is allocated for the side stream. So a copy to it never waits for the caller's kernels, and the
caller's stream waits for the copies only once the result is handed over.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from .. import _native
from .._running import Steps
from .accelerator import Accelerator
from .pool import Buffer, Pool
from .settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

# Several, so that the round trip and the start of threads for one piece hide behind the copying of the others.
_READS_IN_FLIGHT = 3
_DOWNLOADS_IN_FLIGHT = 2
_PART_ALIGNMENT = 256


class Part(NamedTuple):
    """The bytes of one column that are in one buffer."""

    column: int
    start: int
    place: int
    length: int


class Source(Protocol):
    """Columns of bytes, each with a name and a length."""

    lengths: list[tuple[str, int]]

    def read(self, parts: Sequence[Part], target: _native.Memory) -> _native.Call: ...


def cut_into_pieces(lengths: Sequence[int], piece_bytes: int) -> Iterator[list[Part]]:
    """Small columns share a piece, and so a buffer and a round trip."""
    parts: list[Part] = []
    place = 0
    for column, total in enumerate(lengths):
        start = 0
        while start < total:
            length = min(total - start, piece_bytes - place)
            parts.append(Part(column, start, place, length))
            start, place = start + length, place + length + -length % _PART_ALIGNMENT
            if place >= piece_bytes:
                yield parts
                parts, place = [], 0
    if parts:
        yield parts


class Staging:
    """One device's transfers. Any number of threads and coroutines may share it."""

    def __init__(self, accelerator: Accelerator, settings: Settings) -> None:
        self.accelerator = accelerator
        self._piece_bytes = settings.buffer_bytes
        self._pool = Pool(accelerator, settings)

    def read(self, reader: Source) -> Steps[list[Tensor]]:
        """Each column's bytes, gathered straight into pinned buffers. They are still to be handed over."""
        lengths = [length for _, length in reader.lengths]
        targets = self._allocate(lengths)
        pieces = deque(cut_into_pieces(lengths, self._piece_bytes))
        reads: deque[tuple[_native.Call, Buffer, list[Part]]] = deque()
        try:
            while pieces or reads:
                buffer = self._pool.acquire() if pieces and len(reads) < _READS_IN_FLIGHT else None
                if buffer is None and reads:
                    yield reads[0][0]
                    self._send(*reads.popleft()[1:], targets)
                else:
                    parts = pieces.popleft()
                    buffer = buffer or Buffer(self._piece_bytes, is_pinned=False)
                    reads.append((reader.read(parts, buffer.memory(self._piece_bytes)), buffer, parts))
        finally:
            while reads:
                reads.pop()[0].cancel()
        return targets

    def upload(self, source: Tensor) -> Tensor:
        """A copy of a contiguous host tensor, which is still to be handed over."""
        targets = self._allocate([source.nbytes])
        for parts in cut_into_pieces([source.nbytes], self._piece_bytes):
            _, start, _, length = parts[0]
            buffer = self._pool.acquire() or Buffer(length, is_pinned=False)
            _native.copy_memory(buffer.memory(length), _memory(source, start, length))
            self._send(buffer, parts, targets)
        return view_bytes(targets[0], source.dtype, source.shape)

    def fence(self) -> Any:
        """An event that follows all copies to the device so far."""
        self._pool.queue.flush()
        return self.accelerator.side_stream.record_event()

    def hand_over(self, tensors: Iterable[Tensor], fence: Any) -> None:
        """Makes the tensors safe to use on the current stream, without blocking the host."""
        # These raise if a copy is known to have failed.
        self._pool.queue.release_finished()
        fence.query()
        stream = self.accelerator.current_stream()
        stream.wait_event(fence)
        for tensor in tensors:
            if tensor.numel():
                # Once freed, its memory would otherwise go to the next copy while kernels are still reading it.
                tensor.record_stream(stream)

    def download(self, source: Tensor, target: Tensor | None = None) -> Tensor:
        """A host copy of a contiguous tensor that has elements, in the flat `target` if there is one.

        It is made on the current stream, which orders it after whatever computes the tensor. On the side stream it
        would keep the copies to the device waiting for that too.
        """
        import torch

        if target is None:
            target = torch.frombuffer(_native.allocate(source.nbytes), dtype=source.dtype)
        elements, stream = source.view(-1), self.accelerator.current_stream()
        step = self._piece_bytes // source.itemsize
        starts = deque(range(0, len(target), step))
        copies: deque[tuple[Any, Buffer, Tensor]] = deque()
        while starts or copies:
            buffer = self._pool.acquire() if starts and len(copies) < _DOWNLOADS_IN_FLIGHT else None
            if buffer is None and copies:
                self._receive(*copies.popleft())
                continue
            piece = slice(starts[0], starts.popleft() + step)
            if buffer is None:
                target[piece].copy_(elements[piece])
            else:
                buffer.bytes.view(source.dtype)[: len(target[piece])].copy_(elements[piece], non_blocking=True)
                copies.append((stream.record_event(), buffer, target[piece]))
        return target.view(source.shape)

    def _allocate(self, lengths: Sequence[int]) -> list[Tensor]:
        import torch

        with self.accelerator.on_side_stream():
            return [torch.empty(length, dtype=torch.uint8, device=self.accelerator.device) for length in lengths]

    def _send(self, buffer: Buffer, parts: list[Part], targets: list[Tensor]) -> None:
        try:
            with self.accelerator.on_side_stream():
                for column, start, place, length in parts:
                    source = buffer.bytes[place : place + length]
                    targets[column][start : start + length].copy_(source, non_blocking=buffer.is_pinned)
        finally:
            # Even if one part has failed, those before it are on their way.
            self._pool.release_after_copy(buffer)

    def _receive(self, fence: Any, buffer: Buffer, target: Tensor) -> None:
        try:
            fence.synchronize()
        except Exception:
            self._pool.set_aside(buffer)
            raise
        _native.copy_memory(_memory(target, 0, target.nbytes), buffer.memory(target.nbytes))
        self._pool.release(buffer)


def view_bytes(flat: Tensor, dtype: Any, shape: Sequence[int]) -> Tensor:
    # Torch cannot view no bytes as another dtype.
    return flat.view(dtype).view(tuple(shape)) if len(flat) else flat.new_empty(tuple(shape), dtype=dtype)


def _memory(tensor: Tensor, start: int, length: int) -> _native.Memory:
    return _native.Memory(tensor.data_ptr() + start, length, tensor)
