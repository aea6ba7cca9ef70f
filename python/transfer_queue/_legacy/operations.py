"""A client that was initialized under 0.1.4's manager name follows 0.1.4's rules."""

from typing import Any

from headrace import _codec, _native
from headrace._running import Steps

from .._meta import handles
from .._meta.batch import BatchMeta
from .._operations.client import Config, Operations
from .._values.parsing import DataParser
from .metadata import as_legacy

MANAGER_NAME = "AsyncSimpleStorageManager"
_MODES = ("fetch", "force_fetch", "insert")


class LegacyOperations(Operations):
    is_patient = True

    def get_meta(
        self, fields: list[str], size: int, partition: str, mode: str, task: Any, config: Config
    ) -> Steps[BatchMeta]:
        # The blocking form had no `mode`, so its positional arguments arrive one place early.
        if mode not in _MODES and not isinstance(task, str):
            mode, task, config = "fetch", mode, task or config
        yield self.sampling.create(partition)
        if mode != "force_fetch":
            return as_legacy((yield from super().get_meta(fields, size, partition, mode, task, config)))
        if task is None:
            raise ValueError("task_name is required in force_fetch mode")
        ids, _, [(_, consumed)], _ = yield self.sampling.survey(partition, [], [task], False)
        rows = _native.Rows.by_id([index for index, mark in zip(ids, consumed, strict=True) if not mark])
        return as_legacy(
            handles.issue(partition, (yield self.sampling.describe(partition, rows, fields, True)), fields)
        )

    def hints(self, config: dict[str, Any]) -> tuple[int | None, int | None, str | None, int | None]:
        return (*super().hints(config)[:3], config.get("n_samples_per_prompt"))

    def append(self, data: Any, size: int, partition: str, parser: DataParser | None) -> Steps[BatchMeta]:
        return as_legacy((yield from super().append(data, size, partition, parser)))

    def get_data(self, meta: BatchMeta) -> Steps[Any]:
        """Rows of one shape come back dense."""
        batch = yield from super().get_data(meta)
        for field, column in list(batch.items()):
            if getattr(column, "is_nested", False):
                rows = _codec.nested_rows(column)
                if all(row.shape == rows[0].shape for row in rows):
                    batch[field] = _codec.pack_tensors(list(rows), prefer_dense=True)
        return batch
