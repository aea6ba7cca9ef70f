from typing import Any

from ._source import Source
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
        source = Source(self, ready_indexes[:batch_size], (partition_id, task_name, dp_rank, batch_index))
        return source.sample("RankAware", batch_size)
