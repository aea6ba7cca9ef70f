from typing import Any

from . import _native, _operations
from ._codec.decoding import decode_columns
from ._device.landing import Landed
from ._errors import Error
from ._native import PUT_TIMEOUT
from ._operations import Columns, Group, Tag, Tags, only
from ._running import Steps, run, run_async


class Batch:
    """Rows that a task has taken. No other consumer of that task gets them while this one holds them.

    They are offered again if the `with` block raises, if the batch is released or garbage collected, if its lease
    runs out, or if the process dies. From then on it can no longer be written to, cleared or acknowledged.

    Attributes:
        keys: Each row's key, or `None` where it has none.
        groups: Each row's group, or `None`.
        tags: Each row's tag, as it was when the row was taken.
        data: `{field: column}` for the fields that the take asked for.
    """

    def __init__(self, client: _native.Client, partition: str, taken: Any, landed: Landed | None) -> None:
        self._client = client
        self._partition = partition
        self._lease: _native.Lease = taken[0]
        self._rows: _native.Rows = taken[1]
        self.keys: list[str | None] = taken[2][0]
        self.groups: list[Group | None] = taken[2][1]
        self.tags: list[Tag] = taken[2][2]
        self._was_given_up = False
        try:
            self.data: dict[str, Any] = self._decode(taken[3]) if landed is None else self._receive(landed)
        except BaseException:
            # The traceback would otherwise keep the lease alive.
            self.release()
            raise

    def _decode(self, columns: Any) -> dict[str, Any]:
        self._lease.note_delivery()
        return decode_columns(columns)

    def _receive(self, landed: Landed) -> dict[str, Any]:
        """A row that cannot be rebuilt is a failed attempt. A device's error is not."""
        landed.hand_over()
        try:
            data = landed.decode()
        except Error:
            self._lease.note_delivery()
            raise
        self._lease.note_delivery()
        return data

    def put(self, columns: Columns | None = None, *, tags: Tags | None = None, timeout: float = PUT_TIMEOUT) -> None:
        """Write more columns or tags to these rows. If one of them has been cleared, that is a `NotFoundError`."""
        run(_operations.put(self._client, self._partition, self._rows, columns, tags, None, timeout))

    async def put_async(
        self, columns: Columns | None = None, *, tags: Tags | None = None, timeout: float = PUT_TIMEOUT
    ) -> None:
        await run_async(
            _operations.put_on_loop(self._client, self._partition, self._rows, columns, tags, None, timeout)
        )

    def clear(self) -> None:
        """Remove these rows, for all tasks."""
        self._client.clear(self._partition, self._rows).wait()

    async def clear_async(self) -> None:
        await run_async(only(self._client.clear(self._partition, self._rows)))

    def acknowledge(self) -> None:
        """Mark the rows as done for this task, as a clean exit from `with` does. It raises if they were taken back."""
        self._lease.acknowledge().wait()

    async def acknowledge_async(self) -> None:
        await run_async(only(self._lease.acknowledge()))

    def release(self) -> None:
        """Have the rows offered again, unless they were acknowledged. It never waits."""
        self._was_given_up = True
        self._lease.release()

    def _finish(self) -> Steps[None]:
        """The end of a block or a loop's body. A consumer that has released the batch knows that it is not done."""
        if not self._was_given_up:
            yield self._lease.acknowledge()

    def __len__(self) -> int:
        return len(self._rows)

    def __enter__(self) -> "Batch":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            run(self._finish())
        else:
            self.release()

    async def __aenter__(self) -> "Batch":
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            await run_async(self._finish())
        else:
            self.release()

    def __repr__(self) -> str:
        return f"<headrace.Batch of {len(self)} rows of {self._partition!r}, with fields {list(self.data)}>"
