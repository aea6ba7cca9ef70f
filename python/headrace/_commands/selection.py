"""The rows and fields that a command is about, in a deployment or in a checkpoint."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from .. import _native
from .._errors import InvalidInputError, NotFoundError
from .._tables.pages import PAGE_BYTES, PAGE_ROWS, TAG, read_labels
from .conditions import parse_conditions

_IN_A_FOLDER = Path("simple_storage", "checkpoint.headrace")
_NAMES_LISTED_MAX = 20
# The shared memory that a client has read counts as resident in its process until it closes.
_PAGES_PER_CONNECTION = 16


class _Deployment:
    def __init__(self, address: str) -> None:
        self._address, self._pages = address, 0
        self.client: _native.Client = _native.connect(address, None, 0).wait()

    def read(self, scan: _native.Scan) -> _native.ScanPage:
        self._pages += 1
        if self._pages % _PAGES_PER_CONNECTION == 0:
            wait = _native.RESTART_TIME if self.client.is_durable else 0
            self.client.close()
            self.client = _native.connect(self._address, None, wait).wait()
        return scan.read(self.client).wait()  # type: ignore[no-any-return]


class Selection:
    def __init__(
        self, partition: str, address: str, checkpoint: Path | None, fields: list[str], conditions: list[str]
    ) -> None:
        self.partition, self.where = partition, parse_conditions(conditions)
        self._read: Callable[[_native.Scan], _native.ScanPage]
        if checkpoint is None:
            deployment = _Deployment(address)
            outlines, self._read = _native.outline(deployment.client).wait(), deployment.read
        else:
            saved = _native.Saved(_find_file(checkpoint), partition)
            outlines, self._read = saved.outline(), saved.read
        if partition not in outlines:
            raise NotFoundError(f"there is no partition {partition!r}; there are: {_list(outlines)}")
        self.is_sealed, known, self.tasks = outlines[partition]
        names = dict.fromkeys(
            name if name in known else name.strip() for name in fields if name.strip() or name in known
        )
        if unknown := [name for name in names if name not in known]:
            raise NotFoundError(f"partition {partition!r} has no field {unknown[0]!r}; there are: {_list(known)}")
        self.fields = [*names] if fields else None
        if absent := self._find_absent_tags():
            is_field = f"; {min(absent)!r} is a field" * (min(absent) in known)
            raise NotFoundError(f"--where is about tags, and no row's tag has {min(absent)!r}{is_field}")

    def _find_absent_tags(self) -> set[str]:
        """Of those that the conditions name. A typing error would otherwise pass no row, or every one."""
        absent, has_rows = set(self.where), False
        for page in self._follow(_native.Scan(self.partition, [], None, 1024, bytes_max=PAGE_BYTES)) if absent else ():
            absent, has_rows = absent.difference(*read_labels(page)[TAG]), True
            if not absent:
                break
        return absent if has_rows else set()

    def pages(self, rows: int = PAGE_ROWS, **options: Any) -> Iterator[_native.ScanPage]:
        return self._follow(
            _native.Scan(self.partition, self.fields, self.where, rows, bytes_max=PAGE_BYTES, **options)
        )

    def _follow(self, scan: _native.Scan | None) -> Iterator[_native.ScanPage]:
        while scan is not None:
            page = self._read(scan)
            scan = page.next
            if len(page):
                yield page


def _find_file(checkpoint: Path) -> Path:
    if not checkpoint.is_dir():
        return checkpoint
    if not (checkpoint / _IN_A_FOLDER).exists():
        raise InvalidInputError(f"{str(checkpoint)!r} is a folder, and has no {_IN_A_FOLDER} as transfer_queue's have")
    return checkpoint / _IN_A_FOLDER


def _list(names: Iterable[str]) -> str:
    listed = [*map(repr, names)]
    return ", ".join(listed[:_NAMES_LISTED_MAX] + ["..."] * (len(listed) > _NAMES_LISTED_MAX)) or "none"
