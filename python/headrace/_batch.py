import warnings
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any

from . import _native, _operations
from ._codec import Decoder
from ._codec.landing import Landed, land
from ._device import Staging
from ._errors import Error, InvalidInputError, LeftoverWarning, NotFoundError
from ._operations import Columns, Group, Positions, Tag, Tags, check_flag
from ._running import Steps, async_twin, blocking, run, run_async


class Taken:
    """What a native take gives. Its rows count as delivered only once a `Batch` is made of it."""

    lease: _native.Lease
    rows: _native.Rows
    # Only of a take for a device. It has the tensors that `columns` describes.
    reader: _native.Reader
    landed: Landed | None = None
    # That which has followed the take, if one has.
    decoder: Decoder | None

    def __init__(self, result: Any, decoder: Decoder | None = None) -> None:
        self.decoder = decoder
        self.lease, self.rows, (self.keys, self.groups, self.tags), self.columns, self.reader = result

    def land(self, staging: Staging, jagged: bool) -> Steps[None]:
        try:
            self.landed = yield from land(staging, self.columns, self.reader, jagged)
        except BaseException:
            # The traceback would otherwise keep the lease alive.
            self.lease.release()
            raise


class Batch(AbstractContextManager["Batch"], AbstractAsyncContextManager["Batch"]):
    """Rows that a task has taken. No other consumer of that task gets them while this one holds them.

    They are offered again if the `with` block raises, if the batch is released or garbage collected, if its lease
    runs out, or if the process dies. From then on it can no longer be written to, cleared or acknowledged.

    Attributes:
        keys: Each row's key, or `None` where it has none.
        groups: Each row's group, or `None`.
        tags: Each row's tag, as it was when the row was taken.
        data: `{field: column}` for the fields that the take asked for.
    """

    def __init__(self, client: _native.Client, partition: str, taken: Taken, jagged: bool) -> None:
        self._client = client
        self._partition = partition
        self._lease = taken.lease
        self._rows = taken.rows
        self.keys: list[str | None] = taken.keys
        self.groups: list[Group | None] = taken.groups
        self.tags: list[Tag] = taken.tags
        self._was_given_up = False
        self._is_over = False
        self._has_outlived_stream = False
        try:
            self.data: dict[str, Any] = self._decode(taken, jagged)
        except BaseException:
            # The traceback would otherwise keep the lease alive.
            self.release()
            raise

    def _decode(self, taken: Taken, jagged: bool) -> dict[str, Any]:
        """A row that cannot be rebuilt is a failed attempt. A device's error is not."""
        if taken.landed is None:
            self._lease.note_delivery()
            return (taken.decoder or Decoder(jagged=jagged)).decode(taken.columns)
        taken.landed.hand_over()
        try:
            data = taken.landed.decode()
        except Error:
            self._lease.note_delivery()
            raise
        self._lease.note_delivery()
        return data

    @blocking
    def put(
        self,
        columns: Columns | None = None,
        *,
        rows: Positions | None = None,
        tags: Tags | None = None,
        acknowledge: bool = False,
        timeout: float | None = None,
    ) -> Steps[None]:
        """Write more columns or tags to these rows. If one of them has been cleared, that is a `NotFoundError`.

        Args:
            rows: Only to those at these positions, in this order.
            acknowledge: Also marks them as done, in the same step.
        """
        return self._write(columns, rows, tags, timeout, None, acknowledge)

    @blocking
    def append(
        self,
        columns: Columns,
        *,
        rows: Positions | None = None,
        tags: Tags | None = None,
        finish: bool = False,
        acknowledge: bool = False,
        timeout: float | None = None,
    ) -> Steps[None]:
        """As `Partition.append`, but refused once the rows are taken back, so that two workers never add to one."""
        return self._write(columns, rows, tags, timeout, check_flag("finish", finish), acknowledge)

    @blocking
    def clear(self, rows: Positions | None = None, *, fields: Iterable[str] | None = None) -> Steps[None]:
        """Remove these rows, or those at some positions, for all tasks. With `fields`, remove only those of them."""
        yield self._client.clear(self._partition, self._lease.rows_at(rows), fields=fields)

    @blocking
    def acknowledge(self, rows: Positions | None = None) -> Steps[None]:
        """Mark the rows at these positions as done for this task. It raises if they were taken back.

        Without `rows`, all that have not been released, as a clean exit from `with` does.
        """
        yield self._lease.acknowledge(rows)
        self._is_over |= rows is None

    @blocking
    def renew(self) -> Steps[None]:
        """Start the `lease` again. It raises if the rows were taken back."""
        yield self._lease.renew()

    put_async = async_twin(put)
    append_async = async_twin(append)
    clear_async = async_twin(clear)
    acknowledge_async = async_twin(acknowledge)
    renew_async = async_twin(renew)

    def release(self, rows: Positions | None = None, *, failed: bool = True) -> None:
        """Have the rows, or those at some positions, offered again, unless they were acknowledged. It never waits.

        It counts towards `max_attempts` only if they have `failed`.
        """
        self._lease.release(rows, failed)
        is_unattended = self._has_outlived_stream and not self._is_over
        self._was_given_up |= rows is None
        self._is_over |= rows is None
        if is_unattended:
            message = (
                f"rows of partition {self._partition!r} were released after their stream had ended; loop again for them"
            )
            warnings.warn(message, LeftoverWarning, stacklevel=2)

    def _write(
        self,
        columns: Columns | None,
        rows: Positions | None,
        tags: Tags | None,
        timeout: float | None,
        finish: bool | None,
        acknowledge: bool,
    ) -> Steps[None]:
        if isinstance(rows, set | frozenset):
            raise InvalidInputError("`rows` must be in the order of the values, and a set has no order")
        picked = self._lease.rows_at(rows)
        yield from _operations.put(
            self._client, self._partition, picked, columns, tags, None, timeout, finish, acknowledge
        )

    def _finish(self, *, has_failed: bool = False, timeout: float | None = None) -> Steps[None]:
        """The end of a block or a loop's body. A consumer that has released the batch knows that it is not done."""
        if has_failed:
            self.release()
        elif not self._was_given_up:
            yield self._lease.acknowledge(None, timeout)
            self._is_over = True

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, field: str) -> Any:
        if field not in self.data:
            raise NotFoundError(f"the batch has no field {field!r}; it has {list(self.data)}")
        return self.data[field]

    def __contains__(self, field: object) -> bool:
        return field in self.data

    # Python would otherwise ask for items 0, 1 and so on.
    __iter__ = None

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        run(self._finish(has_failed=kind is not None))

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await run_async(self._finish(has_failed=kind is not None))

    def __repr__(self) -> str:
        return f"<headrace.Batch of {len(self)} rows of {self._partition!r}, with fields {list(self.data)}>"
