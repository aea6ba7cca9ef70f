"""Keeps a user's sampler and the controller in step, when a restart comes between a choice and its record."""

import pickle
from collections.abc import Callable

from headrace._codec import dumps

from ..sampler import BaseSampler
from ..utils.logging_utils import get_logger

logger = get_logger(__name__)


class SamplerMemory:
    def __init__(
        self, sampler: BaseSampler, keep: Callable[[bytes], None] | None = None, kept: bytes | None = None
    ) -> None:
        """`keep` is for a sampler whose process ends with the controller's. `kept` is what it was last given."""
        self._sampler, self._keep, self._kept = sampler, keep, kept
        self._state: bytes | None = None
        # By partition and task: rows that the sampler has cached for a rank, and the controller still offers.
        self._promised: dict[tuple[str, str], set[int]] = {}
        self._has_warned = False
        if kept is not None:
            self._state, self._promised = pickle.loads(kept)
        if self._state is not None:
            try:
                sampler.load_checkpoint(pickle.loads(self._state))
            except Exception:
                self._warn()
                self._promised = {}

    def unpromised(self, partition: str, task: str, ready: list[int]) -> list[int]:
        promised = self._promised.get((partition, task))
        return [row for row in ready if row not in promised] if promised else ready

    def promise(self, partition: str, task: str, rows: list[int]) -> None:
        self._promised.setdefault((partition, task), set()).update(rows)

    def note_consumed(self, partition: str, task: str, rows: list[int]) -> None:
        if promised := self._promised.get((partition, task)):
            promised.difference_update(rows)
            self._write()

    def forget(self, partition: str | None = None) -> None:
        """The promises in one partition, or in all."""
        self._promised = {place: rows for place, rows in self._promised.items() if partition not in (None, place[0])}

    def save(self) -> None:
        """To be called after each call of the sampler, and before the controller hears of it."""
        if self._keep is not None:
            try:
                self._state = dumps(self._sampler.save_checkpoint())
            except Exception:
                self._warn()
                self._state = None
            self._write()

    def _write(self) -> None:
        if self._keep is None:
            return
        record = pickle.dumps((self._state, {} if self._state is None else self._promised))
        if record != self._kept:
            self._keep(record)
            self._kept = record

    def _warn(self) -> None:
        if not self._has_warned:
            logger.warning("the sampler's state does not outlast a restart of the controller", exc_info=True)
        self._has_warned = True
