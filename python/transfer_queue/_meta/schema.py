"""Field schemas: a mapping from each field's name to its dtype and the shape of its rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headrace import _codec

Schema = dict[str, dict[str, Any]]

ROW_SHAPES = "per_sample_shapes"


def extract_field_schema(data: Any) -> Schema:
    """Describe each column of a `TensorDict`."""
    size = row_count(data)
    return {name: _describe_column(name, column, size) for name, column in data.items()} if size else {}


def row_count(data: Any) -> int:
    if not data.batch_size:
        raise ValueError("the TensorDict has no batch dimension; give it a batch_size")
    return int(data.batch_size[0])


def describe_field(dtype: Any, shape: Any, row_shapes: list[Any] | None = None) -> dict[str, Any]:
    """A field with no dtype holds objects. One with `row_shapes` is nested."""
    field = {"dtype": dtype, "shape": shape, "is_nested": row_shapes is not None, "is_non_tensor": dtype is None}
    return field if row_shapes is None else {**field, ROW_SHAPES: row_shapes}


def _describe_column(name: str, column: Any, size: int) -> dict[str, Any]:
    import torch

    if not isinstance(column, torch.Tensor):
        return describe_field(None, None)
    row_shapes = _codec.row_shapes(column) if column.is_nested else None
    length = len(row_shapes) if row_shapes is not None else len(column) if column.dim() else 0
    if length != size:
        raise ValueError(f"field {name!r} has {length} rows, but the batch has {size}")
    if row_shapes is None:
        return describe_field(column.dtype, column.shape[1:] or torch.Size([1]))
    return describe_field(column.dtype, torch.Size(row_shapes[0]), row_shapes)


def shapes_by_row(field: Mapping[str, Any], size: int) -> list[Any]:
    row_shapes = field.get(ROW_SHAPES)
    return [field.get("shape")] * size if row_shapes is None else list(row_shapes)


def copy_schema(schema: Mapping[str, Mapping[str, Any]], positions: Sequence[int] | None = None) -> Schema:
    """For the rows at `positions`, or for all."""
    return {name: _copy_field(field, positions) for name, field in schema.items()}


def _copy_field(field: Mapping[str, Any], positions: Sequence[int] | None) -> dict[str, Any]:
    copied = dict(field)
    if type(field.get("shape")) is list:
        copied["shape"] = field["shape"].copy()
    if (row_shapes := field.get(ROW_SHAPES)) is not None:
        chosen: Iterable[Any] = row_shapes if positions is None else map(row_shapes.__getitem__, positions)
        copied[ROW_SHAPES] = [shape.copy() if type(shape) is list else shape for shape in chosen]
    return copied


def check_joinable(schemas: Sequence[Schema]) -> None:
    first = schemas[0]
    dtypes: dict[str, Any] = {}
    for number, schema in enumerate(schemas):
        if schema.keys() != first.keys():
            raise ValueError(f"Field names do not match: part 0 has {sorted(first)}, part {number} {sorted(schema)}")
        for name, field in schema.items():
            # A field that mixes tensors and other objects has a dtype in some handles, and none in others.
            found = field.get("dtype")
            if not field.get("is_non_tensor") and found != dtypes.setdefault(name, found):
                raise ValueError(f"dtype mismatch in field {name!r}: part {number} has {found}, not {dtypes[name]}")


def join_schemas(schemas: Sequence[Schema], sizes: Sequence[int]) -> Schema:
    """The first schema's fields, over the rows of all."""
    joined = {name: dict(field) for name, field in schemas[0].items()}
    for name, field in joined.items():
        parts = [schema.get(name, {}) for schema in schemas]
        if any(part.get("is_nested") or part.get(ROW_SHAPES) is not None for part in parts):
            row_shapes = [shape for part, size in zip(parts, sizes, strict=True) for shape in shapes_by_row(part, size)]
            field.update({"shape": None, "is_nested": True, ROW_SHAPES: row_shapes})
    return copy_schema(joined)
