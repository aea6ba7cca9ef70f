"""Columns on their way in: each is classified, described and copied."""

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _native
from .._device import raise_if_machine_failure
from .._errors import Error, InvalidInputError
from .classifying import Kind, classify, is_plain_array, is_plain_tensor, is_tensordict
from .copying import array_elements, check_storage, name_torch_dtype, tensor_elements
from .describing import Rows, describe, entries, flat_stack_rows
from .pickling import dump_cell

# Kind, dtype, element size, shape, and the buffers that hold the bytes.
Cell = tuple[int, str, int, Sequence[int], list[Any]]

# The limit on rows is checked before one of these is split or copied, which takes time and memory for each row.
_KINDS_WITH_SHAPE = {"tensor", "other_tensor", "array", "other_array", "tensordict"}


def encode_columns(columns: Any) -> _native.Columns:
    """Encode a dict of columns or a `TensorDict`."""
    torch = sys.modules.get("torch")
    encoded = _native.Columns(None if torch is None else (torch.Tensor, name_torch_dtype))
    if columns is None:
        return encoded
    is_batch = type(columns) is not dict and is_tensordict(columns)
    if type(columns) is not dict and not is_batch and not isinstance(columns, Mapping):
        raise InvalidInputError(f"the columns must be a dict or a TensorDict, not {type(columns).__name__}")
    for field, column in entries(columns) if is_batch else columns.items():
        _add_column(encoded, field, column)
    return encoded


def sample_values(columns: Any) -> list[Any]:
    """Each column, or for a list its first row: enough to tell which devices a put will read from."""
    if is_tensordict(columns):
        columns = next(iter(getattr(columns, "tensordicts", ())), columns)
    elif not isinstance(columns, Mapping):
        return []
    return [column[0] if isinstance(column, list | tuple) and column else column for column in columns.values()]


def _add_column(encoded: _native.Columns, field: str, column: Any) -> None:
    if not isinstance(field, str):
        raise InvalidInputError(f"a field name must be a string, not {type(field).__name__}")
    try:
        if encoded.add_if_usual(field, column):
            return None
        # A single row's put spends more on classifying these than on storing them.
        if (values := flat_stack_rows(column)) is not None:
            return encoded.add_rows(field, _native.LIST, values, _copy_row)
        kind = classify(column)
        if kind in _KINDS_WITH_SHAPE and (shape := column.shape):
            encoded.check_room(shape[0])
        if kind in ("tensor", "array") and _repeats_one_row(kind, column):
            return _add_repeated(encoded, field, kind, column)
        if kind == "tensor":
            return encoded.add_dense(field, _native.TENSOR, *tensor_elements(column))
        described = describe(kind, column)
        if isinstance(described, Rows):
            copy_row = functools.partial(_pickle_row, described.container) if described.container else _copy_row
            encoded.add_rows(field, described.layout, described.values, copy_row, described.ragged_axis)
        elif described.offsets is not None:
            dtype, element_bytes, shape, memory = tensor_elements(described.elements)
            encoded.add_jagged(field, dtype, element_bytes, shape, described.offsets, memory)
        else:
            encoded.add_dense(field, _native.ARRAY, *array_elements(described.elements))
    except Exception as error:
        raise_if_machine_failure(error)
        cause = error.__cause__ if isinstance(error, Error) else error
        raise InvalidInputError(f"field {field[:1024]!r}: {error}") from cause


def _repeats_one_row(kind: Kind, column: Any) -> bool:
    """As after `expand` or `broadcast_to`, and the row is worth sharing."""
    strides = column.stride() if kind == "tensor" else column.strides
    return strides[:1] == (0,) and len(column) > 1 and column.nbytes >= len(column) * _native.SHARED_BYTES_MIN


def _add_repeated(encoded: _native.Columns, field: str, kind: Kind, column: Any) -> None:
    code, elements = (_native.TENSOR, tensor_elements) if kind == "tensor" else (_native.ARRAY, array_elements)
    if kind == "tensor":
        check_storage(column)
    dtype, element_bytes, shape, memory = elements(column[:1])
    encoded.add_rows(
        field, _native.DENSE, [None] * len(column), lambda _: (code, dtype, element_bytes, shape[1:], [memory])
    )


def _copy_row(value: Any) -> Cell:
    if is_plain_tensor(value):
        dtype, element_bytes, shape, memory = tensor_elements(value)
        return _native.TENSOR, dtype, element_bytes, shape, [memory]
    if is_plain_array(value):
        dtype, element_bytes, shape, memory = array_elements(value)
        return _native.ARRAY, dtype, element_bytes, shape, [memory]
    return _pickle_row("", value)


def _pickle_row(container: str, value: Any) -> Cell:
    kind, buffers = dump_cell(value)
    return kind, container, 0, (), buffers
