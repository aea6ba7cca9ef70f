from typing import Any

from . import _native, _operations
from ._native import PUT_TIMEOUT
from ._operations import Columns, Tag, Tags, only
from ._running import run, run_async


class Batch:
    """Rows that a task has taken. No other consumer of that task gets them while this one holds them.

    They are offered again if the `with` block raises, if the batch is released or garbage collected, or if the
    process dies.

    Attributes:
        keys: Each row's key, or `None` where it has none.
        tags: Each row's tag, as it was when the row was taken.
        data: `{field: column}` for the fields that the take asked for.
    """

    def __init__(
        self,
        client: _native.Client,
        partition: str,
        lease: _native.Lease,
        rows: _native.Rows,
        keys: list[str | None],
        tags: list[Tag],
        data: dict[str, Any],
    ) -> None:
        self._client = client
        self._partition = partition
        self._lease = lease
        self._rows = rows
        self.keys = keys
        self.tags = tags
        self.data = data

    def put(self, columns: Columns | None = None, *, tags: Tags | None = None, timeout: float = PUT_TIMEOUT) -> None:
        """Write more columns or tags to these rows. If one of them has been cleared, that is a `NotFoundError`."""
        run(_operations.put(self._client, self._partition, self._rows, columns, tags, timeout))

    async def put_async(
        self, columns: Columns | None = None, *, tags: Tags | None = None, timeout: float = PUT_TIMEOUT
    ) -> None:
        await run_async(_operations.put(self._client, self._partition, self._rows, columns, tags, timeout))

    def clear(self) -> None:
        """Remove these rows, for all tasks."""
        self._client.clear(self._partition, self._rows).wait()

    async def clear_async(self) -> None:
        await run_async(only(self._client.clear(self._partition, self._rows)))

    def acknowledge(self) -> None:
        """Mark the rows as done for this task, as a clean exit from `with` does."""
        self._lease.acknowledge().wait()

    async def acknowledge_async(self) -> None:
        await run_async(only(self._lease.acknowledge()))

    def release(self) -> None:
        """Have the rows offered again, unless they were acknowledged. It never waits."""
        self._lease.release()

    def __len__(self) -> int:
        return len(self._rows)

    def __enter__(self) -> "Batch":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.acknowledge()
        else:
            self.release()

    async def __aenter__(self) -> "Batch":
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            await self.acknowledge_async()
        else:
            self.release()

    def __repr__(self) -> str:
        return f"<headrace.Batch of {len(self)} rows of {self._partition!r}, with fields {list(self.data)}>"
