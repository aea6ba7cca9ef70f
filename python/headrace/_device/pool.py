"""Pinned buffers, each of which is used again only once the device is done with it."""

import contextlib
import threading
import weakref

from .. import _native
from .accelerator import Accelerator
from .settings import Settings


class Buffer:
    """Host memory on a piece's way to or from the device. One that is not pinned takes a blocking copy."""

    def __init__(self, length: int, *, is_pinned: bool) -> None:
        import torch

        self.bytes = torch.empty(length, dtype=torch.uint8, device="cpu", pin_memory=is_pinned)
        self.is_pinned = is_pinned

    def memory(self, length: int) -> _native.Memory:
        return _native.Memory(self.bytes.data_ptr(), min(length, self.bytes.nbytes), self)


class Pool:
    """A buffer that is acquired and then dropped, as by a read that fails, is freed and makes room for another."""

    def __init__(self, accelerator: Accelerator, settings: Settings) -> None:
        self._accelerator = accelerator
        self._buffer_bytes = settings.buffer_bytes
        self._count_max = settings.pinned_bytes_max // settings.buffer_bytes
        self._alive: weakref.WeakSet[Buffer] = weakref.WeakSet()
        self._idle: list[Buffer] = []
        self._set_aside: list[Buffer] = []
        self._acquiring = threading.RLock()
        limits = settings.flush_buffers, settings.flush_bytes, settings.pinned_bytes_max
        self.queue = _native.ReleaseQueue(accelerator.side_stream, self._idle, *limits)

    def acquire(self) -> Buffer | None:
        """It may wait for the side stream, but never for another caller. `None` if no pinned memory can be had."""
        with self._acquiring:
            self.queue.release_finished()
            if not self._idle and not self._grow():
                if len(self._alive) < self._count_max:
                    # The host has run out, so all that the device can give back is needed.
                    self.queue.drain()
                else:
                    self.queue.release_oldest()
            return self._idle.pop() if self._idle or self._grow() else None

    def release_after_copy(self, buffer: Buffer) -> None:
        """For a buffer that the side stream has been told to read."""
        if buffer.is_pinned:
            self.queue.push(buffer, self._buffer_bytes)

    def release(self, buffer: Buffer) -> None:
        """For a buffer that no stream is using."""
        self._idle.append(buffer)

    def set_aside(self, buffer: Buffer) -> None:
        """For a buffer whose fence has failed. It goes on counting against the limit."""
        self._set_aside.append(buffer)

    def _grow(self) -> bool:
        if len(self._alive) < self._count_max:
            # An old torch that cannot pin for this kind of device fails an assertion that it was built with CUDA.
            with contextlib.suppress(RuntimeError, MemoryError, AssertionError), self._accelerator.on_side_stream():
                buffer = Buffer(self._buffer_bytes, is_pinned=True)
                self._alive.add(buffer)
                self._idle.append(buffer)
        return bool(self._idle)
