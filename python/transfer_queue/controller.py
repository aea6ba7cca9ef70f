"""The controller as a Ray actor."""

from typing import Any

import ray

from ._hosting import host
from ._server_info import ZMQServerInfo
from .utils.enum_utils import Role


class _Controller:
    def __init__(self) -> None:
        self._server, self._info = host(Role.CONTROLLER)
        self._config: Any = None

    def get_zmq_server_info(self) -> ZMQServerInfo:
        return self._info

    def store_config(self, conf: Any) -> None:
        self._config = conf

    def get_config(self) -> Any:
        return self._config


TransferQueueController: Any = ray.remote(num_cpus=0)(type("TransferQueueController", (_Controller,), {}))
