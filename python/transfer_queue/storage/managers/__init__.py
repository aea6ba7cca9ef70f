"""A client's link to the storage backend."""

from .base import StorageManager, StorageManagerFactory
from .mooncake_manager import MooncakeStorageManager
from .ray_storage_manager import RayStorageManager
from .simple_storage_manager import AsyncSimpleStorageManager
from .yuanrong_manager import YuanrongStorageManager

__all__ = [
    "AsyncSimpleStorageManager",
    "MooncakeStorageManager",
    "RayStorageManager",
    "StorageManager",
    "StorageManagerFactory",
    "YuanrongStorageManager",
]
