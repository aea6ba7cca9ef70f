"""Tests that take `gpu` run on the simulated device, and again on a real one if there is one."""

import pytest
import torch

from headrace import _device
from support.simulated_device import SimulatedDevice
from support.twins import Twin


class RealDevice:
    """The part of `SimulatedDevice` that such tests use."""

    Stream = staticmethod(torch.cuda.Stream)
    stream = staticmethod(torch.cuda.stream)

    def tensor(self, values):
        return values.cuda()

    def holds(self, tensor):
        return tensor.is_cuda and (tensor.layout is not torch.jagged or tensor.offsets().is_cuda)

    def read(self, tensor):
        assert self.holds(tensor)
        return tensor.cpu()

    def set_device(self, device):
        torch.cuda.set_device(device)


@pytest.fixture(autouse=True)
def small_staging(monkeypatch):
    """Eight buffers of 4 KiB, so that small batches take many pieces and every buffer is reused."""
    for name, value in {"BUFFER": "4KiB", "MEMORY": "32KiB", "FLUSH_BYTES": "8KiB"}.items():
        monkeypatch.setenv(f"HEADRACE_STAGING_{name}", value)
    monkeypatch.setattr(_device, "_opened", {})
    monkeypatch.setattr(_device, "_STAGED_BYTES_MIN", 64)


@pytest.fixture
def simulated():
    with SimulatedDevice() as device:
        yield device


@pytest.fixture
def real():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU, and torch finds none")
    return RealDevice()


@pytest.fixture(params=["simulated", "real"])
def gpu(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["blocking", "async"])
def train(request, partition):
    return partition if request.param == "blocking" else Twin(partition)
