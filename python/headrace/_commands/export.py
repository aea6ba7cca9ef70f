"""Writes a partition's rows to a file, a page at a time."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from .._errors import InvalidInputError
from .._native import display_size
from .._tables.pages import PlainColumns, read_columns
from .._tables.text import json_parts, printable, to_json
from .selection import Selection

# While the deployment is in use, it takes no more than this share of the store's time, and of the host's cores.
_SHARE = 1 / 32
# Between lines of progress, on a terminal and in a log.
_TERMINAL_SECONDS, _LOG_SECONDS = 0.1, 10


class _Passes:
    """Reads all rows each time that it is iterated, shows how far it has got, and makes way for a running job."""

    def __init__(self, selection: Selection, full_speed: bool) -> None:
        self._selection = selection
        self._full_speed = full_speed
        self._total, self.rows, self.fields = 0, 0, dict.fromkeys(selection.fields or ())
        for page in selection.pages(only_describes=True):
            self._total += len(page)
            self.fields |= dict.fromkeys(name for name, *_ in page.tallies())
        self._is_terminal, self._last_shown = sys.stderr.isatty(), time.monotonic()

    def __iter__(self) -> Iterator[PlainColumns]:
        self.rows, activity, started = 0, None, time.monotonic()
        try:
            for page in self._selection.pages():
                reading = time.monotonic() - started
                self.fields |= dict.fromkeys(column.field for column in page.columns)
                yield read_columns(page, [*self.fields])
                self.rows += len(page)
                self._show()
                if activity not in (None, page.activity) and not self._full_speed:
                    working = time.monotonic() - started
                    time.sleep(max(max(reading, working / len(os.sched_getaffinity(0))) / _SHARE - working, 0))
                activity, started = page.activity, time.monotonic()
        finally:
            if self._is_terminal:
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def _show(self) -> None:
        if time.monotonic() - self._last_shown >= (_TERMINAL_SECONDS if self._is_terminal else _LOG_SECONDS):
            line = f"{self.rows} of {max(self._total, self.rows)} rows"
            print(line, end="\r" if self._is_terminal else "\n", file=sys.stderr, flush=True)
            self._last_shown = time.monotonic()


def export(selection: Selection, file: Path, full_speed: bool, as_json: bool) -> None:
    if (write := {".parquet": _write_parquet, ".jsonl": _write_lines}.get(file.suffix.lower())) is None:
        raise InvalidInputError(f"the name {file.name!r} must end in .parquet or .jsonl")
    with _replacing(file) as draft:
        write(passes := _Passes(selection, full_speed), draft)
        length = draft.tell()
    report = {"file": str(file), "rows": passes.rows, "bytes": length}
    print(
        to_json(report) if as_json else f"wrote {passes.rows} rows, {display_size(length)}, to {printable(str(file))}"
    )


@contextlib.contextmanager
def _replacing(file: Path) -> Iterator[IO[bytes]]:
    """The file is untouched unless the block ends well."""
    target = file.resolve()
    if target.exists() and not target.is_file():
        raise InvalidInputError(f"{str(file)!r} is there already, and is no regular file")
    try:
        descriptor, name = tempfile.mkstemp(".tmp", ".headrace-export-", target.parent)
    except OSError as refusal:
        raise InvalidInputError(f"cannot write {str(file)!r}: {refusal.strerror}") from None
    try:
        with open(descriptor, "wb") as draft:
            yield draft
            draft.flush()
            os.fsync(descriptor)
        os.replace(name, target)
    except BaseException:
        Path(name).unlink(missing_ok=True)
        raise


def _write_lines(passes: _Passes, file: IO[bytes]) -> None:
    for columns in passes:
        for values in zip(*columns.values(), strict=True):
            file.writelines(part.encode() for part in json_parts(dict(zip(columns, values, strict=True))))
            file.write(b"\n")


class _WithoutPandas:
    """pyarrow would load it, at a third of an export's memory, only to see whether a list is one of its types."""

    def find_spec(self, fullname: str, *_: object, **__: object) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError("an export does without pandas", name=fullname)


def _write_parquet(passes: _Passes, file: IO[bytes]) -> None:
    """A file has one schema. If a later page needs a wider one, the rest is only looked at, and all starts over."""
    sys.meta_path.insert(0, _WithoutPandas())
    # Its own pool keeps what has been freed.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    from .._tables.arrow import Schema

    # isort: split
    from pyarrow.parquet import ParquetWriter

    def begin() -> ParquetWriter:
        # A dictionary of a large tensor's elements takes far more than the tensor.
        return ParquetWriter(file, schema.for_arrow(), use_dictionary=False, compression="zstd")

    schema, is_whole = Schema([*passes.fields]), False
    while not is_whole:
        file.seek(0)
        file.truncate()
        with contextlib.ExitStack() as closing:
            writer, is_whole = None, True
            for columns in passes:
                is_whole &= not schema.admit(columns) or writer is None
                if is_whole:
                    writer = writer or closing.enter_context(begin())
                    writer.write_table(schema.table(columns))
            if writer is None:
                begin().close()
