from typing import Any

from ._source import Source
from .base import BaseSampler, Selection


class GRPOGroupNSampler(BaseSampler):
    """Whole groups of `n_samples_per_prompt` consecutive rows, or nothing."""

    def __init__(self, n_samples_per_prompt: int = 1) -> None:
        super().__init__()
        if n_samples_per_prompt < 1:
            raise ValueError(f"n_samples_per_prompt must be positive, not {n_samples_per_prompt}")
        self.n_samples_per_prompt = n_samples_per_prompt

    def sample(
        self,
        ready_indexes: list[int],
        batch_size: int,
        task_name: str = "",
        partition_id: str = "",
        *args: Any,
        **kwargs: Any,
    ) -> Selection:
        place = (partition_id, task_name, kwargs.get("dp_rank"), kwargs.get("batch_index"))
        source = _GroupSource(self, ready_indexes, place, kwargs.get("partition"))
        selection = source.sample("Groups", batch_size, self.n_samples_per_prompt)
        # A subclass may have cached other rows to be consumed than to be handed out.
        return self._recall(*place) or selection


class _GroupSource(Source):
    """This sampler's `_states` hold a `Selection` for each batch."""

    def recall(self) -> Any:
        return cached[0] if (cached := super().recall()) else None

    def keep(self, rows: list[int]) -> None:
        self.sampler._remember(*self.place, (rows, list(rows)))

    def ready(self) -> list[int]:
        return sorted(self.ready_indexes)
