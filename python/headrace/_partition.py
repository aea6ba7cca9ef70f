from collections.abc import Iterable
from typing import Any

from . import _native, _operations
from ._batch import Batch
from ._codec.decoding import decode_columns
from ._native import PUT_TIMEOUT, TAKE_TIMEOUT, Rows
from ._operations import Columns, Tag, Tags, only
from ._running import Opening, Steps, run, run_async


class Partition:
    """A table of samples. Each row has an optional key, a tag dict, and the fields written so far."""

    def __init__(self, client: _native.Client, name: str) -> None:
        self._client = client
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def put(
        self,
        columns: Columns | None = None,
        keys: Iterable[str] | None = None,
        *,
        tags: Tags | None = None,
        timeout: float = PUT_TIMEOUT,
    ) -> None:
        """Write columns, keys and tags, which appear together or not at all.

        Args:
            columns: A dict or a `TensorDict`. A column is a tensor, a NumPy array, or a list with a value for each
                row. It replaces what the rows had in that field, and may be changed as soon as the put returns.
            keys: Names the rows. Unknown keys are created. Without keys, the rows are new.
            tags: A dict for each row. Its entries replace the stored ones of the same name, and the others stay.
            timeout: Seconds to wait for room before `StoreFullError`.
        """
        run(self._put(columns, keys, tags, timeout))

    async def put_async(
        self,
        columns: Columns | None = None,
        keys: Iterable[str] | None = None,
        *,
        tags: Tags | None = None,
        timeout: float = PUT_TIMEOUT,
    ) -> None:
        await run_async(self._put(columns, keys, tags, timeout))

    def get(self, keys: Iterable[str], fields: Iterable[str] | None = None) -> dict[str, Any]:
        """Read `{field: column}`, with the rows in the order of `keys`. The result is the caller's own.

        Without `fields`, those that all of the rows have. An unknown key, or a named field that a row lacks, is a
        `NotFoundError`.
        """
        return run(self._get(keys, fields))

    async def get_async(self, keys: Iterable[str], fields: Iterable[str] | None = None) -> dict[str, Any]:
        return await run_async(self._get(keys, fields))

    def list(self) -> dict[str, Tag]:
        """`{key: tag}` for the rows that have a key, oldest first."""
        return run(self._list())

    async def list_async(self) -> dict[str, Tag]:
        return await run_async(self._list())

    def clear(self, keys: Iterable[str]) -> None:
        """Remove rows and free their space. Unknown keys are ignored."""
        self._client.clear(self._name, Rows.by_key(keys)).wait()

    async def clear_async(self, keys: Iterable[str]) -> None:
        await run_async(only(self._client.clear(self._name, Rows.by_key(keys))))

    def remove(self) -> None:
        """Remove the partition with all of its rows. A later put starts it afresh."""
        self._client.remove(self._name).wait()

    async def remove_async(self) -> None:
        await run_async(only(self._client.remove(self._name)))

    def take(self, task: str, fields: Iterable[str], rows: int, *, timeout: float = TAKE_TIMEOUT) -> Batch:
        """Wait for exactly `rows` rows that have all of `fields` and that `task` has not had, oldest first.

        Use the batch in a `with` block: it is acknowledged on a clean exit, and offered again otherwise. After
        `timeout` seconds, a `DeadlineError` says what was missing.
        """
        return run(self._take(task, fields, rows, timeout))

    def take_async(
        self, task: str, fields: Iterable[str], rows: int, *, timeout: float = TAKE_TIMEOUT
    ) -> Opening[Batch]:
        """`take`, for `await` or `async with`."""
        return Opening(run_async(self._take(task, fields, rows, timeout)))

    def __repr__(self) -> str:
        return f"<headrace.Partition {self._name!r}>"

    def _put(
        self, columns: Columns | None, keys: Iterable[str] | None, tags: Tags | None, timeout: float
    ) -> Steps[None]:
        rows = None if keys is None else Rows.by_key(keys)
        return _operations.put(self._client, self._name, rows, columns, tags, timeout)

    def _get(self, keys: Iterable[str], fields: Iterable[str] | None) -> Steps[dict[str, Any]]:
        columns, _, _ = yield self._client.get(self._name, Rows.by_key(keys), fields)
        return decode_columns(columns)

    def _list(self) -> Steps[dict[str, Tag]]:
        partitions: dict[str, dict[str, Tag]] = yield self._client.list(self._name)
        return partitions.get(self._name, {})

    def _take(self, task: str, fields: Iterable[str], count: int, timeout: float) -> Steps[Batch]:
        lease, rows, keys, tags, columns = yield self._client.take(self._name, task, fields, count, timeout)
        try:
            return Batch(self._client, self._name, lease, rows, keys, tags, decode_columns(columns))
        except BaseException:
            # The traceback would otherwise keep the lease alive.
            lease.release()
            raise
