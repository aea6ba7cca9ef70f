"""Runs a user's sampler for the controller, which runs no user code itself."""

import contextlib
import operator
import pickle
import queue
import threading
import time
from typing import Any

from headrace import Error, _native
from headrace._codec import dumps

from ..sampler import BaseSampler
from ..utils.logging_utils import get_logger
from .sampler_memory import SamplerMemory
from .snapshot import PartitionView

logger = get_logger(__name__)


class SamplerHost:
    """Answers the controller's questions until the client closes, or another sampler replaces this one."""

    def __init__(
        self, sampling: _native.Sampling, sampler: BaseSampler, memory: SamplerMemory, call_seconds: float
    ) -> None:
        self._call_seconds = call_seconds
        self._sampling = sampling
        self._memory = memory
        self._sampler = sampler
        self._earlier_state: bytes | None = None
        # A subclass may have skipped the base constructor.
        vars(sampler).setdefault("_states", {})
        threading.Thread(target=self._listen, name="headrace-sampler-host", daemon=True).start()

    def _listen(self) -> None:
        worker, deadline = _Worker(self), 0.0
        with contextlib.suppress(Error):
            while True:
                question = self._sampling.consult().wait()
                # A controller that has restarted knows nothing of the last call, which may be choosing rows.
                if not worker.is_idle.wait(deadline - time.monotonic()):
                    # That has had its time, and keeps its thread for as long as it likes.
                    worker.questions.put(None)
                    worker = _Worker(self)
                worker.is_idle.clear()
                deadline = time.monotonic() + self._call_seconds
                worker.questions.put(question)
        worker.questions.put(None)

    def prepare_answer(self, number: int, topic: str, arguments: tuple[Any, ...]) -> tuple[_native.Call, list[int]]:
        """With the rows that it consumes."""
        try:
            verdict = getattr(self, f"_{topic}")(*arguments)
            if not verdict.get("is_premature"):
                self._memory.save()
            return self._sampling.answer(number, **verdict), verdict.get("consumed", [])
        except BaseException as error:
            logger.warning("the sampler failed", exc_info=True)
            failure = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
            return self._sampling.answer(number, failure=failure), []

    def deliver(self, answer: _native.Call, consumed: list[int], topic: str, arguments: tuple[Any, ...]) -> None:
        try:
            answer.wait()
        except Error:  # it came too late or was refused, or the controller has restarted or is gone
            if topic == "load":
                self._undo_load()
            return
        if consumed:
            # If that cannot be kept, the next call says so.
            with contextlib.suppress(Exception):
                self._memory.note_consumed(arguments[0], arguments[1], consumed)

    def _sample(
        self, partition: str, task: str, batch_size: int, config: bytes, ready: list[int], puts: list[int]
    ) -> dict[str, Any]:
        keywords = pickle.loads(config) if config else {}
        ready = self._memory.unpromised(partition, task, ready)
        if len(ready) < batch_size and not self._sampler.has_cached_result(partition, task, keywords):
            return {"is_premature": True}
        view = PartitionView(self._sampling, partition, puts)
        sampled, consumed = self._sampler(ready, batch_size, **{"partition": view, **keywords})
        sampled, consumed = [*map(operator.index, sampled)], [*map(operator.index, consumed)]
        if consumed and self._sampler.has_cached_result(partition, task, keywords):
            self._memory.promise(partition, task, consumed)
        return {"sampled": sampled, "consumed": consumed}

    def _forget(self, partition: str) -> dict[str, Any]:
        self._sampler.clear_cache(partition)
        self._memory.forget(partition)
        return {}

    def _save(self) -> dict[str, Any]:
        return {"state": dumps(self._sampler.save_checkpoint())}

    def _load(self, state: bytes) -> dict[str, Any]:
        self._earlier_state = None
        # A sampler may be unable to save before its first use.
        with contextlib.suppress(Exception):
            self._earlier_state = self._save()["state"]
        self._sampler.load_checkpoint(pickle.loads(state))
        self._memory.forget()
        return {}

    def _undo_load(self) -> None:
        """For a load that has failed, here or in the controller, and so must have changed nothing."""
        try:
            if self._earlier_state is not None:
                self._sampler.load_checkpoint(pickle.loads(self._earlier_state))
                self._memory.save()
        except Exception:
            logger.warning("the sampler cannot go back to the state that it had before the load", exc_info=True)


class _Worker:
    def __init__(self, host: SamplerHost) -> None:
        self.questions: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.is_idle = threading.Event()
        self.is_idle.set()
        threading.Thread(target=self._work, args=(host,), name="headrace-sampler", daemon=True).start()

    def _work(self, host: SamplerHost) -> None:
        while (question := self.questions.get()) is not None:
            answer, consumed = host.prepare_answer(*question)
            self.is_idle.set()
            host.deliver(answer, consumed, *question[1:])
