"""Where TransferQueue 0.1.4 had the storage unit."""

from .simple_storage import SimpleStorageUnit

__all__ = ["SimpleStorageUnit"]
