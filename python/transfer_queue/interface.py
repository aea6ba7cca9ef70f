"""The process's attachment to a deployment, and the key API on top of it."""

import contextlib
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from headrace import Error, UnavailableError, _native
from headrace._running import Steps, awaitable, blocking, run

from . import _checkpoint_folder, _verl_jobs
from ._deployment import finding, without_ray
from ._deployment.record import Deployment
from ._meta.keys import KVBatchMeta as KVBatchMeta
from ._operations.client import Operations
from ._operations.keys import KeyOperations
from .client import TransferQueueClient
from .utils.logging_utils import get_logger

P = ParamSpec("P")
T = TypeVar("T")

# Has the values that keys are linked to.
PUBLIC_PARTITION = _native.PUBLIC_PARTITION

# Callers set the first two to `None` to detach.
_TQ_CLIENT: TransferQueueClient | None = None
_TQ_CONTROLLER: Any = None
_TQ_STORAGE: dict[str, Any] | None = None

# What this process has started.
_owned: Deployment | None = None
_attached: Deployment | None = None
# Whether verl's trainer has begun a job on `_owned`.
_has_verl_job = False
# A forked child that dropped its parent's actor handles would have Ray end the actors.
_inherited: list[Any] = []
_lock = threading.RLock()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _inherited.extend([_owned, _attached])


os.register_at_fork(after_in_child=_after_fork)


def _own_deployment() -> Deployment | None:
    """A forked child has its parent's `_owned`, but has not started it."""
    return _owned if _owned is not None and _owned.process == os.getpid() else None


def init(conf: Any = None) -> Any:
    """Attach to the deployment, or start one.

    The process that starts it gets back the full configuration. Any other gets `conf`, which it has ignored.

    verl's trainer has to be the one that starts it, and the rows of verl's earlier jobs are then cleared.
    """
    # Without the lock, which `close` needs.
    without_ray.await_restart()
    with _lock:
        result = _attach_or_start(conf)
        if not _has_verl_job and _verl_jobs.is_trainers(conf):
            _begin_verl_job()
        return result


def _attach_or_start(conf: Any) -> Any:
    global _owned, _TQ_STORAGE
    if _is_attached():
        return conf
    # One whose controller was ended by hand still has its other parts.
    if (owned := _own_deployment()) is not None and owned.is_ending():
        close()
    deployment = finding.find_or_start(conf)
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


def _begin_verl_job() -> None:
    global _has_verl_job
    try:
        run(_verl_jobs.begin(_store(), _own_deployment() is not None))
    except BaseException:
        # So that the next `init` can start the deployment, once that is free.
        close()
        raise
    _has_verl_job = True


def close() -> None:
    """Detach. In the process that started the deployment, this also ends it."""
    global _attached, _has_verl_job, _owned, _TQ_CLIENT, _TQ_CONTROLLER, _TQ_STORAGE
    with _lock:
        client, owned = _TQ_CLIENT, _own_deployment()
        _attached = _owned = _TQ_CLIENT = _TQ_CONTROLLER = _TQ_STORAGE = None
        _has_verl_job = False
        with contextlib.ExitStack() as closing:
            if owned is not None and owned.stop is not None:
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
    deployment = _owned or _attached or finding.find_on_running_ray()
    return None if deployment is None else deployment.config.metrics.get("endpoint")


def save_checkpoint(
    checkpoint_dir: str | os.PathLike[str], *, include_storage: bool = True, metadata: dict[str, Any] | None = None
) -> None:
    """Save all partitions as they are at one moment. The built-in store ignores `include_storage`.

    In the body of a loop over a stream, that loop's batch is saved as done, as by `headrace.Client.save_checkpoint`.
    """
    _checkpoint_folder.save(_attached_client(), checkpoint_dir, metadata, include_storage)


def load_checkpoint(checkpoint_dir: str | os.PathLike[str]) -> None:
    """Replace all partitions with a checkpoint's, ours or TransferQueue's. If that fails, nothing has changed."""
    if (owned := _own_deployment()) is not None:
        owned.renew_settings()
    _checkpoint_folder.load(_attached_client(), checkpoint_dir)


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


def _join(deployment: Deployment) -> None:
    """A client is kept through its controller's absence, since a backend may hold values in it."""
    controller = deployment.config.controller.zmq_info.to_dict()
    if _TQ_CLIENT is None or _TQ_CLIENT._controller.to_dict() != controller or not _is_attached():
        _attach(deployment)


def _attach(deployment: Deployment) -> None:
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
        without_ray.await_restart()
        with _lock:
            if _TQ_CLIENT is None and (deployment := finding.find()):
                _attach(deployment)
    return get_client()._operations


def _twins(operation: Callable[P, Steps[T]]) -> tuple[Callable[P, T], Callable[P, Coroutine[Any, Any, T]]]:
    """Its blocking and its `async_` form, under the names by which pickles find them in this module."""
    forms = blocking(operation), awaitable(operation)
    for form, prefix in zip(forms, ("", "async_"), strict=True):
        form.__module__ = __name__
        form.__name__ = form.__qualname__ = prefix + operation.__name__
    return forms


_keys = KeyOperations(_store)
kv_put, async_kv_put = _twins(_keys.kv_put)
kv_batch_put, async_kv_batch_put = _twins(_keys.kv_batch_put)
kv_batch_get, async_kv_batch_get = _twins(_keys.kv_batch_get)
kv_batch_get_by_meta, async_kv_batch_get_by_meta = _twins(_keys.kv_batch_get_by_meta)
kv_list, async_kv_list = _twins(_keys.kv_list)
kv_clear, async_kv_clear = _twins(_keys.kv_clear)
kv_changes, async_kv_changes = _twins(_keys.kv_changes)
kv_link, async_kv_link = _twins(_keys.kv_link)
kv_exists, async_kv_exists = _twins(_keys.kv_exists)
kv_describe, async_kv_describe = _twins(_keys.kv_describe)
kv_clear_unlinked_public, async_kv_clear_unlinked_public = _twins(_keys.kv_clear_unlinked_public)
