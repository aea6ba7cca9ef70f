"""Readers against a writer in another process."""

import itertools

import pytest

import headrace
from support.waiting import in_threads, wait_until

pytestmark = pytest.mark.usefixtures("transport")


def test_a_get_that_races_with_clears_gives_its_own_row_or_not_found(processes, address, partition):
    def churn():
        train = headrace.connect(address).partition("train")
        for key in itertools.islice(itertools.cycle("ab"), 1_000_000):
            train.put({"x": [key * 50_000]}, [key])
            train.clear([key])

    outcomes = []

    def read_once():
        try:
            outcomes.append(partition.get(["a"]) == {"x": ["a" * 50_000]})
        except headrace.NotFoundError:
            outcomes.append(None)
        return len(outcomes) - outcomes.count(None) >= 300

    processes.call(churn)
    in_threads(8, lambda _: wait_until(read_once))
    assert set(outcomes) == {True, None}


def test_a_get_that_races_with_overwrites_sees_one_whole_put(processes, address, partition):
    def overwrite():
        train = headrace.connect(address).partition("train")
        for version in range(1_000_000):
            cells = [bytes([version % 256]) * 100_000] * 2
            train.put({"x": cells, "y": cells}, ["a", "b"])

    versions = set()

    def read_once():
        columns = partition.get(["a", "b"])
        version = columns["x"][0][:1]
        assert columns["x"] == columns["y"] == [version * 100_000] * 2
        versions.add(version)
        return len(versions) >= 150

    processes.call(overwrite)
    wait_until(partition.list)
    in_threads(4, lambda _: wait_until(read_once))
