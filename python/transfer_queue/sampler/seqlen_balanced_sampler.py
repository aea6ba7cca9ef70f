from collections.abc import Sequence
from typing import Any

from headrace import _native

from ._source import Source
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
        # The ranks to which shares are still promised.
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
        place = (partition_id, task_name, kwargs.get("dp_rank") or 0, kwargs.get("batch_index", 0))
        source = _ShareSource(self, ready_indexes, place, kwargs.get("partition"))
        return source.sample("Balanced", batch_size, self.n_samples_per_prompt, self.dp_size)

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


class _ShareSource(Source):
    sampler: SeqlenBalancedSampler

    def recall(self) -> list[int] | None:
        partition_id, task_name, rank, batch_index = self.place
        batch, awaited = (partition_id, task_name, batch_index), self.sampler._awaited
        if others := awaited.pop(batch, set()) - {rank}:
            awaited[batch] = others
        shares = self.sampler._balanced_cache.get(batch)
        return None if shares is None else shares[rank] if rank < len(shares) else []

    def promise(self, shares: list[list[int]]) -> None:
        partition_id, task_name, _, batch_index = self.place
        self.sampler._balanced_cache[partition_id, task_name, batch_index] = shares
        self.sampler._awaited[partition_id, task_name, batch_index] = set(range(len(shares)))
        for rank, share in enumerate(shares):
            self.sampler._remember(partition_id, task_name, rank, batch_index, (list(share), list(share)))

    def ready(self) -> list[int]:
        awaited = [(batch, ranks) for batch, ranks in self.sampler._awaited.items() if batch[:2] == self.place[:2]]
        shares = [self.sampler._balanced_cache[batch][rank] for batch, ranks in awaited for rank in ranks]
        promised = {row for share in shares for row in share}
        return sorted(row for row in self.ready_indexes if row not in promised)

    def weights(self, rows: list[int], entry: str) -> list[Any] | None:
        groups, ranks = len(rows) // self.sampler.n_samples_per_prompt, self.sampler.dp_size
        if self.partition is not None and groups % ranks:
            # The type is TransferQueue's.
            raise AssertionError(f"cannot split {groups} groups into {ranks} partitions of equal size")
        return super().weights(rows, entry)
