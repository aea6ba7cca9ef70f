"""Making rows, and asking what became of them."""

import pytest

import headrace
from support.waiting import PATIENCE


def numbered(count, prefix="k"):
    return [f"{prefix}{index}" for index in range(count)]


def contents(partition):
    """`{key: (tag, columns)}`, for comparing a partition of built-in values with its earlier self."""
    return {key: (tag, partition.get([key])) for key, tag in partition.list().items()}


def take_keys(partition, rows, fields=(), task="task"):
    with partition.take(task, fields, rows, timeout=PATIENCE) as batch:
        return batch.keys


def assert_nothing_offered(partition, fields=(), task="task"):
    with pytest.raises(headrace.DeadlineError):
        partition.take(task, fields, 1, timeout=0)
