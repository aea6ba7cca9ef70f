"""A stand-in for `torch.cuda`, under which all of Headrace's staging runs as it is.

Device memory is host memory that starts out as garbage. A non-blocking copy runs only when something waits for it, so
a buffer that is reused early, or read early, shows. Work that touches device memory is checked against CUDA's rules.
"""

import contextlib
import sys
import threading
from collections import deque
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from headrace import _device
from headrace._device import accelerator

GARBAGE = 0xAB
DEVICE = torch.device("cuda", 0)
# These launch no kernel.
_METADATA = {
    *("__get__", "__set__", "__len__", "__getitem__", "__hash__", "dim", "size", "stride", "numel", "data_ptr"),
    *("untyped_storage", "storage_offset", "is_contiguous", "is_conj", "is_neg", "view", "detach", "split", "narrow"),
    *("unbind", "resolve_conj", "resolve_neg", "t", "_nested_view_from_jagged"),
}


class Stream:
    def __init__(self, gpu):
        self._gpu = gpu
        self._pending = deque()
        self.queued = self.done = 0
        # For each other stream, how much of it is known to come before this one's next work.
        self.after = {}

    @property
    def stream_id(self):
        return self._gpu._streams.index(self)

    def queue(self, work):
        with self._gpu.lock:
            self._pending.append(work)
            self.queued += 1

    def run_until(self, position):
        with self._gpu.lock, torch._C.DisableTorchFunction(), torch.inference_mode():
            while self.done < position:
                self.done += 1
                self._pending.popleft()()

    def record_event(self):
        with self._gpu.lock:
            return Event(self._gpu, self)

    def wait_event(self, event):
        with self._gpu.lock:
            self.queue(lambda: event.stream.run_until(event.position))
            for stream, position in event.after.items():
                self.after[stream] = max(self.after.get(stream, 0), position)


class Event:
    def __init__(self, gpu, stream):
        self._gpu = gpu
        self.stream, self.position = stream, stream.queued
        self.after = {**stream.after, stream: stream.queued}
        self._is_broken = gpu.are_fences_failing

    def query(self):
        if self._is_broken:
            raise RuntimeError("simulated device error")
        # Work counts as done from its start, so another thread has to wait for its end.
        with self._gpu.lock:
            return self.stream.done >= self.position

    def synchronize(self):
        self._gpu.check_thread()
        self._gpu.on_wait()
        if not self.query():
            self._gpu.waits += 1
            self.stream.run_until(self.position)


@dataclass
class _Allocation:
    # Held, so that no other allocation gets its address.
    storage: object
    # The streams that the allocator would wait for before it reused the memory.
    users: set
    written: dict = field(default_factory=dict)


class SimulatedDevice:
    """While it is entered, "cuda" names it. It fails the test on exit if a rule was broken."""

    def __init__(self):
        self.lock = threading.RLock()
        self.default_stream = Stream(self)
        self.faults, self.pinned = [], []
        self.waits = self.async_copies = self.blocking_copies = 0
        self.pinned_count_max, self.are_fences_failing = None, False
        self.on_allocation = self.on_copy = self.on_wait = lambda: None
        self._allocations, self._streams = {}, [self.default_stream]
        self._thread = threading.local()

    def __enter__(self):
        def record_stream(tensor, stream):
            self.allocation_of(tensor).users.add(stream)

        self._stack = contextlib.ExitStack()
        self._stack.enter_context(mock.patch.object(torch.Tensor, "record_stream", record_stream))
        self._stack.enter_context(mock.patch.object(accelerator, "module_of", {"cuda": self}.get))
        self._stack.enter_context(mock.patch.object(_device, "_opened", {}))
        self._stack.enter_context(_Interceptor(self))
        return self

    def __exit__(self, *_):
        self.finish()
        self._stack.close()
        assert not self.faults

    # What `torch.cuda` has.

    def Stream(self, device=None):
        self._streams.append(Stream(self))
        return self._streams[-1]

    def current_stream(self, device=None):
        return getattr(self._thread, "stream", self.default_stream)

    @contextlib.contextmanager
    def stream(self, stream):
        previous, self._thread.stream = self.current_stream(), stream
        try:
            yield
        finally:
            self._thread.stream = previous

    def device(self, device):
        return contextlib.nullcontext()

    def set_device(self, device):
        self._thread.has_device = True
        # Torch's modes belong to one thread.
        if not torch.overrides._get_current_function_mode_stack():
            _Interceptor(self).__enter__()

    def is_initialized(self):
        return True

    def current_device(self):
        return 0

    def device_count(self):
        return 1

    # What tests use.

    def tensor(self, values):
        """On the device, as the result of a kernel that the current stream has yet to run."""
        values = values.clone()
        tensor = torch.empty(values.nbytes, dtype=torch.uint8, device=DEVICE)
        self.queue_copy(tensor, values.view(-1).view(torch.uint8))
        return tensor.view(values.dtype).view(values.shape)

    def holds(self, tensor):
        if tensor.layout is torch.jagged:
            return self.holds(tensor._values) and self.holds(tensor._offsets)
        return self.allocation_of(tensor) is not None or (not tensor.is_nested and tensor.numel() == 0)

    def read(self, tensor):
        """What a kernel on the current stream would see."""
        assert self.holds(tensor)
        if tensor.layout is torch.jagged:
            values, offsets = tensor._values.cpu(), tensor._offsets.cpu()
            return torch.nested.nested_tensor_from_jagged(values, offsets, jagged_dim=tensor._ragged_idx)
        return tensor.cpu()

    def finish(self):
        for stream in self._streams:
            stream.run_until(stream.queued)

    # What the interceptor uses.

    def allocation_of(self, value):
        if not isinstance(value, torch.Tensor) or value.layout is not torch.strided:
            return None
        return self._allocations.get(value.untyped_storage().data_ptr())

    def adopt(self, tensor):
        storage = tensor.untyped_storage()
        if storage.nbytes():
            self._allocations.setdefault(storage.data_ptr(), _Allocation(storage, {self.current_stream()}))
        return tensor

    def check_thread(self):
        if threading.current_thread().name.startswith("headrace") and not hasattr(self._thread, "has_device"):
            self.faults.append("a thread of Headrace's called the driver without choosing its device")

    def check_use(self, tensor):
        stream, allocation = self.current_stream(), self.allocation_of(tensor)
        for writer, position in [*allocation.written.items()]:
            if writer is not stream and stream.after.get(writer, 0) < position:
                self.faults.append("a stream used memory without waiting for the stream that wrote it")
        if stream not in allocation.users:
            self.faults.append("a stream used another's memory without record_stream")

    def queue_copy(self, target, source):
        stream, allocation = self.current_stream(), self.allocation_of(target)
        promised = source.clone() if self.is_pinned(source) else None

        def copy():
            if promised is not None and not torch.equal(source, promised):
                self.faults.append("a pinned buffer changed before the device had read it")
            target.copy_(source)

        with self.lock:
            stream.queue(copy)
            if allocation is not None:
                allocation.written[stream] = stream.queued

    def is_pinned(self, tensor):
        return any(tensor.untyped_storage().data_ptr() == pinned.data_ptr() for pinned in self.pinned)


class _Interceptor(TorchFunctionMode):
    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, function, types, arguments=(), options=None):
        gpu, name, options = self._gpu, function.__name__, options or {}
        if function is torch.empty and (options.get("pin_memory") or options.get("device") == DEVICE):
            return self._allocate(*arguments, **options)
        if name == "to" and (arguments[1:] == (DEVICE,) or options.get("device") == DEVICE):
            moved = arguments[0].clone()
            return gpu.adopt(moved) if moved.layout is torch.strided else moved
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cpu"):
            # Torch itself must not be told, or it would look for the driver.
            is_ours = sys._getframe(1).f_globals["__name__"].startswith("headrace")
            elements = arguments[0]._values if arguments[0].layout is torch.jagged else arguments[0]
            if is_ours and gpu.allocation_of(elements):
                return DEVICE if function.__self__.__name__ == "device" else False
        if name in _METADATA:
            return function(*arguments, **options)
        operands = [item for value in arguments for item in (value if isinstance(value, list) else [value])]
        touched = [value for value in operands if gpu.allocation_of(value)]
        if not touched or (name == "contiguous" and arguments[0].is_contiguous()):
            return function(*arguments, **options)
        for tensor in touched:
            gpu.check_use(tensor)
        if name == "copy_":
            gpu.on_copy()
            if options.get("non_blocking") and any(map(gpu.is_pinned, arguments[:2])):
                gpu.async_copies += 1
                gpu.queue_copy(*arguments[:2])
                return arguments[0]
            gpu.blocking_copies += 1
        gpu.current_stream().run_until(gpu.current_stream().queued)
        if name == "cpu":
            return arguments[0].clone()
        result = function(*arguments, **options)
        return gpu.adopt(result) if isinstance(result, torch.Tensor) and name != "copy_" else result

    def _allocate(self, length, *, dtype, device, pin_memory=False):
        gpu, tensor = self._gpu, torch.full((length,), GARBAGE, dtype=dtype, device="cpu")
        if not pin_memory:
            gpu.on_allocation()
            return gpu.adopt(tensor)
        if len(gpu.pinned) == gpu.pinned_count_max:
            raise RuntimeError("simulated lack of pinned memory")
        gpu.pinned.append(tensor)
        return tensor
