"""The actors that own RayStore's objects. An object ends with the process that put it, so a keeper puts it again."""

import contextlib
import threading
import time
from typing import Any

import ray

from headrace import _ray

from .._wiring.configuration import RAY_NAMESPACE
from ..utils.logging_utils import get_logger

# The start of the first keeper waits no longer for a slow node.
_OTHERS_SECONDS_MAX = 20.0

logger = get_logger(__name__)


class _Keeper:
    """Each node has one, for its writers. Ray restarts none, or its memory monitor would kill them first."""

    def __init__(self) -> None:
        _ray.stop_volunteering()

    def adopt(self, values: list[Any]) -> list[Any]:
        return [ray.put(value) for value in values]


class _FirstKeeper(_Keeper):
    """It also knows all keys, and looks after the others, which end with it."""

    def __init__(self) -> None:
        super().__init__()
        context = ray.get_runtime_context()
        self._node, self._id = context.get_node_id(), context.get_actor_id()
        self._nodes, self._idle = _ray.Nodes(None, None), _ray.IdleNodes(are_chosen=False)
        # By key: the object, and the id of its keeper.
        self._objects: dict[str, tuple[Any, str]] = {}
        # By node.
        self._others: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._review()
        threading.Thread(target=self._watch, name="headrace-keepers", daemon=True).start()

    def await_others(self) -> None:
        """The monitor takes the newest first, so they are to be older than the workers that come next."""
        with self._lock:
            starts = [keeper.adopt.remote([]) for keeper in self._others.values()]
        if starts:
            ray.wait(starts, num_returns=len(starts), timeout=_OTHERS_SECONDS_MAX)

    def keeper_on(self, node: str) -> Any:
        """`None` if it is this one, which also stands in where Ray would start no other."""
        if node == self._node or node in _ray.draining_nodes():
            return None
        with self._lock:
            if node not in self._others or _ray.has_died(self._others[node]):
                self._others[node] = _KeeperActor.options(**_options(node)).remote()
            return self._others[node]

    def keep(self, keys: list[str], references: list[Any], keeper: str) -> bool:
        """Not if the keeper with that id has been ended since it adopted them."""
        with self._lock:
            is_current = keeper == self._id or keeper in map(_ray.id_of, self._others.values())
            if is_current:
                self._objects.update((key, (it, keeper)) for key, it in zip(keys, references, strict=True))
            return is_current

    def find(self, keys: list[str]) -> list[Any]:
        return [self._objects.get(key, (None,))[0] for key in keys]

    def drop(self, keys: list[str]) -> None:
        with self._lock:
            for key in keys:
                self._objects.pop(key, None)

    def _watch(self) -> None:
        while True:
            time.sleep(_ray.WATCH_SECONDS)
            try:
                if self._idle.is_due():
                    self._review()
            except Exception as error:
                logger.warning("cannot look after RayStore's actors: %s", error)

    def _review(self) -> None:
        """Ray keeps a node for as long as it has an actor, so an empty keeper leaves one that is idle or drained."""
        eligible = [node.id for node in self._nodes.eligible()]
        wanted = {*eligible} - {*self._idle.find(eligible)}
        for node in wanted:
            self.keeper_on(node)
        with self._lock:
            if unwanted := self._others.keys() - wanted:
                in_use = {keeper for _, keeper in self._objects.values()}
                _ray.kill([self._others.pop(node) for node in unwanted if _ray.id_of(self._others[node]) not in in_use])


_KeeperActor = _ray.actor_class(_ray.KEEPER_CLASS, _Keeper)
_FirstKeeperActor = _ray.actor_class("HeadraceFirstKeeper", _FirstKeeper)


def _options(node: str) -> dict[str, Any]:
    return {**_ray.mortal_on(node), "max_concurrency": 4}


def start_keepers(name: str) -> _ray.Succession | None:
    """This process owns them, and replaces the first if it dies. `None` if another has the name."""
    # Ray would choose any node, and all values would be lost with that one.
    options = _options(_ray.Nodes(None, None).home().id)
    start = _FirstKeeperActor.options(name=name, namespace=RAY_NAMESPACE, **options).remote
    with _ray.unless_taken(), contextlib.ExitStack() as cleanup:
        succession = _ray.Succession(start)
        cleanup.callback(succession.end)
        _ray.answer(succession.actor.await_others.remote, "RayStore's actor", time.monotonic() + _ray.START_SECONDS_MAX)
        cleanup.pop_all()
        return succession
    return None
