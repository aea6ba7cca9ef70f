"""Fetching as a torch dataset and loader."""

from .streaming_dataloader import StreamingDataLoader
from .streaming_dataset import StreamingDataset

__all__ = ["StreamingDataLoader", "StreamingDataset"]
