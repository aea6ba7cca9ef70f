"""Stages a checkpoint's rows one unit at a time, and then commits them in one step."""

from pathlib import Path
from typing import Any

from headrace import CorruptDataError, _native
from headrace._codec import dumps, encode_columns
from headrace._running import Steps

from ..._meta.rows import bounded_runs
from ..._values.tags import encode_tags
from ..layout import FOREIGN_FILES, require
from .controller_state import ControllerState, Row
from .files import reading, unpickle
from .units import Blob, read_unit, rough_size, unit_files

# So many rows fit in one request whatever their tags and fields.
_CHUNK_ROWS = 128
_CHUNK_BYTES = 8 << 20

Values = dict[int, dict[str, Any]]


def load_foreign(client: _native.Client, folder: Path) -> Steps[None]:
    controller_file, listing = (require(folder / name) for name in FOREIGN_FILES)
    units = [require(path) for path in unit_files(listing)]
    with reading(controller_file):
        saved = ControllerState(unpickle(controller_file))

    load: _native.Load = yield client.begin_load()
    try:
        for path in units:
            with reading(path):
                yield from _stage(load, saved.rows, read_unit(path))
        for index, row in saved.rows.items():
            if row.fields:
                raise CorruptDataError(
                    f"{str(folder)!r} is damaged, or was saved during a write: no unit has all of the fields "
                    f"{list(row.fields)} of row {index} in partition {row.partition!r}"
                )
        with reading(controller_file):
            yield from _stage(load, saved.rows, {index: {} for index in saved.rows})
            yield load.commit(saved.next_row, list(saved.partitions.values()), dumps(saved.sampler_state))
    finally:
        load.close()


def _stage(load: _native.Load, pending: dict[int, Row], values: Values) -> Steps[None]:
    """Takes the rows that have all of their values here out of `pending`. Unannounced values are left out."""
    alike: dict[tuple[str, tuple[str, ...]], list[int]] = {}
    for index in sorted(values):
        if (row := pending.get(index)) and all(field in values[index] for field in row.fields):
            alike.setdefault((row.partition, row.fields), []).append(index)
    for (partition, fields), all_ids in alike.items():
        sizes = [sum(map(rough_size, values[index].values())) for index in all_ids]
        for run in bounded_runs(sizes, _CHUNK_ROWS, _CHUNK_BYTES):
            ids = all_ids[run]
            rows = [pending.pop(index) for index in ids]
            columns = encode_columns({field: [_read(values[index].pop(field)) for index in ids] for field in fields})
            yield load.stage(partition, ids, [row.key for row in rows], encode_tags([row.tag for row in rows]), columns)


def _read(value: Any) -> Any:
    return value.read() if isinstance(value, Blob) else value
