"""Columns that are neither plain memory nor lists: sparse tensors, object arrays and nested `TensorDict`s.

Their rows are pickled one by one, beside a description of the container, from which it is put together again.
"""

import json
import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from .._device.failures import raise_if_machine_failure
from .._errors import InvalidInputError
from . import arrays, non_tensors, tensors
from .non_tensors import is_non_tensor

_SPARSE_LAYOUTS = ("sparse_coo", "sparse_csr", "sparse_csc")
# Stands for the ragged axis of a strided nested tensor, which has none.
_STRIDED = -1

# What the rows of a `TensorDict` do not show: ragged axes, sparse layouts and the names of dimensions.
Notes = dict[str, Any]


def is_tensordict(value: object) -> bool:
    tensordict = sys.modules.get("tensordict")
    return tensordict is not None and isinstance(value, tensordict.TensorDictBase)


def _is_lazy_stack(batch: Any) -> bool:
    return isinstance(batch, sys.modules["tensordict"].LazyStackedTensorDict)


def entries(batch: Any) -> Iterable[tuple[str, Any]]:
    """A `TensorDict`'s `items`, which for a lazy stack would leave out those that only some of its parts have."""
    if not _is_lazy_stack(batch):
        return batch.items()  # type: ignore[no-any-return]
    stacked = {}
    for name in {name: None for part in batch.tensordicts for name, _ in part.items()}:
        try:
            stacked[name] = batch.get(name, None)
        except RuntimeError as error:
            # tensordict wraps torch's error.
            raise_if_machine_failure(error.__cause__ or error.__context__ or error)
            raise InvalidInputError(f"entry {name!r} of a lazy stack cannot be stacked: {error}") from error
        if stacked[name] is None:
            raise InvalidInputError(f"only some parts of a lazy stack have entry {name!r}")
    return stacked.items()


def relabel_jagged(batch: Any) -> Any:
    """The `TensorDict` after `tensors.relabel` of its jagged entries. It is the same one if none has changed."""
    if _is_lazy_stack(batch):
        parts = [relabel_jagged(part) for part in batch.tensordicts]
        is_same = all(map(operator.is_, parts, batch.tensordicts))
        return batch if is_same else type(batch)(*parts, stack_dim=batch.stack_dim)
    changed = {}
    for name, entry in batch.items():
        try:
            if tensors.is_jagged(entry):
                relabelled = tensors.relabel(entry)
            else:
                relabelled = relabel_jagged(entry) if is_tensordict(entry) and not is_non_tensor(entry) else entry
        except ValueError as error:
            raise InvalidInputError(f"field {name!r}: {error}") from None
        if relabelled is not entry:
            changed[name] = relabelled
    if changed:
        batch = batch.copy()
        for name, entry in changed.items():
            batch.set(name, entry)
    return batch


def _row_count(shape: Sequence[int]) -> int:
    if not shape:
        raise ValueError("it has no dimensions, so it has no rows")
    return shape[0]


def _layout_name(tensor: Any) -> str:
    return str(tensor.layout).removeprefix("torch.")


def split_tensor(column: Any) -> tuple[str, Sequence[Any]]:
    layout = _layout_name(column)
    if column.is_meta:
        raise ValueError("a tensor on the meta device has no elements")
    if layout not in _SPARSE_LAYOUTS:
        kind = "quantized" if column.is_quantized else layout
        raise ValueError(f"a {kind} tensor cannot be a column; put a list of rows instead")
    coordinates = column.detach().cpu().to_sparse_coo().coalesce()
    return json.dumps(["sparse", [layout, coordinates.sparse_dim()]]), _sparse_rows(coordinates)


def _sparse_rows(coalesced: Any) -> Sequence[Any]:
    """In one pass, where indexing would scan all elements for each row."""
    import torch

    count = _row_count(coalesced.shape)
    if coalesced.sparse_dim() < 2:
        return coalesced.to_dense().unbind()  # type: ignore[no-any-return]
    indices, values = coalesced.indices(), coalesced.values()
    sizes = torch.bincount(indices[0], minlength=count).tolist()
    parts = zip(indices[1:].split(sizes, dim=1), values.split(sizes), strict=True) if count else ()
    return [
        torch.sparse_coo_tensor(*part, coalesced.shape[1:], is_coalesced=True, check_invariants=False) for part in parts
    ]


def split_array(column: Any) -> tuple[str, Sequence[Any]]:
    rows = column[: _row_count(column.shape)]
    return json.dumps(["array", [arrays.name_dtype(column.dtype), column.shape[1:]]]), rows


def split_tensordict(column: Any) -> tuple[str, Sequence[Any]]:
    notes: Notes = {}
    rows = _tensordict_rows(column, [], notes)
    return json.dumps(["tensordict", notes]), rows


def _note(what: str, path: list[str]) -> str:
    return json.dumps([what, *path])


def _tensordict_rows(batch: Any, path: list[str], notes: Notes) -> list[Any]:
    from tensordict import NonTensorData, TensorDict

    count, row_size = _row_count(batch.batch_size), batch.batch_size[1:]
    if any(batch.names):
        notes[_note("names", path)] = list(batch.names)
    if _is_lazy_stack(batch) and batch.stack_dim == 0:
        # Its rows may differ in their entries and shapes.
        return [relabel_jagged(row).detach() for row in batch.tensordicts]
    rows = [TensorDict({}, batch_size=row_size) for _ in range(count)]
    for name, column in entries(batch):
        if is_non_tensor(column):
            values = column.unbind(0) if row_size else [NonTensorData(value) for value in non_tensors.rows_of(column)]
        elif is_tensordict(column):
            values = _tensordict_rows(column, [*path, name], notes)
        elif isinstance(column, sys.modules["torch"].Tensor):
            values = [row.detach() for row in _tensor_rows(column, [*path, name], notes)]
        else:
            values = [column[row] for row in range(count)]
        for row, value in zip(rows, values, strict=True):
            row.set(name, value)
    return rows


def _tensor_rows(column: Any, path: list[str], notes: Notes) -> Sequence[Any]:
    if column.is_nested:
        axis = tensors.ragged_axis(column)
        notes[_note("axis", path)] = _STRIDED if axis is None else axis
        return tensors.nested_rows(column)
    if _layout_name(column) != "strided":
        notes[_note("sparse", path)], rows = split_tensor(column)
        return rows
    if tensors.has_plain_memory(column):
        tensors.check_storage(column)
    return column.unbind(0)  # type: ignore[no-any-return]


def join(descriptions: Sequence[str], rows: list[Any]) -> Any:
    """The container of the rows. Rows from containers that do not match stay a list."""
    described = [json.loads(description) for description in descriptions]
    kind, detail = described[0]
    if all(other == "tensordict" for other, _ in described):
        return _join_tensordicts(rows, [], {key: note for _, notes in described for key, note in notes.items()})
    if any(other != described[0] for other in described):
        return rows
    return _join_sparse(rows, *detail) if kind == "sparse" else _join_array(rows, *detail)


def _join_sparse(rows: list[Any], layout: str, sparse_dimensions: int) -> Any:
    import torch

    if len({(row.shape, row.dtype, row.layout) for row in rows}) > 1:
        return rows
    stacked = torch.stack(rows)
    coordinates = stacked.coalesce() if stacked.is_sparse else stacked.to_sparse(sparse_dimensions)
    if layout == "sparse_coo":
        return coordinates
    # Torch cannot go straight to a compressed layout that has batch dimensions.
    source = coordinates if sparse_dimensions == 2 else coordinates.to_dense()
    try:
        return source.to_sparse(layout=getattr(torch, layout))
    except RuntimeError as error:  # its matrices must all have the same number of elements
        raise_if_machine_failure(error)
        return rows


def _join_array(rows: list[Any], dtype: str, row_shape: list[int]) -> Any:
    import numpy

    joined = numpy.empty((len(rows), *row_shape), arrays.parse_dtype(dtype))
    for index, row in enumerate(rows):
        joined[index] = row
    return joined


def _join_tensordicts(rows: list[Any], path: list[str], notes: Notes) -> Any:
    import torch
    from tensordict import NonTensorStack, TensorDict

    first, names = rows[0], set(rows[0].keys())
    if any(_is_lazy_stack(row) or row.batch_size != first.batch_size or set(row.keys()) != names for row in rows):
        return rows
    columns = {}
    for name, _ in first.items():
        values = [row.get(name) for row in rows]
        column: Any = values
        if all(map(is_non_tensor, values)):
            column = NonTensorStack(*values)
        elif all(is_tensordict(value) and not is_non_tensor(value) for value in values):
            column = _join_tensordicts(values, [*path, name], notes)
        elif all(isinstance(value, torch.Tensor) for value in values):
            column = _join_tensors(values, [*path, name], notes)
        if isinstance(column, list):
            return rows
        columns[name] = column
    return TensorDict(columns, batch_size=(len(rows), *first.batch_size), names=notes.get(_note("names", path)))


def _join_tensors(rows: list[Any], path: list[str], notes: Notes) -> Any:
    if sparse := notes.get(_note("sparse", path)):
        return join([sparse], rows)
    axis = notes.get(_note("axis", path))
    packed = tensors.pack(rows, prefer_dense=axis is None, axis=max(axis or 0, 0))
    return tensors.strided(rows) if axis == _STRIDED and packed is not rows else packed
