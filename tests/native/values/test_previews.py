"""Batches of a few mebibytes, whose jagged tensors are built while their bytes arrive."""

import asyncio
import threading

import numpy
import pytest
import torch

import headrace
from support.deployments import MIB, deploy, measured_units, used_bytes
from support.proxied_units import proxied_transfers
from support.rows import numbered
from support.tensors import jagged, while_building
from support.waiting import PATIENCE, wait_until

ROWS, ROW_BYTES, ROUNDS = 24, MIB // 4, 12
KEYS = numbered(ROWS)
# Where a read can be held back, and its preview is then sure to come first.
over_tcp = pytest.mark.parametrize("transport", ["tcp"], indirect=True)
pytestmark = pytest.mark.usefixtures("transport")


def row(value, *shape):
    return torch.full(shape, value, dtype=torch.uint8)


def ragged(value, longest=ROW_BYTES):
    return jagged([row(value, longest - index) for index in range(ROWS)])


# What to put for a byte, and all the bytes of what comes back.
KINDS = {
    "dense": (lambda value: row(value, ROWS, ROW_BYTES), lambda column: column.numpy()),
    "array": (lambda value: row(value, ROWS, ROW_BYTES).numpy(), lambda column: column),
    "jagged": (ragged, lambda column: column._values.numpy()),
    "jagged on an inner axis": (
        lambda value: jagged([row(value, 2, ROW_BYTES // 2 - index) for index in range(ROWS)], axis=1),
        lambda column: column._values.numpy(),
    ),
    "bytes": (
        lambda value: [bytes([value]) * (ROW_BYTES - index) for index in range(ROWS)],
        lambda column: numpy.frombuffer(b"".join(column), numpy.uint8),
    ),
    "shared": (
        lambda value: [row(value, ROW_BYTES * 4)] * 6 + [row(value, 1) for _ in range(ROWS - 6)],
        lambda column: torch.cat(list(column)).numpy(),
    ),
}


def get(partition, _round):
    return partition.get(KEYS, ["x"])["x"]


def get_async(partition, _round):
    return asyncio.run(partition.get_async(KEYS, ["x"]))["x"]


def take(partition, round):
    with partition.take(f"task{round}", ["x"], ROWS) as batch:
        return batch["x"]


@pytest.mark.parametrize("read", [get, get_async, take])
@pytest.mark.parametrize("kind", KINDS)
def test_all_bytes_are_there_when_the_call_returns(partition, kind, read):
    make, bytes_of = KINDS[kind]
    # Each round's buffer still has the bytes of the one before.
    for round in range(1, ROUNDS):
        partition.put({"x": make(round)}, KEYS)
        found = bytes_of(read(partition, round)).reshape(-1)
        assert found[-1] == round
        assert (found == round).all()


def test_a_write_to_the_result_stays(partition):
    partition.put({"x": ragged(1)}, KEYS)
    results = []
    for _ in range(ROUNDS):
        results.append(partition.get(KEYS)["x"].values().numpy())
        results[-1][-1] = 2
    assert [result[-1] for result in results] == [2] * ROUNDS


def test_a_result_keeps_no_room_in_the_store(address, partition):
    partition.put({"x": ragged(1)}, KEYS)
    result = partition.get(KEYS)["x"].values()
    partition.clear(KEYS)
    wait_until(lambda: used_bytes(address) == 0)
    partition.put({"x": row(2, ROWS, ROW_BYTES)}, KEYS)
    assert (result == 1).all()


@pytest.mark.parametrize("read", [get, take])
def test_columns_of_equal_lengths_can_be_combined_whenever_they_were_built(partition, read):
    inner = jagged([row(3, 2, ROW_BYTES // 16 - index) for index in range(ROWS)], axis=1)
    partition.put({"a": ragged(2, ROW_BYTES // 16), "b": ragged(3, ROW_BYTES // 16), "inner": inner}, KEYS)
    fields = ["a", "b", "inner"]
    batch = partition.get(KEYS, fields) if read is get else partition.take("task", fields, ROWS).data
    assert ((batch["a"] * batch["b"]).values() == 6).all()
    assert batch["inner"].offsets() is batch["a"].offsets()


@over_tcp
@pytest.mark.parametrize("read", [get, get_async, take])
@pytest.mark.parametrize("longest", [ROW_BYTES, ROW_BYTES // 2])
def test_a_read_that_starts_over_gives_nothing_of_its_first_attempt(read, longest):
    with proxied_transfers() as it:
        it.train.put({"x": ragged(1)}, KEYS)
        was_built = threading.Event()

        def overwrite(_request):
            it.proxy.before_bulk_request = None
            assert was_built.wait(PATIENCE)
            before = used_bytes(it.address)
            it.train.put({"x": ragged(2, longest)}, KEYS)
            wait_until(lambda: used_bytes(it.address) <= before)

        it.proxy.before_bulk_request = overwrite
        with while_building(was_built.set):
            found = read(it.train, 0)
        assert found.offsets().diff().tolist() == [longest - index for index in range(ROWS)]
        assert (found.values() == 2).all()


@over_tcp
@pytest.mark.parametrize("read", [get, get_async, take])
def test_a_read_that_breaks_off_fails_though_its_tensors_were_built(read):
    with proxied_transfers() as it:
        it.train.put({"x": ragged(1)}, KEYS)
        was_built = threading.Event()
        it.proxy.before_bulk_request = lambda _: (was_built.wait(PATIENCE), it.proxy.reset_all())
        with while_building(was_built.set), pytest.raises(headrace.UnavailableError, match="storage unit"):
            read(it.train, 0)
        assert was_built.is_set()
        it.proxy.before_bulk_request = None
        assert (read(it.train, 0).values() == 1).all()


@pytest.mark.parametrize("read", [get, take])
def test_an_interrupt_while_building_leaves_nothing_held(address, partition, read):
    def interrupt():
        raise KeyboardInterrupt

    partition.put({"x": ragged(1)}, KEYS)
    with while_building(interrupt), pytest.raises(KeyboardInterrupt) as _kept_with_its_traceback:
        read(partition, 0)
    assert (take(partition, 0).values() == 1).all()
    partition.clear(KEYS)
    wait_until(lambda: used_bytes(address) == 0)


@pytest.mark.parametrize("read", [get, get_async, take])
def test_a_failure_while_building_is_raised_though_it_would_not_recur(partition, read):
    def fail():
        raise TimeoutError("as from a signal's handler")

    partition.put({"x": ragged(1)}, KEYS)
    with while_building(fail), pytest.raises(headrace.Error, match=r"field 'x'.*signal's handler"):
        read(partition, 0)
    assert (take(partition, 0).values() == 1).all()


def test_a_take_that_is_cancelled_while_building_gives_its_rows_back(partition):
    async def cancel_while_building():
        with while_building(asyncio.current_task().cancel):
            batch = await partition.take_async("task0", ["x"], ROWS)
            # The copy may have been quicker than the loop.
            batch.release()
            await asyncio.sleep(0)

    partition.put({"x": ragged(1)}, KEYS)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel_while_building())
    assert (take(partition, 0).values() == 1).all()


def test_a_stream_that_is_closed_while_building_gives_its_rows_back(partition):
    partition.put({"x": ragged(1)}, KEYS)
    stream = partition.stream("task0", ["x"], ROWS)
    with while_building(stream.close):
        assert list(stream) == []
    assert (take(partition, 0).values() == 1).all()


def test_a_batch_comes_together_from_several_units():
    with deploy(units=3, memory=16 * MIB) as address, headrace.connect(address) as client:
        train = client.partition("train")
        for round in range(ROUNDS):
            rows = [row(round + index, ROW_BYTES - index) for index in range(ROWS)]
            for key, value in zip(KEYS, rows, strict=True):
                train.put({"x": [value]}, [key])
            assert torch.equal(train.get(KEYS)["x"].values(), torch.cat(rows))
        assert all(unit["used_bytes"] > 0 for unit in measured_units(address))
