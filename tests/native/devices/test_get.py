import asyncio
import random

import numpy
import pytest
import torch
from tensordict import TensorDict

import headrace
from support.deployments import MIB, deploy, used_bytes
from support.equality import assert_identical
from support.simulated_device import DEVICE
from support.tensors import jagged_noise, noise
from support.waiting import in_threads, wait_until

KEYS = ["a", "b", "c"]


def test_tensors_land_as_a_get_would_give_them(train, gpu, transport):
    columns = {
        "dense": noise(3, 7001),
        "scalars": noise(3, dtype=torch.float64),
        "empty": noise(3, 0),
        "flags": noise(3, 33, dtype=torch.bool),
        "jagged": jagged_noise((0, 3), 0, [900, 0, 2001], torch.bfloat16),
        "inner_axis": jagged_noise((4, 0), 1, [5, 700, 1], torch.int64),
        "listed": [noise(length, dtype=torch.int16) for length in (1, 5000, 3)],
        "two_axes": [noise(2, 900), noise(3, 1), noise(1, 4)],
    }
    train.put(columns, KEYS)
    landed, expected = train.get(KEYS[::-1], device="cuda"), train.get(KEYS[::-1])
    assert_identical({field: gpu.read(column) for field, column in landed.items()}, expected)


def test_rows_that_no_tensor_can_hold_land_one_by_one(partition, gpu):
    columns = {"ranks": [noise(2000), noise(2, 3), noise()], "dtypes": [noise(5), noise(5, dtype=torch.int8), noise(1)]}
    partition.put({**columns, "gaps": [noise(4), None, "text"]}, KEYS)
    landed = partition.get(KEYS, device="cuda")
    assert_identical({field: [*map(gpu.read, landed[field])] for field in columns}, columns)
    assert_identical([gpu.read(landed["gaps"][0]), *landed["gaps"][1:]], [noise(4), None, "text"])


def test_other_values_stay_on_the_host(partition, gpu):
    columns = {"text": ["x", "y", "z"], "array": numpy.arange(6).reshape(3, 2), "dicts": [{"t": noise(2)}] * 3}
    partition.put(columns, KEYS)
    landed = partition.get(KEYS, device="cuda")
    assert not gpu.holds(landed["dicts"][0]["t"])
    assert_identical(landed, partition.get(KEYS))


def test_a_nested_tensordict_lands(partition, gpu):
    partition.put({"inner": TensorDict({"x": noise(3, 2)}, batch_size=[3])}, KEYS)
    assert_identical(gpu.read(partition.get(KEYS, device="cuda")["inner"]["x"]), noise(3, 2))


def test_a_tensordict_that_was_put_from_the_device_lands_there_again(partition, gpu):
    def labelled(**entries):
        # The constructor would move the entries, for which torch would look for the driver.
        row = TensorDict(entries, batch_size=[])
        row._device = DEVICE
        return row

    partition.put({"rows": [labelled(x=gpu.tensor(noise(4)), inner=labelled(y=gpu.tensor(noise(5))))]}, ["a"])
    (row,) = partition.get(["a"], device="cuda")["rows"]
    assert (row.device, row["inner"].device) == (DEVICE, DEVICE)
    assert_identical([gpu.read(row["x"]), gpu.read(row["inner", "y"])], [noise(4), noise(5)])
    (row,) = partition.get(["a"])["rows"]
    assert (row.device, row["inner"].device) == (None, None)


def test_jagged_columns_share_offsets_and_know_their_lengths(partition, gpu):
    partition.put({field: jagged_noise((0,), 0, [4, 9, 2]) for field in ("ids", "mask")}, KEYS)
    landed = partition.get(KEYS, device="cuda")
    assert landed["ids"].offsets() is landed["mask"].offsets()
    assert (landed["ids"]._maybe_min_seqlen, landed["ids"]._maybe_max_seqlen) == (2, 9)


def test_random_batches_land_from_several_units(simulated, transport):
    generator = random.Random(7)
    with deploy(units=2, memory=MIB) as address, headrace.connect(address) as client:
        train, keys = client.partition("train"), [f"k{number}" for number in range(100)]
        # More than one unit has room for.
        for seed, key in enumerate(keys):
            lengths = {"x": generator.randrange(12000, 13000), "y": generator.choice([0, 1, 255, 4096])}
            train.put({name: [noise(size, dtype=torch.uint8, seed=seed)] for name, size in lengths.items()}, [key])
        for _ in range(10):
            chosen = generator.sample(keys, generator.randrange(1, 9))
            landed = train.get(chosen, device="cuda")
            assert_identical({field: simulated.read(column) for field, column in landed.items()}, train.get(chosen))


def test_the_result_is_ordered_against_the_stream_of_the_caller(partition, gpu):
    column = jagged_noise((0,), 0, [3000, 1, 50])
    partition.put({"x": column}, KEYS)
    with gpu.stream(gpu.Stream()):
        assert_identical(gpu.read(partition.get(KEYS, device="cuda")["x"]), column)


def test_the_simulation_notices_a_stream_that_did_not_wait(partition, simulated):
    partition.put({"x": noise(3, 5)}, KEYS)
    landed = partition.get(KEYS, device="cuda")["x"]
    with simulated.stream(simulated.Stream()):
        assert not torch.equal(simulated.read(landed), noise(3, 5))
    assert len(simulated.faults) == 2
    simulated.faults.clear()


def test_a_get_is_one_read_although_it_overlaps_with_its_copies(address, partition, simulated, transport):
    partition.put({"x": noise(3, 20_000)}, KEYS)
    one_version = used_bytes(address)

    def overwrite():
        simulated.on_copy = lambda: None
        for seed in (1, 2):
            partition.put({"x": noise(3, 20_000, seed=seed)}, KEYS)

    simulated.on_copy = overwrite
    assert_identical(simulated.read(partition.get(KEYS, device="cuda")["x"]), noise(3, 20_000))
    assert_identical(partition.get(KEYS)["x"], noise(3, 20_000, seed=2))
    wait_until(lambda: used_bytes(address) == one_version)


def test_threads_and_coroutines_share_the_pool(partition, gpu):
    for seed in range(6):
        partition.put({"x": noise(1, 9000, seed=seed)}, [str(seed)])

    async def get_all():
        return await asyncio.gather(*(partition.get_async([str(seed)], device="cuda") for seed in range(6)))

    def check(_):
        gpu.set_device(0)
        for seed, landed in enumerate(asyncio.run(get_all())):
            assert_identical(gpu.read(landed["x"]), noise(1, 9000, seed=seed))

    in_threads(3, check)


@pytest.mark.parametrize("device", ["cpu", "cpu:0", torch.device("cpu"), None])
def test_the_cpu_is_an_ordinary_get(train, device):
    train.put({"x": noise(3, 2)}, KEYS)
    assert_identical(train.get(KEYS, device=device), {"x": noise(3, 2)})
    assert_identical(train.take("task", ["x"], 3, device=device).data, {"x": noise(3, 2)})
