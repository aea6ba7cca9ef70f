import asyncio

import numpy
import pytest
import torch

import headrace
from support.equality import assert_identical

# Small and large results get their memory in different ways.
pytestmark = pytest.mark.parametrize("width", [4, 1 << 17])


def filled(value, width):
    return {
        "tensor": torch.full((2, width), value),
        "array": numpy.full((2, width), value),
        "object": [{"inner": torch.full((width,), value)} for _ in range(2)],
    }


def overwrite(columns, value):
    for part in [columns["tensor"], columns["array"], *(row["inner"] for row in columns["object"])]:
        part[...] = value


def test_the_source_may_change_as_soon_as_the_put_returns(partition, width):
    source = filled(1, width)
    partition.put(source, ["a", "b"])
    overwrite(source, 2)
    asyncio.run(partition.put_async(source, ["c", "d"]))
    overwrite(source, 3)
    assert_identical([partition.get(["a", "b"]), partition.get(["c", "d"])], [filled(1, width), filled(2, width)])


def test_writing_to_a_result_changes_nothing_else(partition, width):
    partition.put(filled(1, width), ["a", "b"])
    earlier, changed = partition.get(["a", "b"]), partition.get(["a", "b"])
    overwrite(changed, 2)
    assert_identical([earlier, changed, partition.get(["a", "b"])], [filled(value, width) for value in (1, 2, 1)])


def test_a_view_outlives_its_result_its_rows_and_its_client(address, partition, width):
    partition.put(filled(1, width), ["a", "b"])
    with headrace.connect(address) as reader:
        view = reader.partition("train").get(["a", "b"])["tensor"][1]
    for value in range(2, 5):
        partition.clear(["a", "b"])
        partition.put(filled(value, width), ["a", "b"])
        partition.get(["a", "b"])
    assert_identical(view, torch.full((width,), 1))
