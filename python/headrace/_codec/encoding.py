"""Columns on their way in."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _native
from .._device.failures import raise_if_machine_failure
from .._errors import Error, InvalidInputError
from . import arrays, containers, non_tensors, pickling, ragged, tensors

# Kind, dtype, element size, shape, and the buffers that hold the bytes.
Description = tuple[int, str, int, Sequence[int], list[Any]]


def encode_columns(columns: Any) -> _native.Columns:
    """Encode a dict of columns or a `TensorDict`."""
    encoded = _native.Columns()
    if columns is None:
        return encoded
    is_tensordict = type(columns) is not dict and containers.is_tensordict(columns)
    if type(columns) is not dict and not is_tensordict and not isinstance(columns, Mapping):
        raise InvalidInputError(f"the columns must be a dict or a TensorDict, not {type(columns).__name__}")
    for field, column in containers.entries(columns) if is_tensordict else columns.items():
        add_column(encoded, field, column)
    return encoded


def sample_values(columns: Any) -> list[Any]:
    """Each column, or for a list its first row: enough to tell which devices a put will read from."""
    if containers.is_tensordict(columns):
        columns = next(iter(getattr(columns, "tensordicts", ())), columns)
    elif not isinstance(columns, Mapping):
        return []
    return [column[0] if isinstance(column, list | tuple) and column else column for column in columns.values()]


def add_column(encoded: _native.Columns, field: str, column: Any) -> None:
    if not isinstance(field, str):
        raise InvalidInputError(f"a field name must be a string, not {type(field).__name__}")
    try:
        _add(encoded, field, column)
    except Exception as error:
        raise_if_machine_failure(error)
        cause = error.__cause__ if isinstance(error, Error) else error
        raise InvalidInputError(f"field {field[:1024]!r}: {error}") from cause


def _add(encoded: _native.Columns, field: str, column: Any) -> None:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch is not None and isinstance(column, torch.Tensor):
        if column.is_nested:
            return _add_nested(encoded, field, column)
        _check_room(encoded, column.shape)
        if tensors.has_plain_memory(column):
            encoded.add_dense(field, _native.TENSOR, *tensors.describe(column))
        else:
            _add_contained(encoded, field, *containers.split_tensor(column))
    elif isinstance(column, list | tuple):
        encoded.add_rows(field, _native.LIST, column, _describe)
    elif non_tensors.is_non_tensor(column):
        encoded.add_rows(field, _native.LIST, non_tensors.rows_of(column), _describe)
    elif containers.is_tensordict(column):
        _check_room(encoded, column.batch_size)
        _add_contained(encoded, field, *containers.split_tensordict(column))
    elif numpy is not None and type(column) in (numpy.ndarray, numpy.memmap):
        _check_room(encoded, column.shape)
        if arrays.has_plain_memory(column):
            encoded.add_dense(field, _native.ARRAY, *arrays.describe(column))
        else:
            _add_contained(encoded, field, *containers.split_array(column))
    else:
        kind = type(column).__name__
        raise InvalidInputError(f"a column must be a tensor, a NumPy array or a list of rows, not {kind}")


def _check_room(encoded: _native.Columns, shape: Sequence[int]) -> None:
    """Before the column is copied or split."""
    encoded.check_room(shape[0] if shape else 0)


def _add_nested(encoded: _native.Columns, field: str, column: Any) -> None:
    if not ragged.is_jagged(column):
        return encoded.add_rows(field, _native.STRIDED, column.unbind(), _describe)
    cut = ragged.find_cut(column)
    if cut.axis == cut.ragged_axis == 0 and cut.lengths is None:
        encoded.add_jagged(field, *tensors.describe_packed(column, cut.offsets))
    else:
        encoded.add_rows(field, _native.JAGGED, tensors.cut_rows(column, cut), _describe, cut.ragged_axis)


def _add_contained(encoded: _native.Columns, field: str, container: str, rows: Sequence[Any]) -> None:
    def describe(row: Any) -> Description:
        kind, buffers = pickling.dump(row)
        return kind, container, 0, (), buffers

    encoded.add_rows(field, _native.DENSE, rows, describe)


def _describe(value: Any) -> Description:
    if tensors.is_plain(value):
        dtype, element_bytes, shape, memory = tensors.describe(value)
        return _native.TENSOR, dtype, element_bytes, shape, [memory]
    if arrays.is_plain(value):
        dtype, element_bytes, shape, memory = arrays.describe(value)
        return _native.ARRAY, dtype, element_bytes, shape, [memory]
    kind, buffers = pickling.dump(value)
    return kind, "", 0, (), buffers
