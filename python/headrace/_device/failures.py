"""Tells a failure of memory or of a device from a fault in a value. Callers catch the former by its own type."""

import errno
import re
import sys

_MARK = "_is_device_failure"
# Torch raises a bare `RuntimeError` for the host's allocator and, before 2.8, for the drivers.
_TORCH_WORDS = re.compile(r"\b(CUDA|HIP|XPU|NPU) (\w+ )?(error|out of memory)\b|DefaultCPUAllocator|std::bad_alloc")


def blame_device(error: Exception) -> None:
    """For an error from a copy, whatever words the driver has for it."""
    setattr(error, _MARK, True)


def is_machine_failure(error: BaseException) -> bool:
    """The bindings call this by name."""
    if isinstance(error, MemoryError) or hasattr(error, _MARK):
        return True
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    types = torch.cuda.OutOfMemoryError, torch.cuda.CudaError, getattr(torch, "AcceleratorError", ())
    return isinstance(error, types) or (type(error) is RuntimeError and _TORCH_WORDS.search(str(error)) is not None)


def raise_if_machine_failure(error: BaseException) -> None:
    """For a handler that would otherwise blame the value, or do without it."""
    if is_machine_failure(error):
        raise error
