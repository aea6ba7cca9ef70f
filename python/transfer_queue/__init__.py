"""TransferQueue's API, on Headrace. Importing it imports none of torch, NumPy and Ray."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from .client import TransferQueueClient
from .interface import (
    PUBLIC_PARTITION,
    async_kv_batch_get,
    async_kv_batch_get_by_meta,
    async_kv_batch_put,
    async_kv_changes,
    async_kv_clear,
    async_kv_clear_unlinked_public,
    async_kv_describe,
    async_kv_exists,
    async_kv_link,
    async_kv_list,
    async_kv_put,
    close,
    get_client,
    get_metrics_endpoint,
    init,
    kv_batch_get,
    kv_batch_get_by_meta,
    kv_batch_put,
    kv_changes,
    kv_clear,
    kv_clear_unlinked_public,
    kv_describe,
    kv_exists,
    kv_link,
    kv_list,
    kv_put,
    load_checkpoint,
    save_checkpoint,
)
from .metadata import BatchMeta, KVBatchMeta
from .sampler import BaseSampler, GRPOGroupNSampler, RankAwareSampler, SeqlenBalancedSampler, SequentialSampler
from .storage import StorageKeyNotFoundError

if TYPE_CHECKING:
    from .dataloader import StreamingDataLoader, StreamingDataset

# The version of TransferQueue that this implements. Callers gate features on it.
__version__ = "0.1.11"

__all__ = [
    "PUBLIC_PARTITION",
    "BaseSampler",
    "BatchMeta",
    "GRPOGroupNSampler",
    "KVBatchMeta",
    "RankAwareSampler",
    "SeqlenBalancedSampler",
    "SequentialSampler",
    "StorageKeyNotFoundError",
    "StreamingDataLoader",
    "StreamingDataset",
    "TransferQueueClient",
    "async_kv_batch_get",
    "async_kv_batch_get_by_meta",
    "async_kv_batch_put",
    "async_kv_changes",
    "async_kv_clear",
    "async_kv_clear_unlinked_public",
    "async_kv_describe",
    "async_kv_exists",
    "async_kv_link",
    "async_kv_list",
    "async_kv_put",
    "close",
    "get_client",
    "get_metrics_endpoint",
    "init",
    "kv_batch_get",
    "kv_batch_get_by_meta",
    "kv_batch_put",
    "kv_changes",
    "kv_clear",
    "kv_clear_unlinked_public",
    "kv_describe",
    "kv_exists",
    "kv_link",
    "kv_list",
    "kv_put",
    "load_checkpoint",
    "save_checkpoint",
]

# Names that need torch or Ray, and names that only 0.1.4 had at the top, each with its module.
_ON_DEMAND = {
    "StreamingDataLoader": "dataloader",
    "StreamingDataset": "dataloader",
    "AsyncTransferQueueClient": "client",
    "SimpleStorageUnit": "storage.simple_storage",
    "TransferQueueController": "controller",
    "ZMQServerInfo": "utils.zmq_utils",
    "get_placement_group": "utils.common",
    "process_zmq_server_info": "utils.zmq_utils",
}

# Pickles name a class by its module, so each module that a release had such a class in stays here, with its successor.
_STORED_NAMES = {
    "_batch_meta": "_meta.batch",
    "_kv_meta": "_meta.keys",
    "_legacy.encoding": "utils.serial_utils",
    "_legacy.messages": "utils._messages",
    "_sample_views": "_meta.sample_views",
    "_server_info": "utils.zmq_utils",
    "_snapshot": "_control.snapshot",
}
for _stored, _current in _STORED_NAMES.items():
    sys.modules[f"{__name__}.{_stored}"] = importlib.import_module(f".{_current}", __name__)


def __getattr__(name: str) -> Any:
    if name in ("controller", "dataloader"):
        return importlib.import_module(f".{name}", __name__)
    if name not in _ON_DEMAND:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_ON_DEMAND[name]}", __name__), name)
