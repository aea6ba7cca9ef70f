"""Runs a put's `data_parser`."""

from collections.abc import Callable
from typing import Any

from headrace import _codec, _native

from .batches import is_nested

DataParser = Callable[[dict[str, Any]], dict[str, Any]]


def encode_parsed(columns: dict[str, Any], size: int, parser: DataParser) -> _native.Columns:
    given = {field: _as_parser_input(column) for field, column in columns.items()}
    names = set(given)
    try:
        parsed = parser(given)
        if not isinstance(parsed, dict) or set(parsed) != names:
            raise ValueError(f"it must return a dict with the fields {sorted(names)}")
        for field, column in parsed.items():
            if (length := column.size(0) if hasattr(column, "is_nested") else len(column)) != size:
                raise ValueError(f"it returned {length} rows of field {field!r} for {size}")
    except Exception as error:
        raise RuntimeError(f"data_parser failed: {type(error).__name__}: {error}") from error
    return _codec.encode_columns(parsed)


def _as_parser_input(column: Any) -> Any:
    """A copy, so that a parser which works in place leaves the caller's data alone."""
    if _codec.is_non_tensor(column):
        return _codec.non_tensor_rows(column)
    if is_nested(column):
        return [row.clone() for row in _codec.nested_rows(column)]
    return list(column) if isinstance(column, list) else column.clone()
