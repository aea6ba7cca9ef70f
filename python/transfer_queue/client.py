"""The client API: rows by index, chosen by a sampler."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from headrace import _native
from headrace._running import Steps, awaitable, blocking_twin

from ._backends.operations import BackendOperations
from ._checkpoints import halves
from ._checkpoints.layout import Location
from ._legacy.operations import MANAGER_NAME, LegacyOperations
from ._meta.batch import BatchMeta
from ._meta.keys import Keys
from ._operations.client import Operations
from ._values.parsing import DataParser
from ._wiring import configuration
from ._wiring.addresses import connect_to
from ._wiring.units import register_units
from .storage.managers import AsyncSimpleStorageManager, StorageManager, StorageManagerFactory
from .utils.common import limit_pytorch_auto_parallel_threads
from .utils.zmq_utils import ZMQServerInfo, process_zmq_server_info

__all__ = [
    "AsyncTransferQueueClient",
    "TransferQueueClient",
    "limit_pytorch_auto_parallel_threads",
    "process_zmq_server_info",
]

P = ParamSpec("P")
T = TypeVar("T")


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
        """Connect to the backend. For `SimpleStorage`, register the units in `config` with the controller."""
        is_legacy = manager_type == MANAGER_NAME
        native = self._native
        manager = StorageManagerFactory.create(
            configuration.BACKEND if is_legacy else manager_type, self._controller, config
        )
        if isinstance(manager, AsyncSimpleStorageManager):
            register_units(native, self._controller, configuration.unit_infos(config, is_legacy=is_legacy))
            self._operations = (LegacyOperations if is_legacy else Operations)(native)
            self._operations.sampling.configure(rows_max=config.get("total_storage_size")).wait()
        else:
            self._operations = BackendOperations(native, manager)
        self.storage_manager = manager

    def close(self) -> None:
        if "_native" in vars(self):
            self._native.close()
        if self.storage_manager is not None:
            self.storage_manager.close()

    @awaitable
    def async_get_meta(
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
        return self._operations.get_meta(data_fields, batch_size, partition_id, mode, task_name, sampling_config)

    @awaitable
    def async_put(
        self,
        data: Any,
        metadata: BatchMeta | None = None,
        partition_id: str | None = None,
        data_parser: DataParser | None = None,
    ) -> Steps[BatchMeta]:
        """Write a `TensorDict` to the rows of `metadata`, with the changes made to its tags; or append it."""
        return self._data_operations.put(data, metadata, partition_id, data_parser)

    @awaitable
    def async_get_data(self, metadata: BatchMeta) -> Steps[Any]:
        """Read the fields of `metadata` as a `TensorDict`."""
        return self._data_operations.get_data(metadata)

    @awaitable
    def async_set_custom_meta(self, metadata: BatchMeta) -> Steps[None]:
        """Replace the rows' stored tags with those in `metadata`."""
        return self._operations.set_custom_meta(metadata)

    @awaitable
    def async_clear_samples(self, metadata: BatchMeta) -> Steps[None]:
        """Remove whole rows. Those that are gone already are ignored."""
        return self._data_operations.clear_samples(metadata)

    @awaitable
    def async_clear_partition(self, partition_id: str) -> Steps[None]:
        """Remove a partition with its rows and the sampler's cache for it."""
        return self._data_operations.remove(partition_id)

    @awaitable
    def async_get_production_status(self, data_fields: list[str], partition_id: str) -> Steps[tuple[Any, Any]]:
        """The indexes, and which have which field; `(None, None)` if the partition or a field is unknown."""
        return self._operations.status(partition_id, data_fields, [])

    @awaitable
    def async_get_consumption_status(self, task_name: str, partition_id: str) -> Steps[tuple[Any, Any]]:
        """The indexes, and which the task has consumed; `(None, None)` if the partition is unknown."""
        return self._operations.status(partition_id, [], [task_name])

    @awaitable
    def async_check_production_status(self, data_fields: list[str], partition_id: str) -> Steps[bool]:
        """Whether all rows and reserved indexes have all of the fields."""
        return self._operations.is_complete(partition_id, data_fields, [])

    @awaitable
    def async_check_consumption_status(self, task_name: str, partition_id: str) -> Steps[bool]:
        """Whether there are rows, and the task has consumed all of them and all reserved indexes."""
        return self._operations.is_complete(partition_id, [], [task_name])

    @awaitable
    def async_reset_consumption(self, partition_id: str, task_name: str | None = None) -> Steps[bool]:
        """Have the rows offered again, to one task or to all."""
        return self._operations.reset_consumption(partition_id, task_name)

    @awaitable
    def async_get_partition_list(self) -> Steps[list[str]]:
        """In the order of their creation."""
        return self._operations.partitions()

    @awaitable
    def async_kv_retrieve_meta(self, keys: Keys, partition_id: str, create: bool = False) -> Steps[BatchMeta]:
        """A handle on keyed rows, with the fields that all of them have. Unknown keys fail, or are created."""
        return self._operations.kv_retrieve_meta(keys, partition_id, create)

    @awaitable
    def async_kv_retrieve_keys(self, global_indexes: int | list[int], partition_id: str) -> Steps[list[str | None]]:
        """Each row's key, or `None`."""
        return self._operations.kv_retrieve_keys(global_indexes, partition_id)

    @awaitable
    def async_kv_list(self, partition_id: str | None = None) -> Steps[dict[str, dict[str, Any]]]:
        """`{partition: {key: tag}}`."""
        return self._operations.list_keys(partition_id)

    @awaitable
    def async_save_controller_checkpoint(self, path: Location) -> Steps[None]:
        """Write keys, tags and consumption, with no values, to one file."""
        return self._operations.save_controller(path)

    @awaitable
    def async_load_controller_checkpoint(self, path: Location) -> Steps[None]:
        """Replace keys, tags and consumption. Rows that are stored already keep their values."""
        return halves.load_controller(self._native, path)

    @awaitable
    def async_save_storage_checkpoint(self, checkpoint_dir: Location) -> Steps[None]:
        """Write the values, and the bookkeeping of the same moment."""
        return self._data_operations.save_values(checkpoint_dir)

    @awaitable
    def async_load_storage_checkpoint(self, checkpoint_dir: Location) -> Steps[None]:
        """Replace the values and the bookkeeping."""
        return self._data_operations.load_values(checkpoint_dir)

    # The names of 0.1.4.
    async_clear = async_clear_partition
    check_data_consumption_status = async_check_consumption_status
    check_data_production_status = async_check_production_status


def _blocking(twin: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    return blocking_twin(twin, f"TransferQueueClient.{twin.__name__.removeprefix('async_')}")


class TransferQueueClient(AsyncTransferQueueClient):
    """Adds the blocking form of each method."""

    get_meta = _blocking(AsyncTransferQueueClient.async_get_meta)
    put = _blocking(AsyncTransferQueueClient.async_put)
    get_data = _blocking(AsyncTransferQueueClient.async_get_data)
    set_custom_meta = _blocking(AsyncTransferQueueClient.async_set_custom_meta)
    clear_samples = _blocking(AsyncTransferQueueClient.async_clear_samples)
    clear_partition = _blocking(AsyncTransferQueueClient.async_clear_partition)
    get_production_status = _blocking(AsyncTransferQueueClient.async_get_production_status)
    get_consumption_status = _blocking(AsyncTransferQueueClient.async_get_consumption_status)
    check_production_status = _blocking(AsyncTransferQueueClient.async_check_production_status)
    check_consumption_status = _blocking(AsyncTransferQueueClient.async_check_consumption_status)
    reset_consumption = _blocking(AsyncTransferQueueClient.async_reset_consumption)
    get_partition_list = _blocking(AsyncTransferQueueClient.async_get_partition_list)
    kv_retrieve_meta = _blocking(AsyncTransferQueueClient.async_kv_retrieve_meta)
    kv_retrieve_keys = _blocking(AsyncTransferQueueClient.async_kv_retrieve_keys)
    kv_list = _blocking(AsyncTransferQueueClient.async_kv_list)
    save_controller_checkpoint = _blocking(AsyncTransferQueueClient.async_save_controller_checkpoint)
    load_controller_checkpoint = _blocking(AsyncTransferQueueClient.async_load_controller_checkpoint)
    save_storage_checkpoint = _blocking(AsyncTransferQueueClient.async_save_storage_checkpoint)
    load_storage_checkpoint = _blocking(AsyncTransferQueueClient.async_load_storage_checkpoint)

    # The name of 0.1.4.
    clear = clear_partition
