"""Headrace carries samples between the stages of RL post-training.

Start a server with `serve`, reach it from any process with `connect`, and work on its partitions.
"""

from . import _native
from ._batch import Batch
from ._client import Client, connect, connect_async
from ._errors import (
    AuthenticationError,
    CorruptDataError,
    DeadlineError,
    DrainedError,
    Error,
    InvalidInputError,
    LeftoverWarning,
    NotFoundError,
    StoreFullError,
    UnavailableError,
)
from ._partition import Changes, Partition, Row
from ._scan import Page
from ._server import Server, serve, serve_async
from ._stream import Stream
from ._weights import Weights, WeightsVersion

__version__ = _native.VERSION

__all__ = [
    "AuthenticationError",
    "Batch",
    "Changes",
    "Client",
    "CorruptDataError",
    "DeadlineError",
    "DrainedError",
    "Error",
    "InvalidInputError",
    "LeftoverWarning",
    "NotFoundError",
    "Page",
    "Partition",
    "Row",
    "Server",
    "StoreFullError",
    "Stream",
    "UnavailableError",
    "Weights",
    "WeightsVersion",
    "connect",
    "connect_async",
    "serve",
    "serve_async",
]
