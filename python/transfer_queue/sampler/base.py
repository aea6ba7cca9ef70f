from abc import ABC, abstractmethod
from typing import Any

# The rows to hand out, and the rows to mark as consumed.
Selection = tuple[list[int], list[int]]


class BaseSampler(ABC):
    """Subclass it and implement `sample`. One instance serves a whole deployment, one call at a time."""

    def __init__(self) -> None:
        # Subclasses cache batches here, by partition, task, rank and batch index.
        self._states: dict[Any, Any] = {}

    @abstractmethod
    def sample(self, ready_indexes: list[int], batch_size: int, *args: Any, **kwargs: Any) -> Selection:
        """Choose among `ready_indexes`. The keywords are `partition` and the entries of `sampling_config`."""
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> Selection:
        return self.sample(*args, **kwargs)

    def has_cached_result(
        self, partition_id: str, task_name: str, sampling_config: dict[str, Any] | None = None
    ) -> bool:
        """If so, `sample` is called even when too few rows are ready."""
        config = sampling_config or {}
        rank = config.get("dp_rank")
        return rank is not None and self._recall(partition_id, task_name, rank, config.get("batch_index")) is not None

    def clear_cache(self, partition_id: str) -> None:
        self._states.pop(partition_id, None)

    def save_checkpoint(self) -> dict[str, Any]:
        return {"_states": self._states}

    def load_checkpoint(self, state: dict[str, Any]) -> None:
        self._states = state.get("_states", {})

    def _recall(self, partition_id: str, task_name: str, rank: Any, batch_index: Any) -> Any:
        return self._states.get(partition_id, {}).get(task_name, {}).get(rank, {}).get(batch_index)

    def _remember(self, partition_id: str, task_name: str, rank: Any, batch_index: Any, batch: Any) -> None:
        self._states.setdefault(partition_id, {}).setdefault(task_name, {}).setdefault(rank, {})[batch_index] = batch
