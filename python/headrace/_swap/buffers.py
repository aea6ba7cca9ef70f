"""Tensors and arrays as the row-major bytes that a file holds."""

import math
import sys
from collections.abc import Callable
from typing import Any

from .. import _device
from .._codec import check_storage, has_plain_memory
from .._codec.classifying import is_tensor as _is_tensor
from .._errors import InvalidInputError
from .._native import LockedPages, Memory

Buffer = Any
"""A torch tensor or a NumPy array."""
Landing = Callable[[], None]
"""Copies what was read to where it belongs."""


def source_of(buffer: Buffer, is_async: bool) -> Memory:
    """The bytes to write. They are a copy if they do not lie in host memory in order.

    DeepSpeed is done with an unpinned source when the call returns, so its callers may change or free one at once.
    """
    is_tensor = _check(buffer)
    if _lies_in_order(buffer, is_tensor) and (not is_async or is_pinned(buffer)):
        return _memory(buffer)
    if _device.is_on_device(buffer):
        return _memory(_device.to_host(buffer))
    staged = _staging_for(buffer)
    _copy(buffer, staged, is_tensor)
    return _memory(staged)


def target_of(buffer: Buffer, is_async: bool) -> tuple[Memory, Landing | None]:
    """Where to read to, and what is left to do afterwards."""
    is_tensor = _check(buffer)
    if not is_tensor and not buffer.flags.writeable:
        raise InvalidInputError("cannot read into a read-only array")
    # Holding a storage does not stop `resize_` from freeing its bytes under the read.
    may_move = is_async and is_tensor and buffer.untyped_storage().resizable() and not is_pinned(buffer)
    if _lies_in_order(buffer, is_tensor) and not may_move:
        return _memory(buffer), None
    if any(size > 1 and stride == 0 for size, stride in zip(buffer.shape, _strides(buffer), strict=True)):
        raise InvalidInputError("cannot read into a buffer whose elements share memory")
    staged = _staging_for(buffer)
    # The caller may point its tensor at other memory before the wait, as ZeRO does with parameters.
    view = buffer.detach() if is_tensor else buffer.view()
    return _memory(staged), lambda: _copy(staged, view, _check(view))


def size_of(buffer: Buffer) -> int:
    _check_kind(buffer)
    return int(buffer.nbytes)


def new_locked(count: int, example: Buffer) -> Buffer:
    is_tensor = _check_kind(example)
    # Torch makes no tensor from an empty buffer.
    length = max(count, 1) * example.itemsize
    if length > sys.maxsize:
        raise MemoryError(f"cannot map {length} bytes")
    pages = LockedPages(length)
    library = sys.modules["torch" if is_tensor else "numpy"]
    locked = library.frombuffer(Memory(pages.address, length, pages), dtype=example.dtype)
    return locked if count else locked[:0]


def free_locked(buffer: Buffer) -> bool:
    _check_kind(buffer)
    return LockedPages.forget(_address(buffer))


def is_pinned(buffer: Buffer) -> bool:
    is_tensor = _check_kind(buffer)
    if is_tensor and not buffer.is_cpu:
        return False
    start = _address(buffer)
    reaches = [(size - 1) * stride for size, stride in zip(buffer.shape, _strides(buffer), strict=True) if size]
    low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    end = start + high + buffer.itemsize if buffer.nbytes else start
    return LockedPages.hold(start + low, end) or (is_tensor and bool(buffer.is_pinned()))


def _check_kind(buffer: Buffer) -> bool:
    """Returns whether it is a tensor."""
    if _is_tensor(buffer):
        if buffer.is_nested or not has_plain_memory(buffer):
            raise InvalidInputError("a nested, sparse, quantized or meta tensor has no plain bytes")
        return True
    if "numpy" not in sys.modules or not isinstance(buffer, sys.modules["numpy"].ndarray):
        raise InvalidInputError(f"expected a torch tensor or a NumPy array, not {type(buffer).__name__}")
    if buffer.dtype.hasobject:
        raise InvalidInputError(f"an array of dtype {buffer.dtype} has no plain bytes")
    return False


def _check(buffer: Buffer) -> bool:
    """As `_check_kind`, for a buffer whose elements will be touched."""
    if is_tensor := _check_kind(buffer):
        try:
            check_storage(buffer)
        except ValueError as error:
            raise InvalidInputError(str(error)) from None
    return is_tensor


def _lies_in_order(buffer: Buffer, is_tensor: bool) -> bool:
    if is_tensor:
        return bool(buffer.is_cpu and buffer.is_contiguous() and not (buffer.is_conj() or buffer.is_neg()))
    return bool(buffer.flags.c_contiguous)


def _staging_for(buffer: Buffer) -> Buffer:
    return new_locked(math.prod(buffer.shape), buffer).reshape(buffer.shape)


def _copy(source: Buffer, target: Buffer, is_tensor: bool) -> None:
    if not is_tensor:
        target[...] = source
        return
    torch = sys.modules["torch"]
    # The one mode in which every tensor may be written to.
    with torch.inference_mode():
        if source.itemsize == 1 and not (source.is_neg() or target.is_neg()):
            # Torch cannot copy the dtypes that are narrower than a byte.
            source, target = source.view(torch.uint8), target.view(torch.uint8)
        # Not `Staging.upload`, whose result would take as much device memory again.
        target.copy_(source)


def _address(buffer: Buffer) -> int:
    if not _is_tensor(buffer):
        return int(buffer.ctypes.data)
    # An empty tensor's own pointer is null.
    return int(buffer.untyped_storage().data_ptr() + buffer.storage_offset() * buffer.itemsize)


def _strides(buffer: Buffer) -> list[int]:
    """In bytes."""
    return [stride * buffer.itemsize for stride in buffer.stride()] if _is_tensor(buffer) else list(buffer.strides)


def _memory(buffer: Buffer) -> Memory:
    return Memory(_address(buffer), buffer.nbytes, buffer.untyped_storage() if _is_tensor(buffer) else buffer)
