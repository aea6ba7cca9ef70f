"""Feeds verl's replay buffer from the change feed.

The buffer is verl's own, and makes all the choices. Only how it learns of keys, waits and hands a batch over is
replaced. A prompt has a key of its own, whose tag's `status` closes the group, however many rows that has.
"""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

from verl.trainer.ppo.v1 import PPOTrainer

import transfer_queue as tq

from .._errors import InvalidInputError, NotFoundError
from .._partition import Changes

_CLOSED = {"status": {"in": ["finished", "failure"]}}


def build(refill: Callable[[int], int]) -> Any:
    if not hasattr(tq, "kv_changes"):
        raise InvalidInputError(f"this sampler needs Headrace's transfer_queue, not TransferQueue's at {tq.__file__}")
    trainer = getattr(refill, "__self__", None)
    if not isinstance(trainer, PPOTrainer):
        raise InvalidInputError(f"refill_fn must be a method of verl's trainer, whose settings apply, not {refill!r}")
    plain = _build_default(trainer)
    buffer: Any = object.__new__(type(type(plain).__name__, (_Following, type(plain)), {}))
    vars(buffer).update(vars(plain), refill_fn=refill, _cursors=dict.fromkeys(tq._verl_jobs.PARTITIONS))
    # `init` does not know a trainer that gives it a plain copy of the settings.
    tq.interface._begin_verl_job()
    return buffer


def _build_default(trainer: Any) -> Any:
    """verl tells a custom sampler only some of its settings, and not those of DAPO's filter or of failed groups."""
    stand_in = copy.copy(trainer)
    stand_in.config = copy.deepcopy(trainer.config)
    stand_in.config.trainer.v1.sampler.custom_sampler.path = None
    return stand_in._build_replay_buffer()


class _Following:
    """Goes before one of verl's buffers, which has the attributes without an underscore, by partition."""

    partitions: dict[str, dict[str, Any]]
    prompt_global_steps: dict[str, dict[str, int]]
    pending_keys: dict[str, set[str]]
    running_keys: dict[str, set[str]]
    finished_keys: dict[str, set[str]]
    failure_keys: dict[str, set[str]]
    poll_interval: float
    _cursors: dict[str, str | None]

    def _sync_metadata_from_transfer_queue(self) -> None:
        for partition, cursor in self._cursors.items():
            try:
                changes = tq.kv_changes(partition, cursor)
            except NotFoundError:
                # A checkpoint was loaded, or the partition removed.
                known = [*self.partitions[partition], *self.prompt_global_steps[partition]]
                changes = tq.kv_changes(partition)._replace(cleared=known)
            self._apply(partition, changes)
            self._cursors[partition] = changes.cursor

    def _apply(self, partition: str, changes: Changes) -> None:
        rows, steps = self.partitions[partition], self.prompt_global_steps[partition]
        prompts = {
            "pending": self.pending_keys[partition],
            "running": self.running_keys[partition],
            "finished": self.finished_keys[partition],
            "failure": self.failure_keys[partition],
        }
        for keys in prompts.values():
            keys.difference_update(changes.cleared, changes.changed)
        for key in changes.cleared:
            rows.pop(key, None)
            steps.pop(key, None)
        for key, tag in changes.changed.items():
            if not tag.get("is_prompt"):
                rows[key] = tag
            elif tag["status"] in prompts:
                rows.pop(key, None)
                steps[key] = tag["global_steps"]
                prompts[tag["status"]].add(key)
            else:
                raise InvalidInputError(f"prompt {key!r} has the status {tag['status']!r}, not one of {[*prompts]}")

    def _wait_for_next_poll(self, partition_id: str, last_debug_time: float) -> float:
        interval = self.poll_interval
        # It is the next sync that takes the changes in, with the rows that the filter hides, and renews the cursor.
        with contextlib.suppress(NotFoundError):
            tq.kv_changes(partition_id, self._cursors.setdefault(partition_id, None), where=_CLOSED, timeout=interval)
        # verl's method also logs how the wait is going. Its trainer reads the interval, so that has to come back.
        self.poll_interval = 0
        try:
            return super()._wait_for_next_poll(partition_id, last_debug_time)  # type: ignore[misc, no-any-return]
        finally:
            self.poll_interval = interval

    def _materialize_batch(self, partition_id: str, uids: list[str], rows: dict[str, Any]) -> tq.KVBatchMeta:
        """As verl's, but with no copy of the tags, which takes as long as all else. They have no other reader."""
        tq.kv_clear(uids, partition_id)
        chosen = set(uids)
        keys = [key for key in rows if key.partition("_")[0] in chosen]
        return tq.KVBatchMeta._issue(keys, [rows[key] for key in keys], partition_id, None)
