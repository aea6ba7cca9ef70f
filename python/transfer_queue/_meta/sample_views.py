"""A `BatchMeta` seen row by row."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Protocol

from .rows import deep_copy_dict
from .schema import ROW_SHAPES, Schema


class _Batch(Protocol):
    global_indexes: list[int]
    partition_ids: list[str]
    field_schema: Schema
    production_status: Any
    custom_meta: list[dict[str, Any]]


class SampleView:
    """One row, read-only."""

    __slots__ = ("_batch", "_position")

    def __init__(self, batch: _Batch, position: int) -> None:
        self._batch = batch
        self._position = position

    @property
    def global_index(self) -> int:
        return self._batch.global_indexes[self._position]

    @property
    def partition_id(self) -> str:
        return self._batch.partition_ids[self._position]

    @property
    def production_status(self) -> int:
        return int(self._batch.production_status[self._position])

    @property
    def custom_meta(self) -> Mapping[str, Any]:
        return MappingProxyType(deep_copy_dict(self._batch.custom_meta[self._position]))

    @property
    def fields(self) -> Mapping[str, Mapping[str, Any]]:
        return MappingProxyType({name: self._own_part(field) for name, field in self._batch.field_schema.items()})

    def _own_part(self, field: Mapping[str, Any]) -> Mapping[str, Any]:
        own = dict(field)
        if (row_shapes := own.pop(ROW_SHAPES, None)) is not None:
            own["shape"] = row_shapes[self._position]
        return MappingProxyType(own)

    def __repr__(self) -> str:
        return (
            f"SampleView(global_index={self.global_index}, partition_id={self.partition_id!r}, "
            f"production_status={self.production_status}, fields={sorted(self._batch.field_schema)})"
        )


class SampleViews(Sequence[Any]):
    """Makes each view when asked, so that `meta.samples[i]` costs the same in a batch of any size."""

    def __init__(self, batch: _Batch) -> None:
        self._batch = batch

    def __len__(self) -> int:
        return len(self._batch.global_indexes)

    def __getitem__(self, index: int | slice) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [SampleView(self._batch, position) for position in chosen]
        return SampleView(self._batch, chosen)
