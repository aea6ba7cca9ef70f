"""The key API's operations, each written once for its blocking and its asynchronous form."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from headrace import Changes, NotFoundError, _native
from headrace._codec import is_tensordict
from headrace._native import Rows
from headrace._operations import Where
from headrace._running import Steps

from . import _values
from ._kv_meta import KVBatchMeta
from ._parsing import DataParser
from ._rows import deep_copy_dict

if TYPE_CHECKING:
    from ._client_operations import Operations

Client = _native.Client
Keys = str | list[str]


def key_list(keys: Keys | None) -> list[str]:
    if isinstance(keys, str):
        return [keys]
    if not isinstance(keys, list):
        raise TypeError(f"keys must be a string or a list of strings, not {type(keys).__name__}")
    if not keys:
        raise ValueError("keys is empty")
    return keys


def put(
    store: "Operations", key: str, partition: str, fields: Any, tag: Any, parser: DataParser | None
) -> Steps[KVBatchMeta]:
    if fields is None and tag is None:
        raise ValueError("give fields, a tag or both")
    tags = None if tag is None else [tag]
    if fields is None or is_tensordict(fields):
        return batch_put(store, [key], partition, fields, tags, parser)
    if not isinstance(fields, dict):
        raise ValueError(f"fields must be a dict or a TensorDict, not {type(fields).__name__}")
    return _publish(store, [key], partition, fields, tags, parser)


def batch_put(
    store: "Operations", keys: Keys, partition: str, fields: Any, tags: Any, parser: DataParser | None
) -> Steps[KVBatchMeta]:
    if fields is None and tags is None:
        raise ValueError("give fields, tags or both")
    keys = key_list(keys)
    if fields is None:
        return _publish(store, keys, partition, None, tags, None)
    if not hasattr(fields, "batch_size"):
        # The type is TransferQueue's.
        raise AttributeError(f"fields must be a TensorDict, not {type(fields).__name__}")
    if tuple(fields.batch_size[:1]) != (len(keys),):
        raise ValueError(f"the batch size of fields, {list(fields.batch_size)}, does not match the {len(keys)} keys")
    return _publish(store, keys, partition, fields, tags, parser)


def _publish(
    store: "Operations", keys: list[str], partition: str, fields: Any, tags: Any, parser: DataParser | None
) -> Steps[KVBatchMeta]:
    unusual: list[Any] = []
    encoded_tags = None if tags is None else _values.encode_tags(tags, unusual)
    merged, names, _ = yield from store.write_keys(partition, keys, encoded_tags, fields, parser)
    if unusual:
        # The result has the caller's entries as they were given, not as they are stored.
        merged = [{**stored, **deep_copy_dict(given)} for stored, given in zip(merged, tags, strict=True)]
    return KVBatchMeta._issue(list(keys), merged, partition, names)


def batch_get(store: "Operations", keys: Keys, partition: str, select_fields: Keys | None) -> Steps[Any]:
    rows, selected = Rows.by_key(key_list(keys)), _selection(select_fields)
    try:
        batch, left_out, share_a_field = yield from store.read_keys(partition, rows, selected)
    except NotFoundError as error:
        raise ValueError(f"keys or partition were not found: {error}") from error
    if not share_a_field:
        raise ValueError(f"the keys of partition {partition!r} are not ready: they have no field in common")
    if left_out:
        warnings.warn(f"fields {left_out} were left out, since only some of the keys have them", stacklevel=4)
    return batch


def batch_get_by_meta(store: "Operations", meta: KVBatchMeta, select_fields: Keys | None) -> Steps[Any]:
    if not hasattr(meta, "partition_id"):
        raise AttributeError(f"meta must be a KVBatchMeta, not {type(meta).__name__}")
    if meta.partition_id is None:
        raise ValueError("the KVBatchMeta has no partition_id")
    selected = _selection(select_fields)
    if unknown := set(selected or ()) - set(meta.fields or ()):
        raise ValueError(f"select_fields {sorted(unknown)} not found in the batch's fields, {meta.fields}")
    return batch_get(store, meta.keys, meta.partition_id, meta.fields if selected is None else selected)


def _selection(fields: Keys | None) -> list[str] | None:
    if fields is None:
        return None
    names = [fields] if isinstance(fields, str) or not isinstance(fields, Iterable) else list(fields)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"select_fields must be a string or a list of strings, not {fields!r}")
    return sorted(names)


def list_keys(client: Client, partition: str | None, where: Where | None = None) -> Steps[dict[str, dict[str, Any]]]:
    return (yield client.list(partition, where))  # type: ignore[no-any-return]


def clear(store: "Operations", keys: Keys | None, partition: str, where: Where | None) -> Steps[None]:
    rows = None if keys is None and where is not None else Rows.by_key(key_list(keys))
    return store.clear(partition, rows, where)


def changes(client: Client, partition: str, cursor: str | None, where: Where | None, timeout: float) -> Steps[Changes]:
    return Changes(*(yield _native.Streaming(client, partition).changes(cursor, where, timeout)))
