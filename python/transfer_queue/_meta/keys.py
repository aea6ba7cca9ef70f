"""Rows by key."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .rows import deep_copy_dicts, even_runs, merge_extra_info

Keys = str | list[str]
# A filter on tags.
Where = Mapping[str, Any]


def name_list(what: str, names: Keys | None) -> list[str]:
    if isinstance(names, str):
        return [names]
    if not isinstance(names, list):
        raise TypeError(f"{what} must be a string or a list of strings, not {type(names).__name__}")
    return names


def key_list(keys: Keys | None) -> list[str]:
    if not (keys := name_list("keys", keys)):
        raise ValueError("keys is empty")
    return keys


@dataclass
class KVBatchMeta:
    """Names a batch of rows by key, for passing between workers in place of the data."""

    keys: list[str] = field(default_factory=list)
    tags: list[dict[Any, Any]] = field(default_factory=list)
    partition_id: str | None = None
    fields: list[str] | None = None
    extra_info: dict[str, Any] | None = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.keys) != len(self.tags):
            raise ValueError(f"keys and tags must have same length; got {len(self.keys)} and {len(self.tags)}")
        if _has_repeats(self.keys):
            raise ValueError("Got duplicated keys")
        if self.fields is not None and _has_repeats(self.fields):
            raise ValueError("Got duplicated fields")
        self.tags = deep_copy_dicts(self.tags)
        self.extra_info = copy.deepcopy(self.extra_info)
        self._size = len(self.keys)

    @classmethod
    def _issue(
        cls, keys: list[str], tags: list[dict[Any, Any]], partition_id: str, fields: list[str] | None
    ) -> "KVBatchMeta":
        """Skips the checks and copies, for values that come fresh from the controller."""
        meta = cls.__new__(cls)
        meta.keys, meta.tags, meta.partition_id, meta.fields = keys, tags, partition_id, fields
        meta.extra_info, meta._size = {}, len(keys)
        return meta

    @property
    def size(self) -> int:
        """The number of keys that it was made with."""
        return self._size

    def __len__(self) -> int:
        return len(self.keys)

    def __str__(self) -> str:
        return f"KVBatchMeta(size={self.size}, field_names={self.fields}, extra_info={self.extra_info})"

    def select_keys(self, keys_to_select: list[str]) -> "KVBatchMeta":
        """A new batch of these keys, in this order."""
        if _has_repeats(keys_to_select):
            raise ValueError("Contain duplicate keys")
        tags = dict(zip(self.keys, self.tags, strict=False))
        if unknown := [key for key in keys_to_select if key not in tags]:
            raise RuntimeError(f"Keys {unknown} not found in current batch")
        return self._with_rows(keys_to_select, [tags[key] for key in keys_to_select])

    def reorder(self, indexes: list[int]) -> None:
        """In place: new row `i` is old row `indexes[i]`."""
        if len(indexes) != self.size:
            raise ValueError(f"The number of indexes ({len(indexes)}) does not match the batch size ({self.size})")
        if _has_repeats(indexes):
            raise ValueError("Contain duplicate indexes")
        self.keys, self.tags = [self.keys[index] for index in indexes], [self.tags[index] for index in indexes]

    def chunk(self, chunks: int) -> list["KVBatchMeta"]:
        """That many contiguous parts, whose sizes differ by at most one."""
        parts = [slice(run.start, run.stop) for run in even_runs(self.size, chunks)]
        return [self._with_rows(self.keys[part], self.tags[part]) for part in parts]

    @classmethod
    def concat(cls, data: Iterable["KVBatchMeta"]) -> "KVBatchMeta":
        """Join batches of one partition. Empty ones are skipped."""
        parts = [part for part in data if part and part.size > 0]
        if not parts:
            return cls()
        first = parts[0]
        for part in parts:
            if part.fields is not None and set(part.fields) != set(first.fields or ()):
                raise ValueError(f"Field names do not match: {first.fields} and {part.fields}")
            if part.partition_id != first.partition_id:
                raise ValueError(f"Partition do not match: {first.partition_id!r} and {part.partition_id!r}")
        keys, tags = [key for part in parts for key in part.keys], [tag for part in parts for tag in part.tags]
        extra_info = merge_extra_info(part.extra_info for part in parts)
        return cls(keys, tags, first.partition_id, first.fields, extra_info or None)

    def _with_rows(self, keys: list[str], tags: list[dict[Any, Any]]) -> "KVBatchMeta":
        return KVBatchMeta(keys, tags, self.partition_id, self.fields, self.extra_info)


def _has_repeats(items: Sequence[Any]) -> bool:
    return len(set(items)) != len(items)
