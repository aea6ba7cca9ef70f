"""A partition's bookkeeping, as custom samplers and `get_partition_snapshot` see it."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from headrace import NotFoundError, _native


@dataclass
class PartitionSnapshot:
    partition_id: str
    global_indexes: set[int]
    keys_mapping: dict[str, int]
    revert_keys_mapping: dict[int, str]
    custom_meta: dict[int, dict[Any, Any]]
    field_name_mapping: dict[str, int]
    # An int8 tensor, by global index and column.
    production_status: Any
    # For each task, an int8 tensor by global index.
    consumption_status: dict[str, Any]

    def get_custom_meta(self, global_indices: Iterable[int]) -> dict[int, dict[Any, Any]]:
        return {index: self.custom_meta[index] for index in global_indices if index in self.custom_meta}


def take_snapshot(sampling: _native.Sampling, partition: str) -> PartitionSnapshot | None:
    import numpy
    import torch

    try:
        ids, fields, tasks, _ = sampling.survey(partition, None, None, False).wait()
    except NotFoundError:
        return None
    rows, keys, tags, _, _ = sampling.describe(partition, _native.Rows.by_id(ids), [], True).wait()
    keyed = {key: index for key, index in zip(keys, rows.ids, strict=True) if key is not None}

    def by_index(columns: list[Any]) -> Any:
        # NumPy leaves the pages of ids that are long gone untouched.
        status = numpy.zeros((max(ids, default=-1) + 1, len(columns)), numpy.int8)
        for column, marks in enumerate(columns):
            status[ids, column] = numpy.frombuffer(marks, numpy.int8)
        return torch.from_numpy(status)

    return PartitionSnapshot(
        partition_id=partition,
        global_indexes=set(rows.ids),
        keys_mapping=keyed,
        revert_keys_mapping={index: key for key, index in keyed.items()},
        custom_meta={index: tag for index, tag in zip(rows.ids, tags, strict=True) if tag},
        field_name_mapping={name: column for column, (name, _) in enumerate(fields)},
        production_status=by_index([marks for _, marks in fields]),
        consumption_status={name: by_index([marks])[:, 0] for name, marks in tasks},
    )


class PartitionView:
    """What a sampler gets as `partition`. It has a snapshot's attributes, which are fetched only if they are used."""

    def __init__(self, sampling: _native.Sampling, partition_id: str, puts: list[int]) -> None:
        self.partition_id = partition_id
        self._sampling = sampling
        self._puts = puts

    def get_custom_meta(self, global_indices: Iterable[int]) -> dict[int, dict[Any, Any]]:
        """Rows that have no tag are left out."""
        wanted = _native.Rows.by_id(global_indices)
        rows, _, tags, _, _ = self._sampling.describe(self.partition_id, wanted, [], True).wait()
        return {index: tag for index, tag in zip(rows.ids, tags, strict=True) if tag}

    @functools.cached_property
    def _snapshot(self) -> PartitionSnapshot | None:
        return take_snapshot(self._sampling, self.partition_id)

    def __getattr__(self, name: str) -> Any:
        if name not in PartitionSnapshot.__dataclass_fields__:
            raise AttributeError(f"a partition has no attribute {name!r}")
        return getattr(self._snapshot, name)
