from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader

from .streaming_dataset import StreamingDataset


def _untouched(item: Any) -> Any:
    return item


class StreamingDataLoader(DataLoader[Any]):
    """A loader that passes a `StreamingDataset`'s micro-batches through as they are.

    It fetches in this process, whatever the arguments for workers say. A fetch consumes its rows, so those that a
    worker had read ahead would be lost when a loop is left. Nor would `reset` and `step` reach a worker's dataset.
    """

    dataset: StreamingDataset

    def __init__(
        self,
        dataset: StreamingDataset,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
    ) -> None:
        super().__init__(
            dataset,
            batch_size=None,
            collate_fn=collate_fn or _untouched,
            pin_memory=pin_memory,
            pin_memory_device=pin_memory_device,
        )

    def reset(self) -> None:
        self.dataset.reset()

    def step(self, partition_id: str) -> None:
        self.dataset.step(partition_id)

    def get_buffer(self) -> list[Any]:
        return self.dataset.buffer
