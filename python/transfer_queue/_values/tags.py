"""What a tag is stored as."""

import dataclasses
import datetime
import enum
from collections.abc import Sequence
from typing import Any

from headrace import _native


def encode_tags(tags: Sequence[Any], unusual: list[Any] | None = None) -> _native.Tags:
    """`unusual` collects the values that may come back as another type."""
    if unusual is None:
        return _native.Tags(tags, _simplify)

    def note_and_simplify(value: Any) -> Any:
        unusual.append(value)
        return _simplify(value)

    return _native.Tags(tags, note_and_simplify)


def _simplify(value: Any) -> Any:
    """In a tag, TransferQueue turns these into built-in values."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, tuple | set | frozenset | list):
        return list(value)
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, bytearray):
        return bytes(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, datetime.date) and getattr(value, "tzinfo", None) is None:
        return value.isoformat()
    return value
