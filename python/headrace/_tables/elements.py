"""The elements of a stored tensor or array, as a plain value."""

import array
import datetime
import functools
import math
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._native import display_size

# By dtype, its code for `struct`. Those of the narrow floats read their bits.
_CODES = {
    "bool": "?",
    "float32": "f",
    "float64": "d",
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "uint8": "B",
    "uint16": "H",
    "uint32": "I",
    "uint64": "Q",
}
# The bits of the exponent, its bias, and the pattern that is not a number, unless that is as in IEEE 754.
_FLOAT8 = {
    "float8_e4m3fn": (4, 7, 0x7F),
    "float8_e4m3fnuz": (4, 8, 0x80),
    "float8_e5m2": (5, 15, None),
    "float8_e5m2fnuz": (5, 16, 0x80),
}
_NARROW_CODES = {"float16": "H", "bfloat16": "H", "float8_e8m0fnu": "B", **dict.fromkeys(_FLOAT8, "B")}
_COMPLEX_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
_NUMPY_DTYPE = re.compile(r"([<>|=])([biufcUSMm])(\d+)(?:\[(\w+)\])?")
_NUMPY_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9, "D": 86400 * 10**9}
_EPOCH, _NOT_A_TIME = datetime.datetime(1970, 1, 1), -(2**63)
# A shape can call for any number of empty lists at no cost in bytes.
_EMPTY_LISTS_MAX = 1 << 20


@dataclass(slots=True)
class Elements:
    """Numbers in row-major order."""

    dtype: str
    shape: tuple[int, ...]
    memory: memoryview

    @property
    def wide_dtype(self) -> str:
        """One that every reader has, and that holds each value exactly."""
        return self.dtype if self.dtype in _CODES else "float32"

    def rows(self, start: int, stop: int) -> "Elements":
        count, stop = self.shape[0], min(stop, self.shape[0])
        size = len(self.memory) // max(count, 1)
        return Elements(self.dtype, (stop - start, *self.shape[1:]), self.memory[start * size : stop * size])

    def split(self) -> list["Elements"]:
        return [Elements(self.dtype, self.shape[1:], self.rows(at, at + 1).memory) for at in range(self.shape[0])]

    def tolist(self) -> Any:
        numbers = self.memory.cast(code_of(self.dtype)).tolist()  # type: ignore[call-overload]
        if self.dtype not in _CODES:
            numbers = [*map(widened(self.dtype).__getitem__, numbers)]
        return nest(numbers, self.shape)


def is_number(dtype: object) -> bool:
    return isinstance(dtype, str) and dtype in _CODES


def code_of(dtype: str) -> str:
    return _CODES.get(dtype) or _NARROW_CODES[dtype]


@functools.cache
def widened(dtype: str) -> Sequence[float]:
    """A narrow float's value for each pattern of bits."""
    if dtype == "float16":
        return struct.unpack("65536e", array.array("H", range(1 << 16)))
    if dtype == "bfloat16":
        return struct.unpack("65536f", array.array("I", range(0, 1 << 32, 1 << 16)))
    if dtype == "float8_e8m0fnu":
        return [*(2.0 ** (bits - 127) for bits in range(255)), math.nan]
    return [_float8(bits, *_FLOAT8[dtype]) for bits in range(256)]


def _float8(bits: int, exponent_bits: int, bias: int, not_a_number: int | None) -> float:
    steps = 1 << (7 - exponent_bits)
    sign, (exponent, fraction) = -1 if bits >> 7 else 1, divmod(bits & 0x7F, steps)
    if not_a_number is None and exponent == (1 << exponent_bits) - 1:
        return math.nan if fraction else sign * math.inf
    if not_a_number in (bits, bits & 0x7F):
        return math.nan
    return sign * math.ldexp(fraction / steps + (exponent > 0), max(exponent, 1) - bias)


def nest(items: list[Any], shape: Sequence[int]) -> Any:
    for axis in range(len(shape) - 1, 0, -1):
        size = shape[axis]
        items = [items[at * size : (at + 1) * size] for at in range(math.prod(shape[:axis]))]
    return items if shape else items[0]


def name_only(kind: str, length: int | None = None) -> str:
    """Stands for a value that cannot be shown."""
    return f"<{kind}>" if length is None else f"<{kind}, {display_size(length)}>"


@functools.lru_cache(maxsize=256)
def name_dtype(stored: str) -> str:
    """NumPy's are named as torch's are."""
    if not (parts := _NUMPY_DTYPE.fullmatch(stored)):
        return "structured" if stored.startswith("pickle:") else stored
    if parts[2] in _NUMPY_KINDS:
        return f"{_NUMPY_KINDS[parts[2]]}{8 * int(parts[3])}"
    return "bool" if parts[2] == "b" else stored[1:]


def item_bytes(stored: str) -> int | None:
    """`None` for a dtype that cannot be shown."""
    dtype = name_dtype(stored)
    if (part := _COMPLEX_PARTS.get(dtype, dtype)) in _CODES or part in _NARROW_CODES:
        return struct.calcsize(code_of(part)) * (1 if part == dtype else 2)
    parts = _NUMPY_DTYPE.fullmatch(stored)
    if parts and (parts[2] in "US" or parts[4] in _NANOSECONDS):
        return int(parts[3]) * (4 if parts[2] == "U" else 1) or None
    return None


def read_elements(stored: str, shape: Sequence[int], memory: Any) -> Any:
    """A plain value."""
    dtype, size, view, shape = name_dtype(stored), item_bytes(stored), memoryview(memory), tuple(shape)
    if dtype in ("U0", "S0") and not shape:
        return "" if dtype == "U0" else b""
    is_hollow = 0 in shape and math.prod(shape[: shape.index(0)]) > _EMPTY_LISTS_MAX
    if size is None or is_hollow or len(view) != size * math.prod(shape):
        return name_only(f"{dtype}{[*shape]}", len(view))
    if dtype in _COMPLEX_PARTS:
        dtype, shape, size = _COMPLEX_PARTS[dtype], (*shape, 2), size // 2
    if stored[0] == ">":
        swapped = array.array({2: "H", 4: "I", 8: "Q"}[4 if dtype[0] == "U" else size], bytes(view))
        swapped.byteswap()
        view = memoryview(swapped.tobytes())
    if dtype[0] in "US":
        items = [bytes(view[at : at + size]) for at in range(0, len(view), size)]
        if dtype[0] == "S":
            return nest([item.rstrip(b"\0") for item in items], shape)
        return nest([item.decode("utf-32-le", "backslashreplace").rstrip("\0") for item in items], shape)
    if dtype[0] in "Mm":
        return nest([_read_time(count, dtype) for count in view.cast("q")], shape)
    return Elements(dtype, shape, view)


def _read_time(count: int, dtype: str) -> Any:
    """As text, if Python's types cannot hold it."""
    if count == _NOT_A_TIME:
        return None
    unit = dtype[3:-1]
    microseconds, rest = divmod(count * _NANOSECONDS[unit], 1000)
    try:
        span = datetime.timedelta(microseconds=microseconds)
        if dtype[0] == "m":
            return f"{count} {unit}" if rest else span
        moment = _EPOCH + span
    except OverflowError:
        return f"{count} {unit}"
    return f"{moment.isoformat(timespec='microseconds')}{rest:03}" if rest else moment.date() if unit == "D" else moment
