import os
from typing import Any

from . import _native
from ._consumers import batches_in_hand
from ._errors import InvalidInputError
from ._operations import only
from ._partition import Partition
from ._running import Opening, Steps, run, run_async

ADDRESS_VARIABLE = "HEADRACE_ADDRESS"


class Client:
    """A connection to a deployment, for any thread, event loop or forked child. Made by `connect`.

    If the connection breaks, the calls in flight fail and the next call connects again. If the controller has
    restarted meanwhile, calls fail until some client loads a checkpoint.
    """

    def __init__(self, native: _native.Client, address: str) -> None:
        self._native = native
        self._address = address

    def partition(self, name: str) -> Partition:
        """A handle on a partition, which comes into being with its first row."""
        return Partition(self._native, name)

    def save_checkpoint(self, path: str | os.PathLike[str], *, repeat_batch: bool = False) -> None:
        """Write all partitions, as they are at one moment, to one file. Writers and consumers may go on meanwhile.

        The file appears whole or not at all. In the body of a loop over one of this client's streams, that loop's
        batch is saved as done, unless `repeat_batch` says that the work on it is not. Other rows that are taken but
        not acknowledged are saved as not yet taken.
        """
        self._save(path, repeat_batch).wait()

    async def save_checkpoint_async(self, path: str | os.PathLike[str], *, repeat_batch: bool = False) -> None:
        await run_async(only(self._save(path, repeat_batch)))

    def _save(self, path: str | os.PathLike[str], repeat_batch: bool) -> _native.Call:
        return self._native.save_checkpoint(path, True, [] if repeat_batch else batches_in_hand(self._native))

    def load_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Replace all partitions with those of a checkpoint. If that fails, nothing has changed.

        Values in it may be pickles, so load only what you trust.
        """
        self._native.load_checkpoint(path).wait()

    async def load_checkpoint_async(self, path: str | os.PathLike[str]) -> None:
        await run_async(only(self._native.load_checkpoint(path)))

    def close(self) -> None:
        """Fail the calls in flight and all later ones. Unacknowledged batches are offered again."""
        self._native.close()

    async def close_async(self) -> None:
        self.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *exception: Any) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<headrace.Client of {self._address!r}>"


def connect(address: str | None = None, *, token: str | None = None) -> Client:
    """Connect to a controller.

    Args:
        address: "host:port". The default is `HEADRACE_ADDRESS`.
        token: The secret for TCP connections. The default is `HEADRACE_TOKEN`, or else the user's token file.
    """
    return run(_connect(address, token))


def connect_async(address: str | None = None, *, token: str | None = None) -> Opening[Client]:
    """`connect`, for `await` or `async with`."""
    return Opening(run_async(_connect(address, token)))


def _connect(address: str | None, token: str | None) -> Steps[Client]:
    if address is None and not (address := os.environ.get(ADDRESS_VARIABLE)):
        raise InvalidInputError(f"no address was given, and {ADDRESS_VARIABLE} is not set")
    return Client((yield _native.connect(address, token)), address)
