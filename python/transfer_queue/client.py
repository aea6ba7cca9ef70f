"""The client API: rows by index, chosen by a sampler."""

import functools
from typing import Any

from headrace import _native
from headrace._running import run, run_async

from . import _checkpoints, _config
from ._backends.operations import BackendOperations
from ._batch_meta import BatchMeta
from ._checkpoints import Location
from ._client_operations import Operations
from ._introductions import introduce
from ._key_operations import Keys, list_keys
from ._legacy import wiring
from ._parsing import DataParser
from ._server_info import ZMQServerInfo, connect_to
from .storage.managers import AsyncSimpleStorageManager, StorageManager, StorageManagerFactory
from .utils.common import limit_pytorch_auto_parallel_threads
from .utils.zmq_utils import process_zmq_server_info

__all__ = [
    "AsyncTransferQueueClient",
    "TransferQueueClient",
    "limit_pytorch_auto_parallel_threads",
    "process_zmq_server_info",
]


class AsyncTransferQueueClient:
    """It needs no Ray, and works from any thread, event loop or forked child. The `zmq_` arguments have no effect."""

    def __init__(
        self,
        client_id: str,
        controller_info: ZMQServerInfo,
        zmq_io_threads: int | None = None,
        zmq_max_sockets: int | None = None,
    ) -> None:
        if controller_info is None:
            raise ValueError("controller_info cannot be None")
        if not isinstance(controller_info, ZMQServerInfo):
            raise TypeError(f"controller_info must be a ZMQServerInfo, not {type(controller_info).__name__}")
        self.client_id = client_id
        self.storage_manager: StorageManager | None = None
        self._controller = controller_info

    @functools.cached_property
    def _native(self) -> _native.Client:
        return connect_to(self._controller)

    @functools.cached_property
    def _operations(self) -> Operations:
        return Operations(self._native)

    @property
    def _data_operations(self) -> Operations:
        if self.storage_manager is None:
            raise RuntimeError("the storage manager is not initialized; call initialize_storage_manager() first")
        return self._operations

    @property
    def _has_backend(self) -> bool:
        return isinstance(self._operations, BackendOperations)

    def initialize_storage_manager(self, manager_type: str, config: Any) -> None:
        """Connect to the backend. For `SimpleStorage`, introduce the units in `config` to the controller."""
        is_legacy = manager_type == wiring.MANAGER_NAME
        native = self._native
        manager = StorageManagerFactory.create(_config.BACKEND if is_legacy else manager_type, self._controller, config)
        if isinstance(manager, AsyncSimpleStorageManager):
            introduce(native, self._controller, _config.unit_infos(config, is_legacy=is_legacy))
            self._operations = (wiring.LegacyOperations if is_legacy else Operations)(native)
            self._operations.sampling.configure(rows_max=config.get("total_storage_size")).wait()
        else:
            self._operations = BackendOperations(native, manager)
        self.storage_manager = manager

    def close(self) -> None:
        if "_native" in vars(self):
            self._native.close()
        if self.storage_manager is not None:
            self.storage_manager.close()

    async def async_get_meta(
        self,
        data_fields: list[str],
        batch_size: int,
        partition_id: str,
        mode: str = "fetch",
        task_name: str | None = None,
        sampling_config: dict[str, Any] | None = None,
    ) -> BatchMeta:
        """A handle on rows.

        "fetch" has the sampler choose among those that are ready for the task, and marks them consumed.
        "force_fetch" gives all rows and marks none. "insert" creates empty rows.
        """
        return await run_async(
            self._operations.get_meta(data_fields, batch_size, partition_id, mode, task_name, sampling_config)
        )

    async def async_put(
        self,
        data: Any,
        metadata: BatchMeta | None = None,
        partition_id: str | None = None,
        data_parser: DataParser | None = None,
    ) -> BatchMeta:
        """Write a `TensorDict` to the rows of `metadata`, with the changes made to its tags; or append it."""
        return await run_async(self._data_operations.put(data, metadata, partition_id, data_parser))

    async def async_get_data(self, metadata: BatchMeta) -> Any:
        """Read the fields of `metadata` as a `TensorDict`."""
        return await run_async(self._data_operations.get_data(metadata))

    async def async_set_custom_meta(self, metadata: BatchMeta) -> None:
        """Replace the rows' stored tags with those in `metadata`."""
        await run_async(self._operations.set_custom_meta(metadata))

    async def async_clear_samples(self, metadata: BatchMeta) -> None:
        """Remove whole rows. Those that are gone already are ignored."""
        await run_async(self._data_operations.clear_samples(metadata))

    async def async_clear_partition(self, partition_id: str) -> None:
        """Remove a partition with its rows and the sampler's cache for it."""
        await run_async(self._data_operations.remove(partition_id))

    async def async_get_production_status(self, data_fields: list[str], partition_id: str) -> tuple[Any, Any]:
        """The indexes, and which have which field; `(None, None)` if the partition or a field is unknown."""
        return await run_async(self._operations.status(partition_id, data_fields, []))

    async def async_get_consumption_status(self, task_name: str, partition_id: str) -> tuple[Any, Any]:
        """The indexes, and which the task has consumed; `(None, None)` if the partition is unknown."""
        return await run_async(self._operations.status(partition_id, [], [task_name]))

    async def async_check_production_status(self, data_fields: list[str], partition_id: str) -> bool:
        """Whether all rows and reserved indexes have all of the fields."""
        return await run_async(self._operations.is_complete(partition_id, data_fields, []))

    async def async_check_consumption_status(self, task_name: str, partition_id: str) -> bool:
        """Whether there are rows, and the task has consumed all of them and all reserved indexes."""
        return await run_async(self._operations.is_complete(partition_id, [], [task_name]))

    async def async_reset_consumption(self, partition_id: str, task_name: str | None = None) -> bool:
        """Have the rows offered again, to one task or to all."""
        return await run_async(self._operations.reset_consumption(partition_id, task_name))

    async def async_get_partition_list(self) -> list[str]:
        """In the order of their creation."""
        return await run_async(self._operations.partitions())

    async def async_kv_retrieve_meta(self, keys: Keys, partition_id: str, create: bool = False) -> BatchMeta:
        """A handle on keyed rows, with the fields that all of them have. Unknown keys fail, or are created."""
        return await run_async(self._operations.kv_retrieve_meta(keys, partition_id, create))

    async def async_kv_retrieve_keys(self, global_indexes: int | list[int], partition_id: str) -> list[str | None]:
        """Each row's key, or `None`."""
        return await run_async(self._operations.kv_retrieve_keys(global_indexes, partition_id))

    async def async_kv_list(self, partition_id: str | None = None) -> dict[str, dict[str, Any]]:
        """`{partition: {key: tag}}`."""
        return await run_async(list_keys(self._native, partition_id))

    async def async_save_controller_checkpoint(self, path: Location) -> None:
        """Write keys, tags and consumption, with no values, to one file."""
        await run_async(self._operations.save_books(path))

    async def async_load_controller_checkpoint(self, path: Location) -> None:
        """Replace keys, tags and consumption. Rows that are stored already keep their values."""
        await run_async(_checkpoints.load_controller(self._native, path))

    async def async_save_storage_checkpoint(self, checkpoint_dir: Location) -> None:
        """Write the values, and the bookkeeping of the same moment."""
        await run_async(self._data_operations.save_values(checkpoint_dir))

    async def async_load_storage_checkpoint(self, checkpoint_dir: Location) -> None:
        """Replace the values and the bookkeeping."""
        await run_async(self._data_operations.load_values(checkpoint_dir))

    # The names of 0.1.4.
    async_clear = async_clear_partition
    check_data_consumption_status = async_check_consumption_status
    check_data_production_status = async_check_production_status


class TransferQueueClient(AsyncTransferQueueClient):
    """Adds the blocking form of each method."""

    def get_meta(
        self,
        data_fields: list[str],
        batch_size: int,
        partition_id: str,
        mode: str = "fetch",
        task_name: str | None = None,
        sampling_config: dict[str, Any] | None = None,
    ) -> BatchMeta:
        return run(self._operations.get_meta(data_fields, batch_size, partition_id, mode, task_name, sampling_config))

    def put(
        self,
        data: Any,
        metadata: BatchMeta | None = None,
        partition_id: str | None = None,
        data_parser: DataParser | None = None,
    ) -> BatchMeta:
        return run(self._data_operations.put(data, metadata, partition_id, data_parser))

    def get_data(self, metadata: BatchMeta) -> Any:
        return run(self._data_operations.get_data(metadata))

    def set_custom_meta(self, metadata: BatchMeta) -> None:
        run(self._operations.set_custom_meta(metadata))

    def clear_samples(self, metadata: BatchMeta) -> None:
        run(self._data_operations.clear_samples(metadata))

    def clear_partition(self, partition_id: str) -> None:
        run(self._data_operations.remove(partition_id))

    def get_production_status(self, data_fields: list[str], partition_id: str) -> tuple[Any, Any]:
        return run(self._operations.status(partition_id, data_fields, []))

    def get_consumption_status(self, task_name: str, partition_id: str) -> tuple[Any, Any]:
        return run(self._operations.status(partition_id, [], [task_name]))

    def check_production_status(self, data_fields: list[str], partition_id: str) -> bool:
        return run(self._operations.is_complete(partition_id, data_fields, []))

    def check_consumption_status(self, task_name: str, partition_id: str) -> bool:
        return run(self._operations.is_complete(partition_id, [], [task_name]))

    def reset_consumption(self, partition_id: str, task_name: str | None = None) -> bool:
        return run(self._operations.reset_consumption(partition_id, task_name))

    def get_partition_list(self) -> list[str]:
        return run(self._operations.partitions())

    def kv_retrieve_meta(self, keys: Keys, partition_id: str, create: bool = False) -> BatchMeta:
        return run(self._operations.kv_retrieve_meta(keys, partition_id, create))

    def kv_retrieve_keys(self, global_indexes: int | list[int], partition_id: str) -> list[str | None]:
        return run(self._operations.kv_retrieve_keys(global_indexes, partition_id))

    def kv_list(self, partition_id: str | None = None) -> dict[str, dict[str, Any]]:
        return run(list_keys(self._native, partition_id))

    def save_controller_checkpoint(self, path: Location) -> None:
        run(self._operations.save_books(path))

    def load_controller_checkpoint(self, path: Location) -> None:
        run(_checkpoints.load_controller(self._native, path))

    def save_storage_checkpoint(self, checkpoint_dir: Location) -> None:
        run(self._data_operations.save_values(checkpoint_dir))

    def load_storage_checkpoint(self, checkpoint_dir: Location) -> None:
        run(self._data_operations.load_values(checkpoint_dir))

    clear = clear_partition
