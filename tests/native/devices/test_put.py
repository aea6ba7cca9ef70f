import asyncio
import pickle
import threading

import pytest
import torch
from tensordict import TensorDict

import support.plug_ins  # noqa: F401
import transfer_queue as tq
from support.batches import batch, objects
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


@pytest.mark.parametrize("name", ["dense", "jagged", "listed", "objects", "tag"])
@pytest.mark.parametrize("error", [torch.cuda.OutOfMemoryError("full"), RuntimeError("a driver's own words")], ids=str)
def test_a_failed_copy_surfaces_as_itself_and_stores_nothing(train, partition, simulated, name, error):
    def fail():
        raise failure

    given, failure = columns(simulated.tensor), type(error)(*error.args)
    arguments = {"columns": {}, "tags": given["objects"]} if name == "tag" else {"columns": {name: given[name]}}
    simulated.on_copy = fail
    with pytest.raises(RuntimeError) as raised:
        train.put(keys=KEYS, **arguments)
    assert (raised.value, partition.list()) == (failure, {})


def test_a_device_that_is_too_full_to_start_is_not_called_absent(partition, simulated, monkeypatch):
    def fail():
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(simulated, "current_device", fail)
    with pytest.raises(RuntimeError, match="CUDA error") as raised:
        partition.put({"x": simulated.tensor(noise(3, 2000))}, KEYS)
    assert type(raised.value) is RuntimeError


@pytest.mark.parametrize("wrap", [lambda row: row[None], lambda row: objects({"pixels": row})], ids=["dense", "object"])
def test_a_backend_stores_what_the_stream_of_the_caller_computes(address, gpu, monkeypatch, tmp_path, wrap):
    monkeypatch.setenv("HEADRACE_ADDRESS", address)
    tq.init({"backend": {"storage_backend": "Files", "Files": {"parent": str(tmp_path)}}})
    try:
        with gpu.stream(gpu.Stream()):
            tq.kv_batch_put(["a"], "backend", batch(x=wrap(gpu.tensor(noise(2000)))))
        (row,) = map(pickle.loads, (path.read_bytes() for path in (tmp_path / "values").iterdir()))
    finally:
        tq.close()
    assert_identical((row["pixels"] if isinstance(row, dict) else row).cpu(), noise(2000))
