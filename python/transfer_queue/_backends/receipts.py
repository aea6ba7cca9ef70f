"""What the controller keeps of a cell in a backend: its dtype, its shape, and a receipt with the backend's entries."""

import base64
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from headrace import _codec
from headrace._codec import dumps

from .._meta.batch import BatchMeta
from .._meta.schema import describe_field, shapes_by_row

# In a field's schema, for the manager that reads it.
RAGGED_AXIS = "ragged_axis"
ROW_DTYPES = "per_sample_dtypes"
# For each row of objects, whether it is known not to be `None`, which is how a client may answer for a lost value.
ROWS_NOT_NONE = "per_sample_is_not_none"
# Starts such a row's receipt. It is no character of Base64.
_NOT_NONE = "!"

# The dtype's name, if it is a tensor; the shape; and the receipt.
Cell = tuple[str | None, Sequence[int], str]
# The field, whether it is nested, its ragged axis, and its cells.
Column = tuple[str, bool, int | None, list[Cell]]
# The row, the field, the cell, and whether it was cleared rather than overwritten.
Voided = tuple[int, str, Cell, bool]


class Update(NamedTuple):
    """What a manager has stored, as it passes that to `notify_data_update`."""

    indexes: list[int]
    schema: Mapping[str, Mapping[str, Any]]
    entries: Mapping[int, Mapping[str, Any]]

    def cells(self) -> Iterator[tuple[int, str, Cell]]:
        for field, described in self.schema.items():
            shapes = shapes_by_row(described, len(self.indexes))
            if len(shapes) != len(self.indexes):
                raise ValueError(f"field {field!r} has {len(shapes)} per_sample_shapes for {len(self.indexes)} rows")
            dtype = described.get("dtype") and str(described["dtype"]).removeprefix("torch.")
            are_not_none = described.get(ROWS_NOT_NONE) or [False] * len(shapes)
            for index, shape, is_not_none in zip(self.indexes, shapes, are_not_none, strict=True):
                # Entries that name no field belong to the row, so each of its cells carries them.
                entries = self.entries.get(index, {}).items()
                own = {name: entry for name, entry in entries if name == field or name not in self.schema}
                receipt = base64.b64encode(dumps(own)).decode() if own else ""
                yield index, field, (dtype, tuple(shape or ()), _NOT_NONE + receipt if is_not_none else receipt)


# Set during a client's put, which publishes the updates itself, in one step with its keys and tags.
pending_updates: ContextVar[list[Update] | None] = ContextVar("pending_updates", default=None)


def columns_of(updates: Sequence[Update], indexes: list[int], axes: Mapping[str, int | None]) -> list[Column]:
    """A manager may report a put's rows and fields in several parts, in any order."""
    cells: dict[str, dict[int, Cell]] = {}
    for update in updates:
        for index, field, cell in update.cells():
            cells.setdefault(field, {})[index] = cell
    nested = {field for update in updates for field, described in update.schema.items() if described.get("is_nested")}
    for field, by_index in cells.items():
        if by_index.keys() != set(indexes):
            raise ValueError(f"the storage manager reported field {field!r} for other rows than those of the put")
    return [(field, field in nested, axes.get(field), [cells[field][index] for index in indexes]) for field in cells]


def entries_of(cell: Cell) -> dict[str, Any]:
    receipt = cell[2].removeprefix(_NOT_NONE)
    return _codec.loads(base64.b64decode(receipt)) if receipt else {}


def add_entries(meta: BatchMeta, cells: Sequence[Cell | None]) -> None:
    """Adds one field's entries to the handle."""
    for entries, cell in zip(meta._custom_backend_meta, cells, strict=True):
        if cell is not None:
            entries.update(entries_of(cell))


def describe(cells: Sequence[Cell], ragged_axis: int = 0) -> dict[str, Any]:
    """The schema of just these cells, since a key-value client may size its buffers by it."""
    import torch

    dtypes = [getattr(torch, dtype) if dtype else None for dtype, _, _ in cells]
    shapes = [torch.Size(shape) if dtype else None for dtype, shape, _ in cells]
    field = describe_field(dtypes[0], shapes[0], shapes if len(set(shapes)) > 1 else None)
    are_not_none = [receipt.startswith(_NOT_NONE) for *_, receipt in cells]
    return {**field, RAGGED_AXIS: ragged_axis, ROW_DTYPES: dtypes, ROWS_NOT_NONE: are_not_none}


def handles_on(partition: str, cells: Sequence[tuple[int, str, Cell]]) -> Iterator[BatchMeta]:
    """As few as can name each of the cells once. A row may have had several cells in one field."""
    # By row, and by how many cells that row has had in the field before.
    layers: dict[tuple[int, int], dict[str, Cell]] = {}
    earlier: Counter[tuple[int, str]] = Counter()
    for index, field, cell in cells:
        layers.setdefault((index, earlier[index, field]), {})[field] = cell
        earlier[index, field] += 1
    alike: dict[frozenset[str], list[tuple[int, dict[str, Cell]]]] = {}
    for (index, _), row in sorted(layers.items()):
        alike.setdefault(frozenset(row), []).append((index, row))
    for fields, rows in alike.items():
        meta = BatchMeta([index for index, _ in rows], [partition] * len(rows))
        for field in sorted(fields):
            column = [row[field] for _, row in rows]
            meta.field_schema[field] = describe(column)
            add_entries(meta, column)
        yield meta
