"""The storage unit as a Ray actor."""

from collections.abc import Callable, Mapping
from typing import Any

from headrace import NotFoundError as StorageKeyNotFoundError
from headrace import _ray

from .._wiring.actors import server_actor
from .._wiring.addresses import describe_server
from .._wiring.configuration import unit_settings
from ..utils.common import limit_pytorch_auto_parallel_threads
from ..utils.enum_utils import Role
from ..utils.zmq_utils import ZMQServerInfo

__all__ = ["SimpleStorageUnit", "StorageKeyNotFoundError", "limit_pytorch_auto_parallel_threads"]


class _Unit:
    """A hand-wired one joins a controller when a client's `initialize_storage_manager` names both."""

    def __init__(
        self,
        config: Any = None,
        storage_unit_size: int | None = None,
        _place: tuple[_ray.Contact, _ray.Node] | None = None,
        _settle: Callable[[Any], str | None] = _ray.settle_data_dir,
    ) -> None:
        """Older callers give a row limit, by name or in place of `config`. A unit's only limit is its byte budget.

        `init` gives `_place`, with which it joins the controller by itself, at every restart of either.
        """
        block = config if isinstance(config, Mapping) else {}
        settings = unit_settings(block, _settle(block.get("data_dir")) if _place is None else block["data_dir"])
        if _place is None:
            server, self._secret = _ray.start_standalone("unit", **settings)
            self._running, self._stop = lambda: server, server.stop
        else:
            kept, self._secret = _ray.host_unit(*_place, settings), _place[0].token
            self._running, self._stop = kept.running, kept.stop
            self._leave = kept.ask_to_leave

    def address(self) -> str:
        return self._running().address

    def leave(self) -> None:
        """Only for a unit that `init` has started."""
        self._leave()

    def get_zmq_server_info(self) -> ZMQServerInfo:
        return describe_server(Role.STORAGE, self.address(), self._secret)

    def shutdown(self) -> None:
        self._stop()


SimpleStorageUnit = server_actor("SimpleStorageUnit", _Unit)
