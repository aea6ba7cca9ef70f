"""Finding a device and its streams.

It uses only what `torch.cuda` (which is ROCm's too), `torch.xpu` and `torch.npu` have had in common since torch 2.4.
`torch.accelerator` is younger than that.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._errors import InvalidInputError
from .failures import raise_if_machine_failure

if TYPE_CHECKING:
    import torch

_NEEDED = ("Stream", "stream", "current_stream", "device", "set_device", "current_device", "device_count")


def module_of(kind: str) -> Any:
    """Torch's module for a kind of device, if that has streams."""
    module = getattr(sys.modules["torch"], kind, None)
    return module if all(hasattr(module, name) for name in _NEEDED) else None


def is_on_device(value: Any) -> bool:
    """Whether it is a tensor on a device that can be staged to."""
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(value, torch.Tensor)
    return is_tensor and not value.is_cpu and module_of(value.device.type) is not None


def kinds_off_default_stream() -> list[str]:
    """The kinds of device on which this thread has chosen a stream. It starts no driver."""
    modules = {kind: module_of(kind) for kind in ("cuda", "xpu", "npu")}
    started = {kind: module for kind, module in modules.items() if module is not None and module.is_initialized()}
    return [kind for kind, module in started.items() if module.current_stream().stream_id != 0]


def find_device(name: Any) -> torch.device | None:
    """With its index, which is the current device's if none is given. `None` for the CPU."""
    if name is None or (isinstance(name, str) and name == "cpu"):
        return None
    try:
        import torch

        device = torch.device(name)
        return None if device.type == "cpu" else torch.device(device.type, _index_of(device))
    except (ImportError, RuntimeError, TypeError, ValueError, AssertionError) as error:
        raise_if_machine_failure(error)
        raise InvalidInputError(f"cannot use device {name!r:.200}: {error}") from error


def _index_of(device: torch.device) -> int:
    module = module_of(device.type)
    if module is None:
        raise ValueError(f"torch has no streams for {device.type} devices")
    count = module.device_count()
    if not 0 <= (device.index or 0) < count:
        raise ValueError(f"torch finds {count} {device.type} device{'' if count == 1 else 's'} in this process")
    # This starts the driver, which fails in a process that was forked from one that had started it.
    current = module.current_device()
    return int(current if device.index is None else device.index)


class Accelerator:
    """A device, with the side stream that carries the copies to it."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._module = module_of(device.type)
        self.side_stream = self._module.Stream(device)

    def current_stream(self) -> Any:
        return self._module.current_stream(self.device)

    def adopt_thread(self) -> None:
        """A new thread is on device 0, where it would make a context that takes memory from another rank."""
        self._module.set_device(self.device)

    def wait_on_own_thread(self, event: Any) -> None:
        """Torch does not switch to an event's device to wait for it."""
        self.adopt_thread()
        event.synchronize()

    @contextlib.contextmanager
    def on_side_stream(self) -> Iterator[None]:
        """Never to be held across a `yield` of steps: other coroutines would find their work on the side stream."""
        # What is made in inference mode cannot be written outside it, and buffers outlive the caller's mode.
        ordinary_mode = sys.modules["torch"].inference_mode(False)
        with self._module.device(self.device), self._module.stream(self.side_stream), ordinary_mode:
            yield
