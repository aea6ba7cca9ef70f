"""Columns that are neither plain memory nor lists: sparse tensors, object arrays and nested `TensorDict`s.

Their rows are pickled one by one, beside a description of the container, from which it is put together again.
"""

import json
import sys
from collections.abc import Sequence
from typing import Any

from . import arrays, tensors

_SPARSE_LAYOUTS = ("sparse_coo", "sparse_csr", "sparse_csc")
# Stands for the ragged axis of a strided nested tensor, which has none.
_STRIDED = -1


def is_tensordict(value: object) -> bool:
    tensordict = sys.modules.get("tensordict")
    return tensordict is not None and isinstance(value, tensordict.TensorDictBase)


def is_non_tensor(value: object) -> bool:
    tensordict = sys.modules.get("tensordict")
    return tensordict is not None and isinstance(value, (tensordict.NonTensorStack, tensordict.NonTensorData))


def non_tensor_rows(column: Any) -> list[Any]:
    """Of a `NonTensorStack`, or of a `NonTensorData`, whose one value stands for every row."""
    tensordict = sys.modules["tensordict"]
    if type(column) is tensordict.NonTensorStack and column.stack_dim == 0 and not column.tensordicts[0].batch_size:
        # Much faster than `tolist`.
        return [row._non_tensordict["data"] for row in column.tensordicts]
    if not column.batch_size:
        raise ValueError("it has no dimensions, so it has no rows")
    return column.tolist()  # type: ignore[no-any-return]


def stack_non_tensors(rows: Sequence[Any]) -> Any:
    from tensordict import NonTensorData, NonTensorStack

    return NonTensorStack(*[NonTensorData(row) for row in rows])


def _row_count(shape: Sequence[int]) -> int:
    if not shape:
        raise ValueError("it has no dimensions, so it has no rows")
    return shape[0]


def split_tensor(column: Any) -> tuple[str, Sequence[Any]]:
    layout = str(column.layout).removeprefix("torch.")
    if layout not in _SPARSE_LAYOUTS:
        raise ValueError("only a dense, nested, COO, CSR or CSC tensor can be a column; put a list of rows instead")
    coordinates = column.detach().cpu().to_sparse_coo().coalesce()
    rows = [coordinates[row] for row in range(_row_count(column.shape))]
    return json.dumps(["sparse", [layout, coordinates.sparse_dim()]]), rows


def split_array(column: Any) -> tuple[str, Sequence[Any]]:
    rows = [column[row] for row in range(_row_count(column.shape))]
    return json.dumps(["array", [arrays.name_dtype(column.dtype), column.shape[1:]]]), rows


def split_tensordict(column: Any) -> tuple[str, Sequence[Any]]:
    axes: dict[str, int] = {}
    rows = _tensordict_rows(column, [], axes)
    return json.dumps(["tensordict", axes]), rows


def _tensordict_rows(batch: Any, path: list[str], axes: dict[str, int]) -> list[Any]:
    """Also notes the ragged axis of each nested tensor under its path."""
    from tensordict import NonTensorData, TensorDict

    row_size = batch.batch_size[1:]
    rows = [TensorDict({}, batch_size=row_size) for _ in range(_row_count(batch.batch_size))]
    for name, column in batch.items():
        if is_non_tensor(column):
            values = column.unbind(0) if row_size else [NonTensorData(value) for value in non_tensor_rows(column)]
        elif is_tensordict(column):
            values = _tensordict_rows(column, [*path, name], axes)
        elif getattr(column, "is_nested", False):
            axis = tensors.ragged_axis(column)
            axes[json.dumps([*path, name])] = _STRIDED if axis is None else axis
            values = tensors.nested_rows(column)
        else:
            values = [column[row] for row in range(len(rows))]
        for row, value in zip(rows, values, strict=True):
            row.set(name, value)
    return rows


def join(descriptions: Sequence[str], rows: list[Any]) -> Any:
    """The container of the rows. Rows from containers that do not match stay a list."""
    described = [json.loads(description) for description in descriptions]
    kind, detail = described[0]
    if all(other == "tensordict" for other, _ in described):
        return _join_tensordicts(rows, [], {path: axis for _, axes in described for path, axis in axes.items()})
    if any(other != described[0] for other in described):
        return rows
    return _join_sparse(rows, *detail) if kind == "sparse" else _join_array(rows, *detail)


def _join_sparse(rows: list[Any], layout: str, sparse_dimensions: int) -> Any:
    import torch

    if any((row.shape, row.dtype) != (rows[0].shape, rows[0].dtype) for row in rows):
        return rows
    stacked = torch.stack(rows)
    coordinates = stacked.coalesce() if stacked.is_sparse else stacked.to_sparse(sparse_dimensions)
    if layout == "sparse_coo":
        return coordinates
    # Torch cannot go straight to a compressed layout that has batch dimensions.
    return (coordinates if sparse_dimensions == 2 else coordinates.to_dense()).to_sparse(layout=getattr(torch, layout))


def _join_array(rows: list[Any], dtype: str, row_shape: list[int]) -> Any:
    import numpy

    joined = numpy.empty((len(rows), *row_shape), arrays.parse_dtype(dtype))
    for index, row in enumerate(rows):
        joined[index] = row
    return joined


def _join_tensordicts(rows: list[Any], path: list[str], axes: dict[str, int]) -> Any:
    import torch
    from tensordict import NonTensorStack, TensorDict

    first, names = rows[0], set(rows[0].keys())
    if any(row.batch_size != first.batch_size or set(row.keys()) != names for row in rows):
        return rows
    columns = {}
    for name, _ in first.items():
        values, axis = [row.get(name) for row in rows], axes.get(json.dumps([*path, name]))
        column: Any = values
        if all(map(is_non_tensor, values)):
            column = NonTensorStack(*values)
        elif all(is_tensordict(value) and not is_non_tensor(value) for value in values):
            column = _join_tensordicts(values, [*path, name], axes)
        elif all(isinstance(value, torch.Tensor) for value in values):
            column = tensors.pack(values, prefer_dense=axis is None, axis=max(axis or 0, 0))
            if axis == _STRIDED and column is not values:
                column = tensors.strided(values)
        if isinstance(column, list):
            return rows
        columns[name] = column
    return TensorDict(columns, batch_size=(len(rows), *first.batch_size))
