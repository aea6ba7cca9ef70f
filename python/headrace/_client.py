import os
from contextlib import AbstractAsyncContextManager, AbstractContextManager

from . import _native
from ._errors import InvalidInputError
from ._partition import Partition
from ._running import Steps, async_twin, blocking, finished_batches, opening_twin
from ._taking.request import note_rewind

ADDRESS_VARIABLE = "HEADRACE_ADDRESS"


class Client(AbstractContextManager["Client"], AbstractAsyncContextManager["Client"]):
    """A connection to a deployment, for any thread, event loop or forked child. Made by `connect`.

    If the servers have a data folder, calls wait for them through a restart or a broken connection. Otherwise the calls
    in flight fail and the next call connects again; after a restart, calls fail until some client loads a checkpoint.
    """

    def __init__(self, native: _native.Client, address: str) -> None:
        self._native = native
        self._address = address

    def partition(self, name: str) -> Partition:
        """A handle on a partition, which comes into being with its first row."""
        return Partition(self._native, name)

    @blocking
    def partitions(self) -> Steps[list[str]]:
        """The names of the partitions, oldest first."""
        names: list[str] = yield self._native.partitions()
        return names

    @blocking
    def save_checkpoint(self, path: str | os.PathLike[str], *, repeat_batch: bool = False) -> Steps[None]:
        """Write all partitions, as they are at one moment, to one file. Writers and consumers may go on meanwhile.

        The file appears whole or not at all. In the body of a `for` over a stream, that loop's batch is saved as done,
        unless the caller is handling an exception or a signal, or passes `repeat_batch`. Other rows that are taken but
        not acknowledged are saved as not yet taken.
        """
        yield self._native.save_checkpoint(path, True, [] if repeat_batch else finished_batches())

    @blocking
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
        self._native.close()

    async def close_async(self) -> None:
        self.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<headrace.Client of {self._address!r}>"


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
    return Client((yield _native.connect(address, token, wait)), address)


connect_async = opening_twin(connect)
