"""How values reach the built-in store, and come back from it."""

from collections.abc import Iterable
from typing import Any

from headrace import _native
from headrace._codec import Decoder, encode_columns
from headrace._native import Rows
from headrace._running import Steps

from .._meta import handles
from .._meta.batch import BatchMeta
from .._meta.keys import Where
from .._meta.rows import pick
from .._meta.schema import extract_field_schema
from .._values import batches
from .._values.parsing import DataParser, encode_parsed
from .._values.tags import encode_tags


class Store:
    """A backend overrides all of this."""

    def __init__(self, client: _native.Client) -> None:
        self.client = client
        self.sampling = _native.Sampling(client)

    def issue(self, partition: str, described: Any, declared_fields: Iterable[str] = ()) -> BatchMeta:
        return handles.issue(partition, described, declared_fields)

    def write_parts(self, data: Any, meta: BatchMeta, parser: DataParser | None) -> Steps[None]:
        # All is encoded first, so that a value which cannot be stored changes nothing.
        parts = handles.split(meta, without_repeats=True)
        encoded = [_encode(data, len(meta), parser, part) for part in parts]
        for columns, (part, tags) in zip(encoded, with_tags(parts, meta), strict=True):
            yield self.client.put(part.partition, part.rows, tags.changes(part.rows), columns, None)
            handles.note_sent(meta, part, tags)

    def append(self, data: Any, size: int, partition: str, parser: DataParser | None) -> Steps[BatchMeta]:
        columns, schema = _encode(data, size, parser), extract_field_schema(data)
        tags, _, rows = yield self.client.put(partition, None, _native.Tags.empty(size), columns, None, True)
        return handles.of_new_rows(partition, rows, tags, schema)

    def write_keys(
        self, partition: str, keys: list[str], tags: _native.Tags | None, fields: Any, parser: DataParser | None
    ) -> Steps[Any]:
        """`fields` is a `TensorDict`, a dict of one row's values, or `None`. Gives what `Client.put` does."""
        if fields is None:
            columns = _native.Columns()
        elif isinstance(fields, dict):
            columns = _encode_row(fields, parser)
        else:
            columns = _encode(fields, len(keys), parser)
        return (yield self.client.put(partition, Rows.by_key(keys), tags, columns, None, True))

    def read_keys(self, partition: str, rows: Rows, selected: list[str] | None) -> Steps[tuple[Any, list[str], bool]]:
        """The batch, the fields that only some of the rows have, and whether the rows have any field in common."""
        return batches.read_batch(self.client.get(partition, rows, selected, True, previews=True))

    def read_part(self, part: handles.Part, fields: list[str]) -> Steps[Any]:
        return (yield from batches.read_batch(self.client.get(part.partition, part.rows, fields, previews=True)))[0]

    def read_rows(self, part: handles.Part, fields: list[str]) -> Steps[Iterable[tuple[str, Any]]]:
        """Columns that are yet to be joined with those of other partitions."""
        columns, _, _ = yield self.client.get(part.partition, part.rows, fields)
        return Decoder(keep_layout=False).decode(columns).items()

    def clear(
        self, partition: str, rows: Rows | None, where: Where | None = None, fields: list[str] | None = None
    ) -> Steps[None]:
        yield self.client.clear(partition, rows, where, None, fields)

    def link(self, partition: str, rows: Rows, public_rows: Rows, fields: list[str]) -> Steps[None]:
        yield self.client.link(partition, rows, (_native.PUBLIC_PARTITION, public_rows, fields), is_tethered=True)

    def clear_unlinked(self, stale: Rows) -> Steps[list[str]]:
        return (yield self.client.clear_untethered(stale))  # type: ignore[no-any-return]


def with_tags(parts: list[handles.Part], meta: BatchMeta) -> list[tuple[handles.Part, _native.Tags]]:
    tags = meta.custom_meta
    return [(part, encode_tags(pick(tags, part.positions))) for part in parts]


def _encode(data: Any, size: int, parser: DataParser | None, part: handles.Part | None = None) -> _native.Columns:
    if part is None or isinstance(part.positions, range):
        columns = batches.columns_of(data)
    else:
        columns, size = batches.pick_rows(data, part.positions), len(part.positions)
    return encode_columns(columns) if parser is None else encode_parsed(columns, size, parser)


def _encode_row(fields: dict[str, Any], parser: DataParser | None) -> _native.Columns:
    columns = encode_columns({field: [batches.row_value(field, value)] for field, value in fields.items()})
    if parser is None:
        return columns
    batched = {name: value[None] if hasattr(value, "is_nested") else [value] for name, value in fields.items()}
    return encode_parsed(batched, 1, parser)
