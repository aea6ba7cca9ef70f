from __future__ import annotations

import builtins
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native, _operations
from ._batch import Batch
from ._codec.decoding import decode_columns
from ._consumers import Asker, current_consumer
from ._device import open_device
from ._device.landing import land
from ._native import PUT_TIMEOUT, Rows
from ._operations import Columns, Group, Groups, Tag, Tags, Where, only
from ._prefetching import Prefetcher, check_prefetch
from ._running import Opening, Steps, run, run_async
from ._stream import Stream
from ._taking import Request

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import Device, TakeOptions

Names = Iterable[str]


class Row(NamedTuple):
    """What the controller knows of a row."""

    key: str | None
    group: Group | None
    tag: Tag


class Changes(NamedTuple):
    """What has happened to a partition's keyed rows. To follow along, apply `cleared` first."""

    changed: dict[str, Tag]
    cleared: list[str]
    cursor: str


class Partition:
    """A table of samples. Each row has an optional key and group, a tag dict, and the fields written so far."""

    def __init__(self, client: _native.Client, name: str) -> None:
        self._client = client
        self._name = name
        self._streaming = _native.Streaming(client, name)

    @property
    def name(self) -> str:
        return self._name

    def put(
        self,
        columns: Columns | None = None,
        keys: Names | None = None,
        *,
        tags: Tags | None = None,
        groups: Groups | None = None,
        timeout: float = PUT_TIMEOUT,
    ) -> None:
        """Write columns, keys and tags, which appear together or not at all.

        Args:
            columns: A dict or a `TensorDict`. A column is a tensor, a NumPy array, or a list with a value for each
                row. It replaces what the rows had in that field, and may be changed as soon as the put returns.
            keys: Names the rows. Unknown keys are created. Without keys, the rows are new.
            tags: A dict for each row. Its entries replace the stored ones of the same name, and the others stay.
            groups: A string or an integer for each row, such as its prompt's id.
            timeout: Seconds to wait for room before `StoreFullError`.
        """
        run(_operations.put(self._client, self._name, _by_key(keys), columns, tags, groups, timeout))

    async def put_async(
        self,
        columns: Columns | None = None,
        keys: Names | None = None,
        *,
        tags: Tags | None = None,
        groups: Groups | None = None,
        timeout: float = PUT_TIMEOUT,
    ) -> None:
        await run_async(
            _operations.put_on_loop(self._client, self._name, _by_key(keys), columns, tags, groups, timeout)
        )

    def get(self, keys: Names, fields: Names | None = None, *, device: Device = None) -> dict[str, Any]:
        """Read `{field: column}`, with the rows in the order of `keys`. The result is the caller's own.

        Without `fields`, those that all of the rows have. An unknown key, or a named field that a row lacks, is a
        `NotFoundError`. With `device`, tensors land there, ready for use on the current stream.
        """
        return run(self._get(keys, fields, device))

    async def get_async(self, keys: Names, fields: Names | None = None, *, device: Device = None) -> dict[str, Any]:
        return await run_async(self._get(keys, fields, device))

    def list(self, where: Where | None = None) -> dict[str, Tag]:
        """`{key: tag}` for the rows that have a key and pass `where`, oldest first."""
        return run(self._list(where))

    async def list_async(self, where: Where | None = None) -> dict[str, Tag]:
        return await run_async(self._list(where))

    def clear(self, keys: Names | None = None, *, where: Where | None = None, groups: Groups | None = None) -> None:
        """Remove the rows that meet all of the given conditions, and free their space. Unknown keys are ignored."""
        self._client.clear(self._name, _by_key(keys, is_ordered=False), where, groups).wait()

    async def clear_async(
        self, keys: Names | None = None, *, where: Where | None = None, groups: Groups | None = None
    ) -> None:
        await run_async(only(self._client.clear(self._name, _by_key(keys, is_ordered=False), where, groups)))

    def remove(self) -> None:
        """Remove the partition with all of its rows. A later put starts it afresh."""
        self._client.remove(self._name).wait()

    async def remove_async(self) -> None:
        await run_async(only(self._client.remove(self._name)))

    def take(self, task: str, fields: Names, rows: int | None = None, **options: Unpack[TakeOptions]) -> Batch:
        """Wait for `rows` rows that have all of `fields` and that `task` has not had, oldest first.

        Use the batch in a `with` block: it is acknowledged on a clean exit, and offered again otherwise. The last
        batch of a sealed partition may be short, and after it comes `DrainedError`.
        """
        return run(self._take(task, fields, rows, options, current_consumer()))

    def take_async(
        self, task: str, fields: Names, rows: int | None = None, **options: Unpack[TakeOptions]
    ) -> Opening[Batch]:
        """`take`, for `await` or `async with`."""
        consumer = current_consumer()

        async def take() -> Batch:
            return await run_async(self._take(task, fields, rows, options, consumer))

        return Opening(take())

    def stream(
        self,
        task: str,
        fields: Names,
        rows: int | None = None,
        *,
        prefetch: int | None = None,
        **options: Unpack[TakeOptions],
    ) -> Stream:
        """One `take` after another, until the partition is sealed and drained.

        A batch is acknowledged when the next is asked for. If the loop is left early, the batch in hand is offered
        again. `where` is read anew for each batch, so a bound in it can be moved along. If the stream
        ends without some of the stored rows, a `LeftoverWarning` says why.

        `prefetch` batches are taken, and landed on the `device`, while this one is in use. The default is one if there
        is a device and no `lease`, and otherwise none.
        """
        request = self._request(task, fields, rows, options)
        request.check()
        staging = request.open_device()
        # A prefetched batch's lease would run out while the batch before it is in use.
        default = 0 if staging is None or options.get("lease") is not None else 1
        depth = check_prefetch(default if prefetch is None else prefetch)
        return Stream(lambda: Prefetcher(request, staging, depth))

    def stream_async(
        self,
        task: str,
        fields: Names,
        rows: int | None = None,
        *,
        prefetch: int | None = None,
        **options: Unpack[TakeOptions],
    ) -> Stream:
        """`stream`, for `async for`."""
        return self.stream(task, fields, rows, prefetch=prefetch, **options)

    def seal(self) -> None:
        """Declare that no more rows will come. Columns and tags can still be written."""
        self._streaming.seal().wait()

    async def seal_async(self) -> None:
        await run_async(only(self._streaming.seal()))

    def set_lifetime(self, *, tasks: Names = (), ttl: float | None = None) -> None:
        """Have each row cleared once all of `tasks` have acknowledged it, or `ttl` seconds after it was created.

        It replaces the last setting, and applies to the rows that are stored already.
        """
        self._streaming.set_lifetime(tasks, ttl).wait()

    async def set_lifetime_async(self, *, tasks: Names = (), ttl: float | None = None) -> None:
        await run_async(only(self._streaming.set_lifetime(tasks, ttl)))

    def incomplete_groups(self, group_size: int, fields: Names = ()) -> dict[Group, int]:
        """The labels whose rows with all of `fields` are not whole groups, oldest first, with the rows left over."""
        return run(only(self._streaming.incomplete_groups(group_size, fields)))  # type: ignore[no-any-return]

    async def incomplete_groups_async(self, group_size: int, fields: Names = ()) -> dict[Group, int]:
        return await run_async(only(self._streaming.incomplete_groups(group_size, fields)))  # type: ignore[no-any-return]

    def list_set_aside(self, task: str) -> builtins.list[Row]:
        """The rows on which `task` has used up its `max_attempts`."""
        return run(self._set_aside(task))

    async def list_set_aside_async(self, task: str) -> builtins.list[Row]:
        return await run_async(self._set_aside(task))

    def retry(self, task: str) -> None:
        """Offer `task` the rows that were set aside."""
        self._streaming.set_aside(task, True).wait()

    async def retry_async(self, task: str) -> None:
        await run_async(only(self._streaming.set_aside(task, True)))

    def list_lost(self) -> builtins.list[Row]:
        """The rows that have a cell in a storage unit that is dead or out of reach, or one that was found damaged."""
        return run(self._lost(clear=False))

    async def list_lost_async(self) -> builtins.list[Row]:
        return await run_async(self._lost(clear=False))

    def clear_lost(self) -> builtins.list[Row]:
        """Remove the rows that `list_lost` gives, whether or not they have keys, and return them."""
        return run(self._lost(clear=True))

    async def clear_lost_async(self) -> builtins.list[Row]:
        return await run_async(self._lost(clear=True))

    def changes(self, cursor: str | None = None, *, where: Where | None = None, timeout: float = 0) -> Changes:
        """The keys that were written or cleared since `cursor`, waiting up to `timeout` seconds for there to be any.

        Without a cursor, every key counts as written. `where` applies to the written rows. A cursor that is too old is
        a `NotFoundError`.
        """
        return Changes(*self._streaming.changes(cursor, where, timeout).wait())

    async def changes_async(
        self, cursor: str | None = None, *, where: Where | None = None, timeout: float = 0
    ) -> Changes:
        return Changes(*await run_async(only(self._streaming.changes(cursor, where, timeout))))

    def __repr__(self) -> str:
        return f"<headrace.Partition {self._name!r}>"

    def _get(self, keys: Names, fields: Names | None, device: Device) -> Steps[dict[str, Any]]:
        staging = open_device(device)
        if staging is None:
            columns, _, _ = yield self._client.get(self._name, Rows.by_key(keys), fields)
            return decode_columns(columns)
        columns, reader = yield self._client.get_deferring(self._name, Rows.by_key(keys), fields)
        landed = yield from land(staging, columns, reader)
        landed.hand_over()
        return landed.decode()

    def _list(self, where: Where | None) -> Steps[dict[str, Tag]]:
        partitions: dict[str, dict[str, Tag]] = yield self._client.list(self._name, where)
        return partitions.get(self._name, {})

    def _lost(self, *, clear: bool) -> Steps[builtins.list[Row]]:
        return [*map(Row, *(yield self._streaming.lost(clear)))]

    def _set_aside(self, task: str) -> Steps[builtins.list[Row]]:
        return [*map(Row, *(yield self._streaming.set_aside(task, False)))]

    def _take(
        self, task: str, fields: Names, rows: int | None, options: Mapping[str, Any], consumer: int
    ) -> Steps[Batch]:
        request = self._request(task, fields, rows, options)
        return request.take(request.open_device(), Asker(consumer))

    def _request(self, task: str, fields: Names, rows: int | None, options: Mapping[str, Any]) -> Request:
        return Request(self._client, self._name, task, fields, rows, options)


def _by_key(keys: Names | None, *, is_ordered: bool = True) -> Rows | None:
    return None if keys is None else Rows.by_key(keys, is_ordered)
