"""The backend `RayStore`."""

from ._versioned import VersionedManager
from .base import StorageManagerFactory


@StorageManagerFactory.register("RayStore")
class RayStorageManager(VersionedManager):
    client_name = "RayStorageClient"
