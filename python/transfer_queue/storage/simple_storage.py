"""The storage unit as a Ray actor."""

from collections.abc import Mapping
from typing import Any

import ray

from headrace._ray.addresses import Contact, Node
from headrace._ray.hosting import host_unit

from .._config import unit_settings
from .._hosting import host
from .._server_info import ZMQServerInfo, describe_server
from ..utils.common import limit_pytorch_auto_parallel_threads
from ..utils.enum_utils import Role
from . import StorageKeyNotFoundError

__all__ = ["SimpleStorageUnit", "StorageKeyNotFoundError", "limit_pytorch_auto_parallel_threads"]


class _Unit:
    """A hand-wired one joins a controller when a client's `initialize_storage_manager` names both."""

    def __init__(
        self, config: Any = None, storage_unit_size: int | None = None, _place: tuple[Contact, Node] | None = None
    ) -> None:
        """Older callers give a row limit, by name or in place of `config`. A unit's only limit is its byte budget.

        `init` gives `_place`, with which it joins the controller by itself, at every restart of either.
        """
        settings = unit_settings(config if isinstance(config, Mapping) else {})
        if _place is None:
            server, self._secret = host("unit", **settings)
            self._running, self._stop = lambda: server, server.stop
        else:
            kept, self._secret = host_unit(*_place, settings), _place[0].token
            self._running, self._stop = kept.running, kept.stop

    def address(self) -> str:
        return self._running().address

    def get_zmq_server_info(self) -> ZMQServerInfo:
        return describe_server(Role.STORAGE, self.address(), self._secret)

    def shutdown(self) -> None:
        self._stop()


SimpleStorageUnit: Any = ray.remote(num_cpus=0)(type("SimpleStorageUnit", (_Unit,), {}))
