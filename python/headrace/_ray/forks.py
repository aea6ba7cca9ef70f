"""A forked child has its parent's connection to Ray without the threads, so that a call of Ray would never return."""

import os
import sys
from typing import Any

from .._errors import UnavailableError

_inherited: Any = None


def has_inherited_ray() -> bool:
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
