"""Columns on their way out."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .. import _native
from .._device.failures import raise_if_machine_failure
from .._errors import Error
from . import arrays, containers, pickling, tensors


def decode_columns(
    columns: Iterable[_native.Column],
    *,
    keep_layout: bool = True,
    landed: Mapping[str, Any] | None = None,
    offsets: tensors.SharedOffsets | None = None,
) -> dict[str, Any]:
    """Rebuild each column as the kind that it was put as, or else as the nearest kind that can hold its rows.

    Without `keep_layout`, all tensors are treated as if they had been put in a list, and arrays come back in one.
    `landed` has the bytes of the fields that are on a device, and `offsets` then has their offsets.
    """
    decoded = {}
    offsets = offsets or tensors.SharedOffsets()
    for column in columns:
        try:
            decoded[column.field] = _decode(column, keep_layout, offsets, landed.get(column.field) if landed else None)
        except Error:
            raise
        except Exception as error:
            raise_if_machine_failure(error)
            raise Error(f"cannot rebuild field {column.field!r}: {type(error).__name__}: {error}") from error
    return decoded


def jagged_axis(column: _native.Column) -> int | None:
    """The ragged axis of a column that comes back as a jagged tensor."""
    block = column.block()
    if block is None or block[0] != _native.TENSOR:
        return None
    _, _, layout, shape, varying = block
    return _jagged_axis(column, layout, shape, varying)


def _jagged_axis(column: _native.Column, layout: int, shape: Sequence[int], varying: Sequence[int]) -> int | None:
    if layout == _native.STRIDED or len(varying) > 1 or not shape or (layout == _native.DENSE and not varying):
        return None
    return varying[0] if varying else column.ragged_axis if column.ragged_axis < len(shape) else 0


def _decode(column: _native.Column, keep_layout: bool, offsets: tensors.SharedOffsets, landed: Any) -> Any:
    block = column.block()
    if block is None:
        rows = _rows(column, landed)
        described = column.containers()
        return containers.join(described, rows) if described else rows

    kind, dtype, layout, shape, varying = block
    if not keep_layout:
        layout = _native.LIST
    if kind == _native.ARRAY:
        if layout == _native.DENSE and not varying:
            return arrays.rebuild(column.memory(), dtype, (len(column), *shape))
        return column.values(_rebuild)

    if layout == _native.STRIDED or len(varying) > 1:
        return tensors.strided(_rows(column, landed))
    memory = column.memory() if landed is None else landed
    axis = _jagged_axis(column, layout, shape, varying)
    if axis is None:
        return tensors.rebuild(memory, dtype, (len(column), *shape))
    return tensors.jagged(memory, dtype, shape, axis, offsets.of(column, axis))


def _rows(column: _native.Column, landed: Any) -> list[Any]:
    if landed is None:
        return column.values(_rebuild)
    dtype, shapes = column.shapes()
    sizes = [math.prod(shape) for shape in shapes]
    rows = tensors.rebuild(landed, dtype, (sum(sizes),)).split(sizes)
    return [row.view(shape) for row, shape in zip(rows, shapes, strict=True)]


def _rebuild(kind: int, dtype: str, shape: Sequence[int], memory: _native.Memory) -> Any:
    if kind == _native.TENSOR:
        return tensors.rebuild(memory, dtype, shape)
    if kind == _native.ARRAY:
        return arrays.rebuild(memory, dtype, shape)
    return pickling.load_bundle(memory)
