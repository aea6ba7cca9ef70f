from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader

from .streaming_dataset import StreamingDataset


def _untouched(item: Any) -> Any:
    return item


class StreamingDataLoader(DataLoader[Any]):
    """A loader that passes a `StreamingDataset`'s micro-batches through as they are.

    `reset`, `step` and `get_buffer` act on the dataset in this process, not on the copies in workers.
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
            num_workers=num_workers,
            collate_fn=collate_fn or _untouched,
            pin_memory=pin_memory,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
        )

    def reset(self) -> None:
        self.dataset.reset()

    def step(self, partition_id: str) -> None:
        self.dataset.step(partition_id)

    def get_buffer(self) -> list[Any]:
        return self.dataset.buffer
