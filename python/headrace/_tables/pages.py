"""A scan's page as columns of plain values."""

from collections.abc import Sequence
from typing import Any, TypeVar

from .. import _native
from .._codec.pickling import split_bundle
from .._errors import InvalidInputError
from .elements import name_only, read_elements
from .objects import read_object

T = TypeVar("T")

KEY, GROUP, TAG = LABELS = "_key", "_group", "_tag"
# Converting a page can take thirty times its bytes.
PAGE_BYTES, PAGE_ROWS = 2 << 20, 16_384

PlainColumns = dict[str, list[Any]]


def fill_gaps(values: Sequence[T], positions: Sequence[int], count: int) -> list[T | None]:
    filled: list[T | None] = [None] * count
    for position, value in zip(positions, values, strict=True):
        filled[position] = value
    return filled


def read_labels(page: _native.ScanPage) -> PlainColumns:
    return dict(zip(LABELS, page.labels(read_object), strict=True))


def read_columns(page: _native.ScanPage, fields: Sequence[str] | None) -> PlainColumns:
    """The labels, then `fields`, then any others that the page has. A missing cell is `None`."""
    columns: PlainColumns = {field: [None] * len(page) for field in fields or ()}
    for column, positions in zip(page.columns, page.positions, strict=True):
        columns[column.field] = fill_gaps([read_cell(*cell) for cell in column.cells()], positions, len(page))
    if taken := columns.keys() & LABELS:
        raise InvalidInputError(
            f"the column {min(taken)!r} is not for a field; name the fields, and leave that one out"
        )
    return read_labels(page) | columns


def read_cell(kind: int, dtype: str, shape: Sequence[int], memory: _native.Memory) -> Any:
    match kind:
        case _native.TENSOR | _native.ARRAY:
            return read_elements(dtype, shape, memory)
        case _native.TEXT:
            return str(memory, "utf-8", "backslashreplace")
        case _native.BYTES:
            return bytes(memory)
        case _native.PICKLE:
            return read_object(memory)
        case _native.BUNDLE:
            pickled, *buffers = split_bundle(memory)
            return read_object(pickled, buffers)
    return name_only("a value in a storage backend")
