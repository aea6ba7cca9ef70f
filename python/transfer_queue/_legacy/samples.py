"""One row and one cell, as 0.1.4 described them."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from .._meta.rows import deep_copy_dict
from ..utils.utils import ProductionStatus


@dataclasses.dataclass
class FieldMeta:
    name: str
    dtype: Any
    shape: Any
    production_status: ProductionStatus = ProductionStatus.NOT_PRODUCED

    @property
    def is_ready(self) -> bool:
        return self.production_status == ProductionStatus.READY_FOR_CONSUME


@dataclasses.dataclass
class SampleMeta:
    partition_id: str
    global_index: int
    fields: dict[str, FieldMeta]

    def __post_init__(self) -> None:
        self._batch_index = -1
        # These stay with the sample when a caller builds a new batch out of samples.
        self._origin: bytes | None = None
        self._custom_meta: dict[str, Any] = {}
        self._custom_backend_meta: dict[str, Any] = {}

    @property
    def field_names(self) -> list[str]:
        return list(self.fields)

    @property
    def batch_index(self) -> int:
        return self._batch_index

    @property
    def is_ready(self) -> bool:
        return all(field.is_ready for field in self.fields.values())

    @property
    def production_status(self) -> dict[str, ProductionStatus]:
        return {name: field.production_status for name, field in self.fields.items()}

    def get_field_by_name(self, name: str) -> FieldMeta | None:
        return self.fields.get(name)

    def has_field(self, name: str) -> bool:
        return name in self.fields

    def is_field_ready(self, field_name: str) -> bool:
        return field_name in self.fields and self.fields[field_name].is_ready

    def add_fields(self, fields: Mapping[str, FieldMeta]) -> "SampleMeta":
        """In place."""
        # Callers give one dict to many samples, so it must not change.
        self.fields = {**self.fields, **fields}
        return self

    def select_fields(self, field_names: Iterable[str]) -> "SampleMeta":
        selected = copy.copy(self)
        selected.fields = {name: self.fields[name] for name in field_names if name in self.fields}
        selected._custom_meta = deep_copy_dict(self._custom_meta)
        selected._custom_backend_meta = deep_copy_dict(self._custom_backend_meta)
        return selected

    def union(self, other: "SampleMeta", validate: bool = True) -> "SampleMeta":
        """In place. `other` wins conflicts."""
        if self.global_index == other.global_index:
            self._origin = self._origin if other._origin is None else other._origin
            self._custom_meta.update(deep_copy_dict(other._custom_meta))
            self._custom_backend_meta.update(deep_copy_dict(other._custom_backend_meta))
        elif validate:
            raise ValueError(f"Global indexes do not match: {self.global_index} and {other.global_index}")
        return self.add_fields(other.fields)
