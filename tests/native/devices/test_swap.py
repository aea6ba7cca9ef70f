"""The swap handle, with tensors on a device."""

import pytest
import torch

from headrace.swap import aio_handle


@pytest.mark.parametrize("rows", [3, 1000], ids=["small", "staged"])
@pytest.mark.parametrize("view", [lambda values: values, torch.t], ids=["whole", "transposed"])
def test_device_tensors_go_after_the_kernels_that_make_them_and_land_in_the_wait(gpu, tmp_path, rows, view):
    handle, path, values = aio_handle(), tmp_path / "tensor.swp", torch.randn(rows, 100)
    source, target = gpu.tensor(values), gpu.tensor(torch.zeros(rows, 100))
    handle.async_pwrite(view(source), path)
    handle.async_pread(view(target), path)
    assert not gpu.read(target).any()
    assert handle.wait() == 2
    assert torch.equal(gpu.read(target), values)
    assert not handle.is_pinned(target)
    assert path.read_bytes() == view(values).numpy().tobytes()
