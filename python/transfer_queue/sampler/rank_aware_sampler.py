from typing import Any

from .base import BaseSampler, Selection


class RankAwareSampler(BaseSampler):
    """The oldest rows, and the same ones again for every process that asks with the same rank and batch index."""

    def sample(
        self,
        ready_indexes: list[int],
        batch_size: int,
        dp_rank: int,
        batch_index: int,
        task_name: str,
        partition_id: str,
        *args: Any,
        **kwargs: Any,
    ) -> Selection:
        if dp_rank < 0:
            raise ValueError(f"dp_rank must be greater than or equal to 0, not {dp_rank}")
        chosen = self._recall(partition_id, task_name, dp_rank, batch_index)
        if chosen is None:
            if len(ready_indexes) < batch_size:
                return [], []
            chosen = list(ready_indexes[:batch_size])
            self._remember(partition_id, task_name, dp_rank, batch_index, chosen)
        return list(chosen), list(chosen)
