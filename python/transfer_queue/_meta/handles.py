"""Between `BatchMeta` and the rows that it names."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from headrace import _native

from .batch import BatchMeta
from .rows import pick
from .schema import Schema, describe_field


def issue(partition: str, described: Any, declared_fields: Iterable[str] = ()) -> BatchMeta:
    """A handle on what the controller has described. A declared field is in it even if it has never been written."""
    import numpy

    rows, _, tags, is_ready, fields = described
    if not rows:
        return BatchMeta.empty()
    schema = {name: {**describe_field(None, None), "is_non_tensor": False} for name in declared_fields}
    for name, dtype, shape, row_shapes, _ in fields:
        if dtype is None:
            schema[name] = describe_field(None, None)
        else:
            import torch

            schema[name] = describe_field(getattr(torch, dtype), None if row_shapes else shape or [1], row_shapes)
    status = numpy.frombuffer(is_ready, numpy.int8)
    return BatchMeta._issue(rows.ids, [partition] * len(rows), schema, status, tags, rows.origins())


def of_new_rows(partition: str, rows: _native.Rows, tags: list[dict[str, Any]], schema: Schema) -> BatchMeta:
    """A handle on the rows that a put has appended."""
    import numpy

    status = numpy.ones(len(rows), numpy.int8)
    return BatchMeta._issue(rows.ids, [partition] * len(rows), schema, status, tags, rows.origins())


class Part(NamedTuple):
    """The rows of a handle that are in one partition."""

    partition: str
    positions: Sequence[int]
    rows: _native.Rows


def split(meta: BatchMeta, *, without_repeats: bool = False) -> list[Part]:
    """Of a row that is repeated, `without_repeats` keeps the last."""
    ids, partitions, origins = meta.global_indexes, meta.partition_ids, meta._origins
    if len(ids) != len(partitions):
        raise ValueError(f"the metadata has {len(ids)} global_indexes and {len(partitions)} partition_ids")
    if len(set(partitions)) == 1 and not (without_repeats and len(set(ids)) < len(ids)):
        return [Part(partitions[0], range(len(ids)), _native.Rows.by_id(ids, origins))]

    by_partition: dict[str, dict[int, int]] = {}
    for position, partition in enumerate(partitions):
        by_partition.setdefault(partition, {})[ids[position] if without_repeats else position] = position
    origins = origins if len(origins) == len(ids) else [None] * len(ids)
    parts = []
    for partition, kept in by_partition.items():
        positions = list(kept.values())
        parts.append(Part(partition, positions, _native.Rows.by_id(pick(ids, positions), pick(origins, positions))))
    return parts


def note_sent(meta: BatchMeta, part: Part, tags: _native.Tags) -> None:
    """Makes the tags that were sent the baseline for the handle's next put."""
    origins: list[bytes | None] = list(meta._origins) if len(meta._origins) == len(meta) else [None] * len(meta)
    for position, origin in zip(part.positions, part.rows.origins(tags), strict=True):
        origins[position] = origin
    meta._origins = origins
