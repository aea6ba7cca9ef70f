"""A named actor that its owner replaces after a crash. Ray's memory monitor goes first for those that Ray restarts."""

import logging
import threading
from collections.abc import Callable
from typing import Any

import ray

from .actors import WATCH_SECONDS, find_actor, has_ended, is_crash, kill, kill_and_wait, pause, record_of, unless_taken

logger = logging.getLogger("headrace")


class Succession:
    """In the owner. An actor that was ended on purpose, or with its node, is not replaced."""

    def __init__(self, start: Callable[[], Any]) -> None:
        """Raises what `start` does if the name is taken."""
        self._start = start
        self.actor = start()
        self._lock = threading.Lock()
        self._ended = threading.Event()
        threading.Thread(target=self._watch, name="headrace-succession", daemon=True).start()

    def end(self) -> None:
        with self._lock:
            self._ended.set()
            kill_and_wait(self.actor)

    def _watch(self) -> None:
        while not self._ended.wait(WATCH_SECONDS) and ray.is_initialized():
            try:
                if has_ended(self.actor):
                    if not is_crash(record_of(self.actor)):
                        return
                    self._replace()
            except Exception as error:
                if ray.is_initialized():
                    logger.warning("cannot look after an actor: %s", error)

    def _replace(self) -> None:
        # A dead actor keeps its name until it is killed, and Ray may take a moment to free that.
        kill([self.actor])
        with self._lock, unless_taken():
            if not self._ended.is_set():
                self.actor = self._start()


def find_successor(name: str, namespace: str, deadline: float) -> Any:
    """The actor that has the name now, or will once its owner has replaced it. `None` if none is to come."""
    while not (actor := find_actor(name, namespace)) or has_ended(actor):
        if not is_crash(record_of(actor) if actor else _last_death(name)):
            return None
        pause(deadline, f"the actor {name} has died, and its owner has not replaced it")
    return actor


def _last_death(name: str) -> dict[str, Any]:
    records = ray._private.state.state.actor_table(None, actor_state_name="DEAD").values()
    return max((it for it in records if it["Name"] == name), key=lambda it: it["EndTime"], default={})
