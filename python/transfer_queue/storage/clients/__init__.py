"""Key-value clients. Importing one does not import its backend's package."""

from .base import StorageClientFactory, StorageKVClient
from .mooncake_client import MooncakeStoreClient
from .ray_storage_client import RayStorageClient
from .yuanrong_client import YuanrongStorageClient

__all__ = [
    "MooncakeStoreClient",
    "RayStorageClient",
    "StorageClientFactory",
    "StorageKVClient",
    "YuanrongStorageClient",
]
