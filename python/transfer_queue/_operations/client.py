"""The client API's operations."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy

from headrace import DeadlineError, InvalidInputError, NotFoundError, _native
from headrace._codec import decode_columns, dumps, encode_columns
from headrace._native import PUT_TIMEOUT, Rows
from headrace._running import Steps

from .._checkpoints import halves
from .._checkpoints.layout import Location
from .._meta import handles
from .._meta.batch import BatchMeta
from .._meta.keys import Keys, Where, key_list
from .._meta.rows import pick
from .._meta.schema import extract_field_schema, row_count
from .._values import batches
from .._values.parsing import DataParser, encode_parsed
from .._values.tags import encode_tags
from .._wiring.configuration import TIMEOUT_VARIABLE, number_from_environment
from ..sampler._labels import as_number

Config = Mapping[str, Any] | None


class Operations:
    """On the built-in store. A backend overrides those that touch values."""

    # Whether a fetch goes on waiting when a user's sampler chooses no rows.
    is_patient = False

    def __init__(self, client: _native.Client) -> None:
        self.client = client
        self.sampling = _native.Sampling(client)

    def issue(self, partition: str, described: Any, declared_fields: Iterable[str] = ()) -> BatchMeta:
        return handles.issue(partition, described, declared_fields)

    def get_meta(
        self, fields: list[str], size: int, partition: str, mode: str, task: str | None, config: Config
    ) -> Steps[BatchMeta]:
        if mode == "fetch":
            return (
                yield from self.fetch(fields, size, partition, task, config, number_from_environment(TIMEOUT_VARIABLE))
            )
        if mode == "force_fetch":
            return self.issue(partition, (yield self.sampling.describe(partition, None, fields, False)))
        if mode != "insert":
            raise InvalidInputError(f"ValueError: mode must be 'fetch', 'force_fetch' or 'insert', not {mode!r}")
        if fields is None or size is None or size < 0:
            raise InvalidInputError(f"ValueError: cannot insert a batch_size of {size} with the data_fields {fields}")
        _, _, rows = yield self.client.put(partition, None, _native.Tags.empty(size), _native.Columns(), 0, True)
        return self.issue(partition, (yield self.sampling.describe(partition, rows, fields, True)), fields)

    def fetch(
        self, fields: list[str], size: int, partition: str, task: str | None, config: Config, timeout: float | None
    ) -> Steps[BatchMeta]:
        if task is None:
            raise InvalidInputError("ValueError: task_name is required in fetch mode")
        config = dict(config or {})
        pickled = dumps(config) if config else b""
        request = self.sampling.fetch(
            partition, task, fields, size, timeout, self.hints(config), pickled, self.is_patient
        )
        # Callers look for the built-in type's name in the text.
        try:
            return self.issue(partition, (yield request))
        except DeadlineError as error:
            raise DeadlineError(f"TimeoutError: {error}") from None
        except InvalidInputError as error:
            raise InvalidInputError(f"ValueError: {error}") from None

    def hints(self, config: dict[str, Any]) -> tuple[int | None, int | None, str | None, int | None]:
        """What the built-in samplers read of a `sampling_config`."""
        cache_name = config.get("task_name")
        rank, batch_index = as_number(config.get("dp_rank")), as_number(config.get("batch_index"))
        return rank, batch_index, cache_name if isinstance(cache_name, str) else None, None

    def put(
        self, data: Any, meta: BatchMeta | None, partition: str | None, parser: DataParser | None
    ) -> Steps[BatchMeta]:
        size = row_count(data)
        if meta is None:
            if partition is None:
                raise ValueError("partition_id must be provided if metadata is not given")
            if size == 0:
                raise ValueError("the data has no rows")
            return (yield from self.append(data, size, partition, parser))
        if size == 0 or size != len(meta):
            raise ValueError(f"batch size mismatch: the data has {size} rows, the metadata {len(meta)}")
        yield from self.write_parts(data, meta, parser)
        return meta.add_fields(data)

    def write_parts(self, data: Any, meta: BatchMeta, parser: DataParser | None) -> Steps[None]:
        # All is encoded first, so that a value which cannot be stored changes nothing.
        parts, tags = handles.split(meta, without_repeats=True), meta.custom_meta
        columns = [_encode(data, len(meta), parser, part) for part in parts]
        encoded_tags = [encode_tags(pick(tags, part.positions)) for part in parts]
        for part, part_columns, part_tags in zip(parts, columns, encoded_tags, strict=True):
            yield self.client.put(part.partition, part.rows, part_tags.changes(part.rows), part_columns, PUT_TIMEOUT)
            handles.note_sent(meta, part, part_tags)

    def append(self, data: Any, size: int, partition: str, parser: DataParser | None) -> Steps[BatchMeta]:
        columns, schema = _encode(data, size, parser), extract_field_schema(data)
        tags, _, rows = yield self.client.put(partition, None, _native.Tags.empty(size), columns, PUT_TIMEOUT, True)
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
        return (yield self.client.put(partition, Rows.by_key(keys), tags, columns, PUT_TIMEOUT, True))

    def read_keys(self, partition: str, rows: Rows, selected: list[str] | None) -> Steps[tuple[Any, list[str], bool]]:
        """The batch, the fields that only some of the rows have, and whether the rows have any field in common."""
        columns, left_out, share_a_field = yield self.client.get(partition, rows, selected, True)
        return batches.decode_batch(columns), left_out, share_a_field

    def get_data(self, meta: BatchMeta) -> Steps[Any]:
        fields = meta.field_names
        if not meta or not fields:
            return batches.decode_batch([])
        parts = handles.split(meta)
        if len(parts) == 1:
            return (yield from self.read_part(parts[0], fields))
        values: dict[str, list[Any]] = {field: [None] * len(meta) for field in fields}
        for part in parts:
            for field, column in (yield from self.read_rows(part, fields)):
                for position, value in zip(part.positions, batches.rows_of(column), strict=True):
                    values[field][position] = value
        return batches.batch_of(values, len(meta))

    def read_part(self, part: handles.Part, fields: list[str]) -> Steps[Any]:
        return batches.decode_batch((yield self.client.get(part.partition, part.rows, fields))[0])

    def read_rows(self, part: handles.Part, fields: list[str]) -> Steps[Iterable[tuple[str, Any]]]:
        """Columns that are yet to be joined with those of other partitions."""
        columns, _, _ = yield self.client.get(part.partition, part.rows, fields)
        return decode_columns(columns, keep_layout=False).items()

    def set_custom_meta(self, meta: BatchMeta) -> Steps[None]:
        parts, tags = handles.split(meta), meta.custom_meta
        encoded = [encode_tags(pick(tags, part.positions)) for part in parts]
        for part, part_tags in zip(parts, encoded, strict=True):
            yield self.sampling.retag(part.partition, part.rows, part_tags)
            handles.note_sent(meta, part, part_tags)

    def clear_samples(self, meta: BatchMeta) -> Steps[None]:
        for part in handles.split(meta):
            yield from self.clear(part.partition, part.rows)

    def clear(self, partition: str, rows: Rows | None, where: Where | None = None) -> Steps[None]:
        yield self.client.clear(partition, rows, where)

    def remove(self, partition: str) -> Steps[None]:
        yield self.client.remove(partition)

    def save_controller(self, path: Location) -> Steps[None]:
        yield self.client.save_checkpoint(path, False)

    def save_values(self, folder: Location) -> Steps[None]:
        return halves.save_storage(self.client, folder)

    def load_values(self, folder: Location) -> Steps[None]:
        return halves.load_storage(self.client, folder)

    def status(self, partition: str, fields: list[str], tasks: list[str]) -> Steps[tuple[Any, Any]]:
        """Of some fields, or of one task."""
        import torch

        progress = yield from self._survey(partition, fields, tasks, is_brief=False)
        if progress is None:
            return None, None
        ids, by_field, by_task, _ = progress
        marks = [numpy.frombuffer(marks, numpy.int8) for _, marks in by_field or by_task]
        return torch.tensor(ids, dtype=torch.int64), torch.from_numpy(marks[0] if tasks else numpy.stack(marks, axis=1))

    def is_complete(self, partition: str, fields: list[str], tasks: list[str]) -> Steps[bool]:
        progress = yield from self._survey(partition, fields, tasks, is_brief=True)
        return progress is not None and bool(progress[3])

    def reset_consumption(self, partition: str, task: str | None) -> Steps[bool]:
        yield self.sampling.reset(partition, task)
        return True

    def kv_retrieve_meta(self, keys: Keys, partition: str, create: bool) -> Steps[BatchMeta]:
        rows = Rows.by_key(keys := key_list(keys))
        try:
            return self.issue(partition, (yield self.sampling.describe(partition, rows, None, False)))
        except NotFoundError as error:
            if not create and partition in (yield self.sampling.partitions()):
                raise ValueError(f"keys or partition were not found: {error}") from None
        if create:
            yield self.client.put(partition, Rows.by_key(dict.fromkeys(keys)), None, _native.Columns(), 0)
            return self.issue(partition, (yield self.sampling.describe(partition, rows, None, False)))
        return BatchMeta.empty()

    def kv_retrieve_keys(self, indexes: int | list[int], partition: str) -> Steps[list[str | None]]:
        indexes = [indexes] if isinstance(indexes, int) else indexes
        if not isinstance(indexes, list) or not all(isinstance(index, int) for index in indexes):
            raise TypeError("global_indexes must be an integer or a list of integers")
        if not indexes:
            raise ValueError("global_indexes is empty")
        wanted = Rows.by_id([index for index in indexes if index >= 0])
        rows, keys, _, _, _ = yield self.sampling.describe(partition, wanted, [], True)
        if not rows:
            # Raises if the partition is unknown.
            yield self.sampling.survey(partition, [], [], True)
        by_index = dict(zip(rows.ids, keys, strict=True))
        return [by_index.get(index) for index in indexes]

    def list_keys(self, partition: str | None, where: Where | None = None) -> Steps[dict[str, dict[str, Any]]]:
        return (yield self.client.list(partition, where))  # type: ignore[no-any-return]

    def partitions(self) -> Steps[list[str]]:
        return list((yield self.sampling.partitions()))

    def _survey(self, partition: str, fields: list[str], tasks: list[str], *, is_brief: bool) -> Steps[Any]:
        try:
            return (yield self.sampling.survey(partition, fields, tasks, is_brief)) if fields or tasks else None
        except NotFoundError:
            return None


def _encode(data: Any, size: int, parser: DataParser | None, part: handles.Part | None = None) -> _native.Columns:
    if part is None or isinstance(part.positions, range):
        return batches.encode_batch(data) if parser is None else encode_parsed(batches.columns_of(data), size, parser)
    picked = batches.pick_rows(data, part.positions)
    return encode_columns(picked) if parser is None else encode_parsed(picked.items(), len(part.positions), parser)


def _encode_row(fields: dict[str, Any], parser: DataParser | None) -> _native.Columns:
    columns = batches.encode_row(fields)
    if parser is None:
        return columns
    batched = {name: value[None] if hasattr(value, "is_nested") else [value] for name, value in fields.items()}
    return encode_parsed(batched.items(), 1, parser)
