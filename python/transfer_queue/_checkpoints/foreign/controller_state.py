"""What the controller's file says: which rows there are, and who has had them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...sampler._labels import as_number


class Row(NamedTuple):
    partition: str
    key: str | None
    tag: dict[Any, Any]
    fields: tuple[str, ...]


@dataclass
class Partition:
    """As `Load.commit` takes it."""

    name: str
    fields: list[tuple[str, bool]]
    reserved: int
    consumed: dict[str, list[int]]
    samples: list[tuple[str, int | None, int, list[int], bool]] = field(default_factory=list)


class ControllerState:
    def __init__(self, state: dict[str, Any]) -> None:
        self.next_row: int = state["index_manager"]["global_index_counter"]
        self.sampler_state: Any = state["sampler"]
        self.rows: dict[int, Row] = {}
        self.partitions = {name: self._read_partition(name, saved) for name, saved in state["partitions"].items()}
        self._read_samples()

    def _read_partition(self, name: str, saved: Any) -> Partition:
        ids, columns = sorted(saved.global_indexes), saved.field_name_mapping
        if ids and not 0 <= ids[0] <= ids[-1] < self.next_row:
            raise ValueError(f"partition {name!r} has an index that was never given out")
        if not self.rows.keys().isdisjoint(ids):
            raise ValueError(f"partition {name!r} shares an index with another")
        keys = {index: key for key, index in saved.keys_mapping.items()}
        for index in ids:
            self.rows[index] = Row(name, keys.get(index), saved.custom_meta.get(index) or {}, ())
        for index, marks in _marks(saved.production_status, ids):
            fields = tuple(field for field, column in columns.items() if marks[column])
            self.rows[index] = self.rows[index]._replace(fields=fields)

        nested = {field for field, described in saved.field_metadata.items() if described.is_nested}
        consumed = {
            task: [index for index, mark in _marks(status, ids) if mark]
            for task, status in saved.consumption_status.items()
        }
        reserved = len(saved.pre_allocated_global_indexes)
        return Partition(name, [(field, field in nested) for field in columns], reserved, consumed)

    def _read_samples(self) -> None:
        consumed = {
            name: {task: set(ids) for task, ids in partition.consumed.items()}
            for name, partition in self.partitions.items()
        }
        state = self.sampler_state if isinstance(self.sampler_state, dict) else {}
        for (label, cache_name, batch_index), shares in _cached_batches(state).items():
            batch = [index for ids in shares.values() for index in ids]
            is_split = (label, cache_name, batch_index) in state.get("_balanced_cache", ())
            for rank, ids in shares.items():
                # The label is whatever the caller put in `sampling_config`, so the rows have to tell the partition.
                owners = {self.rows[index].partition if index in self.rows else None for index in ids}
                if len(owners) != 1 or (owner := owners.pop()) is None:
                    continue
                if label != owner and label in self.partitions:
                    continue
                tasks = {task: had for task, had in consumed[owner].items() if not had.isdisjoint(batch)}
                for task in [cache_name] if cache_name else tasks:
                    # If no rank has had its share, the batch was cleared and its indexes name other rows by now.
                    is_promised = is_split and task in tasks and tasks[task].isdisjoint(ids)
                    sample = (task, as_number(batch_index), as_number(rank) or 0, ids, is_promised)
                    self.partitions[owner].samples.append(sample)


def _marks(status: Any, ids: list[int]) -> Iterator[tuple[int, Any]]:
    """A status tensor has an entry for each index, but grows only when something is marked."""
    length = len(status)
    covered = [index for index in ids if index < length]
    return zip(covered, status[covered].tolist(), strict=True)


def _cached_batches(state: dict[Any, Any]) -> dict[tuple[Any, str, Any], dict[Any, list[int]]]:
    """Each rank's rows, by partition, task and batch index. A user's sampler may keep anything else there."""

    def entries(level: Any) -> Any:
        return level.items() if isinstance(level, dict) else ()

    batches: dict[tuple[Any, str, Any], dict[Any, list[int]]] = {}
    for partition, tasks in entries(state.get("_states")):
        for task, ranks in entries(tasks):
            for rank, cache in entries(ranks):
                for batch_index, cached in entries(cache):
                    ids = cached[0] if isinstance(cached, tuple) and cached else cached
                    if isinstance(task, str) and isinstance(ids, list) and all(type(index) is int for index in ids):
                        batches.setdefault((partition, task, batch_index), {})[rank] = ids
    return batches
