"""`BatchMeta` as 0.1.4 had it: a list of samples, from which the columns of the current class are derived."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headrace._device import raise_if_machine_failure

from .._meta.batch import BatchMeta
from .._meta.schema import Schema, describe_field, extract_field_schema, shapes_by_row
from ..utils.utils import ProductionStatus
from .samples import FieldMeta, SampleMeta


def _column(attribute: str) -> Any:
    """A list with that attribute of each sample. It can be assigned as a whole; the list itself is a copy."""

    def read(batch: "LegacyBatchMeta") -> list[Any]:
        return [getattr(sample, attribute) for sample in batch.samples]

    def write(batch: "LegacyBatchMeta", values: Sequence[Any]) -> None:
        batch._check_length(attribute, len(values))
        for sample, value in zip(batch.samples, values, strict=True):
            setattr(sample, attribute, value)

    return property(read, write)


class LegacyBatchMeta(BatchMeta):
    __slots__ = ("_samples",)

    global_indexes = _column("global_index")
    partition_ids = _column("partition_id")
    custom_meta = _column("_custom_meta")
    _custom_backend_meta = _column("_custom_backend_meta")
    _origins = _column("_origin")

    def __init__(self, samples: Iterable[SampleMeta], extra_info: Mapping[str, Any] | None = None) -> None:
        self.samples = list(samples)
        self.extra_info = dict(extra_info or {})

    @classmethod
    def empty(cls, extra_info: Mapping[str, Any] | None = None) -> "LegacyBatchMeta":
        return cls([], extra_info)

    @classmethod
    def from_samples(cls, samples: Any, extra_info: Mapping[str, Any] | None = None) -> "LegacyBatchMeta":
        return cls([samples] if isinstance(samples, SampleMeta) else samples, extra_info)

    @property
    def samples(self) -> list[SampleMeta]:
        return self._samples

    @samples.setter
    def samples(self, samples: list[SampleMeta]) -> None:
        for sample in samples:
            if not isinstance(sample, SampleMeta):
                raise TypeError(f"a BatchMeta without partition_ids takes SampleMeta, not {type(sample).__name__}")
            if sample.fields.keys() != samples[0].fields.keys():
                raise ValueError(
                    "All samples in BatchMeta must have the same field_names. "
                    f"Found {samples[0].field_names} and {sample.field_names}."
                )
        for position, sample in enumerate(samples):
            sample._batch_index = position
        self._samples = samples

    @property
    def field_names(self) -> list[str]:
        return sorted(self.samples[0].fields) if self.samples else []

    @property
    def field_schema(self) -> Schema:  # type: ignore[override]
        return {name: _describe([sample.fields[name] for sample in self.samples]) for name in self.field_names}

    @property
    def production_status(self) -> Any:  # type: ignore[override]
        import numpy

        return numpy.array([sample.is_ready for sample in self.samples], numpy.int8)

    @property
    def is_ready(self) -> bool:
        return all(sample.is_ready for sample in self.samples)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.samples, self.extra_info

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._samples, self.extra_info = state

    def __len__(self) -> int:
        return len(self.samples)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LegacyBatchMeta) and self.__getstate__() == other.__getstate__()

    def _add_columns(self, tensor_dict: Any, ready: bool) -> None:
        schema = extract_field_schema(tensor_dict)
        for name, field in schema.items():
            # Here a row of a one-dimensional column, and an object, have the shape of a scalar.
            if field["is_non_tensor"] or tensor_dict.get(name).dim() == 1:
                field["shape"] = tensor_dict.batch_size[:0]
        for sample, fields in zip(self.samples, _cells_by_row(schema, [ready] * len(self)), strict=True):
            sample.add_fields(fields)

    def _take(self, positions: Sequence[int]) -> "LegacyBatchMeta":
        return LegacyBatchMeta([_detach(self.samples[position]) for position in positions], self.extra_info)

    def copy(self) -> "LegacyBatchMeta":
        return copy.deepcopy(self)

    def select_fields(self, field_names: Iterable[str]) -> "LegacyBatchMeta":
        wanted = list(field_names)
        return LegacyBatchMeta([sample.select_fields(wanted) for sample in self.samples], self.extra_info)

    def union(self, other: BatchMeta | None, validate: bool = True) -> "LegacyBatchMeta":
        """Rows are matched by index, in whatever order `other` has them."""
        other = self.empty() if other is None else as_legacy(other)
        if validate and len(self) != len(other):
            raise ValueError(f"Batch sizes do not match: {len(self)} and {len(other)}")
        if validate and sorted(self.global_indexes) != sorted(other.global_indexes):
            raise ValueError(f"Global indexes do not match: {self.global_indexes} and {other.global_indexes}")
        matches = {sample.global_index: sample for sample in other.samples}
        samples = [_detach(sample).union(matches.get(sample.global_index, sample)) for sample in self.samples]
        return LegacyBatchMeta(samples, {**self.extra_info, **other.extra_info})

    @classmethod
    def _join(cls, parts: Sequence[BatchMeta], validate: bool) -> "LegacyBatchMeta":
        values: dict[str, list[Any]] = {}
        for part in parts:
            if validate and part.field_names != parts[0].field_names:
                raise ValueError(f"Field names do not match: {parts[0].field_names} and {part.field_names}")
            for key, value in part.extra_info.items():
                values.setdefault(key, []).append(value)
        samples = [_detach(sample) for part in parts for sample in as_legacy(part).samples]
        return cls(samples, {key: _join_values(found) for key, found in values.items()})


BatchMeta._legacy_class = LegacyBatchMeta


def as_legacy(meta: BatchMeta) -> LegacyBatchMeta:
    """The same rows under 0.1.4's rules. The result shares the rows' tags with `meta`."""
    import numpy

    if isinstance(meta, LegacyBatchMeta):
        return meta
    cells = _cells_by_row(meta.field_schema, numpy.equal(meta.production_status, 1).tolist())
    legacy = LegacyBatchMeta(map(SampleMeta, meta.partition_ids, meta.global_indexes, cells), meta.extra_info)
    legacy.custom_meta = meta.custom_meta
    legacy._custom_backend_meta = meta._custom_backend_meta
    legacy._origins = meta._origins
    return legacy


def _detach(sample: SampleMeta) -> SampleMeta:
    """A sample knows its position, so two batches cannot share one."""
    return sample.select_fields(sample.fields)


def _cells_by_row(schema: Schema, ready: Sequence[bool]) -> list[dict[str, FieldMeta]]:
    statuses = [ProductionStatus.READY_FOR_CONSUME if row else ProductionStatus.NOT_PRODUCED for row in ready]
    rows: list[dict[str, FieldMeta]] = [{} for _ in ready]
    for name, field in schema.items():
        for row, shape, status in zip(rows, shapes_by_row(field, len(rows)), statuses, strict=True):
            row[name] = FieldMeta(name, field.get("dtype"), tuple(shape) if type(shape) is list else shape, status)
    return rows


def _describe(cells: Sequence[FieldMeta]) -> dict[str, Any]:
    shapes = [cell.shape for cell in cells]
    return describe_field(cells[0].dtype, shapes[0], shapes if shapes.count(shapes[0]) < len(shapes) else None)


def _join_values(values: list[Any]) -> Any:
    """What the parts hold under one key of `extra_info`, as one value."""
    import torch
    from tensordict import NonTensorData, NonTensorStack

    if all(isinstance(value, torch.Tensor) for value in values):
        try:
            return torch.cat(values) if any(value.dim() for value in values) else torch.stack(values)
        except RuntimeError as error:  # their shapes clash
            raise_if_machine_failure(error)
            return values
    if all(isinstance(value, (NonTensorData, NonTensorStack)) for value in values):
        return torch.stack(values)
    if all(isinstance(value, list) for value in values):
        return [item for value in values for item in value]
    return values[-1]
