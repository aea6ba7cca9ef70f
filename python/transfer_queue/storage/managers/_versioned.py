"""The manager of the built-in key-value backends."""

import asyncio
import contextlib
import secrets
from collections.abc import Sequence
from concurrent import futures
from typing import Any, ClassVar, NamedTuple

from headrace import InvalidInputError, NotFoundError, UnavailableError, _codec

from ..._backends.background import in_thread
from ..._meta.batch import BatchMeta
from ..._values import batches
from ...utils.zmq_utils import ZMQServerInfo
from ..clients._blobs import LostValueError, UnstorableValueError, plain_settings
from .base import KVStorageManager


class Contained(NamedTuple):
    """A row of a nested `TensorDict` or of a sparse tensor, with the description of its column."""

    container: str
    row: Any


class VersionedManager(KVStorageManager):
    """Writes each value under a key that is never used again. A cell's token is that key and the value's size.

    So a put shows nothing until the controller has its tokens, and deployments can share a backend.
    """

    _names_values_by_index = False
    client_name: ClassVar[str]

    def __init__(self, controller_info: ZMQServerInfo, config: Any, zmq_context: Any = None) -> None:
        settings = plain_settings(config)
        if settings.get("client_name") not in (None, self.client_name):
            raise ValueError(f"this backend's client_name is {self.client_name!r}, not {settings['client_name']!r}")
        super().__init__(controller_info, {**settings, "client_name": self.client_name})

    async def _put_cells(self, data: Any, fields: list[str], indexes: list[int]) -> list[Any]:
        columns, version = batches.columns_of(data), secrets.token_hex(12)
        values = [value for field in fields for value in _rows_of(field, columns[field])]
        keys = [f"{version}-{number}" for number in range(len(values))]
        writing = in_thread(self.storage_client.put, keys, values)
        try:
            return list(zip(keys, await asyncio.wrap_future(writing) or (), strict=True))
        except UnstorableValueError as error:
            field, row = divmod(error.position, len(indexes))
            raise InvalidInputError(f"field {fields[field]!r}: row {row}: {error.__cause__}") from error.__cause__
        except BaseException as error:
            undoing = in_thread(self._undo, writing, keys)
            # Waiting for a backend that is silent would double the time to the error.
            if isinstance(error, Exception) and not isinstance(error, UnavailableError):
                await asyncio.wrap_future(undoing)
            raise

    def _undo(self, writing: futures.Future[Any], keys: list[str]) -> None:
        futures.wait([writing])
        with contextlib.suppress(Exception):
            self.storage_client._undo_put(keys)

    def _get_batch(self, metadata: BatchMeta) -> Any:
        tokens = self._tokens(metadata)
        if None in tokens:
            raise NotFoundError(f"the metadata has no token for {_name_cell(metadata, tokens.index(None))}")
        try:
            values = self.storage_client.get([key for key, _ in tokens], None, None, [size for _, size in tokens])
        except LostValueError as error:
            cell = _name_cell(metadata, error.position)
            raise UnavailableError(f"{cell} was evicted or lost: {error}; clear the row, or put it again") from None
        return self._merge_tensors_to_tensordict(metadata, values)

    def _clear_cells(self, metadata: BatchMeta) -> None:
        self.storage_client.clear([token[0] for token in self._tokens(metadata) if token is not None])

    @staticmethod
    def _join_rows(rows: list[Any], ragged_axis: int) -> Any:
        bare = [row.row if type(row) is Contained else row for row in rows]
        if all(type(row) is Contained for row in rows):
            return _codec.join_rows(list({row.container: None for row in rows}), bare)
        return KVStorageManager._join_rows(bare, ragged_axis)


def _rows_of(field: str, column: Any) -> Sequence[Any]:
    """Tensors lose their gradients and their subclass, as in the built-in store."""
    import torch

    try:
        if isinstance(column, torch.Tensor) and (column.is_nested or _codec.has_plain_memory(column)):
            if not column.is_nested:
                _codec.check_storage(column)
                return column.detach().as_subclass(torch.Tensor).cpu().unbind()
            return [row.detach() for row in _codec.nested_rows(column)]
        if isinstance(column, torch.Tensor):
            container, rows = _codec.split_tensor(column)
        elif _codec.is_tensordict(column) and not _codec.is_non_tensor(column):
            container, rows = _codec.split_tensordict(column)
        else:
            return [row.detach() if _codec.is_plain_tensor(row) else row for row in batches.rows_of(column)]
    except ValueError as error:
        raise InvalidInputError(f"field {field!r}: {error}") from error
    return [Contained(container, row) for row in rows]


def _name_cell(metadata: BatchMeta, position: int) -> str:
    field, row = divmod(position, len(metadata))
    index, partition = metadata.global_indexes[row], metadata.partition_ids[row]
    return f"field {metadata.field_names[field]!r} of row {index} in partition {partition!r}"
