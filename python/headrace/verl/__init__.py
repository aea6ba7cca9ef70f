"""What verl can be configured to use. Importing it imports verl, and registers the checkpoint engine `headrace`."""

from ._checkpoint_engine import CheckpointEngine

__all__ = ["CheckpointEngine"]
