"""`BatchMeta`, stored by column."""

import copy
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from .rows import checked_positions, deep_copy_dict, even_runs, merge_extra_info
from .sample_views import SampleViews
from .schema import (
    ROW_SHAPES,
    Schema,
    check_joinable,
    copy_schema,
    extract_field_schema,
    join_schemas,
    row_count,
    shapes_by_row,
)

if TYPE_CHECKING:
    import numpy
    from numpy.typing import NDArray

    Statuses = NDArray[numpy.int8]
else:
    # NumPy is imported on use, which spares the controller's actor.
    Statuses = Any

Meta = TypeVar("Meta", bound="BatchMeta")


class BatchMeta:
    """A handle to rows: their indexes, partitions, fields and tags.

    `BatchMeta(samples=...)`, the form of TransferQueue 0.1.4, gives a subclass that follows that version's rules.
    """

    __slots__ = (  # noqa: RUF023 (their order is that of the pickle state)
        "global_indexes",
        "partition_ids",
        "field_schema",
        "production_status",
        "extra_info",
        "custom_meta",
        "_custom_backend_meta",
        "_origins",
    )

    global_indexes: list[int]
    partition_ids: list[str]
    field_schema: Schema
    production_status: Statuses
    extra_info: dict[str, Any]
    custom_meta: list[dict[str, Any]]
    _custom_backend_meta: list[dict[str, Any]]
    # What the client noted about each row when it issued the handle. It follows its row everywhere.
    _origins: list[bytes | None]
    # Set by the module that defines it, which builds on this one.
    _legacy_class: ClassVar[type["BatchMeta"]]

    def __new__(cls, *args: Any, **kwargs: Any) -> "BatchMeta":
        if cls is BatchMeta and _is_legacy_call(args, kwargs):
            return object.__new__(cls._legacy_class)
        return object.__new__(cls)

    def __init__(
        self,
        global_indexes: Iterable[int],
        partition_ids: Iterable[str],
        field_schema: Mapping[str, Mapping[str, Any]] | None = None,
        production_status: Any = None,
        extra_info: Mapping[str, Any] | None = None,
        custom_meta: Sequence[Mapping[str, Any]] | None = None,
        _custom_backend_meta: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        import numpy

        self.global_indexes = list(global_indexes)
        size = len(self.global_indexes)
        self.partition_ids = list(partition_ids)
        self.field_schema = copy_schema(field_schema or {})
        statuses = numpy.zeros(size) if production_status is None else numpy.asarray(production_status)
        self.production_status = statuses.astype(numpy.int8)
        self.extra_info = dict(extra_info or {})
        self.custom_meta = [dict(row) for row in custom_meta or [{}] * size]
        self._custom_backend_meta = [dict(row) for row in _custom_backend_meta or [{}] * size]
        self._origins = [None] * size
        for name in ("partition_ids", "production_status", "custom_meta", "_custom_backend_meta"):
            self._check_length(name, len(getattr(self, name)))
        for name, field in self.field_schema.items():
            if field.get(ROW_SHAPES) is not None:
                self._check_length(f"{ROW_SHAPES} of field {name!r}", len(field[ROW_SHAPES]))

    @classmethod
    def _issue(
        cls,
        global_indexes: list[int],
        partition_ids: list[str],
        field_schema: Schema,
        production_status: Statuses,
        custom_meta: list[dict[str, Any]],
        origins: list[bytes | None],
    ) -> "BatchMeta":
        """Takes ownership of the arguments, unchecked."""
        meta = object.__new__(cls)
        meta.global_indexes = global_indexes
        meta.partition_ids = partition_ids
        meta.field_schema = field_schema
        meta.production_status = production_status
        meta.extra_info = {}
        meta.custom_meta = custom_meta
        meta._custom_backend_meta = [{} for _ in global_indexes]
        meta._origins = origins
        return meta

    @classmethod
    def empty(cls, extra_info: Mapping[str, Any] | None = None) -> "BatchMeta":
        return cls([], [], extra_info=extra_info)

    @classmethod
    def from_samples(cls, samples: Any, extra_info: Mapping[str, Any] | None = None) -> "BatchMeta":
        """From one `SampleMeta` or a list of them, with the rules of TransferQueue 0.1.4."""
        return cls._legacy_class.from_samples(samples, extra_info)

    def _check_length(self, name: str, length: int) -> None:
        if length != len(self):
            raise ValueError(f"Length mismatch: {name} has {length} entries, but the batch has {len(self)} rows")

    def __getstate__(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in BatchMeta.__slots__)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        import numpy

        for name, value in zip(BatchMeta.__slots__, state, strict=False):
            setattr(self, name, value)
        # TransferQueue's own pickles end in cached values instead.
        if len(state) != len(BatchMeta.__slots__):
            self._origins = [None] * len(self)
        # Ray hands out read-only arrays.
        self.production_status = numpy.require(self.production_status, numpy.int8, "W")

    def __len__(self) -> int:
        return len(self.global_indexes)

    def __repr__(self) -> str:
        return (
            f"BatchMeta(size={self.size}, field_names={self.field_names}, is_ready={self.is_ready}, "
            f"global_indexes={self.global_indexes}, extra_info={self.extra_info})"
        )

    @property
    def size(self) -> int:
        return len(self)

    @property
    def field_names(self) -> list[str]:
        return sorted(self.field_schema)

    @property
    def is_ready(self) -> bool:
        import numpy

        return len(self) > 0 and bool(numpy.equal(self.production_status, 1).all())

    @property
    def samples(self) -> Sequence[Any]:
        return SampleViews(self)

    def get_dtypes(self, field_name: str) -> list[Any]:
        return [self._field(field_name).get("dtype")] * len(self)

    def get_shapes(self, field_name: str) -> list[Any]:
        return shapes_by_row(self._field(field_name), len(self))

    def _field(self, name: str) -> dict[str, Any]:
        if name not in self.field_schema:
            raise KeyError(f"field {name!r} not found; the batch has {self.field_names}")
        return self.field_schema[name]

    def get_extra_info(self, key: str, default: Any = None) -> Any:
        return self.extra_info.get(key, default)

    def set_extra_info(self, key: str, value: Any) -> None:
        self.extra_info[key] = value

    def update_extra_info(self, info_dict: Mapping[str, Any]) -> None:
        self.extra_info.update(info_dict)

    def has_extra_info(self, key: str) -> bool:
        return key in self.extra_info

    def remove_extra_info(self, key: str) -> Any:
        return self.extra_info.pop(key, None)

    def clear_extra_info(self) -> None:
        self.extra_info.clear()

    def get_all_extra_info(self) -> dict[str, Any]:
        return deep_copy_dict(self.extra_info)

    def update_custom_meta(self, custom_meta: Sequence[Mapping[str, Any]] | None) -> None:
        """Merge one dict into each row's. Only this handle changes."""
        if custom_meta is None:
            return
        self._check_length("custom_meta", len(custom_meta))
        # A bad entry must fail before any row has changed.
        updates = [dict(update) for update in custom_meta]
        for row, update in zip(self.custom_meta, updates, strict=True):
            row.update(update)

    def get_all_custom_meta(self) -> list[dict[str, Any]]:
        return [deep_copy_dict(row) for row in self.custom_meta]

    def clear_custom_meta(self) -> None:
        self.custom_meta = [{} for _ in range(len(self))]

    def add_fields(self: Meta, tensor_dict: Any, set_all_ready: bool = True) -> Meta:
        """Describe more columns of the same rows, in place."""
        if size := row_count(tensor_dict):
            if size != len(self):
                raise ValueError(f"batch size mismatch: the data has {size} rows, the metadata {len(self)}")
            self._add_columns(tensor_dict, set_all_ready)
        return self

    def _add_columns(self, tensor_dict: Any, ready: bool) -> None:
        import numpy

        self.field_schema.update(extract_field_schema(tensor_dict))
        if ready:
            self.production_status = numpy.ones(len(self), numpy.int8)

    def _take(self, positions: Sequence[int]) -> "BatchMeta":
        """Independent copies of those rows. The values in `extra_info` are shared."""
        import numpy

        taken = self._issue(
            [self.global_indexes[position] for position in positions],
            [self.partition_ids[position] for position in positions],
            copy_schema(self.field_schema, positions),
            numpy.asarray(self.production_status, numpy.int8)[numpy.asarray(positions, numpy.intp)],
            [deep_copy_dict(self.custom_meta[position]) for position in positions],
            [self._origins[position] for position in positions],
        )
        if any(self._custom_backend_meta):
            taken._custom_backend_meta = [deep_copy_dict(self._custom_backend_meta[position]) for position in positions]
        taken.extra_info = dict(self.extra_info)
        return taken

    def copy(self) -> "BatchMeta":
        copied = self._take(range(len(self)))
        copied.extra_info = copy.deepcopy(self.extra_info)
        return copied

    def select_samples(self, sample_indices: Iterable[int]) -> "BatchMeta":
        return self._take(checked_positions(sample_indices, len(self)))

    def select_fields(self, field_names: Iterable[str]) -> "BatchMeta":
        wanted = dict.fromkeys(field_names)
        selected = self.copy()
        selected.field_schema = {name: selected.field_schema[name] for name in wanted if name in self.field_schema}
        selected._custom_backend_meta = [
            {name: entry for name, entry in row.items() if name in wanted or name.startswith("_")}
            for row in selected._custom_backend_meta
        ]
        return selected

    def __getitem__(self, item: int | slice) -> "BatchMeta":
        positions = range(len(self))
        if isinstance(item, slice):
            return self._take(positions[item])
        if not isinstance(item, numbers.Integral):
            raise TypeError(f"a BatchMeta is indexed by an int or a slice, not by {type(item).__name__}")
        if not -len(self) <= item < len(self):
            raise IndexError(f"index {item} is out of range for a batch of {len(self)} rows")
        return self._take([positions[item]])

    def chunk(self, chunks: int) -> list["BatchMeta"]:
        """Exactly that many contiguous parts, as even as can be."""
        return [self._take(run) for run in even_runs(len(self), chunks)]

    def chunk_by_partition(self) -> list["BatchMeta"]:
        by_partition: dict[str, list[int]] = {}
        for position, partition_id in enumerate(self.partition_ids):
            by_partition.setdefault(partition_id, []).append(position)
        return [self._take(positions) for positions in by_partition.values()]

    def reorder(self, indices: Iterable[int]) -> None:
        """In place: row `i` becomes what row `indices[i]` was."""
        positions = checked_positions(indices, len(self))
        self._check_length("indices", len(positions))
        if len(set(positions)) != len(positions):
            raise ValueError("the indices contain duplicates, so they are not a permutation of the rows")
        extra_info = self.extra_info
        self.__setstate__(self._take(positions).__getstate__())
        self.extra_info = extra_info

    def union(self, other: "BatchMeta | None") -> "BatchMeta":
        """The same rows with the fields of both. `other` wins conflicts."""
        import numpy

        if not other:
            return self.copy()
        if not self:
            return other.copy()
        for name in ("global_indexes", "partition_ids"):
            if list(getattr(self, name)) != list(getattr(other, name)):
                raise ValueError(f"{name} do not match: {getattr(self, name)} and {getattr(other, name)}")
        united = self._issue(
            list(self.global_indexes),
            list(self.partition_ids),
            copy_schema({**self.field_schema, **other.field_schema}),
            numpy.bitwise_and(self.production_status, other.production_status, dtype=numpy.int8),
            _overlay(self.custom_meta, other.custom_meta),
            [ours if theirs is None else theirs for ours, theirs in zip(self._origins, other._origins, strict=True)],
        )
        united._custom_backend_meta = _overlay(self._custom_backend_meta, other._custom_backend_meta)
        united.extra_info = {**self.extra_info, **other.extra_info}
        return united

    @classmethod
    def concat(cls, data: Iterable["BatchMeta | None"], validate: bool = True) -> "BatchMeta":
        """The rows of all parts. The first part that has rows decides which version's rules apply."""
        parts = [part for part in data if part]
        return parts[0]._join(parts, validate) if parts else cls.empty()

    @classmethod
    def _join(cls, parts: Sequence["BatchMeta"], validate: bool) -> "BatchMeta":
        import numpy

        schemas = [part.field_schema for part in parts]
        if validate:
            check_joinable(schemas)
        joined = cls._issue(
            [index for part in parts for index in part.global_indexes],
            [partition_id for part in parts for partition_id in part.partition_ids],
            join_schemas(schemas, [len(part) for part in parts]),
            numpy.concatenate([part.production_status for part in parts], dtype=numpy.int8),
            [dict(row) for part in parts for row in part.custom_meta],
            [origin for part in parts for origin in part._origins],
        )
        joined._custom_backend_meta = [dict(row) for part in parts for row in part._custom_backend_meta]
        joined.extra_info = merge_extra_info(part.extra_info for part in parts)
        return joined


def _overlay(lower: Sequence[dict[str, Any]], upper: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [deep_copy_dict({**below, **above}) for below, above in zip(lower, upper, strict=True)]


def _is_legacy_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the arguments are `samples` and `extra_info`, which is to say that there are no partition ids."""
    if len(args) == 2:
        return isinstance(args[1], Mapping)
    return "samples" in kwargs or (len(args) == 1 and "partition_ids" not in kwargs)
