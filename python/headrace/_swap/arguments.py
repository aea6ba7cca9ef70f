"""Checks that name the argument at fault."""

import operator
import os
from typing import Any

from .._errors import InvalidInputError

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def count(name: str, value: Any, bits: int = 63) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InvalidInputError(f"`{name}` must be an integer, not {type(value).__name__}")
    number = operator.index(value)
    if not 0 <= number < 1 << bits:
        raise InvalidInputError(f"`{name}` must be at least 0 and below 2**{bits}, not {number}")
    return number


def switch(name: str, value: Any) -> bool:
    """Refuses text, since "false" is true."""
    if value not in (False, True):
        raise InvalidInputError(f"`{name}` must be True or False, not {value!r}")
    return bool(value)


def path(value: Any) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise InvalidInputError(f"`filename` must be a path, not {type(value).__name__}")
    return os.fsdecode(value)


def asynchronous(positional: bool | None, keywords: dict[str, bool]) -> bool:
    """DeepSpeed calls this argument `async`, which no Python parameter can be named."""
    if unknown := keywords.keys() - {"async"}:
        raise InvalidInputError(f"unexpected keyword {min(unknown)!r}")
    return switch("async", keywords.get("async", positional))
