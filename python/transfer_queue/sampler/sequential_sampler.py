from typing import Any

from .base import BaseSampler, Selection


class SequentialSampler(BaseSampler):
    """The oldest rows."""

    def sample(self, ready_indexes: list[int], batch_size: int, *args: Any, **kwargs: Any) -> Selection:
        chosen = list(ready_indexes[:batch_size])
        return chosen, list(chosen)
