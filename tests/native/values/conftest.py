import pytest

from support.deployments import MIB, deploy
from support.rows import numbered


@pytest.fixture(scope="package")
def address():
    with deploy(units=1, memory=256 * MIB) as address:
        yield address


@pytest.fixture
def partition(partition):
    yield partition
    partition.remove()


@pytest.fixture
def round_trip(partition):
    """Puts a column into a fresh partition and reads it back, whole or else the rows with the given indexes."""

    def put_and_get(column, rows=None):
        keys = numbered(column.size(0) if getattr(column, "is_nested", False) else len(column))
        partition.remove()
        partition.put({"x": column}, keys)
        return partition.get(keys if rows is None else [keys[row] for row in rows], ["x"])["x"]

    return put_and_get
