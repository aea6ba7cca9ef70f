"""A client that was initialized under 0.1.4's manager name follows 0.1.4's rules."""

from typing import Any

from headrace import _codec, _native
from headrace._running import Steps

from .._meta.batch import BatchMeta
from .._operations.client import Operations
from .._values.batches import is_nested
from .._values.parsing import DataParser
from .metadata import as_legacy

MANAGER_NAME = "AsyncSimpleStorageManager"
_MODES = ("fetch", "force_fetch", "insert")


class LegacyOperations(Operations):
    is_patient = True

    def get_meta(
        self,
        data_fields: list[str],
        batch_size: int,
        partition_id: str,
        mode: str = "fetch",
        task_name: Any = None,
        sampling_config: dict[str, Any] | None = None,
    ) -> Steps[BatchMeta]:
        # The blocking form had no `mode`, so its positional arguments arrive one place early.
        if mode not in _MODES and not isinstance(task_name, str):
            mode, task_name, sampling_config = "fetch", mode, task_name or sampling_config
        yield self.sampling.create(partition_id)
        if mode != "force_fetch":
            meta = yield from super().get_meta(data_fields, batch_size, partition_id, mode, task_name, sampling_config)
            return as_legacy(meta)
        if task_name is None:
            raise ValueError("task_name is required in force_fetch mode")
        ids, _, [(_, consumed)], _ = yield self.sampling.survey(partition_id, [], [task_name], False)
        rows = _native.Rows.by_id([index for index, mark in zip(ids, consumed, strict=True) if not mark])
        described = yield self.sampling.describe(partition_id, rows, data_fields, True)
        return as_legacy(self.issue(partition_id, described, data_fields))

    def sampler_hints(self, config: dict[str, Any]) -> tuple[int | None, int | None, str | None, int | None]:
        return (*super().sampler_hints(config)[:3], config.get("n_samples_per_prompt"))

    def append(self, data: Any, size: int, partition: str, parser: DataParser | None) -> Steps[BatchMeta]:
        return as_legacy((yield from super().append(data, size, partition, parser)))

    def get_data(self, metadata: BatchMeta) -> Steps[Any]:
        """Rows of one shape come back dense."""
        batch = yield from super().get_data(metadata)
        for field, column in list(batch.items()):
            if is_nested(column):
                rows = _codec.nested_rows(column)
                if all(row.shape == rows[0].shape for row in rows):
                    batch[field] = _codec.pack_tensors(list(rows), prefer_dense=True)
        return batch
