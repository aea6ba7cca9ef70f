"""What verl can be configured to use. Importing it imports verl, and registers the checkpoint engine `headrace`."""

from collections.abc import Callable
from typing import Any

from ._checkpoint_engine import CheckpointEngine

__all__ = ["CheckpointEngine", "replay_buffer"]


def replay_buffer(refill_fn: Callable[[int], int], **_: Any) -> Any:
    """For `trainer.v1.sampler.custom_sampler`: verl's own replay buffer, which then follows changes and never polls."""
    # It imports all of verl's trainer, which the users of the checkpoint engine do not need.
    from ._replay_buffer import build

    return build(refill_fn)
