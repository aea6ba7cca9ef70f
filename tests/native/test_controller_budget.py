"""Keys, tags and bookkeeping are under a budget, as cells are."""

import concurrent.futures
import itertools

import psutil
import pytest

import headrace
from support.deployments import MIB
from support.metrics import exporting, scrape
from support.rows import numbered
from support.waiting import PATIENCE, in_background, wait_until

LARGE_TAG = {"text": "x" * 500_000}


@pytest.fixture
def address():
    with headrace.serve("16MiB", controller_memory="4MiB") as server:
        yield server.address


def fill(put, puts_max=10_000):
    """Returns the number of the put that was refused."""
    with pytest.raises(headrace.StoreFullError, match="controller_memory"):  # noqa: PT012
        for number in range(puts_max):
            put(number)
    return number


def fill_with_tags(partition, puts_max=100):
    return fill(lambda n: partition.put(keys=[str(n)], tags=[LARGE_TAG], timeout=0.01), puts_max)


def test_by_default_tags_cannot_grow_a_server_past_its_memory(processes):
    server = processes.serve("--memory", "256MiB")
    before = psutil.Process(server.pid).memory_info().rss
    with headrace.connect(server.address) as client:
        assert fill_with_tags(client.partition("train"), 1200) > 400
    assert psutil.Process(server.pid).memory_info().rss - before < 256 * MIB


def test_a_refused_put_changes_nothing_and_leaves_no_bytes(address, partition):
    count = fill_with_tags(partition)
    with pytest.raises(headrace.StoreFullError):
        partition.put({"x": [b"new"] * 2}, ["0", "new"], tags=[{"more": "x" * 400_000}, LARGE_TAG], timeout=0)
    assert partition.list() == dict.fromkeys(numbered(count, ""), LARGE_TAG)
    with exporting(address) as endpoint:
        wait_until(lambda: scrape(endpoint).value("headrace_unit_used_bytes", tier="memory") == 0)


def test_a_put_waits_until_rows_are_cleared(address, partition):
    fill_with_tags(partition)
    putting = in_background(partition.put, keys=["late"], tags=[LARGE_TAG], timeout=PATIENCE)
    with exporting(address) as endpoint:
        wait_until(lambda: scrape(endpoint).value("headrace_controller_waiting_writers") == 1)
        assert not concurrent.futures.wait([putting], timeout=0).done
        partition.clear(["0"])
        putting.result(PATIENCE)
        partition.remove()
        assert scrape(endpoint).value("headrace_controller_used_bytes") == 0


@pytest.mark.parametrize(
    "put",
    [
        lambda train, n: train.put({"x": [b""] * 1000}, timeout=0),
        lambda train, n: train.put(keys=[f"{n}".ljust(4000)], timeout=0),
        lambda train, n: train.put(keys=[str(n)], groups=[f"{n}".ljust(4000)], timeout=0),
        lambda train, n: train.put({f"field{n}": [b""] * 1000}, numbered(1000), timeout=0),
    ],
    ids=["empty rows", "keys", "groups", "fields"],
)
def test_whatever_the_controller_keeps_counts(partition, put):
    assert fill(lambda n: put(partition, n)) > 0


def test_later_stages_can_finish_the_rows_that_fill_it(partition):
    partition.set_lifetime(tasks=["update"])
    fill(lambda _: partition.put({"x": [b""] * 100}, timeout=0))
    for batch in itertools.islice(partition.stream("reward", ["x"], 100), 2):
        batch.put({"reward": [b""] * 100}, tags=[{"scored": True}] * 100, timeout=0)
    partition.take("update", ["reward"], 200, timeout=0).acknowledge()
    partition.put({"x": [b""] * 100}, timeout=0)


def test_a_take_that_can_never_fit_in_it_is_refused(partition):
    fill_with_tags(partition)
    with pytest.raises(headrace.StoreFullError, match=r"can never fit.*controller_memory"):
        partition.take("task", [], 20, timeout=10)


def test_the_default_budget_makes_room_for_a_checkpoint(tmp_path):
    with headrace.serve("16MiB", controller_memory="1GiB") as server, headrace.connect(server.address) as client:
        client.partition("train").put(keys=numbered(160), tags=[LARGE_TAG] * 160)
        client.save_checkpoint(tmp_path / "saved")
    with headrace.serve("16MiB") as server, headrace.connect(server.address) as client:
        client.load_checkpoint(tmp_path / "saved")
        client.partition("train").put(keys=["new"], tags=[LARGE_TAG], timeout=0)
        assert len(client.partition("train").list()) == 161


def test_a_checkpoint_that_does_not_fit_is_refused_whole(client, partition, tmp_path):
    with headrace.serve("16MiB") as server, headrace.connect(server.address) as larger:
        larger.partition("train").put(keys=numbered(20), tags=[LARGE_TAG] * 20)
        larger.save_checkpoint(tmp_path / "saved")
    partition.put(keys=["kept"])
    with pytest.raises(headrace.StoreFullError, match="controller_memory"):
        client.load_checkpoint(tmp_path / "saved")
    assert list(partition.list()) == ["kept"]
