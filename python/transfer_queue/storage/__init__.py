"""Where values are kept."""

import importlib
from typing import TYPE_CHECKING, Any

from headrace import NotFoundError as StorageKeyNotFoundError

from .managers import (
    AsyncSimpleStorageManager,
    MooncakeStorageManager,
    RayStorageManager,
    StorageManager,
    StorageManagerFactory,
    YuanrongStorageManager,
)

if TYPE_CHECKING:
    from .simple_storage import SimpleStorageUnit

__all__ = [
    "AsyncSimpleStorageManager",
    "MooncakeStorageManager",
    "RayStorageManager",
    "SimpleStorageUnit",
    "StorageKeyNotFoundError",
    "StorageManager",
    "StorageManagerFactory",
    "YuanrongStorageManager",
]


def __getattr__(name: str) -> Any:
    # The actor class needs Ray.
    if name in ("SimpleStorageUnit", "simple_storage"):
        module = importlib.import_module(".simple_storage", __name__)
        return module if name == "simple_storage" else module.SimpleStorageUnit
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
