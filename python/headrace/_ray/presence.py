"""Whether this process can use Ray, found out without importing it."""

import importlib.util
import os
import sys
from typing import Any

from .._errors import UnavailableError

_inherited: Any = None


def is_installed() -> bool:
    return sys.modules["ray"] is not None if "ray" in sys.modules else importlib.util.find_spec("ray") is not None


def is_running() -> bool:
    """Whether this process has joined a cluster. Another thread may be halfway through importing Ray."""
    return bool(getattr(sys.modules.get("ray"), "is_initialized", bool)())


def node_address() -> str:
    """Ray's address for this host. Without Ray there is only this host."""
    return str(sys.modules["ray"].util.get_node_ip_address()) if is_running() else "127.0.0.1"


def has_inherited_ray() -> bool:
    """A forked child has its parent's connection without the threads, so that a call of Ray would never return."""
    return _inherited is not None and _inherited is _connection()


def require_own_ray(remedy: str) -> None:
    if has_inherited_ray():
        raise UnavailableError(f"Ray does not work in a forked child; {remedy}, or start the child with 'spawn'")


def _connection() -> Any:
    """Ray's public calls take locks, which a fork may have left taken."""
    return getattr(getattr(sys.modules.get("ray._private.worker"), "global_worker", None), "core_worker", None)


def _after_fork() -> None:
    global _inherited
    _inherited = _connection()


os.register_at_fork(after_in_child=_after_fork)
