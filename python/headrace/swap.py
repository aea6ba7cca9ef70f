"""Moves tensors and arrays to and from raw files at the speed of the drive, with the API of DeepSpeed's `async_io`."""

import multiprocessing.util
import os
import weakref

from . import _native
from ._errors import InvalidInputError
from ._swap import arguments, buffers
from ._swap.arguments import Path
from ._swap.buffers import Buffer
from ._swap.transfers import Request, TransferError, Transfers

__all__ = ["TransferError", "aio_handle", "aio_read", "aio_write"]

_TIMEOUT_SECONDS = 60.0
_Settings = tuple[int, int, bool, bool, int, float]


class aio_handle:
    """Runs transfers in the background, in order, without the GIL.

    A buffer is a torch tensor on any device, or a NumPy array. Until the wait that follows a transfer, leave its
    buffer's elements and storage alone, unless it is a write of one that is not pinned. The handle keeps it alive.

    Args:
        block_size: The bytes in one request to the drive.
        queue_depth: How many requests each thread keeps in flight.
        single_submit: One system call for each request.
        overlap_events: Replace each request as it ends, rather than send them in waves.
        intra_op_parallelism: How many threads share a transfer.
        timeout: A call raises `DeadlineError` once the disk has made no progress for this many seconds.
    """

    def __init__(
        self,
        block_size: int = 1 << 20,
        queue_depth: int = 128,
        single_submit: bool = False,
        overlap_events: bool = False,
        intra_op_parallelism: int = 1,
        timeout: float = _TIMEOUT_SECONDS,
    ) -> None:
        self._block_size = arguments.count("block_size", block_size)
        self._queue_depth = arguments.count("queue_depth", queue_depth)
        self._single_submit = arguments.switch("single_submit", single_submit)
        self._overlap_events = arguments.switch("overlap_events", overlap_events)
        self._threads = arguments.count("intra_op_parallelism", intra_op_parallelism)
        switches = self._single_submit, self._overlap_events
        self._settings = self._block_size, self._queue_depth, *switches, self._threads, timeout
        self._at_child_exit: multiprocessing.util.Finalize[None] | None = None
        self._started = self._start()

    def __reduce__(self) -> tuple[type["aio_handle"], _Settings]:
        """A copy has the same settings, and nothing pending."""
        return type(self), self._settings

    def async_pread(self, buffer: Buffer, filename: Path, file_offset: int = 0) -> int:
        """Starts to fill the buffer from the file. Returns 0."""
        return self.pread(buffer, filename, False, True, file_offset)

    def async_pwrite(
        self, buffer: Buffer, filename: Path | int | None = None, file_offset: int = 0, *, fd: int | None = None
    ) -> int:
        """Starts to write the buffer to a path or to an open descriptor, and leaves the rest of the file. Returns 0."""
        if fd is not None and filename is not None:
            raise InvalidInputError("give `filename` or `fd`, not both")
        file = filename if fd is None else fd
        place = arguments.count("fd", file, bits=31) if isinstance(file, int) else arguments.path(file)
        request = Request(buffer, place, arguments.count("file_offset", file_offset), is_write=True)
        return self._transfers().run(request, True)

    def wait(self) -> int:
        """Finishes the transfers since the last wait, and returns their number.

        If any failed, raises the first `TransferError` once all have ended. An interrupt or a `DeadlineError` leaves
        them pending.
        """
        return self._transfers().wait()

    def sync_pread(self, buffer: Buffer, filename: Path, file_offset: int = 0) -> int:
        """`async_pread`, and then `wait`."""
        return self.pread(buffer, filename, False, False, file_offset)

    def sync_pwrite(self, buffer: Buffer, filename: Path, file_offset: int = 0) -> int:
        """`async_pwrite`, and then `wait`."""
        return self.pwrite(buffer, filename, False, False, file_offset)

    def pread(
        self,
        buffer: Buffer,
        filename: Path,
        validate: bool,
        async_: bool | None = None,
        file_offset: int = 0,
        **keywords: bool,
    ) -> int:
        """`async_pread` or `sync_pread`. With `validate`, the transfer fails unless a second read gives the same."""
        request = _request(buffer, filename, file_offset, validate, is_write=False)
        return self._transfers().run(request, arguments.asynchronous(async_, keywords))

    def pwrite(
        self,
        buffer: Buffer,
        filename: Path,
        validate: bool,
        async_: bool | None = None,
        file_offset: int = 0,
        **keywords: bool,
    ) -> int:
        """`async_pwrite` or `sync_pwrite`. With `validate`, the transfer fails unless the bytes read back."""
        request = _request(buffer, filename, file_offset, validate, is_write=True)
        return self._transfers().run(request, arguments.asynchronous(async_, keywords))

    def read(self, buffer: Buffer, filename: Path, validate: bool, file_offset: int = 0) -> int:
        """Reads all of the file from the offset on, which must be the size of the buffer. Returns 0 when it is done."""
        self._transfers().run_apart(_request(buffer, filename, file_offset, validate, is_write=False))
        return 0

    def write(self, buffer: Buffer, filename: Path, validate: bool, file_offset: int | None = None) -> int:
        """Makes the buffer the whole file, or with an offset only that part of it. Returns 0 when it is done."""
        is_whole, offset = file_offset is None, 0 if file_offset is None else file_offset
        self._transfers().run_apart(_request(buffer, filename, offset, validate, is_write=True, is_whole=is_whole))
        return 0

    def new_cpu_locked_tensor(self, num_elem: int, example_tenosr: Buffer) -> Buffer:
        """A flat buffer of the example's kind and dtype, which transfers need no copy for.

        It is on huge pages and locked in memory, as far as the system allows. The second parameter has DeepSpeed's
        spelling.
        """
        return buffers.new_locked(arguments.count("num_elem", num_elem), example_tenosr)

    def free_cpu_locked_tensor(self, tensor: Buffer) -> bool:
        """Whether it starts a locked buffer, which then no longer counts as pinned.

        With or without this call, the memory goes back when its last view is dropped.
        """
        return buffers.free_locked(tensor)

    def is_pinned(self, buffer: Buffer) -> bool:
        """Whether torch has pinned it, or it lies within a locked buffer of any handle."""
        return buffers.is_pinned(buffer)

    def get_block_size(self) -> int:
        return self._block_size

    def get_queue_depth(self) -> int:
        return self._queue_depth

    def get_single_submit(self) -> bool:
        return self._single_submit

    def get_overlap_events(self) -> bool:
        return self._overlap_events

    def get_intra_op_parallelism(self) -> int:
        return self._threads

    def get_alignment(self) -> int:
        """What DeepSpeed's callers pad to. Transfers need no alignment."""
        return 512 * self._threads

    def _start(self) -> Transfers:
        transfers = Transfers(_native.SwapQueue(*self._settings))
        # This runs at exit too, so a write that is pending then still reaches its file.
        weakref.finalize(self, transfers.close)
        return transfers

    def _transfers(self) -> Transfers:
        if self._started.process != os.getpid():
            self._started, self._at_child_exit = self._start(), None
        # A process of `multiprocessing` skips `atexit`. It runs these, but forgets those from before its start.
        if not (self._at_child_exit and self._at_child_exit.still_active()):
            self._at_child_exit = multiprocessing.util.Finalize(self, self._started.close, exitpriority=0)
        return self._started


def aio_read(
    buffer: Buffer,
    filename: Path,
    block_size: int,
    queue_depth: int,
    single_submit: bool,
    overlap_events: bool,
    validate: bool,
    timeout: float = _TIMEOUT_SECONDS,
) -> int:
    """`aio_handle.read`, on a handle of its own."""
    handle = aio_handle(block_size, queue_depth, single_submit, overlap_events, timeout=timeout)
    handle._transfers().run_alone(_request(buffer, filename, 0, validate, is_write=False))
    return 0


def aio_write(
    buffer: Buffer,
    filename: Path,
    block_size: int,
    queue_depth: int,
    single_submit: bool,
    overlap_events: bool,
    validate: bool,
    timeout: float = _TIMEOUT_SECONDS,
) -> int:
    """`aio_handle.write`, on a handle of its own."""
    handle = aio_handle(block_size, queue_depth, single_submit, overlap_events, timeout=timeout)
    handle._transfers().run_alone(_request(buffer, filename, 0, validate, is_write=True, is_whole=True))
    return 0


def _request(
    buffer: Buffer, filename: Path, file_offset: int, validate: bool, *, is_write: bool, is_whole: bool = False
) -> Request:
    offset = arguments.count("file_offset", file_offset)
    return Request(buffer, arguments.path(filename), offset, is_write, arguments.switch("validate", validate), is_whole)
