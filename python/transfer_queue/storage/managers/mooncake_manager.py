"""The backend `MooncakeStore`."""

from ._versioned import VersionedManager
from .base import StorageManagerFactory


@StorageManagerFactory.register("MooncakeStore")
class MooncakeStorageManager(VersionedManager):
    client_name = "MooncakeStoreClient"
