"""What `headrace.ray` and `transfer_queue` share in running servers as Ray actors.

Importing it does not import Ray. The first use of a name that needs Ray does.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .addresses import Contact, Node, connect, join_address, lasting_port
from .presence import has_inherited_ray, is_installed, is_running, node_address, require_own_ray
from .settling import settle_data_dir, settle_encrypt

if TYPE_CHECKING:
    from .actors import (
        START_SECONDS_MAX,
        answer,
        find_actor,
        find_ready,
        kept_on,
        kill,
        on_node,
        shut_down,
    )
    from .fleet import Fleet
    from .hosting import Host, actor_class, host_unit, start_standalone
    from .nodes import Nodes, draining_nodes
    from .saved_settings import SavedSettings
else:

    def __getattr__(name: str) -> Any:
        # `hosting` is first since it asks the least of Ray, for which some hand-wired callers have a stand-in.
        for module in ("hosting", "actors", "nodes", "fleet", "saved_settings") if name in __all__ else ():
            if name in (names := vars(importlib.import_module(f".{module}", __name__))):
                return names[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "START_SECONDS_MAX",
    "Contact",
    "Fleet",
    "Host",
    "Node",
    "Nodes",
    "SavedSettings",
    "actor_class",
    "answer",
    "connect",
    "draining_nodes",
    "find_actor",
    "find_ready",
    "has_inherited_ray",
    "host_unit",
    "is_installed",
    "is_running",
    "join_address",
    "kept_on",
    "kill",
    "lasting_port",
    "node_address",
    "on_node",
    "require_own_ray",
    "settle_data_dir",
    "settle_encrypt",
    "shut_down",
    "start_standalone",
]
