"""Plain values as Arrow's arrays. Importing it needs pyarrow."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from .._errors import InvalidInputError
from .elements import Elements, code_of, is_number, widened
from .kinds import JSON, ZONED_TIME, Kind, settle, widen
from .pages import GROUP, KEY, TAG, PlainColumns
from .text import to_json

try:
    import pyarrow
except ImportError as missing:
    raise InvalidInputError("Arrow and Parquet need pyarrow: pip install 'headrace[arrow]'") from missing

# The metadata of a field whose text stands for other values.
JSON_MARK = {b"headrace": b"json"}


class Schema:
    """The kinds of the columns that it has been shown."""

    def __init__(self, fields: Sequence[str] | None) -> None:
        self._kinds: dict[str, Kind] = {KEY: "string", GROUP: None, TAG: None, **dict.fromkeys(fields or ())}
        self._settled = self._kinds

    def admit(self, columns: PlainColumns) -> bool:
        """Returns whether it has had to change for them."""
        self._kinds = self._kinds | {name: widen(self._kinds.get(name), values) for name, values in columns.items()}
        before, self._settled = self._settled, settle(self._kinds)
        return bool(self._settled != before)

    def for_arrow(self) -> Any:
        return pyarrow.schema(_type_of(self._settled))

    def table(self, columns: PlainColumns) -> Any:
        """It must have admitted them."""
        arrays, gaps = [], [None] * len(columns[KEY])
        for name, kind in self._settled.items():
            try:
                arrays.append(_build(columns.get(name, gaps), kind))
            except pyarrow.ArrowException as refusal:
                raise InvalidInputError(f"Arrow cannot hold field {name!r}: {refusal}") from refusal
        return pyarrow.table(arrays, schema=self.for_arrow())


def _field_of(name: str, kind: Kind) -> Any:
    return pyarrow.field(name, _type_of(kind), metadata=JSON_MARK if kind == JSON else None)


def _type_of(kind: Kind) -> Any:
    if type(kind) is list:
        return pyarrow.list_(_field_of("item", kind[0]))
    if type(kind) is dict:
        return pyarrow.struct([_field_of(*member) for member in kind.items()])
    if kind == ZONED_TIME:
        return pyarrow.timestamp("us", "UTC")
    return pyarrow.type_for_alias({JSON: "string", None: "null"}.get(kind, kind))


def _build(values: list[Any], kind: Kind) -> Any:
    arrow_type, present = _type_of(kind), [value for value in values if value is not None]
    if not present or kind is None:
        return pyarrow.nulls(len(values), arrow_type)
    if len(present) < len(values):
        positions = itertools.count()
        return _build(present, kind).take(pyarrow.array([None if it is None else next(positions) for it in values]))
    if kind == JSON:
        return pyarrow.array([*map(to_json, values)], arrow_type)
    if type(kind) is dict:
        members = [_build([value.get(name) for value in values], member) for name, member in kind.items()]
        return pyarrow.StructArray.from_arrays(members, fields=[*arrow_type])
    rank, leaf = 0, kind
    while type(leaf) is list:
        rank, leaf = rank + 1, leaf[0]

    def dtype_in_a_block(value: Any) -> str | None:
        return value.dtype if type(value) is Elements and len(value.shape) == rank and is_number(leaf) else None

    runs = itertools.groupby(values, dtype_in_a_block)
    built = [_build_block([*run]).cast(arrow_type) if dtype else _build_each([*run], kind) for dtype, run in runs]
    return built[0] if len(built) == 1 else pyarrow.concat_arrays(built)


def _build_each(values: list[Any], kind: Kind) -> Any:
    if type(kind) is list:
        rows = [value.split() if type(value) is Elements else value for value in values]
        return _as_lists(_build([*itertools.chain.from_iterable(rows)], kind[0]), map(len, rows), _type_of(kind))
    if is_number(kind) and kind != "bool":
        values = [*map(float if kind.startswith("float") else int, values)]
    return pyarrow.array(values, _type_of(kind))


def _build_block(values: list[Elements]) -> Any:
    """With no Python object for each element."""
    first, joined = values[0], pyarrow.py_buffer(b"".join([it.memory for it in values]))
    stored = pyarrow.type_for_alias({"?": "uint8", "B": "uint8", "H": "uint16"}.get(code_of(first.dtype), first.dtype))
    built = pyarrow.Array.from_buffers(stored, joined.size // stored.byte_width, [None, joined])
    if first.dtype != first.wide_dtype:
        built = _widened_by_bits(first.dtype).take(built)
    elif first.dtype == "bool":
        built = built.cast(pyarrow.bool_())
    for axis in reversed(range(len(first.shape))):
        runs = (itertools.repeat(it.shape[axis], math.prod(it.shape[:axis])) for it in values)
        built = _as_lists(built, itertools.chain.from_iterable(runs))
    return built


@functools.cache
def _widened_by_bits(dtype: str) -> Any:
    return pyarrow.array(widened(dtype), pyarrow.float32())


def _as_lists(items: Any, lengths: Iterable[int], arrow_type: Any = None) -> Any:
    offsets = pyarrow.array(itertools.accumulate(lengths, initial=0), pyarrow.int32())
    return pyarrow.ListArray.from_arrays(offsets, items, arrow_type)


def as_table(source: Any) -> Any:
    try:
        return pyarrow.table(source)
    except pyarrow.ArrowException as refusal:
        raise InvalidInputError(f"Arrow cannot read the table: {refusal}") from refusal


def join_pages(pages: list[PlainColumns], fields: Sequence[str] | None) -> Any:
    """It empties `pages` as it goes."""
    schema, tables = Schema(fields), []
    for page in pages:
        schema.admit(page)
    pages.reverse()
    while pages:
        tables.append(schema.table(pages.pop()))
    return pyarrow.concat_tables(tables) if tables else schema.for_arrow().empty_table()
