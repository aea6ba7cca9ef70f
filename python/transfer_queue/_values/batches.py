"""What a `TensorDict` is stored as, and what it comes back as."""

import sys
from collections.abc import Sequence
from typing import Any

from headrace import _codec, _native
from headrace._codec import Decoder
from headrace._device import raise_if_machine_failure
from headrace._running import Steps

from .._meta.rows import pick


def columns_of(data: Any) -> dict[str, Any]:
    """A `TensorDict`'s columns. One `NonTensorData` that holds a value for each row is split."""
    non_tensor_data, columns = sys.modules["tensordict"].NonTensorData, dict(_codec.entries(data))
    for field, column in columns.items():
        if type(column) is non_tensor_data and _has_rows(column.data, data.batch_size[0]):
            columns[field] = list(column.data)
    return columns


def _has_rows(payload: Any, count: int) -> bool:
    is_array = isinstance(payload, sys.modules["numpy"].ndarray) and payload.ndim > 0
    return (is_array or isinstance(payload, list)) and len(payload) == count


def row_value(field: str, value: Any) -> Any:
    """What is stored for a value that was given with no batch dimension."""
    if is_nested(value):
        raise ValueError(f"field {field!r} is a nested tensor; put it in a TensorDict of batch size 1")
    return value.tolist() if _codec.is_non_tensor(value) else value


def is_nested(value: Any) -> bool:
    return getattr(value, "is_nested", False) is True


def read_batch(get: _native.Call) -> Steps[tuple[Any, list[str], bool]]:
    """What the get gives, with a `TensorDict` for its columns."""
    decoder = Decoder(keep_layout=False)
    columns, left_out, share_a_field = yield from decoder.follow(get)
    return batch_of(decoder.decode(columns), len(columns[0]) if columns else 0), left_out, share_a_field


def batch_of(columns: dict[str, Any], size: int) -> Any:
    """A `TensorDict` of columns that are known to have `size` rows. Lists are packed as tightly as they can be."""
    import torch
    from tensordict import TensorDict

    for field, column in columns.items():
        if not isinstance(column, torch.Tensor) and not _codec.is_tensordict(column):
            columns[field] = _pack(field, list(column))
    # The checked constructor asks each nested tensor for its shape, which costs more than the rest of a get.
    return TensorDict._new_unsafe(columns, batch_size=torch.Size([size]))


def _pack(field: str, rows: list[Any]) -> Any:
    import torch

    packed = rows
    if all(isinstance(row, torch.Tensor) and not row.is_nested and row.dim() == rows[0].dim() for row in rows):
        packed = _codec.pack_tensors(_cast_alike(field, rows))
    return _codec.stack_non_tensors(rows) if isinstance(packed, list) else packed


def _cast_alike(field: str, rows: list[Any]) -> list[Any]:
    """Scalars are promoted, and other rows take the first row's dtype; but no value may change."""
    import torch

    dtypes = list(dict.fromkeys(row.dtype for row in rows))
    if len(dtypes) == 1:
        return rows
    names = ", ".join(map(str, dtypes))
    refusal = ValueError(f"the rows of field {field!r} have dtypes {names}, and a cast would change their values")
    try:
        common = dtypes[0] if rows[0].dim() else torch.stack(rows).dtype
        cast = [row.to(common) for row in rows]
    except RuntimeError as error:
        raise_if_machine_failure(error)
        raise refusal from error
    for before, after in zip(rows, cast, strict=True):
        # Python compares integers and floats exactly, which torch does not.
        pairs = () if after is before else zip(before.flatten().tolist(), after.flatten().tolist(), strict=True)
        if any(old != new and (old == old or new == new) for old, new in pairs):
            raise refusal
    return cast


def rows_of(column: Any) -> Sequence[Any]:
    if _codec.is_non_tensor(column):
        return _codec.non_tensor_rows(column)
    if is_nested(column):
        return _codec.nested_rows(column)
    return [column[row] for row in range(len(column))]


def pick_rows(data: Any, positions: Sequence[int]) -> dict[str, list[Any]]:
    return {field: pick(rows_of(column), positions) for field, column in columns_of(data).items()}
