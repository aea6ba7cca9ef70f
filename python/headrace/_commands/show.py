"""Prints what a partition holds."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

from .. import _native
from .._errors import NotFoundError
from .._tables.elements import Elements, name_dtype
from .._tables.pages import PAGE_ROWS, read_cell, read_labels
from .._tables.text import json_parts, printable, to_json
from .selection import Selection

_BRIEF_CHARACTERS_MAX = 160
_KINDS = {_native.TEXT: "text", _native.BYTES: "bytes", _native.PICKLE: "object", _native.BUNDLE: "object"}

Report = dict[str, Any]


def show(selection: Selection, key: str | None, rows: int, as_json: bool) -> None:
    if key is not None:
        if (row := next(_read_rows(selection, 1, key), None)) is None:
            passing = " that passes --where" if selection.where else ""
            raise NotFoundError(f"partition {selection.partition!r} has no key {key!r}{passing}")
        sys.stdout.writelines([to_json(row), "\n"] if as_json else _row_as_text(row, _in_full))
        return
    count, fields = _survey(selection)
    tasks = {
        name: dict(zip(("acknowledged", "leased", "set_aside"), it, strict=True))
        for name, it in selection.tasks.items()
    }
    report = {
        "partition": selection.partition,
        "rows": count,
        "sealed": selection.is_sealed,
        "fields": fields,
        "tasks": tasks,
    }
    oldest = itertools.islice(_read_rows(selection, max(1, min(rows, PAGE_ROWS)), None), rows)
    if as_json:
        print(to_json(report | {"oldest": [*oldest]}))
        return
    print(*_report_as_text(report), sep="\n")
    for row in oldest:
        sys.stdout.writelines(["\n", *_row_as_text(row, _in_brief)])


def _survey(selection: Selection) -> tuple[int, Report]:
    """It reads no cells."""
    count, fields = 0, {name: _blank() for name in selection.fields or ()}
    for page in selection.pages(only_describes=True, with_unfinished=True):
        count += len(page)
        for name, unfinished, tallies in page.tallies():
            field = fields.setdefault(name, _blank())
            field["unfinished"] += unfinished
            for (kind, dtype, rank), (rows, length, sizes) in tallies.items():
                field["rows"], field["bytes"] = field["rows"] + rows, field["bytes"] + length
                known = field["types"].get(which := (_name_type(kind, dtype), rank), sizes)
                field["types"][which] = [(min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(known, sizes, strict=True)]
    for field in fields.values():
        field["types"] = [{"type": name, "shape": sizes} for (name, _), sizes in field["types"].items()]
    return count, dict(sorted(fields.items()))


def _blank() -> Report:
    return {"rows": 0, "unfinished": 0, "bytes": 0, "types": {}}


def _name_type(kind: int, dtype: str) -> str:
    holder = {_native.TENSOR: "tensor", _native.ARRAY: "array"}.get(kind, "value in a backend")
    return _KINDS.get(kind) or f"{name_dtype(dtype)} {holder}".lstrip()


def _read_rows(selection: Selection, rows: int, key: str | None) -> Iterator[Report]:
    for page in selection.pages(rows, key=key, with_unfinished=True):
        labels = zip(*read_labels(page).values(), strict=True)
        found: list[Report] = [{"key": key, "group": group, "tag": tag, "data": {}} for key, group, tag in labels]
        for column, positions in sorted(zip(page.columns, page.positions, strict=True), key=lambda it: it[0].field):
            for position, cell in zip(positions, column.cells(), strict=True):
                found[position]["data"][column.field] = read_cell(*cell)
        yield from found


def _report_as_text(report: Report) -> Iterator[str]:
    yield f"partition {to_json(report['partition'])}: {report['rows']} rows{', sealed' * report['sealed']}"
    for name, field in report["fields"].items():
        unfinished = f" ({field['unfinished']} unfinished)" * bool(field["unfinished"])
        types = "".join(f", {printable(it['type'])}{_shape_as_text(it['shape'])}" for it in field["types"])
        size = _native.display_size(field["bytes"])
        yield f"  field {to_json(name)}: {field['rows']} rows{unfinished}, {size}{types}"
    for name, task in report["tasks"].items():
        yield f"  task {to_json(name)}: " + ", ".join(
            f"{count} {state.replace('_', ' ')}" for state, count in task.items()
        )


def _shape_as_text(sizes: list[tuple[int, int]]) -> str:
    axes = [str(least) if least == greatest else f"{least} to {greatest}" for least, greatest in sizes]
    return f" [{', '.join(axes)}]" if axes else ""


def _row_as_text(row: Report, describe: Any) -> Iterator[str]:
    key = "with no key" if row["key"] is None else to_json(row["key"])
    group = "" if row["group"] is None else f", group {to_json(row['group'])}"
    yield from (f"row {key}{group}, tag ", *describe(row["tag"]), "\n")
    for name, value in row["data"].items():
        yield f"  {to_json(name)}: " + (
            f"{value.dtype}{[*value.shape]} " if type(value) is Elements and value.shape else ""
        )
        yield from describe(value)
        yield "\n"


def _in_full(value: Any) -> Iterator[str]:
    """A text's lines, and a chat's messages, each get an indented line."""
    if isinstance(value, str) and "\n" in value:
        yield from (f"\n    | {printable(line)}" for line in value.split("\n"))
    elif isinstance(value, list) and value and all(isinstance(it, dict) for it in value):
        yield from (f"\n    - {to_json(it)}" for it in value)
    else:
        yield from json_parts(value)


def _in_brief(value: Any) -> Iterator[str]:
    text = ""
    for part in json_parts(value[:_BRIEF_CHARACTERS_MAX] if isinstance(value, str | bytes | list) else value):
        if len(text := text + part) > _BRIEF_CHARACTERS_MAX:
            text = text[:_BRIEF_CHARACTERS_MAX] + " ..."
            break
    yield text
