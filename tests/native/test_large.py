"""Sizes and offsets that do not fit 32 bits."""

import mmap

import numpy
import psutil
import pytest

from support.deployments import GIB, MIB, deploy
from support.rows import numbered

ROW_BYTES = 64 * MIB
ROWS = 4 * GIB // ROW_BYTES + 1


@pytest.fixture(scope="module")
def address():
    # The store and a result. The source is nearly all untouched zeros, which take no memory.
    if psutil.virtual_memory().available < 11 * GIB:
        pytest.skip("needs 11 GiB of free memory")
    with deploy(units=1, memory=ROWS * ROW_BYTES + 16 * MIB) as address:
        yield address


@pytest.mark.parametrize("rows", [1, ROWS], ids=["value", "batch"])
def test_more_than_4_gib_come_back(partition, transport, rows):
    words = numpy.frombuffer(mmap.mmap(-1, ROWS * ROW_BYTES, flags=mmap.MAP_PRIVATE), "u8")
    marked = numpy.append(numpy.arange(1, len(words), 1_000_003), len(words) - 1)
    words[marked] = marked
    keys = numbered(rows)
    try:
        partition.put({"x": words.reshape(rows, -1)}, keys)
        column = partition.get(keys)["x"]
    finally:
        partition.remove()
    assert column.shape == (rows, len(words) // rows)
    assert numpy.array_equal(column.reshape(-1)[marked], marked)
    assert column.sum() == marked.sum()
