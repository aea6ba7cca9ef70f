"""Lets the Rust samplers work on a direct call's arguments, and on the state that TransferQueue's classes keep."""

from dataclasses import dataclass
from typing import Any, Literal

from headrace import _native

from ._labels import as_number
from .base import BaseSampler, Selection


@dataclass
class Source:
    """One call. `recall`, `keep`, `ready`, `puts` and `weights` are for the Rust sampler."""

    sampler: BaseSampler
    ready_indexes: list[int]
    # The partition's name, the task, the rank and the batch index.
    place: tuple[str, str, Any, Any]
    partition: Any = None

    def sample(
        self, kind: Literal["Groups", "RankAware", "Balanced"], rows: int, group_size: int = 1, ranks: int = 1
    ) -> Selection:
        chosen = _native.sample(kind, group_size, ranks, rows, as_number(self.place[2]), self) or []
        return chosen, list(chosen)

    def recall(self) -> Any:
        return self.sampler._recall(*self.place)

    def keep(self, rows: list[int]) -> None:
        self.sampler._remember(*self.place, rows)

    def ready(self) -> list[int]:
        return list(self.ready_indexes)

    @property
    def puts(self) -> list[int]:
        """In a deployment, the partition knows which rows were put together."""
        puts = getattr(self.partition, "_puts", None)
        return puts if type(puts) is list else []

    def weights(self, rows: list[int], entry: str) -> list[Any] | None:
        if self.partition is None:
            return None
        tags = self.partition.get_custom_meta(rows)
        return [tags.get(row, {}).get(entry) for row in rows]
