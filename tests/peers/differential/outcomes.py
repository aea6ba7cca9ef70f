"""Results as plain values that are equal if, and only if, a caller could not tell them apart."""

import builtins
from typing import NamedTuple

import numpy
import torch
from tensordict import NonTensorStack, TensorDict


class Raised(NamedTuple):
    # The built-in classes that it is an instance of, the nearest first.
    classes: list[str]
    message: str


class Entry(NamedTuple):
    call: str
    arguments: str
    outcome: object


def raised(error):
    return Raised([kind.__name__ for kind in type(error).__mro__ if hasattr(builtins, kind.__name__)], str(error))


def agree(theirs, ours):
    """An `except` clause that catches the original's error must catch ours."""
    if isinstance(theirs, Raised) and isinstance(ours, Raised):
        return theirs.classes[0] in ours.classes
    return theirs == ours


def plain(value, name_row=None):
    """`name_row` gives what stands for a partition's row id."""
    kind = type(value).__name__
    if kind == "BatchMeta":
        return _of_handle(value, name_row)
    if kind == "KVBatchMeta":
        return {name: plain(getattr(value, name)) for name in ("keys", "tags", "partition_id", "fields", "extra_info")}
    if isinstance(value, NonTensorStack):
        return kind, [plain(row) for row in value.tolist()]
    if isinstance(value, TensorDict):
        columns = {field: plain(column) for field, column in value.items()}
        return {"size": list(value.batch_size), "order": list(columns), **columns}
    if isinstance(value, torch.Tensor) and value.is_nested:
        rows = [plain(row) for row in value.unbind()]
        return {"layout": str(value.layout), "ragged_axis": getattr(value, "_ragged_idx", None), "rows": rows}
    if isinstance(value, torch.Tensor | numpy.ndarray | numpy.generic):
        return kind, str(value.dtype), tuple(value.shape), value.tolist()
    if isinstance(value, dict):
        return {key: plain(item, name_row) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return kind, [plain(item, name_row) for item in value]
    return repr(value)


def _of_handle(meta, name_row):
    return {
        "rows": list(map(name_row, meta.partition_ids, meta.global_indexes)),
        "status": meta.production_status.tolist(),
        "is_ready": meta.is_ready,
        "tags": plain(meta.custom_meta),
        "extra_info": plain(meta.extra_info),
        "schema": {field: _of_field(meta, field) for field in meta.field_names},
    }


def _of_field(meta, field):
    schema = meta.field_schema[field]
    return {
        "dtype": str(schema["dtype"]),
        "is_nested": bool(schema["is_nested"]),
        "is_non_tensor": bool(schema["is_non_tensor"]),
        "shapes": [shape if shape is None else list(shape) for shape in meta.get_shapes(field)],
    }
