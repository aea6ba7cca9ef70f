"""The client API: rows by index, chosen by a sampler."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from headrace import _native
from headrace._running import Steps, awaitable, blocking_twin

from ._backends.operations import BackendOperations
from ._legacy.operations import MANAGER_NAME, LegacyOperations
from ._meta.batch import BatchMeta as BatchMeta
from ._operations.client import Operations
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


def _method(
    operation: Callable[Concatenate[Operations, P], Steps[T]], *, needs_storage: bool = False
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """The `async_` method that has its signature and docs, and runs it as the client's own kind of operations do."""
    name = operation.__name__

    @functools.wraps(operation, assigned=("__doc__", "__annotations__"))
    def steps(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> Steps[T]:
        if needs_storage and self.storage_manager is None:
            raise RuntimeError("the storage manager is not initialized; call initialize_storage_manager() first")
        return getattr(self._operations, name)(*arguments, **keywords)  # type: ignore[no-any-return]

    steps.__qualname__ = f"AsyncTransferQueueClient.async_{name}"
    return awaitable(steps)


def _blocking(twin: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    return blocking_twin(twin, f"TransferQueueClient.{twin.__name__.removeprefix('async_')}")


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
    def _has_backend(self) -> bool:
        return isinstance(self._operations, BackendOperations)

    def initialize_storage_manager(self, manager_type: str, config: Any) -> None:
        """Connect to the backend. For `SimpleStorage`, register the units in `config` with the controller."""
        is_legacy = manager_type == MANAGER_NAME
        native = self._native
        backend = configuration.BACKEND if is_legacy else manager_type
        manager = StorageManagerFactory.create(backend, self._controller, config)
        if isinstance(manager, AsyncSimpleStorageManager):
            if config.get("data_dir") is not None and not native.is_durable:
                raise ValueError("data_dir is set, but the controller has no data folder; give it `data_dir` too")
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

    async_get_meta = _method(Operations.get_meta)
    async_put = _method(Operations.put, needs_storage=True)
    async_get_data = _method(Operations.get_data, needs_storage=True)
    async_set_custom_meta = _method(Operations.set_custom_meta)
    async_clear_samples = _method(Operations.clear_samples, needs_storage=True)
    async_clear_partition = _method(Operations.clear_partition, needs_storage=True)
    async_get_production_status = _method(Operations.get_production_status)
    async_get_consumption_status = _method(Operations.get_consumption_status)
    async_check_production_status = _method(Operations.check_production_status)
    async_check_consumption_status = _method(Operations.check_consumption_status)
    async_reset_consumption = _method(Operations.reset_consumption)
    async_get_partition_list = _method(Operations.get_partition_list)
    async_kv_retrieve_meta = _method(Operations.kv_retrieve_meta)
    async_kv_retrieve_keys = _method(Operations.kv_retrieve_keys)
    async_kv_list = _method(Operations.kv_list)
    async_save_controller_checkpoint = _method(Operations.save_controller_checkpoint)
    async_load_controller_checkpoint = _method(Operations.load_controller_checkpoint)
    async_save_storage_checkpoint = _method(Operations.save_storage_checkpoint, needs_storage=True)
    async_load_storage_checkpoint = _method(Operations.load_storage_checkpoint, needs_storage=True)

    # The names of 0.1.4.
    async_clear = async_clear_partition
    check_data_consumption_status = async_check_consumption_status
    check_data_production_status = async_check_production_status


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
