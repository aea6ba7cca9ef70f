import builtins
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native, _operations
from ._batch import Batch
from ._codec import Decoder, list_tags
from ._codec.landing import land
from ._connection import Connection, Handle, connected
from ._device import open_device
from ._errors import InvalidInputError, UnavailableError
from ._native import MARKS_KEPT, Rows
from ._operations import Columns, Group, Groups, Tag, Tags, Where, check_flag
from ._options import Device, Slices, TakeOptions
from ._outages import Patience
from ._running import Steps, async_twin, blocking, finished_batches, opening_twin
from ._scan import Scan, read_table
from ._stream import Loop, Stream
from ._tables.frames import is_table, split_table
from ._tables.pages import PAGE_BYTES, PAGE_ROWS
from ._taking.consumers import Asker, current_consumer
from ._taking.prefetching import Prefetcher, check_prefetch
from ._taking.request import Request, note_rewind, reusable

if TYPE_CHECKING:
    from typing_extensions import Unpack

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


class Partition(Handle):
    """A table of samples. Each row has an optional key and group, a tag dict, and the fields written so far.

    Its pickle holds no token, and gives a partition that connects on first use.
    """

    def __init__(self, connection: Connection, name: str) -> None:
        # It checks the name.
        _native.Streaming(connection.native, name)
        self._connection = connection
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    @connected
    def put(
        self,
        columns: Columns | Any = None,
        keys: Names | None = None,
        *,
        tags: Tags | None = None,
        groups: Groups | None = None,
        timeout: float | None = None,
    ) -> Steps[None]:
        """Write columns, keys and tags, which appear together or not at all.

        Args:
            columns: A dict or a `TensorDict`. A column is a tensor, a NumPy array, or a list with a value for each
                row. It replaces what the rows had in that field, and may be changed as soon as the put returns. A value
                that it has several times is stored once. A pandas or Polars frame, an Arrow table or a Hugging Face
                dataset will do too.
            keys: Names the rows. Unknown keys are created. Without keys, the rows are new.
            tags: A dict for each row, or one for all. Its entries replace the stored ones of the same name.
            groups: A string or an integer for each row, such as its prompt's id.
            timeout: Seconds to wait for room, or for servers that restart. The defaults are 30 and 120.
        """
        if type(columns) is not dict and is_table(columns):
            columns, keys, tags, groups = split_table(columns, keys, tags, groups)
        yield from _operations.put(self._client, self._name, _by_key(keys), columns, tags, groups, timeout)

    @connected
    def append(
        self,
        columns: Columns,
        keys: Names,
        *,
        tags: Tags | None = None,
        groups: Groups | None = None,
        finish: bool = False,
        timeout: float | None = None,
    ) -> Steps[None]:
        """As `put`, but add to the values' ends: tensors and arrays on their first axis, and strings and bytes.

        Until an append has `finish`, the field is unfinished, and takes and plain gets do not see it. After that
        nothing more can be appended.
        """
        finish = check_flag("finish", finish)
        yield from _operations.put(self._client, self._name, _by_key(keys), columns, tags, groups, timeout, finish)

    @connected
    def link(
        self,
        keys: Names,
        fields: Names,
        *,
        to: str | Names,
        partition: "Partition | str | None" = None,
        tags: Tags | None = None,
        groups: Groups | None = None,
        timeout: float | None = None,
    ) -> Steps[None]:
        """As `put`, but have the rows share stored values as those are now. No bytes are copied.

        Args:
            to: The key that has the `fields`, or one for each row.
            partition: Where those keys are. The default is this one.
        """
        if not isinstance(to, Iterable):
            raise InvalidInputError(f"`to` must be a key or a list of keys, not {type(to).__name__}")
        source = self._name_of(partition), Rows.by_key([to] if isinstance(to, str) else to), fields
        yield self._client.link(self._name, Rows.by_key(keys), source, tags, groups, timeout)

    @connected
    def get(
        self,
        keys: Names,
        fields: Names | None = None,
        *,
        slices: Slices | None = None,
        unfinished: bool = False,
        jagged: bool = False,
        device: Device = None,
        copy: bool = True,
    ) -> Steps[dict[str, Any]]:
        """Read `{field: column}`, with the rows in the order of `keys`. The result is the caller's own.

        Without `fields`, those that all of the rows have. An unknown key, or a named field that a row lacks, is a
        `NotFoundError`.

        Args:
            slices: By field, the part to read of each row's first axis: one slice, or a list with one for each row.
            unfinished: Values that are still being appended to count too.
            jagged: Tensor columns whose rows have a dimension are jagged, whatever their lengths.
            device: Tensors land there, ready for use on the current stream.
            copy: If false, large tensor and array columns are views of the store where that is possible. A view keeps
                its values and its room in the store for as long as it lives. A write to it changes only that view.
        """
        check_flag("jagged", jagged)
        check_flag("copy", copy)
        staging, rows = open_device(device), Rows.by_key(keys)
        if staging is None:
            decoder = Decoder(jagged=jagged)
            columns, _, _ = yield from decoder.follow(
                self._client.get(
                    self._name, rows, fields, unfinished=unfinished, slices=slices, copy=copy, previews=True
                )
            )
            return decoder.decode(columns)
        fields, patience = reusable(fields), Patience(self._client)
        while True:
            columns, reader = yield self._client.get(
                self._name, rows, fields, unfinished=unfinished, slices=slices, copy=copy, defers=True
            )
            try:
                landed = yield from land(staging, columns, reader, jagged)
            except UnavailableError as failure:
                yield from patience.outwait(failure)
            else:
                landed.hand_over()
                return landed.decode()

    def scan(self, fields: Names | None = None, rows: int = 1024, where: Where | None = None) -> Scan:
        """Pages of up to `rows` rows that pass `where` and have all of `fields`, oldest first. It consumes nothing.

        Without `fields`, a page has all that its rows have. One that some lack is a list, with `None` for those.
        """
        return Scan(self._connection, _native.Scan(self._name, fields, where, rows, needs_all_fields=True))

    @connected
    def to_arrow(self, fields: Names | None = None, where: Where | None = None) -> Steps[Any]:
        """The rows that pass `where`, as a `pyarrow.Table` with `_key`, `_group`, `_tag` and a column for each field.

        A missing cell is null. Objects of other than the standard types are only named.
        """
        return (
            yield from read_table(
                self._client, _native.Scan(self._name, fields, where, PAGE_ROWS, bytes_max=PAGE_BYTES)
            )
        )

    @connected
    def count(self, where: Where | None = None, fields: Names = ()) -> Steps[int]:
        """The number of rows, keyed or not, that pass `where` and have all of `fields`."""
        count: int = yield self._streaming.count(where, fields)
        return count

    @connected
    def list(self, where: Where | None = None) -> Steps[dict[str, Tag]]:
        """`{key: tag}` for the rows that have a key and pass `where`, oldest first."""
        partitions = yield from list_tags(self._client, self._name, where)
        return partitions.get(self._name, {})

    @connected
    def clear(
        self,
        keys: Names | None = None,
        *,
        where: Where | None = None,
        groups: Groups | None = None,
        fields: Names | None = None,
    ) -> Steps[None]:
        """Remove the rows that meet all of the given conditions, and free their space. Unknown keys are ignored.

        With `fields`, remove only those. The rows then stay, with their tags and what tasks have had of them.
        """
        yield self._client.clear(self._name, _by_key(keys, is_ordered=False), where, groups, fields)

    @connected
    def remove(self) -> Steps[None]:
        """Remove the partition with all of its rows. A later put starts it afresh."""
        yield self._client.remove(self._name)

    @blocking
    def take(self, task: str, fields: Names, rows: int | None = None, **options: "Unpack[TakeOptions]") -> Steps[Batch]:
        """Wait for `rows` rows that have all of `fields` and that `task` has not had, oldest first.

        Use the batch in a `with` block: it is acknowledged on a clean exit, and offered again otherwise. The last
        batch of a sealed partition may be short, and after it comes `DrainedError`.
        """
        # No generator, whose body might run in another task than the consumer's.
        return self._request(task, fields, rows, options).take(Asker(current_consumer()))

    def stream(
        self,
        task: str,
        fields: Names,
        rows: int | None = None,
        *,
        prefetch: int | None = None,
        acknowledge: bool = True,
        **options: "Unpack[TakeOptions]",
    ) -> Stream:
        """One `take` after another, until the partition is sealed and drained.

        A batch is acknowledged when the next is asked for. If the loop is left early, the batch in hand is offered
        again. `where` is read anew for each batch, so a bound in it can be moved along. If the stream
        ends without some of the stored rows, a `LeftoverWarning` says why.

        Without `acknowledge`, the loop leaves all batches open, and the consumer ends each itself.

        `prefetch` batches are taken, and landed on the `device`, while this one is in use. The default is one if there
        is a device and no `lease`, and otherwise none.
        """
        request = self._request(task, fields, rows, options)
        request.check()
        check_flag("acknowledge", acknowledge)
        staging = request.open_device()
        # A prefetched batch's lease would run out while the batch before it is in use.
        default = 0 if staging is None or options.get("lease") is not None else 1
        depth = check_prefetch(default if prefetch is None else prefetch)
        return Stream(lambda: Loop(Prefetcher(request, staging, depth), acknowledge))

    @connected
    def seal(self) -> Steps[None]:
        """Declare that no more rows will come. Columns and tags can still be written."""
        yield self._streaming.seal()

    @connected
    def set_lifetime(self, *, tasks: Names = (), ttl: float | None = None) -> Steps[None]:
        """Have each row cleared once all of `tasks` have acknowledged it, or `ttl` seconds after it was created.

        It replaces the last setting, and applies to the rows that are stored already.
        """
        yield self._streaming.set_lifetime(tasks, ttl)

    @connected
    def set_limit(self, *, rows: int | None = None, size: int | str | None = None) -> Steps[None]:
        """Have puts wait that would add rows past either limit. Writes to existing rows never wait for it.

        It replaces the last setting. `size` is that of the cells, in bytes or as text such as "32GiB".
        """
        yield self._streaming.set_limit(rows, size)

    @connected
    def incomplete_groups(self, group_size: int, fields: Names = ()) -> Steps[dict[Group, int]]:
        """The labels whose rows with all of `fields` are not whole groups, oldest first, with the rows left over."""
        return dict((yield self._streaming.incomplete_groups(group_size, fields)))

    @connected
    def list_set_aside(self, task: str) -> Steps[builtins.list[Row]]:
        """The rows on which `task` has used up its `max_attempts`."""
        return [*map(Row, *(yield self._streaming.set_aside(task, False)))]

    @connected
    def retry(self, task: str) -> Steps[None]:
        """Offer `task` the rows that were set aside."""
        yield self._streaming.set_aside(task, True)

    @connected
    def mark(self, task: str, name: str, *, keep: int = MARKS_KEPT, repeat_batch: bool = False) -> Steps[None]:
        """Give a name to what `task` has acknowledged so far, to `rewind` to. Call it before saving the model.

        In the body of a `for` over a stream, that loop's batch counts as done, as it does for `save_checkpoint`.

        Args:
            name: That of an existing mark moves it.
            keep: How many of its newest marks the task keeps. A lifetime by tasks spares the rows after the oldest.
            repeat_batch: The loop's batch is not done yet, and is to come again.
        """
        yield self._streaming.mark(task, name, keep, [] if repeat_batch else finished_batches())

    @connected
    def rewind(self, task: str, name: str | None = None) -> Steps[int]:
        """Offer `task` again what it has had since a mark, in the same order. Returns how many rows that is.

        It ends the task's leases and drops its later marks. Without `name`, the task starts afresh on every stored row.
        """
        count: int = yield self._streaming.rewind(task, name)
        note_rewind((self._name, task))
        return count

    @connected
    def marks(self, task: str) -> Steps[builtins.list[str]]:
        """The names of the task's marks, oldest first."""
        names: builtins.list[str] = yield self._streaming.marks(task)
        return names

    @connected
    def list_lost(self) -> Steps[builtins.list[Row]]:
        """The rows that have a cell in a storage unit that is dead or out of reach, or one that was found damaged."""
        return [*map(Row, *(yield self._streaming.lost(False)))]

    @connected
    def clear_lost(self) -> Steps[builtins.list[Row]]:
        """Remove the rows that `list_lost` gives, whether or not they have keys, and return them."""
        return [*map(Row, *(yield self._streaming.lost(True)))]

    @connected
    def changes(self, cursor: str | None = None, *, where: Where | None = None, timeout: float = 0) -> Steps[Changes]:
        """The keys that were written or cleared since `cursor`, waiting up to `timeout` seconds for there to be any.

        Without a cursor, every key counts as written. `where` applies to the written rows. A cursor that is too old is
        a `NotFoundError`.
        """
        return Changes(*(yield self._streaming.changes(cursor, where, timeout)))

    put_async = async_twin(put)
    append_async = async_twin(append)
    link_async = async_twin(link)
    get_async = async_twin(get)
    to_arrow_async = async_twin(to_arrow)
    count_async = async_twin(count)
    list_async = async_twin(list)
    clear_async = async_twin(clear)
    remove_async = async_twin(remove)
    take_async = opening_twin(take)
    seal_async = async_twin(seal)
    set_lifetime_async = async_twin(set_lifetime)
    set_limit_async = async_twin(set_limit)
    incomplete_groups_async = async_twin(incomplete_groups)
    list_set_aside_async = async_twin(list_set_aside)
    retry_async = async_twin(retry)
    mark_async = async_twin(mark)
    rewind_async = async_twin(rewind)
    marks_async = async_twin(marks)
    list_lost_async = async_twin(list_lost)
    clear_lost_async = async_twin(clear_lost)
    changes_async = async_twin(changes)
    # These serve for `async for` as they are.
    stream_async = stream
    scan_async = scan

    def __reduce__(self) -> tuple[Any, ...]:
        return Partition, (self._connection, self._name)

    def __repr__(self) -> str:
        return f"<headrace.Partition {self._name!r}>"

    @property
    def _client(self) -> _native.Client:
        return self._connection.native

    @property
    def _streaming(self) -> _native.Streaming:
        return _native.Streaming(self._client, self._name)

    def _name_of(self, other: "Partition | str | None") -> str:
        if not isinstance(other, Partition):
            return self._name if other is None else other
        # This deployment may have other values under the same names.
        if (address := other._connection.address) != self._connection.address:
            raise InvalidInputError(
                f"partition {other.name!r} is at {address}, and a link cannot reach another deployment; "
                f"if {self._connection.address} is the same one, give the partition's name"
            )
        return other.name

    def _request(self, task: str, fields: Names, rows: int | None, options: Mapping[str, Any]) -> Request:
        return Request(self._connection, self._name, task, fields, rows, options)


def _by_key(keys: Names | None, *, is_ordered: bool = True) -> Rows | None:
    return None if keys is None else Rows.by_key(keys, is_ordered)
