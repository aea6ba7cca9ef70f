"""Plain values as JSON, and as text that cannot steer a terminal."""

import base64
import datetime
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from .elements import Elements

_ELEMENTS_AT_ONCE = 1 << 16
_BEYOND_ASCII = re.compile(r"[^ -~]")


def printable(text: str) -> str:
    """What cannot be printed is escaped, as in JSON."""
    if text.isprintable():
        return text
    return _BEYOND_ASCII.sub(lambda found: found[0] if found[0].isprintable() else _escape(found[0]), text)


def _escape(character: str) -> str:
    return "\\u007f" if character == "\x7f" else json.dumps(character)[1:-1]


def _substitute(value: Any) -> Any:
    if isinstance(value, Elements):
        return value.tolist()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.total_seconds() if isinstance(value, datetime.timedelta) else value.isoformat()


_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=_substitute).encode


def to_json(value: Any) -> str:
    return printable(_encode(value))


def json_parts(value: Any) -> Iterator[str]:
    """As `to_json`, but a large tensor is never there as Python's numbers all at once."""
    if not is_large(value):
        yield to_json(value)
    elif type(value) is Elements:
        yield from _parts_of_elements(value)
    elif type(value) is list:
        for position, item in enumerate(value):
            yield ", " if position else "["
            yield from json_parts(item)
        yield "]"
    else:
        for position, (name, member) in enumerate(value.items()):
            # The encoder has its own way to write a key that is no string.
            yield (", " if position else "{") + to_json({name: 0})[1:-2]
            yield from json_parts(member)
        yield "}"


def _parts_of_elements(value: Elements) -> Iterator[str]:
    step = _ELEMENTS_AT_ONCE // math.prod(value.shape[1:])
    for start in range(0, value.shape[0], step or 1):
        yield ", " if start else "["
        if step:
            yield to_json(value.rows(start, start + step))[1:-1]
        else:
            yield from json_parts(value.rows(start, start + 1).split()[0])
    yield "]"


def is_large(value: Any) -> bool:
    if type(value) in (list, dict):
        return any(map(is_large, value.values() if type(value) is dict else value))
    return type(value) is Elements and math.prod(value.shape) > _ELEMENTS_AT_ONCE
