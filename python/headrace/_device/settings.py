import os
from collections.abc import Callable
from typing import NamedTuple

from .. import _native
from .._errors import InvalidInputError

_PAGE_BYTES = 4096
# Enough for a copy on four threads, and a power of two, to which torch rounds pinned memory up.
_BUFFER_BYTES = 16 << 20


class Settings(NamedTuple):
    """Of one device's staging."""

    buffer_bytes: int
    flush_buffers: int
    flush_bytes: int
    pinned_bytes_max: int

    @classmethod
    def from_environment(cls) -> "Settings":
        flush_buffers, flush_bytes, pinned_bytes_max = _native.RELEASE_LIMITS
        buffer_bytes = _read("BUFFER", _native.parse_size, _BUFFER_BYTES, least=_PAGE_BYTES)
        return cls(
            buffer_bytes - buffer_bytes % _PAGE_BYTES,
            _read("FLUSH_BUFFERS", int, flush_buffers, least=1),
            _read("FLUSH_BYTES", _native.parse_size, flush_bytes, least=1),
            _read("MEMORY", _native.parse_size, pinned_bytes_max, least=0),
        )


def _read(name: str, parse: Callable[[str], int], default: int, *, least: int) -> int:
    variable = f"HEADRACE_STAGING_{name}"
    text = os.environ.get(variable)
    try:
        value = parse(text) if text else default
    except ValueError as error:
        raise InvalidInputError(f"{variable}: {error}") from None
    if not least <= value < 1 << 64:
        raise InvalidInputError(f"{variable} must be at least {least} and below 2**64, not {text}")
    return value
