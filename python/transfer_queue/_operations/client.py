"""The client API's operations."""

from typing import Any

from headrace import DeadlineError, InvalidInputError, NotFoundError, _native
from headrace._codec import dumps, list_tags
from headrace._native import Rows
from headrace._running import Steps

from .._meta import handles
from .._meta.batch import BatchMeta
from .._meta.keys import Keys, key_list
from .._meta.schema import row_count
from .._values import batches
from .._values.parsing import DataParser
from .._wiring.configuration import TIMEOUT_VARIABLE, number_from_environment
from ..sampler._labels import as_number
from .checkpoints import CheckpointOperations
from .store import with_tags


class Operations(CheckpointOperations):
    """The client's methods take their names, parameters and docs from here."""

    # Whether a fetch goes on waiting when a user's sampler chooses no rows.
    is_patient = False

    def get_meta(
        self,
        data_fields: list[str],
        batch_size: int,
        partition_id: str,
        mode: str = "fetch",
        task_name: str | None = None,
        sampling_config: dict[str, Any] | None = None,
    ) -> Steps[BatchMeta]:
        """A handle on rows.

        "fetch" has the sampler choose among those that are ready for the task, and marks them consumed.
        "force_fetch" gives all rows and marks none. "insert" creates empty rows.
        """
        fields, size, partition = data_fields, batch_size, partition_id
        if mode == "fetch":
            timeout = number_from_environment(TIMEOUT_VARIABLE)
            return (yield from self.fetch(fields, size, partition, task_name, sampling_config, timeout))
        if mode == "force_fetch":
            return self.issue(partition, (yield self.sampling.describe(partition, None, fields, False)))
        if mode != "insert":
            raise InvalidInputError(f"ValueError: mode must be 'fetch', 'force_fetch' or 'insert', not {mode!r}")
        if fields is None or size is None or size < 0:
            raise InvalidInputError(f"ValueError: cannot insert a batch_size of {size} with the data_fields {fields}")
        _, _, rows = yield self.client.put(partition, None, _native.Tags.empty(size), _native.Columns(), None, True)
        return self.issue(partition, (yield self.sampling.describe(partition, rows, fields, True)), fields)

    def put(
        self,
        data: Any,
        metadata: BatchMeta | None = None,
        partition_id: str | None = None,
        data_parser: DataParser | None = None,
    ) -> Steps[BatchMeta]:
        """Write a `TensorDict` to the rows of `metadata`, with the changes made to its tags; or append it."""
        size = row_count(data)
        if metadata is None:
            if partition_id is None:
                raise ValueError("partition_id must be provided if metadata is not given")
            if size == 0:
                raise ValueError("the data has no rows")
            return (yield from self.append(data, size, partition_id, data_parser))
        if size == 0 or size != len(metadata):
            raise ValueError(f"batch size mismatch: the data has {size} rows, the metadata {len(metadata)}")
        yield from self.write_parts(data, metadata, data_parser)
        return metadata.add_fields(data)

    def get_data(self, metadata: BatchMeta) -> Steps[Any]:
        """Read the fields of `metadata` as a `TensorDict`."""
        fields = metadata.field_names
        if not metadata or not fields:
            return batches.batch_of({}, 0)
        parts = handles.split(metadata)
        if len(parts) == 1:
            return (yield from self.read_part(parts[0], fields))
        values: dict[str, list[Any]] = {field: [None] * len(metadata) for field in fields}
        for part in parts:
            for field, column in (yield from self.read_rows(part, fields)):
                for position, value in zip(part.positions, batches.rows_of(column), strict=True):
                    values[field][position] = value
        return batches.batch_of(values, len(metadata))

    def set_custom_meta(self, metadata: BatchMeta) -> Steps[None]:
        """Replace the rows' stored tags with those in `metadata`."""
        for part, tags in with_tags(handles.split(metadata), metadata):
            yield self.sampling.retag(part.partition, part.rows, tags)
            handles.note_sent(metadata, part, tags)

    def clear_samples(self, metadata: BatchMeta) -> Steps[None]:
        """Remove whole rows. Those that are gone already are ignored."""
        for part in handles.split(metadata):
            yield from self.clear(part.partition, part.rows)

    def clear_partition(self, partition_id: str) -> Steps[None]:
        """Remove a partition with its rows and the sampler's cache for it."""
        yield self.client.remove(partition_id)

    def get_production_status(self, data_fields: list[str], partition_id: str) -> Steps[tuple[Any, Any]]:
        """The indexes, and which have which field; `(None, None)` if the partition or a field is unknown."""
        return self._status(partition_id, data_fields, [])

    def get_consumption_status(self, task_name: str, partition_id: str) -> Steps[tuple[Any, Any]]:
        """The indexes, and which the task has consumed; `(None, None)` if the partition is unknown."""
        return self._status(partition_id, [], [task_name])

    def check_production_status(self, data_fields: list[str], partition_id: str) -> Steps[bool]:
        """Whether all rows and reserved indexes have all of the fields."""
        return self._is_complete(partition_id, data_fields, [])

    def check_consumption_status(self, task_name: str, partition_id: str) -> Steps[bool]:
        """Whether there are rows, and the task has consumed all of them and all reserved indexes."""
        return self._is_complete(partition_id, [], [task_name])

    def reset_consumption(self, partition_id: str, task_name: str | None = None) -> Steps[bool]:
        """Have the rows offered again, to one task or to all."""
        yield self.sampling.reset(partition_id, task_name)
        return True

    def get_partition_list(self) -> Steps[list[str]]:
        """In the order of their creation."""
        return list((yield self.sampling.partitions()))

    def kv_retrieve_meta(self, keys: Keys, partition_id: str, create: bool = False) -> Steps[BatchMeta]:
        """A handle on keyed rows, with the fields that all of them have. Unknown keys fail, or are created."""
        rows = Rows.by_key(keys := key_list(keys))
        try:
            return self.issue(partition_id, (yield self.sampling.describe(partition_id, rows, None, False)))
        except NotFoundError as error:
            if not create and partition_id in (yield self.sampling.partitions()):
                raise ValueError(f"keys or partition were not found: {error}") from None
        if create:
            # A put to the others would be refused if they are public and linked.
            found = yield self.client.list_fields(partition_id, rows)
            missing = {key: None for key, row in zip(keys, found, strict=True) if row is None}
            yield self.client.put(partition_id, Rows.by_key(missing), None, _native.Columns(), None)
            return self.issue(partition_id, (yield self.sampling.describe(partition_id, rows, None, False)))
        return BatchMeta.empty()

    def kv_retrieve_keys(self, global_indexes: int | list[int], partition_id: str) -> Steps[list[str | None]]:
        """Each row's key, or `None`."""
        indexes = [global_indexes] if isinstance(global_indexes, int) else global_indexes
        if not isinstance(indexes, list) or not all(isinstance(index, int) for index in indexes):
            raise TypeError("global_indexes must be an integer or a list of integers")
        if not indexes:
            raise ValueError("global_indexes is empty")
        wanted = Rows.by_id([index for index in indexes if index >= 0])
        rows, keys, _, _, _ = yield self.sampling.describe(partition_id, wanted, [], True)
        if not rows:
            # Raises if the partition is unknown.
            yield self.sampling.survey(partition_id, [], [], True)
        by_index = dict(zip(rows.ids, keys, strict=True))
        return [by_index.get(index) for index in indexes]

    def kv_list(self, partition_id: str | None = None) -> Steps[dict[str, dict[str, Any]]]:
        """`{partition: {key: tag}}`."""
        return (yield from list_tags(self.client, partition_id, None))

    def fetch(
        self,
        fields: list[str],
        size: int,
        partition: str,
        task: str | None,
        config: dict[str, Any] | None,
        timeout: float | None,
    ) -> Steps[BatchMeta]:
        if task is None:
            raise InvalidInputError("ValueError: task_name is required in fetch mode")
        config = dict(config or {})
        pickled = dumps(config) if config else b""
        request = self.sampling.fetch(
            partition, task, fields, size, timeout, self.sampler_hints(config), pickled, self.is_patient
        )
        # Callers look for the built-in type's name in the text.
        try:
            return self.issue(partition, (yield request))
        except DeadlineError as error:
            raise DeadlineError(f"TimeoutError: {error}") from None
        except InvalidInputError as error:
            raise InvalidInputError(f"ValueError: {error}") from None

    def sampler_hints(self, config: dict[str, Any]) -> tuple[int | None, int | None, str | None, int | None]:
        """What the built-in samplers read of a `sampling_config`."""
        cache_name = config.get("task_name")
        rank, batch_index = as_number(config.get("dp_rank")), as_number(config.get("batch_index"))
        return rank, batch_index, cache_name if isinstance(cache_name, str) else None, None

    def _status(self, partition: str, fields: list[str], tasks: list[str]) -> Steps[tuple[Any, Any]]:
        """Of some fields, or of one task."""
        import numpy
        import torch

        progress = yield from self._survey(partition, fields, tasks, is_brief=False)
        if progress is None:
            return None, None
        ids, by_field, by_task, _ = progress
        marks = [numpy.frombuffer(marks, numpy.int8) for _, marks in by_field or by_task]
        return torch.tensor(ids, dtype=torch.int64), torch.from_numpy(marks[0] if tasks else numpy.stack(marks, axis=1))

    def _is_complete(self, partition: str, fields: list[str], tasks: list[str]) -> Steps[bool]:
        progress = yield from self._survey(partition, fields, tasks, is_brief=True)
        return progress is not None and bool(progress[3])

    def _survey(self, partition: str, fields: list[str], tasks: list[str], *, is_brief: bool) -> Steps[Any]:
        try:
            return (yield self.sampling.survey(partition, fields, tasks, is_brief)) if fields or tasks else None
        except NotFoundError:
            return None
