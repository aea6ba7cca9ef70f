"""A client's link to the storage backend."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..._server_info import ZMQServerInfo

__all__ = ["AsyncSimpleStorageManager"]


@dataclass
class AsyncSimpleStorageManager:
    """What a client was initialized with. The client moves the values itself."""

    controller_info: ZMQServerInfo
    config: Mapping[str, Any]
