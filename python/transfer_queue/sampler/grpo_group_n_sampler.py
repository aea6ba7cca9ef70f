from typing import Any

from headrace import _native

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
        is_cached = kwargs.get("dp_rank") is not None
        if is_cached and (cached := self._recall(*place)):
            return cached  # type: ignore[no-any-return]
        chosen = self._whole_groups(ready_indexes, batch_size, kwargs.get("partition"))
        selection = chosen, list(chosen)
        if is_cached and chosen:
            self._remember(*place, selection)
        return selection

    def _whole_groups(self, ready_indexes: list[int], batch_size: int, partition: Any) -> list[int]:
        size = self.n_samples_per_prompt
        if batch_size % size:
            raise ValueError(f"batch_size ({batch_size}) must be a multiple of n_samples_per_prompt ({size})")
        # In a deployment, the partition knows which rows were put together.
        puts = getattr(partition, "_puts", None)
        return (
            _native.first_groups(list(ready_indexes), size, batch_size // size, puts if type(puts) is list else [])
            or []
        )
