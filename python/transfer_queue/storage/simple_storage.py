"""The storage unit as a Ray actor."""

from collections.abc import Callable, Mapping
from typing import Any

from headrace import NotFoundError as StorageKeyNotFoundError
from headrace import _ray

from .._wiring.actors import server_actor
from ..utils.common import limit_pytorch_auto_parallel_threads

__all__ = ["SimpleStorageUnit", "StorageKeyNotFoundError", "limit_pytorch_auto_parallel_threads"]


def _define_unit() -> type:
    """Ray pickles a local class by value. So a unit that `init` starts is spared the import of this package."""

    class Unit:
        """A hand-wired one joins a controller when a client's `initialize_storage_manager` names both."""

        def __init__(
            self,
            config: Any = None,
            storage_unit_size: int | None = None,
            _place: tuple[_ray.Contact, _ray.Node, dict[str, Any]] | None = None,
            _settle: Callable[[Any], str | None] = _ray.settle_data_dir,
        ) -> None:
            """Older callers give a row limit, by name or in place of `config`. The only limit is the byte budget.

            `init` gives `_place`: the controller, the node and the server's settings.
            """
            if _place is None:
                from .._wiring.configuration import unit_settings

                block = config if isinstance(config, Mapping) else {}
                settings = unit_settings(block, _settle(block.get("data_dir")))
                server, self._secret = _ray.start_standalone("unit", **settings)
                self._address, self._stop = lambda: server.address, server.stop
            else:
                hosted, self._secret = _ray.HostedUnit(*_place), _place[0].token
                self._address, self._stop, self._leave = hosted.address, hosted.shutdown, hosted.leave

        def address(self) -> str:
            return self._address()

        def leave(self) -> None:
            """Only for a unit that `init` has started."""
            self._leave()

        def get_zmq_server_info(self) -> Any:
            from .._wiring.addresses import describe_server
            from ..utils.enum_utils import Role

            return describe_server(Role.STORAGE, self.address(), self._secret)

        def shutdown(self) -> None:
            self._stop()

    return Unit


SimpleStorageUnit = server_actor("SimpleStorageUnit", _define_unit())
