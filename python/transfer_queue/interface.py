"""The process's attachment to a deployment, and the key API on top of it."""

import contextlib
import os
import threading
from typing import Any

from headrace import Changes, Error, UnavailableError
from headrace._operations import Where
from headrace._running import run, run_async

from . import _checkpoints, _deployment
from . import _key_operations as operations
from ._client_operations import Operations
from ._key_operations import Keys
from ._kv_meta import KVBatchMeta
from ._parsing import DataParser
from .client import TransferQueueClient
from .utils.logging_utils import get_logger

# Callers set the first two to `None` to detach.
_TQ_CLIENT: TransferQueueClient | None = None
_TQ_CONTROLLER: Any = None
_TQ_STORAGE: dict[str, Any] | None = None

# What this process has started.
_owned: _deployment.Deployment | None = None
_attached: _deployment.Deployment | None = None
# A forked child that dropped its parent's actor handles would have Ray end the actors.
_inherited: list[Any] = []
_lock = threading.RLock()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _inherited.extend([_owned, _attached])


os.register_at_fork(after_in_child=_after_fork)


def init(conf: Any = None) -> Any:
    """Attach to the deployment, or start one.

    The process that starts it gets back the full configuration. Any other gets `conf`, which it has ignored.
    """
    global _owned, _TQ_STORAGE
    with _lock:
        if _is_attached():
            return conf
        # One whose controller was ended by hand still has its other parts.
        if _owned is not None and _owned.process == os.getpid() and _owned.is_ending():
            close()
        deployment = _deployment.find_or_start(conf)
        if deployment.stop is None:
            _join(deployment)
            return conf
        _owned, _TQ_STORAGE = deployment, {deployment.config.backend.storage_backend: deployment.storage}
        try:
            _attach(deployment)
        except BaseException:
            close()
            raise
        return deployment.config


def close() -> None:
    """Detach. In the process that started the deployment, this also ends it."""
    global _attached, _owned, _TQ_CLIENT, _TQ_CONTROLLER, _TQ_STORAGE
    with _lock:
        client, owned = _TQ_CLIENT, _owned
        _attached = _owned = _TQ_CLIENT = _TQ_CONTROLLER = _TQ_STORAGE = None
        with contextlib.ExitStack() as closing:
            if owned is not None and owned.stop is not None and owned.process == os.getpid():
                closing.callback(owned.stop)
                if client is not None and owned.leaves_values_behind:
                    _clear_all(client)
            if client is not None:
                client.close()


def _clear_all(client: TransferQueueClient) -> None:
    try:
        for partition in client.get_partition_list():
            client.clear_partition(partition)
    except Error as error:
        get_logger(__name__).warning("some values stay in the backend: %s", error)


def get_client() -> TransferQueueClient:
    if _TQ_CLIENT is None:
        raise AssertionError("TransferQueue is not initialized in this process; call init() first")
    return _TQ_CLIENT


def get_metrics_endpoint() -> str | None:
    """Where Prometheus metrics are served, as "host:port". `None` if they are off, or nothing is running."""
    deployment = _owned or _attached or _deployment.find_on_running_ray()
    return None if deployment is None else deployment.config.metrics.get("endpoint")


def save_checkpoint(
    checkpoint_dir: str | os.PathLike[str], *, include_storage: bool = True, metadata: dict[str, Any] | None = None
) -> None:
    """Save all partitions as they are at one moment. The built-in store ignores `include_storage`."""
    _checkpoints.save(_attached_client(), checkpoint_dir, metadata, include_storage)


def load_checkpoint(checkpoint_dir: str | os.PathLike[str]) -> None:
    """Replace all partitions with a checkpoint's, ours or TransferQueue's. If that fails, nothing has changed."""
    _checkpoints.load(_attached_client(), checkpoint_dir)


def _attached_client() -> TransferQueueClient:
    if _TQ_CLIENT is None or _TQ_CONTROLLER is None:
        raise RuntimeError("TransferQueue is not initialized in this process; call init() first")
    return _TQ_CLIENT


def _is_attached() -> bool:
    """To a deployment that is still there."""
    if _TQ_CLIENT is None or _TQ_CONTROLLER is None:
        return False
    try:
        _TQ_CLIENT._native.ping().wait()
    except UnavailableError:
        return False
    # A forked child cannot use Ray.
    return _attached is None or _attached.process != os.getpid() or not _attached.is_ending()


def _join(deployment: _deployment.Deployment) -> None:
    """A client is kept through its controller's absence, since a backend may hold values in it."""
    controller = deployment.config.controller.zmq_info.to_dict()
    if _TQ_CLIENT is None or _TQ_CLIENT._controller.to_dict() != controller or not _is_attached():
        _attach(deployment)


def _attach(deployment: _deployment.Deployment) -> None:
    global _attached, _TQ_CLIENT, _TQ_CONTROLLER
    client = TransferQueueClient(f"TransferQueueClient_{os.getpid()}", deployment.config.controller.zmq_info)
    backend = deployment.config.backend
    try:
        client.initialize_storage_manager(backend.storage_backend, backend[backend.storage_backend])
    except BaseException:
        client.close()
        raise
    _attached, _TQ_CLIENT, _TQ_CONTROLLER = deployment, client, deployment.controller


def _store() -> Operations:
    """Attaches on first use."""
    if _TQ_CLIENT is None:
        with _lock:
            if _TQ_CLIENT is None and (deployment := _deployment.find()):
                _attach(deployment)
    return get_client()._operations


def kv_put(
    key: str,
    partition_id: str,
    fields: Any = None,
    tag: dict[Any, Any] | None = None,
    data_parser: DataParser | None = None,
) -> KVBatchMeta:
    """Write one row. `fields` is a dict of values with no batch dimension, or a `TensorDict` of batch size 1."""
    return run(operations.put(_store(), key, partition_id, fields, tag, data_parser))


async def async_kv_put(
    key: str,
    partition_id: str,
    fields: Any = None,
    tag: dict[Any, Any] | None = None,
    data_parser: DataParser | None = None,
) -> KVBatchMeta:
    return await run_async(operations.put(_store(), key, partition_id, fields, tag, data_parser))


def kv_batch_put(
    keys: list[str],
    partition_id: str,
    fields: Any = None,
    tags: list[Any] | None = None,
    data_parser: DataParser | None = None,
) -> KVBatchMeta:
    """Write a `TensorDict` and merge tags. The keys, fields and tags appear together or not at all."""
    return run(operations.batch_put(_store(), keys, partition_id, fields, tags, data_parser))


async def async_kv_batch_put(
    keys: list[str],
    partition_id: str,
    fields: Any = None,
    tags: list[Any] | None = None,
    data_parser: DataParser | None = None,
) -> KVBatchMeta:
    return await run_async(operations.batch_put(_store(), keys, partition_id, fields, tags, data_parser))


def kv_batch_get(keys: Keys, partition_id: str, select_fields: Keys | None = None) -> Any:
    """Read a `TensorDict` of the fields that all of the keys have. An unknown key is a `ValueError`."""
    return run(operations.batch_get(_store(), keys, partition_id, select_fields))


async def async_kv_batch_get(keys: Keys, partition_id: str, select_fields: Keys | None = None) -> Any:
    return await run_async(operations.batch_get(_store(), keys, partition_id, select_fields))


def kv_batch_get_by_meta(meta: KVBatchMeta, select_fields: Keys | None = None) -> Any:
    """`kv_batch_get` for the keys and fields of `meta`."""
    return run(operations.batch_get_by_meta(_store(), meta, select_fields))


async def async_kv_batch_get_by_meta(meta: KVBatchMeta, select_fields: Keys | None = None) -> Any:
    return await run_async(operations.batch_get_by_meta(_store(), meta, select_fields))


def kv_list(partition_id: str | None = None, *, where: Where | None = None) -> dict[str, dict[str, Any]]:
    """`{partition: {key: tag}}`, for one partition or all. With `where`, only the keys whose tags pass."""
    return run(operations.list_keys(_store().client, partition_id, where))


async def async_kv_list(partition_id: str | None = None, *, where: Where | None = None) -> dict[str, dict[str, Any]]:
    return await run_async(operations.list_keys(_store().client, partition_id, where))


def kv_clear(keys: Keys | None, partition_id: str, *, where: Where | None = None) -> None:
    """Remove rows. Unknown keys are ignored. With `where`, only those whose tags pass, and `keys` may be `None`."""
    run(operations.clear(_store(), keys, partition_id, where))


async def async_kv_clear(keys: Keys | None, partition_id: str, *, where: Where | None = None) -> None:
    await run_async(operations.clear(_store(), keys, partition_id, where))


def kv_changes(
    partition_id: str, cursor: str | None = None, *, where: Where | None = None, timeout: float = 0
) -> Changes:
    """The keys that were written or cleared since `cursor`. See `headrace.Partition.changes`."""
    return run(operations.changes(_store().client, partition_id, cursor, where, timeout))


async def async_kv_changes(
    partition_id: str, cursor: str | None = None, *, where: Where | None = None, timeout: float = 0
) -> Changes:
    return await run_async(operations.changes(_store().client, partition_id, cursor, where, timeout))
