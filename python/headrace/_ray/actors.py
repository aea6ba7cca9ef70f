"""Finding, asking and ending actors."""

import contextlib
import re
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, GetTimeoutError, RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .._errors import UnavailableError

# A cluster that has to fetch a runtime environment can take minutes to start an actor.
START_SECONDS_MAX = 600.0
POLL_SECONDS = 0.05
# Between two looks at an actor that is expected to live.
WATCH_SECONDS = 0.5
# How long servers get to remove their spill files, and to free their ports and their data folder.
_STOP_SECONDS_MAX = 15.0


class ActorEndedError(UnavailableError):
    """Ray will not restart it."""


def on_node(node: str) -> Any:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def kept_on(node: str) -> dict[str, Any]:
    """The options of an actor that Ray restarts there, for as long as its owner lives."""
    # With retries, a call waits for a restart. They are few, in case it is the call that ends the actor.
    return {"scheduling_strategy": on_node(node), "max_restarts": -1, "max_task_retries": 2}


def mortal_on(node: str) -> dict[str, Any]:
    """The options of one that holds the only copy of something. Ray's memory monitor first kills what Ray restarts."""
    return {**kept_on(node), "max_restarts": 0}


@contextlib.contextmanager
def unless_taken() -> Iterator[None]:
    """Passes over the start of an actor whose name is taken. To look it up would not tell, as that can change."""
    try:
        yield
    except ValueError as error:
        if not re.search("already (taken|exists)", str(error)):
            raise


def id_of(actor: Any) -> str:
    return str(actor._actor_id.hex())


def record_of(actor: Any) -> dict[str, Any]:
    """Empty if this cluster does not know it."""
    return dict(ray._private.state.state.actor_table(id_of(actor)))


def has_ended(actor: Any) -> bool:
    """For good, by any cause."""
    return bool(record_of(actor).get("State", "DEAD") == "DEAD")


def is_crash(record: dict[str, Any]) -> bool:
    """Whether it tells of a death that Ray would have followed with a restart, had it been asked to."""
    if record.get("State") != "DEAD":
        return False
    cause = record["DeathCause"]
    death = cause.actor_died_error_context
    return bool(cause.HasField("oom_context") or death.reason == death.WORKER_DIED)


def has_died(actor: Any) -> bool:
    """For good, and not for a cause that would keep another from starting in its place."""
    record = record_of(actor)
    if record.get("State") != "DEAD":
        return False
    return record["DeathCause"].WhichOneof("context") in ("actor_died_error_context", "oom_context")


def find_actor(name: str, namespace: str) -> Any:
    try:
        return ray.get_actor(name, namespace=namespace)
    except ValueError:
        return None


def list_actors(namespace: str) -> list[str]:
    return [it["name"] for it in ray.util.list_named_actors(all_namespaces=True) if it["namespace"] == namespace]


def find_ready(name: str, namespace: str, method: str, whom: str, deadline: float) -> tuple[Any, Any] | None:
    """The actor with its method's answer, once that is not `None`. It may be starting or restarting meanwhile."""
    while actor := find_actor(name, namespace):
        # Until this process hears that an earlier actor has ended, Ray gives it that one for the name.
        with contextlib.suppress(ActorEndedError):
            if (result := answer(getattr(actor, method).remote, whom, deadline)) is not None:
                return actor, result
        pause(deadline, f"{whom} did not start in time")
    return None


def answer(ask: Callable[[], Any], whom: str, deadline: float) -> Any:
    """The result of `ask`, an actor's call that may be repeated. The actor's own errors keep their types."""
    while True:
        try:
            return ray.get(ask(), timeout=max(deadline - time.monotonic(), POLL_SECONDS))
        except RayTaskError as error:
            raise error.cause from None
        except (ActorUnavailableError, GetTimeoutError):
            pause(deadline, f"{whom} did not answer in time")
        except (RayActorError, ray.exceptions.ActorUnschedulableError, ray.exceptions.OutOfMemoryError) as error:
            raise ActorEndedError(f"{whom} has ended: {error}") from None


def pause(deadline: float, complaint: str) -> None:
    """Between two looks at something that is awaited."""
    if time.monotonic() > deadline:
        raise UnavailableError(complaint) from None
    time.sleep(POLL_SECONDS)


def kill(actors: Iterable[Any], restarts: bool = False) -> None:
    # After `ray.shutdown` the actors are gone, and `ray.kill` would start another Ray.
    if ray.is_initialized():
        for actor in actors:
            with contextlib.suppress(ValueError, RayError):
                ray.kill(actor, no_restart=not restarts)


def kill_and_wait(actor: Any) -> None:
    """Until its name is free, or it has had its time."""
    kill([actor])
    deadline = time.monotonic() + _STOP_SECONDS_MAX
    while ray.is_initialized() and not has_ended(actor) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


def shut_down(actors: list[Any]) -> None:
    """Kills them, once their `shutdown` methods have returned or have had their time."""
    try:
        if ray.is_initialized():
            stops = []
            for actor in actors:
                with contextlib.suppress(Exception):  # its Ray may have been shut down, and another started
                    stops.append(actor.shutdown.remote())
            if stops:
                ray.wait(stops, num_returns=len(stops), timeout=_STOP_SECONDS_MAX)
    finally:
        kill(actors)
