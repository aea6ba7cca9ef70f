"""The key API's operations."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

from headrace import Changes, InvalidInputError, NotFoundError, _native
from headrace._codec import is_tensordict, list_tags
from headrace._native import Rows
from headrace._running import Steps

from .._meta.keys import Keys, KVBatchMeta, Where, key_list, name_list
from .._meta.rows import deep_copy_dict
from .._values.parsing import DataParser
from .._values.tags import encode_tags
from .store import Store


class KeyOperations:
    """Each public method is one of the package's functions, on whichever store the process is attached to by then."""

    def __init__(self, store: Callable[[], Store]) -> None:
        self._store = store

    def kv_put(
        self,
        key: str,
        partition_id: str,
        fields: Any = None,
        tag: dict[Any, Any] | None = None,
        data_parser: DataParser | None = None,
    ) -> Steps[KVBatchMeta]:
        """Write one row. `fields` is a dict of values with no batch dimension, or a `TensorDict` of batch size 1."""
        if fields is None and tag is None:
            raise ValueError("give fields, a tag or both")
        tags = None if tag is None else [tag]
        if fields is None or is_tensordict(fields):
            return self.kv_batch_put([key], partition_id, fields, tags, data_parser)
        if not isinstance(fields, dict):
            raise ValueError(f"fields must be a dict or a TensorDict, not {type(fields).__name__}")
        return self._publish([key], partition_id, fields, tags, data_parser)

    def kv_batch_put(
        self,
        keys: list[str],
        partition_id: str,
        fields: Any = None,
        tags: list[Any] | None = None,
        data_parser: DataParser | None = None,
    ) -> Steps[KVBatchMeta]:
        """Write a `TensorDict` and merge tags. The keys, fields and tags appear together or not at all."""
        if fields is None and tags is None:
            raise ValueError("give fields, tags or both")
        keys = key_list(keys)
        if fields is None:
            return self._publish(keys, partition_id, None, tags, None)
        if not hasattr(fields, "batch_size"):
            # The type is TransferQueue's.
            raise AttributeError(f"fields must be a TensorDict, not {type(fields).__name__}")
        if tuple((size := fields.batch_size)[:1]) != (len(keys),):
            raise ValueError(f"the batch size of fields, {list(size)}, does not match the {len(keys)} keys")
        return self._publish(keys, partition_id, fields, tags, data_parser)

    def _publish(
        self, keys: list[str], partition: str, fields: Any, tags: Any, parser: DataParser | None
    ) -> Steps[KVBatchMeta]:
        unusual: list[Any] = []
        encoded_tags = None if tags is None else encode_tags(tags, unusual)
        merged, names, _ = yield from self._store().write_keys(partition, keys, encoded_tags, fields, parser)
        if unusual:
            # The result has the caller's entries as they were given, not as they are stored.
            merged = [{**stored, **deep_copy_dict(given)} for stored, given in zip(merged, tags, strict=True)]
        return KVBatchMeta._issue(list(keys), merged, partition, names)

    def kv_batch_get(self, keys: Keys, partition_id: str, select_fields: Keys | None = None) -> Steps[Any]:
        """Read a `TensorDict` of the fields that all of the keys have. An unknown key is a `ValueError`."""
        store, rows, selected = self._store(), Rows.by_key(key_list(keys)), _selection(select_fields)
        try:
            batch, left_out, share_a_field = yield from store.read_keys(partition_id, rows, selected)
        except NotFoundError as error:
            raise ValueError(f"keys or partition were not found: {error}") from error
        if not share_a_field:
            raise ValueError(f"the keys of partition {partition_id!r} are not ready: they have no field in common")
        if left_out:
            warnings.warn(f"fields {left_out} were left out, since only some of the keys have them", stacklevel=4)
        return batch

    def kv_batch_get_by_meta(self, meta: KVBatchMeta, select_fields: Keys | None = None) -> Steps[Any]:
        """`kv_batch_get` for the keys and fields of `meta`."""
        if not hasattr(meta, "partition_id"):
            raise AttributeError(f"meta must be a KVBatchMeta, not {type(meta).__name__}")
        if meta.partition_id is None:
            raise ValueError("the KVBatchMeta has no partition_id")
        selected = _selection(select_fields)
        if unknown := set(selected or ()) - set(meta.fields or ()):
            raise ValueError(f"select_fields {sorted(unknown)} not found in the batch's fields, {meta.fields}")
        return self.kv_batch_get(meta.keys, meta.partition_id, meta.fields if selected is None else selected)

    def kv_list(
        self, partition_id: str | None = None, *, where: Where | None = None
    ) -> Steps[dict[str, dict[str, Any]]]:
        """`{partition: {key: tag}}`, for one partition or all. With `where`, only the keys whose tags pass."""
        return (yield from list_tags(self._store().client, partition_id, where))

    def kv_clear(
        self, keys: Keys | None, partition_id: str, fields: Keys | None = None, *, where: Where | None = None
    ) -> Steps[None]:
        """Remove rows, or only their `fields`. Unknown keys and fields are ignored.

        With `where`, only the rows whose tags pass, and `keys` may be `None`.
        """
        rows = None if keys is None and where is not None else Rows.by_key(key_list(keys))
        return self._store().clear(partition_id, rows, where, None if fields is None else name_list("fields", fields))

    def kv_link(self, keys: Keys, partition_id: str, public_key: Keys, fields: Keys) -> Steps[None]:
        """Have `keys` share those fields of a public key, or of one for each key. All are linked, or none."""
        keys, sources = name_list("keys", keys), name_list("public_key", public_key)
        if not keys:
            raise InvalidInputError("keys is empty")
        if isinstance(public_key, list) and len(sources) != len(keys):
            raise InvalidInputError(f"got {len(sources)} public keys for {len(keys)} keys")
        return self._store().link(partition_id, Rows.by_key(keys), Rows.by_key(sources), name_list("fields", fields))

    def kv_clear_unlinked_public(self, stale_keys: Keys | None = None) -> Steps[list[str]]:
        """Clear and return the public keys that have lost all their links, and those of `stale_keys` that have none."""
        stale = [] if stale_keys is None else name_list("stale_keys", stale_keys)
        return self._store().clear_unlinked(Rows.by_key(stale))

    def kv_exists(self, keys: Keys, partition_id: str) -> Steps[dict[str, list[str]]]:
        """`{key: [ready fields]}` for the keys that exist."""
        keys = list(name_list("keys", keys))
        found = yield self._store().client.list_fields(partition_id, Rows.by_key(keys))
        return {key: row[0] for key, row in zip(keys, found, strict=True) if row is not None}

    def kv_describe(self, keys: Keys, partition_id: str) -> Steps[dict[str, dict[str, Any]]]:
        """Each key's ready `fields`, its `unfinalized` ones, and its `links` as `{field: public key}`."""
        keys = list(name_list("keys", keys))
        found = yield self._store().client.list_fields(partition_id, Rows.by_key(keys))
        if missing := [key for key, row in zip(keys, found, strict=True) if row is None]:
            raise NotFoundError(
                f"{len(missing)} keys were not found in partition {partition_id!r}, such as {missing[0]!r}"
            )
        return {
            key: {"fields": ready, "unfinalized": unfinished, "links": links}
            for key, (ready, unfinished, links) in zip(keys, found, strict=True)
        }

    def kv_changes(
        self, partition_id: str, cursor: str | None = None, *, where: Where | None = None, timeout: float = 0
    ) -> Steps[Changes]:
        """The keys that were written or cleared since `cursor`. See `headrace.Partition.changes`."""
        return Changes(*(yield _native.Streaming(self._store().client, partition_id).changes(cursor, where, timeout)))


def _selection(fields: Keys | None) -> list[str] | None:
    if fields is None:
        return None
    names = [fields] if isinstance(fields, str) or not isinstance(fields, Iterable) else list(fields)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"select_fields must be a string or a list of strings, not {fields!r}")
    return sorted(names)
