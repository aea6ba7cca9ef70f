"""Columns on their way out. The extension copies their bytes; their description says what to build of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NoReturn

from .. import _native
from .._device import raise_if_machine_failure
from .._errors import Error
from .._running import Steps
from . import arrays, tensors
from .joining import join_rows
from .pickling import load_bundle

# What a column comes back as; and of a block, the dtype, a row's shape and the ragged axis.
Description = tuple[Literal["rows", "array", "tensor", "jagged", "strided"], str, Sequence[int], int]


class Decoder:
    """Rebuilds each column of one read as the kind that it was put as, or else as the nearest that can hold its rows.

    Without `keep_layout`, all tensors are treated as if they had been put in a list, and arrays come back in one.
    With `jagged`, that holds only for tensors.
    """

    __slots__ = ("_built_ahead", "_failure", "_jagged", "_keep_layout", "_offsets")

    def __init__(
        self, *, keep_layout: bool = True, jagged: bool = False, offsets: tensors.SharedOffsets | None = None
    ) -> None:
        self._keep_layout = keep_layout
        self._jagged = jagged
        self._offsets = offsets or tensors.SharedOffsets()
        self._built_ahead: dict[str, Any] = {}
        self._failure: tuple[str, Exception] | None = None

    def follow(self, call: _native.Call) -> Steps[Any]:
        """The result of a get or take that `previews`. Jagged tensors are built while their bytes arrive."""
        answer = yield call
        if type(answer) is not _native.Preview:
            return answer
        try:
            for column, memory in answer.columns:
                self._build_ahead(column, memory)
            return (yield answer.rest)
        except BaseException:
            # The traceback would otherwise keep the read going.
            answer.rest.cancel()
            raise

    def decode(self, columns: Sequence[_native.Column], landed: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """`landed` has the bytes of the fields that are on a device. The `offsets` must then be there too."""
        if self._failure is not None:
            _refuse(*self._failure)
        decoded, built_ahead, self._built_ahead = {}, self._built_ahead, {}
        for column in columns:
            field = column.field
            if column.is_as_previewed and field in built_ahead:
                decoded[field] = built_ahead[field]
                continue
            try:
                description = describe_stored(column, self._keep_layout, self._jagged)
                decoded[field] = _build(column, description, landed.get(field) if landed else None, self._offsets)
            except Exception as error:
                _refuse(field, error)
        return decoded

    def _build_ahead(self, column: _native.Column, memory: _native.Memory) -> None:
        kind, dtype, shape, axis = describe_stored(column, self._keep_layout, self._jagged)
        if kind == "jagged" and not tensors.needs_interleaving(shape, axis):
            try:
                offsets = self._offsets.of(column, axis)
                self._built_ahead[column.field] = tensors.jagged(memory, dtype, shape, axis, offsets)
            except Exception as error:
                # Only once a take has its rows can that count as their failed attempt.
                self._failure = self._failure or (column.field, error)


def _refuse(field: str, error: Exception) -> NoReturn:
    if isinstance(error, Error):
        raise error
    raise_if_machine_failure(error)
    raise Error(f"cannot rebuild field {field!r}: {type(error).__name__}: {error}") from error


def decode_rows(column: _native.Column) -> list[Any]:
    """A value for each row, whatever they were put in."""
    return _rows(column, None)


def describe_stored(column: _native.Column, keep_layout: bool = True, jagged: bool = False) -> Description:
    block = column.block()
    if block is None:
        return "rows", "", (), 0
    kind, dtype, layout, shape, varying = block
    keep_layout = keep_layout and not (jagged and kind == _native.TENSOR)
    is_dense = keep_layout and layout == _native.DENSE and not varying
    if kind == _native.ARRAY:
        return "array" if is_dense else "rows", dtype, shape, 0
    if (keep_layout and layout == _native.STRIDED) or len(varying) > 1:
        return "strided", dtype, shape, 0
    if is_dense or not shape:
        return "tensor", dtype, shape, 0
    axis = varying[0] if varying else column.ragged_axis
    return "jagged", dtype, shape, axis if axis < len(shape) else 0


def _build(column: _native.Column, description: Description, on_device: Any, offsets: tensors.SharedOffsets) -> Any:
    kind, dtype, shape, axis = description
    if kind == "rows":
        rows, containers = _rows(column, on_device), column.containers()
        return join_rows(containers, rows) if containers else rows
    if kind == "strided":
        return tensors.strided(_rows(column, on_device)) if len(column) else tensors.no_strided_rows(dtype, on_device)
    memory = column.memory() if on_device is None else on_device
    if kind == "jagged":
        return tensors.jagged(memory, dtype, shape, axis, offsets.of(column, axis))
    return (tensors.rebuild if kind == "tensor" else arrays.rebuild)(memory, dtype, (len(column), *shape))


def _rows(column: _native.Column, on_device: Any) -> list[Any]:
    if on_device is None:
        return column.values(_build_row)
    dtype, shapes = column.shapes()
    sizes = [math.prod(shape) for shape in shapes]
    rows = tensors.rebuild(on_device, dtype, (sum(sizes),)).split(sizes)
    return [row.view(shape) for row, shape in zip(rows, shapes, strict=True)]


def _build_row(kind: int, dtype: str, shape: Sequence[int], memory: _native.Memory) -> Any:
    if kind == _native.TENSOR:
        return tensors.rebuild(memory, dtype, shape)
    if kind == _native.ARRAY:
        return arrays.rebuild(memory, dtype, shape)
    return load_bundle(memory)
