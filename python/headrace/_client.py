import os
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any

from . import _native
from ._connection import Connection, Handle, connected
from ._errors import InvalidInputError
from ._partition import Partition
from ._running import Steps, async_twin, blocking, finished_batches, opening_twin
from ._taking.request import note_rewind
from ._weights import Weights

ADDRESS_VARIABLE = "HEADRACE_ADDRESS"


class Client(Handle, AbstractContextManager["Client"], AbstractAsyncContextManager["Client"]):
    """A connection to a deployment, for any thread, event loop or forked child. Made by `connect`.

    If the servers have a data folder, calls wait for them through a restart or a broken connection. Otherwise the calls
    in flight fail and the next call connects again; after a restart, calls fail until some client loads a checkpoint.

    Its pickle holds no token, and gives a client that connects on first use.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def partition(self, name: str) -> Partition:
        """A handle on a partition, which comes into being with its first row."""
        return Partition(self._connection, name)

    def weights(self, name: str) -> Weights:
        """A handle on the versions of a model's weights."""
        return Weights(self._connection, name)

    @connected
    def partitions(self) -> Steps[list[str]]:
        """The names of the partitions, oldest first."""
        names: list[str] = yield self._native.partitions()
        return names

    @connected
    def save_checkpoint(self, path: str | os.PathLike[str], *, repeat_batch: bool = False) -> Steps[None]:
        """Write all partitions, as they are at one moment, to one file. Writers and consumers may go on meanwhile.

        The file appears whole or not at all. In the body of a `for` over a stream, that loop's batch is saved as done,
        unless the caller is handling an exception or a signal, or passes `repeat_batch`. Other rows that are taken but
        not acknowledged are saved as not yet taken.
        """
        yield self._native.save_checkpoint(path, True, [] if repeat_batch else finished_batches())

    @connected
    def load_checkpoint(self, path: str | os.PathLike[str]) -> Steps[None]:
        """Replace all partitions with those of a checkpoint. If that fails, nothing has changed.

        Values in it may be pickles, so load only what you trust.
        """
        yield self._native.load_checkpoint(path)
        note_rewind(None)

    partitions_async = async_twin(partitions)
    save_checkpoint_async = async_twin(save_checkpoint)
    load_checkpoint_async = async_twin(load_checkpoint)

    def close(self) -> None:
        """Fail the calls in flight and all later ones. Unacknowledged batches are offered again."""
        self._connection.close()

    async def close_async(self) -> None:
        self.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self._connection,)

    def __repr__(self) -> str:
        return f"<headrace.Client of {self._connection.address!r}>"

    @property
    def _native(self) -> _native.Client:
        return self._connection.native


@blocking
def connect(address: str | None = None, *, token: str | None = None, wait: float = 0) -> Steps[Client]:
    """Connect to a controller.

    Args:
        address: "host:port". The default is `HEADRACE_ADDRESS`.
        token: The secret for TCP connections. The default is `HEADRACE_TOKEN`, or else the user's token file.
        wait: Seconds for which to keep trying, for a server that has yet to start.
    """
    if address is None and not (address := os.environ.get(ADDRESS_VARIABLE)):
        raise InvalidInputError(f"no address was given, and {ADDRESS_VARIABLE} is not set")
    return Client(Connection(address, native=(yield _native.connect(address, token, wait))))


connect_async = opening_twin(connect)
