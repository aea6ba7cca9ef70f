import concurrent.futures

import pytest

import headrace
from support.deployments import measured_units
from support.rows import numbered
from support.waiting import PATIENCE, in_background


@pytest.fixture
def blob(unit_bytes):
    """A unit has room for one, and not for two."""
    return lambda index: bytes([index]) * (unit_bytes * 5 // 8)


@pytest.fixture
def full(partition, units, blob):
    for index, key in enumerate(numbered(units)):
        partition.put({"blob": [blob(index)]}, [key], tags=[{"n": index}])
    return partition


def test_puts_overflow_to_other_units(address, full, units, blob):
    assert [unit["used_bytes"] >= len(blob(0)) for unit in measured_units(address)] == [True] * units
    assert full.get(numbered(units))["blob"] == [blob(index) for index in range(units)]


@pytest.mark.parametrize(("key", "timeout"), [("new", 0), ("k0", 0.05)])
def test_a_put_that_finds_no_room_changes_nothing(full, blob, key, timeout):
    listed = full.list()
    with pytest.raises(headrace.StoreFullError, match="budget"):
        full.put({"blob": [blob(9)], "note": ["x"]}, [key], tags=[{"n": 9}], timeout=timeout)
    assert full.list() == listed
    assert full.get(["k0"]) == {"blob": [blob(0)]}


def test_a_put_waits_for_room_and_holds_up_nobody(full, blob):
    putting = in_background(full.put, {"blob": [blob(9)]}, ["late"], timeout=PATIENCE)
    assert not concurrent.futures.wait([putting], timeout=0.1).done
    full.put({"note": ["small"]}, ["k0"])
    assert full.get(["k0"], ["note"]) == {"note": ["small"]}
    full.clear(["k0"])
    putting.result(PATIENCE)
    assert full.get(["late"]) == {"blob": [blob(9)]}


def test_a_value_that_can_never_fit_is_refused_without_waiting(partition, unit_bytes):
    with pytest.raises(headrace.StoreFullError, match="budget"):
        partition.put({"blob": [bytes(unit_bytes + 1)]}, ["a"], timeout=float("inf"))
    assert partition.list() == {}


def test_overwritten_cells_give_their_space_back(partition, units, unit_bytes):
    for index in range(5 * units):
        partition.put({"blob": [bytes([index]) * (unit_bytes // 4)]}, ["a"])
    assert partition.get(["a"])["blob"][0][-1] == index
