from collections.abc import Sequence
from typing import Any

from headrace import _native

from .base import Selection
from .grpo_group_n_sampler import GRPOGroupNSampler


def get_seqlen_balanced_partitions(
    seqlen_list: Sequence[float], k_partitions: int, equal_size: bool
) -> list[list[int]]:
    """Split positions into `k_partitions` ascending lists with nearly equal sums, by largest differencing."""
    count = len(seqlen_list)
    if not 0 < k_partitions <= count:
        raise AssertionError(f"cannot split {count} items into {k_partitions} partitions")
    if equal_size and count % k_partitions:
        raise AssertionError(f"cannot split {count} items into {k_partitions} partitions of equal size")
    return _native.balance([float(length) for length in seqlen_list], k_partitions, bool(equal_size))


class SeqlenBalancedSampler(GRPOGroupNSampler):
    """Whole groups, split among `dp_size` ranks so that the sums of their tags' `total_lengths` are nearly equal."""

    def __init__(self, n_samples_per_prompt: int = 1, dp_size: int = 1) -> None:
        super().__init__(n_samples_per_prompt)
        if dp_size < 1:
            raise ValueError(f"dp_size must be positive, not {dp_size}")
        self.dp_size = dp_size
        self._balanced_cache: dict[tuple[str, str, Any], list[list[int]]] = {}
        # The ranks that have not come for their shares, which a faster rank's next batch must not include.
        self._awaited: dict[tuple[str, str, Any], set[int]] = {}

    def sample(
        self,
        ready_indexes: list[int],
        batch_size: int,
        task_name: str = "",
        partition_id: str = "",
        *args: Any,
        **kwargs: Any,
    ) -> Selection:
        rank, batch = kwargs.get("dp_rank", 0), (partition_id, task_name, kwargs.get("batch_index", 0))
        if batch not in self._balanced_cache:
            promised = self._promised(partition_id, task_name)
            free = [index for index in ready_indexes if index not in promised]
            rows = self._whole_groups(free, batch_size * self.dp_size, kwargs.get("partition"))
            if not rows:
                return [], []
            self._balanced_cache[batch] = self._split(rows, kwargs.get("partition"))
            self._awaited[batch] = set(range(self.dp_size))
            for other, share in enumerate(self._balanced_cache[batch]):
                self._remember(partition_id, task_name, other, batch[2], (list(share), list(share)))

        if batch in self._awaited:
            self._awaited[batch].discard(rank)
            if not self._awaited[batch]:
                del self._awaited[batch]
        shares = self._balanced_cache[batch]
        return (list(shares[rank]), list(shares[rank])) if 0 <= rank < len(shares) else ([], [])

    def clear_cache(self, partition_id: str) -> None:
        super().clear_cache(partition_id)
        for cache in (self._balanced_cache, self._awaited):
            for batch in [batch for batch in cache if batch[0] == partition_id]:
                del cache[batch]

    def save_checkpoint(self) -> dict[str, Any]:
        return {**super().save_checkpoint(), "_balanced_cache": self._balanced_cache, "_awaited": self._awaited}

    def load_checkpoint(self, state: dict[str, Any]) -> None:
        super().load_checkpoint(state)
        self._balanced_cache, self._awaited = state.get("_balanced_cache", {}), state.get("_awaited", {})

    def _promised(self, partition_id: str, task_name: str) -> set[int]:
        awaited = [(batch, ranks) for batch, ranks in self._awaited.items() if batch[:2] == (partition_id, task_name)]
        return {index for batch, ranks in awaited for rank in ranks for index in self._balanced_cache[batch][rank]}

    def _split(self, rows: list[int], partition: Any) -> list[list[int]]:
        if partition is None:
            return _runs(rows, len(rows) // self.dp_size)
        tags, groups = partition.get_custom_meta(rows), _runs(rows, self.n_samples_per_prompt)
        weights = [sum(tags.get(row, {}).get("total_lengths", 1) for row in group) for group in groups]
        bins = get_seqlen_balanced_partitions(weights, self.dp_size, equal_size=True)
        return [[row for position in positions for row in groups[position]] for positions in bins]


def _runs(rows: list[int], length: int) -> list[list[int]]:
    return [rows[start : start + length] for start in range(0, len(rows), length)]
