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
        WATCH_SECONDS,
        ActorEndedError,
        answer,
        find_actor,
        find_ready,
        has_died,
        id_of,
        kill,
        mortal_on,
        on_node,
        shut_down,
        unless_taken,
    )
    from .fleet import Fleet
    from .hosting import Host, HostedUnit, actor_class, start_standalone, stop_volunteering
    from .idling import KEEPER_CLASS, IdleNodes
    from .nodes import Nodes, draining_nodes
    from .packing import Packed, pack
    from .residence import Elsewhere, start_controller_server
    from .saved_settings import SavedSettings
    from .succession import Succession, find_successor
else:
    # `hosting` is first since it asks the least of Ray, for which some hand-wired callers have a stand-in.
    _RAY_MODULES = (
        "hosting",
        "actors",
        "nodes",
        "idling",
        "residence",
        "succession",
        "fleet",
        "saved_settings",
        "packing",
    )

    def __getattr__(name: str) -> Any:
        for module in _RAY_MODULES if name in __all__ else ():
            if name in (names := vars(importlib.import_module(f".{module}", __name__))):
                return names[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "KEEPER_CLASS",
    "START_SECONDS_MAX",
    "WATCH_SECONDS",
    "ActorEndedError",
    "Contact",
    "Elsewhere",
    "Fleet",
    "Host",
    "HostedUnit",
    "IdleNodes",
    "Node",
    "Nodes",
    "Packed",
    "SavedSettings",
    "Succession",
    "actor_class",
    "answer",
    "connect",
    "draining_nodes",
    "find_actor",
    "find_ready",
    "find_successor",
    "has_died",
    "has_inherited_ray",
    "id_of",
    "is_installed",
    "is_running",
    "join_address",
    "kill",
    "lasting_port",
    "mortal_on",
    "node_address",
    "on_node",
    "pack",
    "require_own_ray",
    "settle_data_dir",
    "settle_encrypt",
    "shut_down",
    "start_controller_server",
    "start_standalone",
    "stop_volunteering",
    "unless_taken",
]
