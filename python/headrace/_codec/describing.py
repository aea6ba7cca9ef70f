"""The second stage of a put: a column as one block of elements, or as a value for each row.

A *container* is a column that is neither plain memory nor a list: a sparse tensor, an object array or a `TensorDict`.
Its rows are stored one by one, beside a description from which `joining` puts it together again.
"""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._device import raise_if_machine_failure
from .._errors import InvalidInputError
from . import ragged
from .classifying import Kind, has_plain_memory, is_lazy_stack, is_non_tensor, is_tensor, is_tensordict
from .copying import check_storage, name_dtype

_SPARSE_LAYOUTS = ("sparse_coo", "sparse_csr", "sparse_csc")
# Stands for the ragged axis of a strided nested tensor, which has none.
NO_AXIS = -1

# What the rows of a `TensorDict` do not show: ragged axes, sparse layouts and the names of dimensions.
Notes = dict[str, Any]


@dataclass(slots=True)
class Block:
    """A tensor or an array whose first axis counts the rows, or is cut into rows at `offsets`."""

    elements: Any
    offsets: list[int] | None = None


@dataclass(slots=True)
class Rows:
    layout: int
    values: Sequence[Any]
    ragged_axis: int | None = None
    container: str = ""


def describe(kind: Kind, column: Any) -> Block | Rows:
    match kind:
        case "array":
            return Block(column)
        case "list":
            return Rows(_native.LIST, column)
        case "jagged":
            return _describe_jagged(column)
        case "strided":
            return Rows(_native.STRIDED, column.unbind())
        case "non_tensors":
            return Rows(_native.LIST, non_tensor_rows(column))
    split = {"other_tensor": split_tensor, "other_array": _split_array, "tensordict": split_tensordict}[kind]
    container, rows = split(column)
    return Rows(_native.DENSE, rows, container=container)


def _describe_jagged(column: Any) -> Block | Rows:
    cut, values = ragged.find_cut(column), column._values
    if cut.axis != 0 or cut.ragged_axis != 0 or cut.lengths is not None:
        return Rows(_native.JAGGED, cut.rows_of(values), cut.ragged_axis)
    if cut.offsets[0] != 0 or cut.offsets[-1] != values.shape[0]:
        check_storage(values)
        values = values[cut.offsets[0] : cut.offsets[-1]]
    return Block(values, cut.offsets)


def flat_stack_rows(column: Any) -> list[Any] | None:
    """`None` unless it is a `NonTensorStack` with one dimension. Much faster than `tolist`."""
    tensordict = sys.modules.get("tensordict")
    if tensordict is None or type(column) is not tensordict.NonTensorStack or len(column.batch_size) != 1:
        return None
    return [row._non_tensordict["data"] for row in column.tensordicts]


def non_tensor_rows(column: Any) -> list[Any]:
    """Of a `NonTensorStack`, or of a `NonTensorData`, whose one value stands for every row."""
    if (rows := flat_stack_rows(column)) is not None:
        return rows
    if not column.batch_size:
        raise ValueError("it has no dimensions, so it has no rows")
    return column.tolist()  # type: ignore[no-any-return]


def entries(batch: Any) -> Iterable[tuple[str, Any]]:
    """A `TensorDict`'s `items`, which for a lazy stack would leave out those that only some of its parts have."""
    if not is_lazy_stack(batch):
        return batch.items()  # type: ignore[no-any-return]
    stacked = {}
    for name in {name: None for part in batch.tensordicts for name, _ in part.items()}:
        try:
            stacked[name] = batch.get(name, None)
        except RuntimeError as error:
            # tensordict wraps torch's error, twice in its newer versions.
            wrapped = error.__cause__ or error.__context__ or error
            raise_if_machine_failure(wrapped.__cause__ or wrapped)
            raise InvalidInputError(f"entry {name!r} of a lazy stack cannot be stacked: {error}") from error
        if stacked[name] is None:
            raise InvalidInputError(f"only some parts of a lazy stack have entry {name!r}")
    return stacked.items()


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


def _split_array(column: Any) -> tuple[str, Sequence[Any]]:
    rows = column[: _row_count(column.shape)]
    return json.dumps(["array", [name_dtype(column.dtype), column.shape[1:]]]), rows


def split_tensordict(column: Any) -> tuple[str, Sequence[Any]]:
    notes: Notes = {}
    rows = _tensordict_rows(column, [], notes)
    return json.dumps(["tensordict", notes]), rows


def note_key(what: str, path: list[str]) -> str:
    return json.dumps([what, *path])


def _tensordict_rows(batch: Any, path: list[str], notes: Notes) -> list[Any]:
    from tensordict import NonTensorData, TensorDict

    count, row_size = _row_count(batch.batch_size), batch.batch_size[1:]
    if any(batch.names):
        notes[note_key("names", path)] = list(batch.names)
    if is_lazy_stack(batch) and batch.stack_dim == 0:
        # Its rows may differ in their entries and shapes.
        return [ragged.relabel_jagged(row).detach() for row in batch.tensordicts]
    rows = [TensorDict({}, batch_size=row_size) for _ in range(count)]
    for name, column in entries(batch):
        if is_non_tensor(column):
            values = column.unbind(0) if row_size else [NonTensorData(value) for value in non_tensor_rows(column)]
        elif is_tensordict(column):
            values = _tensordict_rows(column, [*path, name], notes)
        elif is_tensor(column):
            values = [row.detach() for row in _tensor_rows(column, [*path, name], notes)]
        else:
            values = [column[row] for row in range(count)]
        for row, value in zip(rows, values, strict=True):
            row.set(name, value)
    return rows


def _tensor_rows(column: Any, path: list[str], notes: Notes) -> Sequence[Any]:
    if column.is_nested:
        axis = ragged.ragged_axis(column)
        notes[note_key("axis", path)] = NO_AXIS if axis is None else axis
        return ragged.nested_rows(column)
    if _layout_name(column) != "strided":
        notes[note_key("sparse", path)], rows = split_tensor(column)
        return rows
    if has_plain_memory(column):
        check_storage(column)
    return column.unbind(0)  # type: ignore[no-any-return]
