"""Other libraries' tables as the columns of a put."""

import json
import math
import sys
from collections.abc import Callable
from typing import Any

from .._errors import InvalidInputError
from .pages import GROUP, KEY, TAG


def is_table(value: object) -> bool:
    return _is_a(value, "pandas", "DataFrame") or _is_a(value, "datasets", "Dataset") or _is_arrow_table(value)


def _is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_arrow_table(value: object) -> bool:
    # Single columns have the protocol too.
    return hasattr(type(value), "__arrow_c_stream__") and any(hasattr(value, it) for it in ("columns", "schema"))


def split_table(table: Any, keys: Any, tags: Any, groups: Any) -> tuple[dict[Any, Any], Any, Any, Any]:
    """Its fields, and the labels. Those that are not given come from the columns that an export has for them."""
    if _is_a(table, "pandas", "DataFrame"):
        named = [(name, _from_pandas(series)) for name, series in table.items()]
    elif _is_a(table, "datasets", "Dataset"):
        named = _from_dataset(table)
    else:
        from .arrow import as_table

        whole = as_table(table)
        named = [
            (field.name, _from_arrow(column, field)) for field, column in zip(whole.schema, whole.columns, strict=True)
        ]
    columns = dict(named)
    if len(columns) < len(named):
        names = [name for name, _ in named]
        raise InvalidInputError(
            f"the table has several columns named {next(it for it in columns if names.count(it) > 1)!r}"
        )
    own = {name: columns.pop(name, []) for name in (KEY, TAG, GROUP)}
    keys = _labels(KEY, own[KEY]) if keys is None else keys
    tags = _labels(TAG, own[TAG]) if tags is None else tags
    return columns, keys, tags, _labels(GROUP, own[GROUP]) if groups is None else groups


def _labels(name: str, column: Any) -> list[Any] | None:
    values = column if isinstance(column, list) else column.tolist()
    # pandas reads a column of nulls as floats.
    values = [None if isinstance(value, float) and math.isnan(value) else value for value in values]
    if all(value is None for value in values):
        return None
    if name == TAG:
        return [*map(_read_tag, values)]
    if any(value is None for value in values):
        raise InvalidInputError(f"only some rows have a {name}; put those and the others separately")
    return values


def _read_tag(tag: Any) -> Any:
    """A struct has a null for each entry that only other rows have."""
    if isinstance(tag, str):
        try:
            return json.loads(tag)
        except ValueError as error:
            raise InvalidInputError(f"a {TAG} is text, and no JSON: {error}") from None
    if not isinstance(tag, dict):
        return {} if tag is None else tag
    return {name: _without_arrays(value) for name, value in tag.items() if value is not None}


def _without_arrays(value: Any) -> Any:
    return value.tolist() if _is_a(value, "numpy", "ndarray") else value


def _from_pandas(series: Any) -> Any:
    if _is_a(series.dtype, "numpy", "dtype") and not series.dtype.hasobject:
        return series.to_numpy()
    values = zip(series.tolist(), series.isna().tolist(), strict=True)
    return [None if is_missing else _without_timestamp(value) for value, is_missing in values]


def _without_timestamp(value: Any) -> Any:
    """Readers then need no pandas."""
    return value.to_pydatetime() if _is_a(value, "pandas", "Timestamp") and not value.nanosecond else value


def _from_dataset(dataset: Any) -> list[tuple[Any, Any]]:
    if dataset.format["type"] == "custom":
        return [*dataset[:].items()]

    def read(field: Any) -> Any:
        # Only the dataset knows what its own types, such as JSON, stand for.
        if "extension<" in str(field.type):
            return dataset.with_format(None).select_columns([field.name])[:][field.name]
        return _from_arrow(whole[field.name], field)

    # Its own table would ignore a shuffle or a selection.
    whole = dataset.with_format("arrow")[:]
    return [(field.name, read(field)) for field in whole.schema]


def _from_arrow(column: Any, field: Any) -> Any:
    """Numbers become arrays, and lists of numbers an array for each row, unless there are nulls among them."""
    from pyarrow import types

    if _holds_numbers(column):
        return column.to_numpy()
    if getattr(column.type, "extension_name", "") == "arrow.fixed_shape_tensor" and not column.null_count:
        return [row for chunk in column.chunks if len(chunk) for row in chunk.to_numpy_ndarray()]
    if (decode := _decoder_of(field)) is not None:
        return [*map(decode, column.to_pylist())]
    is_list = types.is_list(column.type) or types.is_large_list(column.type) or types.is_fixed_size_list(column.type)
    if is_list and all(_holds_numbers(chunk.flatten()) for chunk in column.chunks):
        return [row for chunk in column.chunks for row in chunk.to_numpy(zero_copy_only=False)]
    return [*map(_without_timestamp, column.to_pylist())] if types.is_timestamp(column.type) else column.to_pylist()


def _decoder_of(field: Any) -> Callable[[Any], Any] | None:
    """`None` unless some part of the field is text that stands for other values."""
    from .arrow import JSON_MARK

    if (field.metadata or {}).items() >= JSON_MARK.items():
        return lambda text: text and json.loads(text)
    parts = [field.type.field(index) for index in range(field.type.num_fields)]
    if not (decoders := {part.name: decode for part in parts if (decode := _decoder_of(part))}):
        return None

    def decode_parts(value: Any) -> Any:
        if isinstance(value, dict):
            return value | {name: decode(value[name]) for name, decode in decoders.items()}
        return value and [*map(decoders[parts[0].name], value)]

    return decode_parts


def _holds_numbers(column: Any) -> bool:
    from pyarrow import types

    return not column.null_count and any(
        it(column.type) for it in (types.is_integer, types.is_floating, types.is_boolean)
    )
