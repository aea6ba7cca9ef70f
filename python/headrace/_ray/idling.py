"""Which nodes go without a unit. Ray's autoscaler never removes a node that has an actor."""

import math
import time
from collections.abc import Callable, Collection

import ray
from ray.experimental.internal_kv import internal_kv_get_gcs_client

# The autoscaler's own timeout begins only once the unit has left.
IDLE_SECONDS = 60.0
_REVIEWS_PER_IDLE_TIME = 6
_QUERY_SECONDS_MAX = 30
# The shares of the remaining units' room up to which one more leaves, and above which all come back.
_ROOMY, _TIGHT = 0.5, 0.75
KEEPER_CLASS = "HeadraceKeeper"
# The actors that are on a node only for the sake of its other work.
_STORAGE_CLASSES = ("HeadraceUnit", "SimpleStorageUnit", KEEPER_CLASS)

# A unit's bytes, its room for bytes, and whether a put waits for it.
Load = tuple[int, int, bool]


class IdleNodes:
    """`vacated` has the ids of those that nothing else uses, and whose room the deployment does not need."""

    def __init__(self, are_chosen: bool) -> None:
        """A node that the user has chosen for units, and that has never had other work, is there for storage."""
        self.vacated: frozenset[str] = frozenset()
        self._are_chosen = are_chosen
        self._last_use: dict[str, float] = {}
        self._last_review = -math.inf

    def is_due(self) -> bool:
        return time.monotonic() - self._last_review >= IDLE_SECONDS / _REVIEWS_PER_IDLE_TIME

    def find(self, eligible: Collection[str]) -> list[str]:
        """Those that nothing else has used for long enough."""
        self._last_review = now = time.monotonic()
        unused = _find_unused(eligible)
        self._last_use = {
            node: self._last_use.get(node, now) if node in unused else now
            for node in eligible
            if node not in unused or node in self._last_use or not self._are_chosen
        }
        return [node for node, last in self._last_use.items() if node in unused and now - last >= IDLE_SECONDS]

    def review(self, eligible: Collection[str], measure: Callable[[], list[Load] | None]) -> None:
        idle = self.find(eligible)
        vacated = {*self.vacated.intersection(idle)}
        if idle and (loads := measure()) is not None:
            if _fullness(loads, len(eligible) - len(vacated)) > _TIGHT:
                vacated.clear()
                self._last_use |= dict.fromkeys(idle, self._last_review)
            for node in idle:
                if _fullness(loads, len(eligible) - len(vacated) - 1) <= _ROOMY:
                    vacated.add(node)
        self.vacated = frozenset(vacated)


def _fullness(loads: list[Load], units: int) -> float:
    """If only so many were left, and they were the smallest."""
    room = sum(sorted(room for _, room, _ in loads)[: max(units, 0)])
    if room == 0 or any(has_waiting_put for *_, has_waiting_put in loads):
        return math.inf
    return sum(held for held, *_ in loads) / room


def _find_unused(nodes: Collection[str]) -> set[str]:
    """Of those that an autoscaler could remove: with no resource taken, and no actor but for storage."""
    state, gcs = ray._private.state.state, internal_kv_get_gcs_client()
    # Only a launcher gives a node a type.
    launched = {
        info.node_id.hex(): info.resources_total
        for info in gcs.get_all_node_info(timeout=_QUERY_SECONDS_MAX).values()
        if info.node_type_name and not info.is_head_node and info.node_id.hex() in nodes
    }
    if not launched:
        return set()
    free = state.available_resources_per_node()
    unclaimed = {
        node
        for node, totals in launched.items()
        if all(
            name == "object_store_memory" or math.isclose(free.get(node, {}).get(name, 0), total)
            for name, total in totals.items()
        )
    }
    actors = state.actor_table(None, actor_state_name="ALIVE").values() if unclaimed else []
    return unclaimed - {it["Address"]["NodeID"] for it in actors if it["ActorClassName"] not in _STORAGE_CLASSES}
