"""The storage unit as a Ray actor."""

from collections.abc import Mapping
from typing import Any

import ray

from .._hosting import host
from .._server_info import ZMQServerInfo
from ..utils.enum_utils import Role


class _Unit:
    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        self._server, self._info = host(Role.STORAGE, memory=(config or {}).get("memory"))

    def get_zmq_server_info(self) -> ZMQServerInfo:
        return self._info

    def shutdown(self) -> None:
        self._server.stop()


SimpleStorageUnit: Any = ray.remote(num_cpus=0)(type("SimpleStorageUnit", (_Unit,), {}))
