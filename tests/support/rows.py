"""Making rows, and asking what became of them."""

import pytest

import headrace
from support.waiting import PATIENCE


def numbered(count, prefix="k"):
    return [f"{prefix}{index}" for index in range(count)]


def contents(partition):
    """`{key: (tag, columns)}`, for comparing a partition of built-in values with its earlier self."""
    return {key: (tag, partition.get([key])) for key, tag in partition.list().items()}


def take_keys(partition, rows, fields=(), task="task", **options):
    with partition.take(task, fields, rows, timeout=PATIENCE, **options) as batch:
        return batch.keys


def assert_nothing_offered(partition, fields=(), task="task", rows=1, **options):
    with pytest.raises(headrace.DeadlineError):
        partition.take(task, fields, rows, timeout=0, **options)


def put_tagged(partition, tags, groups=None):
    """Rows `k0`, `k1` and so on, with these tags and no fields."""
    partition.put(keys=numbered(len(tags)), tags=tags, groups=groups)


def put_lengths(partition, lengths, **labels):
    """Rows `k0`, `k1` and so on, whose field `ids` has these numbers of tokens."""
    import torch  # Only the tests that need it pay for the import.

    partition.put({"ids": [torch.arange(length) for length in lengths]}, numbered(len(lengths)), **labels)


def drain(partition, rows=None, fields=(), task="task", **options):
    """Seals the partition, and gives the keys of each batch."""
    partition.seal()
    return [batch.keys for batch in partition.stream(task, fields, rows, timeout=PATIENCE, **options)]


def flatten(batches):
    return [key for batch in batches for key in batch]
