"""Looking at a partition's rows without consuming them."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

from . import _native
from ._codec import Decoder
from ._codec.decoding import decode_rows
from ._connection import Connection
from ._operations import Group, Tag
from ._running import Steps, run, run_async
from ._tables.pages import fill_gaps, read_columns


@dataclass(slots=True)
class Page:
    """Rows of a scan."""

    keys: list[str | None]
    groups: list[Group | None]
    tags: list[Tag]
    data: dict[str, Any]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, field: str) -> Any:
        return self.data[field]


class Scan:
    """Pages, for `for` or `async for`. Each loop starts at the oldest row."""

    def __init__(self, connection: Connection, first: _native.Scan) -> None:
        self._connection = connection
        self._first = first

    def __iter__(self) -> Iterator[Page]:
        scan: _native.Scan | None = self._first
        while scan is not None:
            page, scan = run(self._read(scan))
            if page:
                yield page

    async def __aiter__(self) -> AsyncIterator[Page]:
        scan: _native.Scan | None = self._first
        while scan is not None:
            page, scan = await run_async(self._read(scan))
            if page:
                yield page

    def _read(self, scan: _native.Scan) -> Steps[tuple[Page, _native.Scan | None]]:
        yield from self._connection.open()
        page: _native.ScanPage = yield scan.read(self._connection.native)
        whole = [column for column in page.columns if len(column) == len(page)]
        data = dict.fromkeys(scan.fields or ()) | Decoder().decode(whole)
        for column, positions in zip(page.columns, page.positions, strict=True):
            if len(column) < len(page):
                data[column.field] = fill_gaps(decode_rows(column), positions, len(page))
        return (Page(*page.labels(), data), page.next)


def read_table(client: _native.Client, first: _native.Scan) -> Steps[Any]:
    from ._tables.arrow import join_pages

    pages = []
    scan: _native.Scan | None = first
    while scan is not None:
        page: _native.ScanPage = yield scan.read(client)
        if len(page):
            pages.append(read_columns(page, first.fields))
        scan = page.next
    return join_pages(pages, first.fields)
