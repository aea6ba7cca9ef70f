"""Positions in a batch, and the dicts that its rows carry."""

import copy
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})


def checked_positions(indices: Iterable[Any], size: int) -> list[int]:
    positions = [operator.index(index) for index in indices]
    for position in positions:
        if not 0 <= position < size:
            raise ValueError(f"position {position} is out of range for a batch of {size} rows")
    return positions


def pick(values: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    return [values[position] for position in positions]


def even_runs(size: int, count: int) -> list[range]:
    """Contiguous runs that cover `size` rows. The first ones take the remainder."""
    if count < 1:
        raise ValueError(f"the number of chunks must be positive, not {count}")
    length, longer = divmod(size, count)
    return [range(*ends) for ends in pairwise(run * length + min(run, longer) for run in range(count + 1))]


def bounded_runs(sizes: Iterable[int], count_max: int, bytes_max: int) -> Iterator[slice]:
    """Contiguous runs within both limits. An item that exceeds `bytes_max` is alone in its run."""
    start = end = total = 0
    for size in sizes:
        if end > start and (total + size > bytes_max or end - start == count_max):
            yield slice(start, end)
            start, total = end, 0
        end, total = end + 1, total + size
    if end > start:
        yield slice(start, end)


def deep_copy_dict(entries: Mapping[Any, Any]) -> dict[Any, Any]:
    # Tags are mostly flat, and `deepcopy` is slow even then.
    return {key: value if type(value) in _IMMUTABLE else copy.deepcopy(value) for key, value in entries.items()}


def deep_copy_dicts(dicts: list[dict[Any, Any]]) -> list[dict[Any, Any]]:
    """What `deepcopy` gives, but sooner if they are all flat."""
    is_flat = (
        type(dicts) is list
        and set(map(type, dicts)) == {dict}
        # `deepcopy` gives a dict that comes twice one copy.
        and len(set(map(id, dicts))) == len(dicts)
        and _IMMUTABLE.issuperset(map(type, set().union(*dicts)))
        and _IMMUTABLE.issuperset(map(type, chain.from_iterable(map(dict.values, dicts))))
    )
    return list(map(dict.copy, dicts)) if is_flat else copy.deepcopy(dicts)


def merge_extra_info(infos: Iterable[Mapping[str, Any] | None]) -> dict[str, Any]:
    """The union of dicts that must agree wherever they overlap."""
    merged: dict[str, Any] = {}
    for info in infos:
        for key, value in (info or {}).items():
            known = merged.setdefault(key, value)
            if type(known) is not type(value) or not _same(known, value):
                raise ValueError(f"extra_info has conflicting values for {key!r}: {known!r} and {value!r}")
    return merged


def _same(left: Any, right: Any) -> bool:
    if left is right:
        return True
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same(value, right[key]) for key, value in left.items())
    if isinstance(left, list | tuple) and type(left) is type(right):
        return len(left) == len(right) and all(map(_same, left, right))
    nested = [getattr(side, "is_nested", False) is True for side in (left, right)]
    if any(nested):
        return all(nested) and _same(left.unbind(), right.unbind())
    if getattr(left, "shape", ()) != getattr(right, "shape", ()):
        return False
    equal = left == right
    return bool(equal.all() if hasattr(equal, "all") else equal)
