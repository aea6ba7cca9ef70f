"""The operations that partitions and batches share."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._codec.encoding import encode_columns
from ._running import Steps

# A dict of columns, or a TensorDict.
Columns = Mapping[str, Any]
Tag = dict[Any, Any]
Tags = Sequence[Mapping[Any, Any]]


def put(
    client: _native.Client,
    partition: str,
    rows: _native.Rows | None,
    columns: Columns | None,
    tags: Tags | None,
    timeout: float,
) -> Steps[None]:
    yield client.put(partition, rows, None if tags is None else _native.Tags(tags), encode_columns(columns), timeout)


def only(call: _native.Call) -> Steps[Any]:
    return (yield call)
