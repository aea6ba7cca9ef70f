"""The storage unit as a Ray actor."""

from collections.abc import Mapping
from typing import Any

import ray

from .._hosting import host
from .._server_info import ZMQServerInfo
from ..utils.common import limit_pytorch_auto_parallel_threads
from ..utils.enum_utils import Role
from . import StorageKeyNotFoundError

__all__ = ["SimpleStorageUnit", "StorageKeyNotFoundError", "limit_pytorch_auto_parallel_threads"]


class _Unit:
    """It joins a controller when a client's `initialize_storage_manager` names both."""

    def __init__(self, config: Any = None, storage_unit_size: int | None = None) -> None:
        """Older callers give a row limit, by name or in place of `config`. A unit's only limit is its byte budget."""
        self._server, self._info = host(
            Role.STORAGE, memory=config.get("memory") if isinstance(config, Mapping) else None
        )

    def get_zmq_server_info(self) -> ZMQServerInfo:
        return self._info

    def shutdown(self) -> None:
        self._server.stop()


SimpleStorageUnit: Any = ray.remote(num_cpus=0)(type("SimpleStorageUnit", (_Unit,), {}))
