"""Where TransferQueue 0.1.4 kept its helpers."""

from enum import Enum

from ..sampler import GRPOGroupNSampler, SequentialSampler
from .common import get_env_bool, get_placement_group, limit_pytorch_auto_parallel_threads
from .enum_utils import Role as TransferQueueRole

__all__ = [
    "ProductionStatus",
    "TransferQueueRole",
    "get_env_bool",
    "get_placement_group",
    "limit_pytorch_auto_parallel_threads",
    "sequential_sampler",
]


class ProductionStatus(str, Enum):
    NOT_PRODUCED = "0"
    READY_FOR_CONSUME = "1"
    CONSUMED = "2"


def sequential_sampler(
    ready_for_consume_idx: list[int], batch_size: int, get_n_samples: bool, n_samples_per_prompt: int
) -> list[int]:
    """The first `batch_size` indexes; with `get_n_samples`, in whole groups of consecutive ones."""
    sampler = GRPOGroupNSampler(n_samples_per_prompt) if get_n_samples else SequentialSampler()
    return list(sampler.sample(ready_for_consume_idx, batch_size)[0])
