"""Batches of a few mebibytes, whose copy goes on while Python builds their columns."""

import asyncio

import numpy
import pytest
import torch

from support.deployments import MIB, used_bytes
from support.rows import numbered
from support.tensors import jagged
from support.waiting import wait_until

ROWS, ROW_BYTES, ROUNDS = 24, MIB // 4, 12
KEYS = numbered(ROWS)


def row(value, *shape):
    return torch.full(shape, value, dtype=torch.uint8)


# What to put for a byte, and all the bytes of what comes back.
KINDS = {
    "dense": (lambda value: row(value, ROWS, ROW_BYTES), lambda column: column.numpy()),
    "array": (lambda value: row(value, ROWS, ROW_BYTES).numpy(), lambda column: column),
    "jagged": (
        lambda value: jagged([row(value, ROW_BYTES - index) for index in range(ROWS)]),
        lambda column: column._values.numpy(),
    ),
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
    partition.put({"x": row(1, ROWS, ROW_BYTES)}, KEYS)
    results = []
    for _ in range(ROUNDS):
        results.append(partition.get(KEYS)["x"].numpy())
        results[-1][-1, -1] = 2
    assert [result[-1, -1] for result in results] == [2] * ROUNDS


def test_a_result_keeps_no_room_in_the_store(address, partition):
    partition.put({"x": row(1, ROWS, ROW_BYTES)}, KEYS)
    result = partition.get(KEYS)["x"]
    partition.clear(KEYS)
    wait_until(lambda: used_bytes(address) == 0)
    partition.put({"x": row(2, ROWS, ROW_BYTES)}, KEYS)
    assert (result == 1).all()
