import asyncio
import threading

import pytest
import torch
from tensordict import TensorDict

import transfer_queue as tq
from support.equality import assert_identical
from support.tensors import noise
from support.waiting import PATIENCE

KEYS = ["a", "b", "c"]


def columns(place):
    offsets = place(torch.tensor([0, 5, 5, 4000]))
    return {
        "dense": place(noise(3, 5001, dtype=torch.bfloat16)),
        "small": place(noise(3)),
        "transposed": place(noise(700, 3)).t(),
        "jagged": torch.nested.nested_tensor_from_jagged(place(noise(4000, 2)), offsets),
        "listed": [place(noise(length)) for length in (1, 3000, 20)],
        "objects": [{"pixels": place(noise(2000, seed=seed))} for seed in range(3)],
    }


def test_a_put_stores_what_the_stream_of_the_caller_computes(train, gpu):
    train.put(columns(lambda tensor: tensor), ["x", "y", "z"])
    with gpu.stream(gpu.Stream()):
        train.put(columns(gpu.tensor), KEYS)
    assert_identical(train.get(KEYS), train.get(["x", "y", "z"]))


def test_a_put_goes_through_two_pinned_buffers(partition, simulated):
    partition.put({"x": simulated.tensor(noise(3, 10_240))}, KEYS)
    assert (len(simulated.pinned), simulated.async_copies, simulated.blocking_copies) == (2, 30, 0)
    assert_identical(partition.get(KEYS)["x"], noise(3, 10_240))


def test_an_event_loop_runs_while_a_put_waits_for_kernels(partition, simulated):
    loop_has_run = threading.Event()
    simulated.on_wait = lambda: loop_has_run.wait(PATIENCE) or simulated.faults.append("the loop was stalled")

    async def put():
        asyncio.get_running_loop().call_soon(loop_has_run.set)
        await partition.put_async({"x": simulated.tensor(noise(3, 2000))}, KEYS)

    asyncio.run(put())
    assert_identical(partition.get(KEYS)["x"], noise(3, 2000))


@pytest.mark.parametrize("dtype", [torch.bool, torch.float8_e4m3fn, torch.bfloat16, torch.complex128])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 3000)])
def test_a_tensor_goes_to_the_device_and_back(partition, gpu, dtype, shape):
    source = noise(1, *shape, dtype=dtype)
    partition.put({"x": source}, ["a"])
    landed = partition.get(["a"], device="cuda")["x"]
    assert gpu.holds(landed)
    partition.put({"x": landed}, ["b"])
    assert_identical(partition.get(["b"])["x"], source)


def test_transfer_queue_puts_from_the_device(address, gpu, monkeypatch):
    monkeypatch.setenv("HEADRACE_ADDRESS", address)
    tq.init()
    try:
        tq.kv_batch_put(KEYS, "train", TensorDict({"x": gpu.tensor(noise(3, 2000))}, batch_size=[3]))
        tq.kv_put("d", "train", {"x": gpu.tensor(noise(2000))})
        rows = tq.kv_batch_get([*KEYS, "d"], "train")["x"].unbind()
    finally:
        tq.close()
    assert_identical([*rows], [*noise(3, 2000), noise(2000)])
