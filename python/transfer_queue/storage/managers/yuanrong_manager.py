"""The backend `Yuanrong`."""

from ._versioned import VersionedManager
from .base import StorageManagerFactory


@StorageManagerFactory.register("Yuanrong")
class YuanrongStorageManager(VersionedManager):
    client_name = "YuanrongStorageClient"
