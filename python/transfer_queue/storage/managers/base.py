"""The interface of a storage backend."""

import asyncio
import functools
import inspect
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from headrace import UnavailableError, _codec, _native
from headrace._running import run_async

from ..._backends import receipts
from ..._backends.background import in_thread
from ..._backends.operations import BackendOperations
from ..._meta.batch import BatchMeta
from ..._meta.schema import extract_field_schema
from ..._values import batches
from ..._values.parsing import DataParser
from ..._wiring.addresses import connect_to
from ...utils.zmq_utils import ZMQServerInfo
from ..clients import StorageClientFactory

__all__ = ["KVStorageManager", "StorageClientFactory", "StorageManager", "StorageManagerFactory"]

Manager = TypeVar("Manager", bound="type[StorageManager]")


class StorageManager(ABC):
    """Keeps one client's values. The client runs its coroutines on an event loop of its own."""

    # Otherwise `put_data` needs no indexes, so a put can create its rows when the values are stored already.
    _names_values_by_index: ClassVar[bool] = True
    # Otherwise `clear_data` frees only the fields that it is given.
    _frees_whole_rows: ClassVar[bool] = True

    def __init__(self, controller_info: ZMQServerInfo, config: Any, zmq_context: Any = None) -> None:
        self.storage_manager_id = f"TQ_STORAGE_{uuid.uuid4().hex[:8]}"
        self.controller_info = controller_info
        self.config = config
        self._connect_to_controller()

    @abstractmethod
    async def put_data(self, data: Any, metadata: BatchMeta, data_parser: DataParser | None = None) -> None:
        """Store a `TensorDict`'s rows under the indexes of `metadata`, and then await `notify_data_update`."""

    @abstractmethod
    async def get_data(self, metadata: BatchMeta) -> Any:
        """A `TensorDict` with the fields of `metadata`, in the order of its rows."""

    @abstractmethod
    async def clear_data(self, metadata: BatchMeta) -> None:
        """Free the values of rows that are gone."""

    async def save_checkpoint(self, checkpoint_dir: str) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not support checkpoints")

    async def load_checkpoint(self, checkpoint_dir: str) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not support checkpoints")

    async def notify_data_update(
        self,
        partition_id: str,
        global_indexes: list[int],
        field_schema: Mapping[str, Mapping[str, Any]],
        custom_backend_meta: Mapping[int, Mapping[str, Any]] | None = None,
    ) -> None:
        """Mark cells as produced. `custom_backend_meta`, by index and field, comes back in `_custom_backend_meta`."""
        update = receipts.Update(list(global_indexes), field_schema, custom_backend_meta or {})
        if (pending := receipts.pending_updates.get()) is not None:
            pending.append(update)
        else:
            await run_async(BackendOperations(self._controller_link, self).announce(partition_id, update))

    def close(self) -> None:
        if "_controller_link" in vars(self):
            self._controller_link.close()

    def _connect_to_controller(self) -> None:
        """The connection is made on first use, since a client's puts use the client's."""
        if not isinstance(self.controller_info, ZMQServerInfo):
            raise ValueError(f"controller_info must be a ZMQServerInfo, not {type(self.controller_info).__name__}")

    @functools.cached_property
    def _controller_link(self) -> _native.Client:
        return connect_to(self.controller_info)


class UnknownManagerError(AssertionError, ValueError):
    """The first base is TransferQueue's."""


class StorageManagerFactory:
    _registry: ClassVar[dict[str, type[StorageManager]]] = {}

    @classmethod
    def register(cls, manager_type: str) -> Callable[[Manager], Manager]:
        """A class decorator. The name is what `backend.storage_backend` gives."""

        def add(manager_class: Manager) -> Manager:
            if not (isinstance(manager_class, type) and issubclass(manager_class, StorageManager)):
                raise TypeError(f"{manager_class!r} must be a subclass of StorageManager")
            cls._registry[manager_type] = manager_class
            return manager_class

        return add

    @classmethod
    def create(cls, manager_type: str, controller_info: ZMQServerInfo, config: Any, **kwargs: Any) -> StorageManager:
        """Keywords that the manager's constructor does not take are left out."""
        manager_class = cls._find(manager_type)
        parameters = inspect.signature(manager_class.__init__).parameters
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
            kwargs = {name: value for name, value in kwargs.items() if name in parameters}
        return manager_class(controller_info, config, **kwargs)

    @classmethod
    def _find(cls, manager_type: str) -> type[StorageManager]:
        if manager_type not in cls._registry:
            raise UnknownManagerError(
                f"Unknown manager_type {manager_type!r}; import the module that registers this storage backend in "
                f"this process too. The known ones are {', '.join(cls._registry)}"
            )
        return cls._registry[manager_type]


class KVStorageManager(StorageManager):
    """Keeps each cell under the key `<index>@<field>`, in the client that `config["client_name"]` names."""

    _frees_whole_rows = False

    def __init__(self, controller_info: ZMQServerInfo, config: Any, zmq_context: Any = None) -> None:
        client_name = (config or {}).get("client_name")
        if client_name is None:
            raise ValueError("Missing client_name in the backend's configuration")
        super().__init__(controller_info, config)
        self.storage_client = StorageClientFactory.create(client_name, config)

    async def put_data(self, data: Any, metadata: BatchMeta, data_parser: DataParser | None = None) -> None:
        if data_parser is not None:
            raise NotImplementedError("data_parser is not supported by key-value backends; parse before the put")
        if data.batch_size[0] != len(metadata):
            raise ValueError(f"the data's batch size, {data.batch_size[0]}, does not match the {len(metadata)} rows")
        if not metadata:
            return
        schema, indexes = extract_field_schema(data), metadata.global_indexes
        tokens = await self._put_cells(data, sorted(schema), indexes)
        for field, column in batches.columns_of(data).items() if self._names_values_by_index else ():
            if schema[field]["is_non_tensor"]:
                schema[field][receipts.ROWS_NOT_NONE] = [row is not None for row in batches.rows_of(column)]
        entries: dict[int, dict[str, Any]] = {}
        if tokens:
            if len(tokens) != len(schema) * len(indexes):
                raise ValueError(f"the number of tokens that put returned, {len(tokens)}, does not match its keys")
            for position, index in enumerate(indexes):
                entries[index] = dict(zip(sorted(schema), tokens[position :: len(indexes)], strict=True))
                metadata._custom_backend_meta[position].update(entries[index])
        await self.notify_data_update(metadata.partition_ids[0], indexes, schema, entries)

    async def get_data(self, metadata: BatchMeta) -> Any:
        return await asyncio.wrap_future(in_thread(self._get_batch, metadata))

    async def clear_data(self, metadata: BatchMeta) -> None:
        await asyncio.wrap_future(in_thread(self._clear_cells, metadata))

    def close(self) -> None:
        super().close()
        if close := getattr(getattr(self, "storage_client", None), "close", None):
            close()

    async def _put_cells(self, data: Any, fields: list[str], indexes: list[int]) -> list[Any] | None:
        keys, values = self._generate_keys(fields, indexes), self._generate_values(data)
        return await asyncio.wrap_future(in_thread(self.storage_client.put, keys, values))

    def _get_batch(self, metadata: BatchMeta) -> Any:
        keys = self._generate_keys(metadata.field_names, metadata.global_indexes)
        shapes, dtypes, tokens = self._get_shape_type_custom_backend_meta_list(metadata)
        values = self.storage_client.get(keys=keys, shapes=shapes, dtypes=dtypes, custom_backend_meta=tokens)
        marks = (metadata.field_schema[field].get(receipts.ROWS_NOT_NONE) for field in metadata.field_names)
        are_not_none = [mark for column in marks for mark in column or [False] * len(metadata)]
        for key, dtype, is_not_none, value in zip(keys, dtypes, are_not_none, values, strict=False):
            if value is None and (dtype is not None or is_not_none):
                raise UnavailableError(f"{type(self.storage_client).__name__} no longer has the value {key!r}")
        return self._merge_tensors_to_tensordict(metadata, values)

    def _clear_cells(self, metadata: BatchMeta) -> None:
        keys = self._generate_keys(metadata.field_names, metadata.global_indexes)
        *_, tokens = self._get_shape_type_custom_backend_meta_list(metadata)
        self.storage_client.clear(keys=keys, custom_backend_meta=tokens)

    # Subclasses use the helpers below by TransferQueue's names. Their lists go by sorted field, and then by row.

    @staticmethod
    def _generate_keys(field_names: Sequence[str], global_indexes: Sequence[int]) -> list[str]:
        return [f"{index}@{field}" for field in sorted(field_names) for index in global_indexes]

    @staticmethod
    def _generate_values(data: Any) -> list[Any]:
        columns = batches.columns_of(data)
        return [value for field in sorted(columns) for value in batches.rows_of(columns[field])]

    @staticmethod
    def _get_shape_type_custom_backend_meta_list(metadata: BatchMeta) -> tuple[list[Any], list[Any], list[Any]]:
        shapes: list[Any] = []
        dtypes: list[Any] = []
        for field in metadata.field_names:
            shapes += metadata.get_shapes(field)
            dtypes += metadata.field_schema[field].get(receipts.ROW_DTYPES) or metadata.get_dtypes(field)
        return shapes, dtypes, KVStorageManager._tokens(metadata)

    @staticmethod
    def _tokens(metadata: BatchMeta) -> list[Any]:
        return [entries.get(field) for field in metadata.field_names for entries in metadata._custom_backend_meta]

    def _merge_tensors_to_tensordict(self, metadata: BatchMeta, values: Sequence[Any]) -> Any:
        size, fields = len(metadata), metadata.field_names
        if len(values) != size * len(fields):
            raise ValueError(f"the number of values, {len(values)}, does not match {size} rows of {len(fields)} fields")
        columns = {}
        for number, field in enumerate(fields if size else ()):
            rows = list(values[number * size : (number + 1) * size])
            columns[field] = self._join_rows(rows, metadata.field_schema[field].get(receipts.RAGGED_AXIS, 0))
        return batches.batch_of(columns, size)

    @staticmethod
    def _join_rows(rows: list[Any], ragged_axis: int) -> Any:
        """What stays a list is packed by the usual rules."""
        return _codec.pack_tensors(rows, axis=ragged_axis) if all(map(_codec.is_plain_tensor, rows)) else rows
