"""Columns on their way out."""

from collections.abc import Iterable, Sequence
from typing import Any

from .. import _native
from .._errors import Error
from . import arrays, containers, pickling, tensors


def decode_columns(columns: Iterable[_native.Column], *, keep_layout: bool = True) -> dict[str, Any]:
    """Rebuild each column as the kind that it was put as, or else as the nearest kind that can hold its rows.

    Without `keep_layout`, all tensors are treated as if they had been put in a list, and arrays come back in one.
    """
    decoded = {}
    offsets = tensors.SharedOffsets()
    for column in columns:
        try:
            decoded[column.field] = _decode(column, keep_layout, offsets)
        except Error:
            raise
        except Exception as error:
            raise Error(f"cannot rebuild field {column.field!r}: {type(error).__name__}: {error}") from error
    return decoded


def _decode(column: _native.Column, keep_layout: bool, offsets: tensors.SharedOffsets) -> Any:
    block = column.block()
    if block is None:
        rows = column.values(_rebuild)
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
        return tensors.strided(column.values(_rebuild))
    if not shape or (layout == _native.DENSE and not varying):
        return tensors.rebuild(column.memory(), dtype, (len(column), *shape))
    axis = varying[0] if varying else column.ragged_axis if column.ragged_axis < len(shape) else 0
    return tensors.jagged(column.memory(), dtype, shape, axis, offsets.of(column, axis))


def _rebuild(kind: int, dtype: str, shape: Sequence[int], memory: _native.Memory) -> Any:
    if kind == _native.TENSOR:
        return tensors.rebuild(memory, dtype, shape)
    if kind == _native.ARRAY:
        return arrays.rebuild(memory, dtype, shape)
    return pickling.load_bundle(memory)
