"""Weights from and to a device."""

import pytest
import torch

from headrace._weights import reading, tensors
from support.equality import assert_identical
from support.tensors import noise
from support.twins import Twin


@pytest.fixture(params=["blocking", "async"])
def policy(request, client, monkeypatch):
    for module in reading, tensors:
        monkeypatch.setattr(module, "SLAB_BYTES", 16 << 10)
    monkeypatch.setattr(tensors.slabs, "__defaults__", (16 << 10,))
    return client.weights("policy") if request.param == "blocking" else Twin(client.weights("policy"))


def model(seed):
    shapes = {torch.bfloat16: (100, 300), torch.float8_e4m3fn: (33, 7), torch.int64: (), torch.float32: (64, 64)}
    return {str(dtype): noise(*shape, dtype=dtype, seed=seed) for dtype, shape in shapes.items()}


def placed(gpu, on_host):
    return {name: gpu.tensor(tensor) for name, tensor in on_host.items()}


def fetched(gpu, on_device):
    return {name: gpu.read(tensor) for name, tensor in on_device.items()}


def test_weights_go_from_a_device_to_the_host_and_to_a_device(gpu, policy):
    policy.publish(iter(placed(gpu, model(1)).items()), 1)
    on_host = model(0)
    policy.load_into(on_host)
    assert_identical(on_host, model(1))
    with policy.open(device="cuda") as opened:
        assert_identical(fetched(gpu, dict(opened.items())), model(1))


def test_a_load_is_in_place_behind_earlier_kernels_and_done_when_it_returns(gpu, policy):
    policy.publish(model(1), 1)
    with gpu.stream(gpu.Stream()):
        target = placed(gpu, model(0))
        policy.load_into(target)
        assert_identical(fetched(gpu, target), model(1))


def test_a_target_may_be_strided_and_partly_on_the_host(gpu, policy):
    source = {"a": noise(90, 70), "b": noise(5), "c": noise(3, 3)}
    policy.publish(source, 1)
    target = {"a": gpu.tensor(torch.zeros(70, 90)).t(), "b": torch.zeros(5), "c": gpu.tensor(torch.zeros(3, 3))}
    policy.load_into(target)
    assert_identical({"a": gpu.read(target["a"]), "b": target["b"], "c": gpu.read(target["c"])}, source)
