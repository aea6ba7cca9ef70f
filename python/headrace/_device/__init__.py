"""Moves tensors to and from an accelerator, through pinned buffers.

Nothing here imports torch or touches a device until a caller names one, or puts a tensor that is on one.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from .._running import Blocking, Steps
from .accelerator import Accelerator, find_device, is_on_device, kinds_off_default_stream
from .failures import blame_device, raise_if_machine_failure
from .settings import Settings
from .staging import Staging

if TYPE_CHECKING:
    from torch import Tensor

__all__ = [
    "Staging",
    "as_bits",
    "copy_to_host",
    "is_on_device",
    "open_device",
    "raise_if_machine_failure",
    "to_host",
    "wait_for_current_streams",
    "wait_for_producers",
]

# For less, torch's own copy is quicker than setting up a staged one.
_STAGED_BYTES_MIN = 256 << 10

_opened: dict[Any, Staging] = {}
_opening = threading.RLock()
_inherited: list[Staging] = []


def _start_afresh() -> None:
    global _opening
    # They are kept, since freeing a pinned buffer would call the parent's driver.
    _inherited.extend(_opened.values())
    _opened.clear()
    _opening = threading.RLock()


os.register_at_fork(after_in_child=_start_afresh)


def open_device(name: Any) -> Staging | None:
    """The staging of whatever `torch.device` accepts. `None` for the CPU; one that is absent is refused."""
    device = find_device(name)
    if device is None:
        return None
    with _opening:
        if device not in _opened:
            settings = Settings.from_environment()
            _opened[device] = Staging(Accelerator(device), settings)
        return _opened[device]


def to_host(tensor: Tensor) -> Tensor:
    """A dense tensor's contiguous elements in host memory, once the work queued on the current stream is done."""
    staging = _staging_of(tensor)
    with _blaming_device_of(tensor):
        elements = _copyable(tensor)
        copy = elements.cpu().contiguous() if staging is None else staging.download(elements.contiguous())
    return copy if copy.dtype is tensor.dtype else copy.view(tensor.dtype)


def copy_to_host(target: Tensor, source: Tensor) -> None:
    """As `to_host`, into a contiguous tensor of the same dtype and shape."""
    staging = _staging_of(source)
    with _blaming_device_of(source):
        elements = _copyable(source)
        if staging is None:
            as_bits(target).copy_(elements)
        else:
            staging.download(elements.contiguous(), as_bits(target).view(-1))


def as_bits(tensor: Tensor) -> Tensor:
    """A view that torch can copy, which it cannot the dtypes that are narrower than a byte."""
    import torch

    return tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor


def _staging_of(tensor: Tensor) -> Staging | None:
    return open_device(tensor.device) if is_on_device(tensor) and tensor.nbytes >= _STAGED_BYTES_MIN else None


@contextlib.contextmanager
def _blaming_device_of(tensor: Tensor) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_on_device(tensor):
            blame_device(error)
        raise


def wait_for_producers(values: Iterable[Any]) -> Steps[None]:
    """Lets an event loop run while the kernels that compute these values do, which `to_host` would not."""
    for device in {value.device for value in values if is_on_device(value)}:
        yield from _wait_for_stream(device)


def wait_for_current_streams() -> Steps[None]:
    """Before another thread, which is on the default stream, reads objects that may have tensors inside."""
    for kind in kinds_off_default_stream():
        yield from _wait_for_stream(kind)


def _wait_for_stream(device: Any) -> Steps[None]:
    staging = open_device(device)
    if staging is not None and not (event := staging.accelerator.current_stream().record_event()).query():
        yield Blocking(functools.partial(staging.accelerator.wait_on_own_thread, event))


def _copyable(tensor: Tensor) -> Tensor:
    return as_bits(tensor.detach().resolve_conj().resolve_neg())
