"""A stored object as a plain value. What is of no known type is named."""

import datetime
import itertools
import math
import uuid
import zoneinfo
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .elements import item_bytes, name_only, nest, read_elements
from .records import Record, parse

_DEPTH_MAX = 100
# Python refuses to write out much longer ones.
_INTEGER_BITS_MAX = 2048
_PANDAS_UNITS = {7: "s", 8: "ms", 9: "us", 10: "ns"}
# A pickle can name one part many times, or itself. It is shown if it expands to no more than this.
_GROWTH_MAX, _SLACK_BYTES, _NODE_BYTES = 64, 16 << 20, 8


@dataclass(slots=True)
class _Tie:
    memory: memoryview
    offset: int
    strides: tuple[int, ...]

    def gather(self, shape: Sequence[int], run_bytes: int) -> bytes:
        axes = [*zip(shape, self.strides, strict=True)]
        while axes and (axes[-1][1] == run_bytes or axes[-1][0] == 1):
            run_bytes *= axes.pop()[0]
        steps = itertools.product(*([at * stride for at in range(size)] for size, stride in axes))
        starts = (self.offset + sum(it) for it in steps)
        return b"".join(self.memory[start : start + run_bytes] for start in starts)


def read_object(pickled: Any, buffers: Sequence[Any] = ()) -> Any:
    length, parsed = len(pickled) + sum(map(len, buffers)), None
    try:
        parsed = parse(pickled, buffers)
        if _name_of(parsed) == "headrace._codec.pickling.load_tied":
            places, inner, *parts = parsed.arguments
            parsed = parse(inner, [_Tie(parts[part], *at) if at else parts[part] for part, *at in places])
        return _Reader(length).read(parsed, 0)
    except Exception:
        return name_only(_label(parsed), length)


def _name_of(value: Any) -> str:
    return value.name if isinstance(value, Record) else ""


def _label(value: Any) -> str:
    if isinstance(value, Record):
        # A function that rebuilds an object is mostly given its class.
        is_rebuilder = value.name.rpartition(".")[2].startswith("_") or value.name == "builtins.getattr"
        first = value.arguments[0] if value.arguments and is_rebuilder else None
        return _label(first) if isinstance(first, type) else _storable(value.name.removeprefix("builtins."))
    if isinstance(value, type) and issubclass(value, Record):
        return _storable(value.name.removeprefix("builtins."))
    return "object" if value is None else type(value).__name__


def _storable(text: str) -> str:
    """Lone surrogates are escaped."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


class _Reader:
    def __init__(self, length: int) -> None:
        self._length = length
        self._bytes_left = _GROWTH_MAX * length + _SLACK_BYTES

    def _spend(self, length: int) -> None:
        self._bytes_left -= length
        if self._bytes_left < 0:
            raise OverflowError("it expands too far")

    def read(self, value: Any, depth: int) -> Any:
        kind = type(value)
        self._spend(_NODE_BYTES + (len(value) if kind in (str, bytes, bytearray) else 0))
        if depth > _DEPTH_MAX:
            raise OverflowError("it is nested too deeply")
        if kind is str:
            return _storable(value)
        if value is None or kind in (float, bool, bytes) or (kind is int and value.bit_length() <= _INTEGER_BITS_MAX):
            return value
        if kind is dict:
            return {self._read_key(key, depth): self.read(item, depth + 1) for key, item in value.items()}
        if kind in (list, tuple, set, frozenset):
            return [self.read(item, depth + 1) for item in value]
        if kind is bytearray:
            return bytes(value)
        shown = self._read_record(value, depth) if isinstance(value, Record) else NotImplemented
        return name_only(_label(value), None if depth else self._length) if shown is NotImplemented else shown

    def _read_key(self, key: Any, depth: int) -> Any:
        plain = self.read(key, depth + 1)
        plain = plain.tolist() if hasattr(plain, "tolist") else plain
        return plain if plain is None or isinstance(plain, str | int | float) else str(plain)

    def _read_record(self, record: Record, depth: int) -> Any:
        arguments, state = record.arguments, record.state
        match record.name.replace("numpy._core.", "numpy.core."):
            case "headrace._codec.tensors.rebuild" | "headrace._codec.arrays.rebuild":
                return self._read_elements(*arguments)
            case "headrace._codec.pickling.rebuild_tensor_as":
                return self._read_elements(*arguments[:3])
            case "numpy.core.multiarray.scalar" if isinstance(arguments[1], bytes):
                return self._read_elements(arguments[1], _numpy_dtype(arguments[0]), ())
            case "numpy.core.multiarray._reconstruct" if isinstance(state[-1], list):
                return nest(self.read(state[-1], depth), state[1]) if state[-1] else []
            case "collections.OrderedDict" | "collections.defaultdict":
                return self.read(record.entries, depth)
            case "collections.deque":
                return self.read(record.items, depth)
            case "collections.Counter" | "torch.Size":
                return self.read(arguments[0], depth)
            case "builtins.complex":
                return self.read(arguments, depth)
            case "decimal.Decimal":
                return self.read(arguments[0], depth)
            case "uuid.UUID":
                return str(uuid.UUID(int=state["int"]))
            case "tensordict._reductions._make_td":
                return self.read(arguments[1].get("_tensordict", record), depth + 1)
            case "tensordict.tensorclass.NonTensorData":
                return self.read(state["non_tensordict"]["data"], depth)
            case "datetime.date" | "datetime.datetime" | "datetime.time" | "datetime.timedelta":
                return _read_time(record)
            case "pandas._libs.tslibs.timedeltas._timedelta_unpickle":
                return _read_count("m", *arguments)
            case "pandas._libs.tslibs.timestamps._unpickle_timestamp":
                moment = _read_count("M", arguments[0], *arguments[3:])
                if arguments[2] is None:
                    return moment
                return f"{moment}+00:00" if isinstance(moment, str) else moment.replace(tzinfo=datetime.timezone.utc)
        return NotImplemented

    def _read_elements(self, memory: Any, dtype: str, shape: Sequence[int]) -> Any:
        size = item_bytes(dtype) or 0
        self._spend(size * math.prod(shape))
        return read_elements(
            dtype, shape, memory.gather(shape if size else (), size) if type(memory) is _Tie else memory
        )


def _read_count(kind: str, count: int, unit: int = 10) -> Any:
    return read_elements(f"<{kind}8[{_PANDAS_UNITS[unit]}]", (), count.to_bytes(8, "little", signed=True))


def _numpy_dtype(dtype: Record) -> str:
    """As `dtype.str` has it."""
    code = f"{dtype.state[1]}{dtype.arguments[0]}"
    return f"{code}[{dtype.state[-1][1][0].decode()}]" if code[1] in "Mm" else code


_TIMES: dict[str, Callable[..., Any]] = {
    **{f"datetime.{name}": getattr(datetime, name) for name in ("date", "datetime", "time", "timedelta", "timezone")},
    "zoneinfo.ZoneInfo": lambda key, *_: zoneinfo.ZoneInfo(key),
}


def _read_time(record: Record) -> Any:
    if record.name not in _TIMES:
        return NotImplemented
    arguments = [_read_time(it) if isinstance(it, Record) else it for it in record.arguments]
    return NotImplemented if NotImplemented in arguments else _TIMES[record.name](*arguments)
