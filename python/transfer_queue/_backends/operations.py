"""The operations that touch values, for a client whose values are in a backend."""

import contextlib
import os
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Protocol

from headrace import Error, NotFoundError, UnavailableError, _codec, _native
from headrace._device import wait_for_current_streams, wait_for_producers
from headrace._native import Rows, Tags
from headrace._running import Steps, finished_batches

from .._checkpoints.layout import Location
from .._meta import handles
from .._meta.batch import BatchMeta
from .._meta.keys import Where
from .._meta.schema import extract_field_schema
from .._operations.client import Operations
from .._operations.store import with_tags
from .._values import batches
from .._values.batches import is_nested
from .._values.parsing import DataParser
from ..utils.logging_utils import get_logger
from . import receipts
from .background import as_call
from .receipts import Cell, Column, Update, Voided

# A read starts over if a value was overwritten, and freed, after its receipt was read.
_READ_ATTEMPTS_MAX = 64
_CLEAR_ROWS_MAX = 1 << 16

logger = get_logger(__name__)


class Manager(Protocol):
    """What is asked of a `StorageManager`."""

    _names_values_by_index: ClassVar[bool]
    _frees_whole_rows: ClassVar[bool]

    async def put_data(self, data: Any, metadata: BatchMeta, data_parser: DataParser | None = None) -> None: ...
    async def get_data(self, metadata: BatchMeta) -> Any: ...
    async def clear_data(self, metadata: BatchMeta) -> None: ...
    async def save_checkpoint(self, checkpoint_dir: str) -> None: ...
    async def load_checkpoint(self, checkpoint_dir: str) -> None: ...


class BackendOperations(Operations):
    def __init__(self, client: _native.Client, manager: Manager) -> None:
        super().__init__(client)
        self.manager = manager
        # The controller hands a cell over only once, so one that could not be freed is kept for the next attempt.
        self._unfreed: dict[int, BatchMeta] = {}

    def issue(self, partition: str, described: Any, declared_fields: Iterable[str] = ()) -> BatchMeta:
        meta = super().issue(partition, described, declared_fields)
        for _, cells in _cells_by_field(described).values():
            receipts.add_entries(meta, cells)
        return meta

    def write_keys(
        self, partition: str, keys: list[str], tags: Tags | None, fields: Any, parser: DataParser | None
    ) -> Steps[Any]:
        data = _batch_of_one(fields) if isinstance(fields, dict) else fields
        return (yield from self._write(partition, Rows.by_key(keys), tags, data, parser, by_key=True))[0]

    def write_parts(self, data: Any, meta: BatchMeta, parser: DataParser | None) -> Steps[None]:
        for part, tags in with_tags(handles.split(meta, without_repeats=True), meta):
            is_whole = isinstance(part.positions, range)
            rows = data if is_whole else batches.batch_of(batches.pick_rows(data, part.positions), len(part.positions))
            changes = tags.changes(part.rows)
            _, columns = yield from self._write(part.partition, part.rows, changes, rows, parser, by_key=False)
            handles.note_sent(meta, part, tags)
            for *_, cells in columns:
                for position, cell in zip(part.positions, cells, strict=True):
                    meta._custom_backend_meta[position].update(receipts.entries_of(cell))

    def append(self, data: Any, size: int, partition: str, parser: DataParser | None) -> Steps[BatchMeta]:
        (tags, _, rows), columns = yield from self._write(partition, None, Tags.empty(size), data, parser, by_key=False)
        meta = handles.of_new_rows(partition, rows, tags, extract_field_schema(data))
        for *_, cells in columns:
            receipts.add_entries(meta, cells)
        return meta

    def _write(
        self, partition: str, rows: Rows | None, tags: Tags | None, data: Any, parser: DataParser | None, by_key: bool
    ) -> Steps[tuple[Any, list[Column]]]:
        """Stores the values, then publishes their receipts with the keys and tags. `rows` is `None` for new ones."""
        if data is None or not any(_codec.entries(data)):
            return (yield from self._publish(partition, rows, tags, [])), []
        data = _codec.relabel_jagged(data)
        yield from _wait_for_kernels(data)
        if self.manager._names_values_by_index:
            return (yield from self._write_by_index(partition, rows, tags, data, parser, by_key))
        size = data.batch_size[0]
        meta = BatchMeta(range(size), [partition] * size)
        columns = yield from self._store(data, meta, parser)
        try:
            return (yield from self._publish(partition, rows, tags, columns)), columns
        except Exception as error:
            # A controller that went silent may have taken the put.
            if not isinstance(error, UnavailableError):
                cells = [(index, field, cell) for field, *_, cells in columns for index, cell in enumerate(cells)]
                yield from self._try_to_free(partition, cells)
            raise

    def _write_by_index(
        self, partition: str, rows: Rows | None, tags: Tags | None, data: Any, parser: DataParser | None, by_key: bool
    ) -> Steps[tuple[Any, list[Column]]]:
        """For a manager that needs the rows' indexes. New rows are created first, and removed if the put fails."""
        may_create, meta = rows is None or by_key, None
        known = (yield from self._stored_among(partition, rows)) if may_create else set()
        try:
            if may_create:
                no_tags = Tags.empty(len(data))
                _, _, rows = yield self.client.put(partition, rows, no_tags, _native.Columns(), None, True)
            # A stale handle fails here, before its index can name another row's value.
            meta = self.issue(partition, (yield self.sampling.describe(partition, rows, None, False)))
            columns = yield from self._store(data, meta, parser)
            return (yield from self._publish(partition, rows, tags, columns)), columns
        except GeneratorExit:
            raise
        except BaseException:
            with contextlib.suppress(Exception):
                if may_create:
                    yield from self._remove_unused(partition, (yield from self._stored_among(partition, rows)) - known)
                if meta is not None:
                    yield from self._free_orphans(partition, meta.add_fields(data))
            raise

    def _stored_among(self, partition: str, rows: Rows | None) -> Steps[set[int]]:
        return set() if rows is None else set((yield self.sampling.describe(partition, rows, [], True))[0].ids)

    def _remove_unused(self, partition: str, created: set[int]) -> Steps[None]:
        for index in created:
            row = Rows.by_id([index])
            _, _, tags, has_fields, _ = yield self.sampling.describe(partition, row, None, True)
            # Another writer may have used the key since.
            if not any(tags) and not any(has_fields):
                yield self.client.clear(partition, row)

    def _free_orphans(self, partition: str, meta: BatchMeta) -> Steps[None]:
        left = yield from self._stored_among(partition, Rows.by_id(meta.global_indexes))
        if gone := [position for position, index in enumerate(meta.global_indexes) if index not in left]:
            yield as_call(self.manager.clear_data(meta.select_samples(gone)))

    def _store(self, data: Any, meta: BatchMeta, parser: DataParser | None) -> Steps[list[Column]]:
        updates: list[Update] = []

        async def put_data() -> None:
            receipts.pending_updates.set(updates)
            await self.manager.put_data(data, meta, data_parser=parser)

        yield as_call(put_data())
        axes = {field: _codec.ragged_axis(column) for field, column in _codec.entries(data) if is_nested(column)}
        return receipts.columns_of(updates, meta.global_indexes, axes)

    def announce(self, partition: str, update: Update) -> Steps[None]:
        """Publishes what a manager has stored outside of a client's put."""
        columns = receipts.columns_of([update], update.indexes, {})
        yield from self._publish(partition, Rows.by_id(update.indexes), None, columns)

    def _publish(self, partition: str, rows: Rows | None, tags: Tags | None, columns: list[Column]) -> Steps[Any]:
        written, voided, _ = yield self.sampling.put_receipts(partition, rows, tags, columns)
        yield from self._try_to_free(partition, self._freeable(voided))
        return written

    def read_keys(self, partition: str, rows: Rows, selected: list[str] | None) -> Steps[tuple[Any, list[str], bool]]:
        batch, partial = yield from self._read(partition, rows, selected, is_lenient=True)
        if len(batch):
            return batch, partial, True
        _, _, _, is_ready, _ = yield self.sampling.describe(partition, rows, None, False)
        return batch, partial, any(is_ready)

    def read_part(self, part: handles.Part, fields: list[str]) -> Steps[Any]:
        return (yield from self._read(part.partition, part.rows, fields, is_lenient=False))[0]

    def read_rows(self, part: handles.Part, fields: list[str]) -> Steps[Iterable[tuple[str, Any]]]:
        return _codec.entries((yield from self.read_part(part, fields)))

    def _read(
        self, partition: str, rows: Rows, fields: list[str] | None, *, is_lenient: bool
    ) -> Steps[tuple[Any, list[str]]]:
        """The batch, and the fields that only some of the rows have."""
        described = yield self.sampling.describe(partition, rows, fields, False)
        for _ in range(_READ_ATTEMPTS_MAX):
            meta, partial = self._readable(partition, described)
            if not is_lenient and (absent := sorted(set(fields or ()) - set(meta.field_schema))):
                raise NotFoundError(f"partition {partition!r}: not all of the rows have the fields {absent}")
            if not meta.field_schema:
                return batches.batch_of({}, 0), partial
            try:
                return (yield as_call(self.manager.get_data(meta))), partial
            except Exception:
                before, described = described, (yield self.sampling.describe(partition, rows, fields, False))
                if _cells_by_field(described) == _cells_by_field(before):
                    raise
        raise UnavailableError(f"partition {partition!r}: the rows were overwritten during each of many reads")

    def _readable(self, partition: str, described: Any) -> tuple[BatchMeta, list[str]]:
        """A handle with the fields that all of the rows have, and the fields that only some have."""
        meta, partial, by_field = self.issue(partition, described), [], _cells_by_field(described)
        for field in meta.field_names:
            if field not in by_field:
                raise Error(f"field {field!r} was written to the built-in store, by a process without this backend")
            axis, cells = by_field[field]
            if all(cells):
                meta.field_schema[field] = receipts.describe(cells, axis)
            else:
                del meta.field_schema[field]
                partial += [field] if any(cells) else []
        return meta, partial

    def link(self, partition: str, rows: Rows, public_rows: Rows, fields: list[str]) -> Steps[None]:
        raise NotImplementedError(f"{type(self.manager).__name__} does not support links; only SimpleStorage does")

    def clear_unlinked(self, stale: Rows) -> Steps[list[str]]:
        keys = yield from super().clear_unlinked(stale)
        yield from self._free_cleared(_native.PUBLIC_PARTITION)
        return keys

    def clear(
        self, partition: str, rows: Rows | None, where: Where | None = None, fields: list[str] | None = None
    ) -> Steps[None]:
        if fields is not None and self.manager._frees_whole_rows:
            raise NotImplementedError(f"{type(self.manager).__name__} can clear only whole rows, and not their fields")
        yield from super().clear(partition, rows, where, fields)
        yield from self._free_cleared(partition)

    def _free_cleared(self, partition: str) -> Steps[None]:
        has_more = True
        while has_more:
            _, voided, has_more = yield self.sampling.put_receipts(partition, Rows.by_id([]), None, [])
            yield from self._free(partition, self._freeable(voided))

    def clear_partition(self, partition_id: str) -> Steps[None]:
        """The rows go first, since the receipts of a removed partition are gone with it."""
        ids = yield from self._ids(partition_id)
        for start in range(0, len(ids), _CLEAR_ROWS_MAX):
            yield from self.clear(partition_id, Rows.by_id(ids[start : start + _CLEAR_ROWS_MAX]))
        yield from super().clear_partition(partition_id)

    def save_controller_checkpoint(self, path: Location) -> Steps[None]:
        """With the cells, which here are only receipts."""
        yield self.client.save_checkpoint(path, True, finished_batches())

    def save_storage_checkpoint(self, checkpoint_dir: Location) -> Steps[None]:
        yield as_call(self.manager.save_checkpoint(os.fspath(checkpoint_dir)))

    def load_storage_checkpoint(self, checkpoint_dir: Location) -> Steps[None]:
        yield as_call(self.manager.load_checkpoint(os.fspath(checkpoint_dir)))

    def _ids(self, partition: str) -> Steps[list[int]]:
        try:
            return list((yield self.sampling.survey(partition, [], [], False))[0])
        except NotFoundError:
            return []

    def _freeable(self, voided: Sequence[Voided]) -> list[tuple[int, str, Cell]]:
        """A value that is named by its index has been overwritten in place."""
        in_place = self.manager._names_values_by_index
        return [(index, field, cell) for index, field, cell, was_cleared in voided if was_cleared or not in_place]

    def _free(self, partition: str, cells: Sequence[tuple[int, str, Cell]]) -> Steps[None]:
        if cells and self.manager._frees_whole_rows:
            # A native client can clear one field of a row, whose other values must then stay.
            live = yield from self._stored_among(partition, Rows.by_id({index for index, _, _ in cells}))
            cells = [cell for cell in cells if cell[0] not in live]
        left = deque(receipts.handles_on(partition, cells))
        try:
            while left:
                yield as_call(self.manager.clear_data(left[0]))
                left.popleft()
        finally:
            # By a later attempt, an index could name a value that a checkpoint has restored.
            if not self.manager._names_values_by_index:
                self._unfreed.update((id(meta), meta) for meta in left)
        if cells and self._unfreed:
            yield from self._free_left_over()

    def _free_left_over(self) -> Steps[None]:
        """Now that the backend answers. A failure here is not one of the call at hand."""
        with contextlib.suppress(Exception):
            for key, meta in self._unfreed.copy().items():
                yield as_call(self.manager.clear_data(meta))
                self._unfreed.pop(key, None)

    def _try_to_free(self, partition: str, cells: Sequence[tuple[int, str, Cell]]) -> Steps[None]:
        """This must not change the outcome of a put."""
        try:
            yield from self._free(partition, cells)
        except Exception as error:
            logger.warning("%d unused values stay in the backend for now: %s", len(cells), error)


def _wait_for_kernels(data: Any) -> Steps[None]:
    """A manager reads the values on another thread, whose copies would not follow this one's streams."""
    columns = [column for _, column in _codec.entries(data)]
    yield from wait_for_producers(columns)
    if any(map(_codec.is_tensordict, columns)) or any(map(_codec.is_non_tensor, columns)):
        yield from wait_for_current_streams()


def _cells_by_field(described: Any) -> dict[str, tuple[int, list[Any]]]:
    *_, fields = described
    return {name: elsewhere for name, *_, elsewhere in fields if elsewhere is not None}


def _batch_of_one(row: dict[str, Any]) -> Any:
    import torch
    from tensordict import TensorDict

    columns = {}
    for field, value in row.items():
        if not isinstance(field, str):
            raise TypeError(f"a field name must be a string, not {type(field).__name__}")
        value = batches.row_value(field, value)
        columns[field] = value[None] if _codec.is_plain_tensor(value) else _codec.stack_non_tensors([value])
    return TensorDict._new_unsafe(columns, batch_size=torch.Size([1]))
