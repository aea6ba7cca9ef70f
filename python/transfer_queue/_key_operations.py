"""The key API's operations, each written once for its blocking and its asynchronous form."""

import warnings
from collections.abc import Iterable
from typing import Any

from headrace import Changes, NotFoundError, _native
from headrace._codec.containers import is_tensordict
from headrace._native import PUT_TIMEOUT, Rows
from headrace._operations import Where
from headrace._running import Steps

from . import _values
from ._kv_meta import KVBatchMeta
from ._parsing import DataParser, encode_parsed
from ._rows import deep_copy_dict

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
    client: Client, key: str, partition: str, fields: Any, tag: Any, parser: DataParser | None
) -> Steps[KVBatchMeta]:
    if fields is None and tag is None:
        raise ValueError("give fields, a tag or both")
    tags = None if tag is None else [tag]
    if fields is None or is_tensordict(fields):
        return batch_put(client, [key], partition, fields, tags, parser)
    if not isinstance(fields, dict):
        raise ValueError(f"fields must be a dict or a TensorDict, not {type(fields).__name__}")
    columns = _values.encode_row(fields)
    if parser is not None:
        batched = {name: value[None] if hasattr(value, "is_nested") else [value] for name, value in fields.items()}
        columns = encode_parsed(batched.items(), 1, parser)
    return _publish(client, [key], partition, columns, tags)


def batch_put(
    client: Client, keys: Keys, partition: str, fields: Any, tags: Any, parser: DataParser | None
) -> Steps[KVBatchMeta]:
    if fields is None and tags is None:
        raise ValueError("give fields, tags or both")
    keys = key_list(keys)
    if fields is None:
        return _publish(client, keys, partition, _native.Columns(), tags)
    if not hasattr(fields, "batch_size"):
        # The type is TransferQueue's.
        raise AttributeError(f"fields must be a TensorDict, not {type(fields).__name__}")
    if tuple(fields.batch_size[:1]) != (len(keys),):
        raise ValueError(f"the batch size of fields, {list(fields.batch_size)}, does not match the {len(keys)} keys")
    if parser is None:
        return _publish(client, keys, partition, _values.encode_batch(fields), tags)
    return _publish(client, keys, partition, encode_parsed(_values.columns_of(fields), len(keys), parser), tags)


def _publish(
    client: Client, keys: list[str], partition: str, columns: _native.Columns, tags: Any
) -> Steps[KVBatchMeta]:
    unusual: list[Any] = []
    encoded_tags = None if tags is None else _values.encode_tags(tags, unusual)
    merged, fields, _ = yield client.put(partition, Rows.by_key(keys), encoded_tags, columns, PUT_TIMEOUT, True)
    if unusual:
        # The result has the caller's entries as they were given, not as they are stored.
        merged = [{**stored, **deep_copy_dict(given)} for stored, given in zip(merged, tags, strict=True)]
    return KVBatchMeta._issue(list(keys), merged, partition, fields)


def batch_get(client: Client, keys: Keys, partition: str, select_fields: Keys | None) -> Steps[Any]:
    rows, selected = Rows.by_key(key_list(keys)), _selection(select_fields)
    try:
        columns, left_out, share_a_field = yield client.get(partition, rows, selected, True)
    except NotFoundError as error:
        raise ValueError(f"keys or partition were not found: {error}") from error
    if not share_a_field:
        raise ValueError(f"the keys of partition {partition!r} are not ready: they have no field in common")
    if left_out:
        warnings.warn(f"fields {left_out} were left out, since only some of the keys have them", stacklevel=4)
    return _values.decode_batch(columns)


def batch_get_by_meta(client: Client, meta: KVBatchMeta, select_fields: Keys | None) -> Steps[Any]:
    if not hasattr(meta, "partition_id"):
        raise AttributeError(f"meta must be a KVBatchMeta, not {type(meta).__name__}")
    if meta.partition_id is None:
        raise ValueError("the KVBatchMeta has no partition_id")
    selected = _selection(select_fields)
    if unknown := set(selected or ()) - set(meta.fields or ()):
        raise ValueError(f"select_fields {sorted(unknown)} not found in the batch's fields, {meta.fields}")
    return batch_get(client, meta.keys, meta.partition_id, meta.fields if selected is None else selected)


def _selection(fields: Keys | None) -> list[str] | None:
    if fields is None:
        return None
    names = [fields] if isinstance(fields, str) or not isinstance(fields, Iterable) else list(fields)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"select_fields must be a string or a list of strings, not {fields!r}")
    return sorted(names)


def list_keys(client: Client, partition: str | None, where: Where | None = None) -> Steps[dict[str, dict[str, Any]]]:
    return (yield client.list(partition, where))  # type: ignore[no-any-return]


def clear(client: Client, keys: Keys | None, partition: str, where: Where | None) -> Steps[None]:
    rows = None if keys is None and where is not None else Rows.by_key(key_list(keys))
    yield client.clear(partition, rows, where)


def changes(client: Client, partition: str, cursor: str | None, where: Where | None, timeout: float) -> Steps[Changes]:
    return Changes(*(yield _native.Streaming(client, partition).changes(cursor, where, timeout)))
