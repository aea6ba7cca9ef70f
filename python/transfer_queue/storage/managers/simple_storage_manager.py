"""The built-in store."""

from typing import Any

from headrace._running import run_async

from ..._meta.batch import BatchMeta
from ..._operations.client import Operations
from ..._values.parsing import DataParser
from .base import StorageManager, StorageManagerFactory


@StorageManagerFactory.register("SimpleStorage")
class AsyncSimpleStorageManager(StorageManager):
    """A client moves the built-in store's values itself, so these coroutines are only for direct calls."""

    async def put_data(self, data: Any, metadata: BatchMeta, data_parser: DataParser | None = None) -> None:
        await run_async(Operations(self._controller_link).put(data, metadata, None, data_parser))

    async def get_data(self, metadata: BatchMeta) -> Any:
        return await run_async(Operations(self._controller_link).get_data(metadata))

    async def clear_data(self, metadata: BatchMeta) -> None:
        """This removes the rows too."""
        await run_async(Operations(self._controller_link).clear_samples(metadata))

    async def save_checkpoint(self, checkpoint_dir: str) -> None:
        await run_async(Operations(self._controller_link).save_storage_checkpoint(checkpoint_dir))

    async def load_checkpoint(self, checkpoint_dir: str) -> None:
        await run_async(Operations(self._controller_link).load_storage_checkpoint(checkpoint_dir))
