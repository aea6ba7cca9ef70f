"""A type of column that holds some plain values exactly.

A *kind* is the name of a scalar type, a list with its items' kind, a dict with each member's, `JSON`, or `None` while
all values are. Until it is *settled*, that of numbers is the set of their dtypes and of what else matters about them.
"""

import datetime
import functools
from collections.abc import Iterable
from typing import Any

from .elements import Elements

Kind = Any

# Values with no common type, as text.
JSON = "json"
ZONED_TIME = "zoned time"

# More make it a dict of data, rather than a record.
_MEMBERS_MAX, _LEAVES_MAX = 256, 1024
# Parquet's readers refuse much deeper ones.
_DEPTH_MAX = 24
_NEGATIVE, _BEYOND_FLOATS = "negative", "beyond floats"
_SCALARS = {
    bool: frozenset({"bool"}),
    float: frozenset({"float64"}),
    str: "string",
    bytes: "binary",
    datetime.date: "date32",
    datetime.timedelta: "duration[us]",
}


def widen(kind: Kind, values: Iterable[Any], depth: int = 0) -> Kind:
    for value in values:
        if kind == JSON:
            break
        if (own := _kind_of(value, depth)) != kind:
            kind = _unite(kind, own)
    return JSON if not depth and _count_leaves(kind) > _LEAVES_MAX else kind


def settle(kind: Kind) -> Kind:
    if type(kind) is list:
        return [settle(kind[0])]
    if type(kind) is dict:
        # Parquet has no struct without members.
        return {name: settle(member) for name, member in kind.items()} or None
    if type(kind) is not frozenset:
        return kind
    dtypes = kind - {_NEGATIVE, _BEYOND_FLOATS}
    if len(dtypes) == 1:
        return min(dtypes)
    if dtypes & {"float32", "float64"}:
        return JSON if _BEYOND_FLOATS in kind else "float64"
    return "int64" if "uint64" not in kind else JSON if _NEGATIVE in kind else "uint64"


def _count_leaves(kind: Kind) -> int:
    if type(kind) is dict:
        return sum(map(_count_leaves, kind.values()))
    return _count_leaves(kind[0]) if type(kind) is list else 1


def _kind_of(value: Any, depth: int) -> Kind:
    kind = type(value)
    if kind in _SCALARS or value is None:
        return _SCALARS.get(kind)
    if kind is int:
        is_held = -(2**63) <= value < 2**64
        return _numbers("int64" if value < 2**63 else "uint64", value < 0, abs(value) > 2**53) if is_held else JSON
    if depth + (len(value.shape) if kind is Elements else 1) > _DEPTH_MAX:
        return JSON
    if kind is Elements:
        return functools.reduce(lambda inner, _: [inner], value.shape, _kind_of_elements(value))
    if kind is list:
        return [widen(None, value, depth + 1)]
    if kind is dict:
        is_record = len(value) <= _MEMBERS_MAX and all(type(name) is str for name in value)
        return {name: _kind_of(member, depth + 1) for name, member in value.items()} if is_record else JSON
    if kind is datetime.datetime:
        return "timestamp[us]" if value.tzinfo is None else ZONED_TIME
    return "time64[us]" if value.tzinfo is None else JSON


def _kind_of_elements(value: Elements) -> Kind:
    # An empty tensor is often of torch's default dtype, whatever the others have.
    if not value.memory:
        return None
    if value.dtype not in ("int64", "uint64"):
        return _numbers(value.wide_dtype, value.dtype.startswith("int"), False)
    # The two top bytes tell enough, with no Python object for each element.
    whole = bytes(value.memory)
    top, is_signed = whole[7::8], value.dtype == "int64"
    is_small = top == whole[6::8] and not top.strip(b"\0\xff" if is_signed else b"\0")
    return _numbers(value.dtype, is_signed and not top.isascii(), not is_small)


@functools.cache
def _numbers(dtype: str, may_be_negative: bool, is_beyond_floats: bool) -> Kind:
    return frozenset([dtype, *[_NEGATIVE] * may_be_negative, *[_BEYOND_FLOATS] * is_beyond_floats])


def _unite(first: Kind, second: Kind) -> Kind:
    if first is None or second is None or first == second:
        return second if first is None else first
    if type(first) is not type(second):
        return JSON
    if type(first) is list:
        return [_unite(first[0], second[0])]
    if type(first) is dict:
        members = {name: _unite(first.get(name), second.get(name)) for name in first | second}
        return members if len(members) <= _MEMBERS_MAX else JSON
    return first | second if type(first) is frozenset else JSON
