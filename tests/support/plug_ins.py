"""Two storage backends as a user would write them: a key-value client on files, and a whole manager."""

import contextlib
import pickle
from pathlib import Path

import torch
from tensordict import TensorDict

from transfer_queue.metadata import extract_field_schema
from transfer_queue.storage.bootstrap.provider import StorageBootstrapProvider
from transfer_queue.storage.clients.base import StorageClientFactory, StorageKVClient
from transfer_queue.storage.managers.base import KVStorageManager, StorageManager, StorageManagerFactory


@StorageClientFactory.register("FileClient")
class FileClient(StorageKVClient):
    def __init__(self, config):
        super().__init__(config)
        self.folder, self.calls = Path(config["folder"]), []

    def put(self, keys, values):
        self.calls.append(("put", keys))
        return [
            {"size": (self.folder / key).write_bytes(pickle.dumps(value))}
            for key, value in zip(keys, values, strict=True)
        ]

    def get(self, keys, shapes=None, dtypes=None, custom_backend_meta=None):
        self.calls.append(("get", keys, shapes, dtypes, custom_backend_meta))
        return [pickle.loads(path.read_bytes()) if path.exists() else None for path in map(self.folder.joinpath, keys)]

    def clear(self, keys, custom_backend_meta=None):
        self.calls.append(("clear", keys, custom_backend_meta))
        for key in keys:
            (self.folder / key).unlink(missing_ok=True)


@StorageManagerFactory.register("Files")
class FileManager(KVStorageManager):
    pass


@StorageBootstrapProvider.register_provider("files")
def make_folder(conf):
    block = conf.backend.Files
    folder = Path(block.parent, "values")
    folder.mkdir()
    block.folder, block.client_name = str(folder), "FileClient"
    started = contextlib.ExitStack()
    started.callback(folder.rename, folder.with_name("closed"))
    return started


@StorageManagerFactory.register("Memory")
class MemoryManager(StorageManager):
    """For dense columns. It reports them one at a time."""

    def __init__(self, controller_info, config):
        super().__init__(controller_info, config)
        self.rows, self.is_closed = {}, False

    async def put_data(self, data, metadata, data_parser=None):
        indexes = metadata.global_indexes
        data = data if data_parser is None else TensorDict(data_parser(dict(data)), data.batch_size)
        for field, described in extract_field_schema(data).items():
            for index, row in zip(indexes, data[field].clone(), strict=True):
                self.rows.setdefault(index, {})[field] = row
            entries = {index: {field: f"{field}{index}", "_shelf": 7} for index in indexes}
            await self.notify_data_update(metadata.partition_ids[0], indexes, {field: described}, entries)

    async def get_data(self, metadata):
        rows = [self.rows[index] for index in metadata.global_indexes]
        return TensorDict({name: torch.stack([row[name] for row in rows]) for name in metadata.field_names}, len(rows))

    async def clear_data(self, metadata):
        for index in metadata.global_indexes:
            self.rows.pop(index, None)

    async def save_checkpoint(self, checkpoint_dir):
        Path(checkpoint_dir, "rows").write_bytes(pickle.dumps(self.rows))

    async def load_checkpoint(self, checkpoint_dir):
        self.rows = pickle.loads(Path(checkpoint_dir, "rows").read_bytes())

    def close(self):
        super().close()
        self.is_closed = True
